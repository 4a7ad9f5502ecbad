"""A SQLite file that says what became of each entry of some footage, and keeps up with that footage."""

import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Generic, Literal, TypeVar

from soundsight import folders
from soundsight.data.entry import Entry, relative_name
from soundsight.data.footage import Footage, Sample
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import Source
from soundsight.progress import count, note

Thing = TypeVar("Thing", Entry, Video)

FILE_NAME = "catalogue.sqlite"
_SECONDS_TO_WAIT_FOR_LOCK = 60
_NOT_DAMAGE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY)
_EMPTY = "is empty, as when its drive is unplugged. To drop them, delete that folder"
_UNPLUGGED = "was a drive and is not there. To drop them, make a folder of that name with any file in it"
_MOST_FOLDERS_NAMED = 10
# SQLite's text must be UTF-8 and file names need not be, so names are bytes and the rest is ASCII JSON.
_TABLES = """
CREATE TABLE videos (name BLOB PRIMARY KEY, fields TEXT NOT NULL, location TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
"""


@dataclass(frozen=True)
class Changes(Generic[Thing]):
    """How footage differs from a catalogue."""

    new: list[Thing]
    changed: list[Thing]  # with those whose failure may have passed
    unchanged: list[Thing]
    gone: list[Video]
    out_of_reach: list[Video]  # rows that are kept because nobody can tell whether they are gone
    away: Counter[str] = field(default_factory=Counter)  # how many of those lie in each absent drive, with the remedy

    @property
    def pending(self) -> list[Thing]:
        return sorted(self.new + self.changed, key=lambda thing: thing.name)

    def announce(self, folder: Path, was_idle: bool = True) -> None:
        """Tell the user what following the footage has done to `folder`."""
        if self.gone:
            note(f"Dropped {count(len(self.gone), 'file')} no longer in the footage.")
        named = self.away.most_common(_MOST_FOLDERS_NAMED)
        for drive, files in named:
            note(f"Kept {count(files, 'file')}: {drive} and repeat the command.")
        if others := len(self.out_of_reach) - sum(files for _, files in named):
            note(f"Kept {count(others, 'file')} that cannot be reached now.")
        if was_idle and not self.pending:
            note(f"{folder} is up to date.")


class Catalogue:
    """The catalogue in `folder`. It holds no connection, so it pickles and serves any thread.

    Each write is one transaction. One process may write, under `folders.claim`, while others read.
    """

    def __init__(self, folder: Path, kind: folders.Kind) -> None:
        self.path = folder.absolute() / FILE_NAME
        self.kind = kind

    def create(self) -> None:
        """Make an empty catalogue, unless there is one."""
        if not self.path.exists():
            with folders.atomic(self.path) as new, self.errors(), closing(sqlite3.connect(new)) as database:
                database.executescript("PRAGMA journal_mode = OFF;" + _TABLES)

    @property
    def origin(self) -> Path | None:
        """The folder, file or manifest that was last followed."""
        origin = self._fact("origin")
        return Path(origin) if origin else None

    @property
    def root(self) -> Path:
        """The folder that names are relative to."""
        return Path(self._fact("root") or self.path.parent)

    @property
    def expected(self) -> int:
        """How many rows there are when the work is finished."""
        return self._fact("expected") or 0

    @property
    def sample(self) -> Sample | None:
        """What the rows were drawn for, if they are only a sample of the footage."""
        return self._fact("sample")

    def rows(self) -> list[tuple[Video, Any]]:
        """Every video with its location, by name, as of one moment."""
        with self.transaction() as database:
            root = Path(read_fact(database, "root") or "")
            stored = database.execute("SELECT name, fields, location FROM videos ORDER BY name").fetchall()
        with self.errors():
            return [(decode_row(name, fields, root), json.loads(location)) for name, fields, location in stored]

    def column(self, name: Literal["location", "fingerprint"]) -> dict[str, Any]:
        """One thing about every row, by its name. Far quicker than `rows`."""
        value = "location" if name == "location" else "json_quote(json_extract(fields, '$.fingerprint'))"
        with self.transaction() as database:
            stored = database.execute(f"SELECT name, {value} FROM videos")
            return {key.decode(errors="surrogatepass"): json.loads(text) for key, text in stored}

    def videos(self) -> list[Video]:
        return [video for video, _ in self.rows()]

    def put(self, rows: Iterable[tuple[Video, Any]]) -> None:
        """Add or replace videos, each with a location: any JSON value that tells the owner where its data is."""
        with self.transaction(write=True) as database:
            root = Path(read_fact(database, "root") or "")
            stored = [(key_of(video.name), _encode(video, root), json.dumps(location)) for video, location in rows]
            database.executemany("REPLACE INTO videos VALUES (?, ?, ?)", stored)

    def remove(self, names: Iterable[str]) -> None:
        with self.transaction(write=True) as database:
            _delete(database, names)

    def follow_footage(self, footage: Footage) -> Changes[Entry]:
        """`follow`, keeping the rows of drives that seem to be unplugged."""
        root = footage.root
        unplugged = {name for name in self._fact("mounts") or () if not os.path.lexists(root / name)}
        away = dict.fromkeys(footage.empty, _EMPTY) | dict.fromkeys(unplugged, _UNPLUGGED)
        facts = {"mounts": sorted(unplugged.union(footage.mounts)), "sample": footage.sample}
        return self.follow(footage.entries, footage.path, root, away, **facts)

    def follow(
        self, things: Sequence[Thing], origin: Path, root: Path, away: Mapping[str, str] = {}, **facts: object
    ) -> Changes[Thing]:
        """Drop the rows that are gone or changed, and return the changes; the owner then puts the pending ones.

        `origin` is where the things were found. Footage that is empty or quite different is refused.
        `away` names the folders whose rows are kept, each with the reason.
        """
        folder = self.path.parent
        if not things:
            raise SoundsightError(f"There is no footage in {origin}, so {folder} is left as it is.")
        videos = self.videos()
        changes = _compare(videos, things, root, away)
        if not self._is_same_footage(videos, changes, origin, root):
            raise other_footage(folder, self.kind, self.origin, origin)
        expected = len(changes.pending) + len(changes.unchanged) + len(changes.out_of_reach)
        with self.transaction(write=True) as database:
            _delete(database, [row.name for row in changes.gone] + [thing.name for thing in changes.changed])
            _write_facts(database, origin, root, expected, **facts)
        return changes

    def expect(self, rows: int, root: Path) -> None:
        """Mark the work as unfinished, for things that come one by one and can be followed only after the last."""
        with self.transaction(write=True) as database:
            _write_facts(database, root, root, rows)

    def _is_same_footage(self, videos: list[Video], changes: Changes[Thing], origin: Path, root: Path) -> bool:
        """In the same place, one known recording is proof enough. Anywhere else it takes half of them."""
        moved, old_root = origin != self.origin, self.root
        if not changes.gone and not changes.changed and not changes.out_of_reach:
            return True
        things = changes.pending + changes.unchanged
        fingerprints = {thing.fingerprint for thing in things}
        # A copy keeps its size though not its date, and cameras give different files the same names.
        files = {(relative_name(thing.path, root), moved and thing.size) for thing in things}
        out_of_reach = set() if moved else {video.name for video in changes.out_of_reach}
        known = [
            video.fingerprint in fingerprints
            or (relative_name(video.path, old_root), moved and video.size) in files
            or video.name in out_of_reach
            for video in videos
            if video.readable
        ]
        return sum(known) >= (len(known) / 2 if moved else min(len(known), 1))

    def _fact(self, key: str) -> Any:
        with self.transaction() as database:
            return read_fact(database, key)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        # mode=rw creates nothing, settles for reading a protected file, and lets a reader undo a killed writer's work.
        # SQLite takes no host in a URI, so that of a Windows share goes in the path.
        uri = f"{re.sub('^file://(?=[^/])', 'file:////', self.path.as_uri())}?mode=rw"
        connect = partial(sqlite3.connect, uri, timeout=_SECONDS_TO_WAIT_FOR_LOCK, uri=True)
        with self.errors(), closing(connect()) as database, database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, KeyError, TypeError, AttributeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            # A disk with no room for another file cannot open a journal.
            if code in _NOT_DAMAGE or (code == sqlite3.SQLITE_CANTOPEN and self.path.exists()):
                remedy = "Check that the disk is writable and has room, then repeat the command."
                raise SoundsightError(f"Cannot use {self.path}: {error}. {remedy}") from None
            raise folders.damaged(self.path, self.kind, error) from None


def other_footage(folder: Path, kind: folders.Kind, was: object, now: Path) -> SoundsightError:
    return SoundsightError(
        f"{folder} was made from other footage ({was}) than is now in {now}, and would lose it. "
        f"Use another --out, or delete the {kind} to start again."
    )


def _compare(videos: list[Video], things: Sequence[Thing], root: Path, away: Mapping[str, str]) -> Changes[Thing]:
    known = {video.name: video for video in videos}
    unreachable = {thing.name for thing in things if isinstance(thing, Entry) and thing.unreachable}
    changes = Changes[Thing]([], [], [], [], [])
    for thing in things:
        row = known.pop(thing.name, None)
        if row is None:
            changes.new.append(thing)
        elif row.readable and thing.name in unreachable:
            changes.out_of_reach.append(row)
        elif row.fingerprint != thing.fingerprint or row.retry:
            changes.changed.append(thing)
        else:
            changes.unchanged.append(thing)
    arrivals = {thing.fingerprint for thing in changes.new}  # a folder is also empty once its files have been moved
    for name, row in known.items():
        above = [str(folder) for folder in reversed(PurePosixPath(name).parents)]
        drive = None if row.fingerprint in arrivals else next((folder for folder in above if folder in away), None)
        if drive:
            changes.away[f"{root / drive} {away[drive]}"] += 1
        (changes.out_of_reach if drive or unreachable.intersection(above) else changes.gone).append(row)
    return changes


def read_fact(database: sqlite3.Connection, key: str) -> Any:
    row = database.execute("SELECT value FROM facts WHERE key = ?", [key]).fetchone()
    return row and json.loads(row[0])


def _write_facts(database: sqlite3.Connection, origin: Path, root: Path, expected: int, **more: object) -> None:
    facts = {"origin": str(origin), "root": str(root), "expected": expected, **more}
    database.executemany("REPLACE INTO facts VALUES (?, ?)", [(key, json.dumps(fact)) for key, fact in facts.items()])


def _delete(database: sqlite3.Connection, names: Iterable[str]) -> None:
    database.executemany("DELETE FROM videos WHERE name = ?", [[key_of(name)] for name in names])


def key_of(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _encode(video: Video, root: Path) -> str:
    """Paths are kept relative to the root, so that footage can move."""
    source = video.source
    paths = {"path": relative_name(video.path, root), "audio": source.audio and relative_name(source.audio, root)}
    kept = {name: value for name, value in vars(source).items() if name != "arrays" and (name != "fps" or value)}
    fields = {**vars(video), "source": kept | paths}
    del fields["name"]
    return json.dumps(fields)


def decode_row(name: bytes, text: str, root: Path) -> Video:
    fields = json.loads(text)
    source = fields.pop("source")
    source.update(path=root / source["path"], audio=source["audio"] and root / source["audio"])
    return Video(name.decode(errors="surrogatepass"), Source(**source), **fields)
