"""The catalogue: a SQLite file that records the result of reading each entry of some footage.

Stores and indexes both have one. Comparing it with the footage shows which files are new, changed or gone.
"""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from soundsight import folders
from soundsight.data.changes import Changes, Survey, compare, loss_error, survey_of, why_too_much_is_lost
from soundsight.data.entry import Entry, relative_name
from soundsight.data.footage import Footage, Sample
from soundsight.data.moves import moved_row
from soundsight.data.review import review
from soundsight.data.sample import Thing
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import Source
from soundsight.media.revisions import READER_VERSION

FILE_NAME = "catalogue.sqlite"
_SECONDS_TO_WAIT_FOR_LOCK = 60
_NOT_DAMAGE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY)
# SQLite's text must be UTF-8 and file names need not be, so names are bytes and the rest is ASCII JSON.
_TABLES = """
CREATE TABLE videos (name BLOB PRIMARY KEY, fields TEXT NOT NULL, location TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
"""
_COUNT_REVISION = "INSERT INTO facts VALUES ('revision', 1) ON CONFLICT (key) DO UPDATE SET value = value + 1"
_SET_READER = "UPDATE videos SET fields = json_set(fields, '$.reader', ?) WHERE name = ?"
_SET_STAMPS = "UPDATE videos SET fields = json_set(fields, '$.stamps', ?, '$.content', ?) WHERE name = ?"


class Catalogue:
    """The catalogue in `folder`, which holds a store or an index, as `kind` says.

    It keeps no connection open, so it can be pickled and used from any thread. Each write is one transaction. One
    process may write, under `folders.claim`, while others read. Database failures raise `SoundsightError`.

    Only SQLite may open the file. On POSIX, closing any other descriptor of it cancels all the process's locks on it.
    """

    def __init__(self, folder: Path, kind: folders.Kind) -> None:
        self.path = folder.absolute() / FILE_NAME
        self.kind = kind

    def create(self) -> None:
        """Create an empty catalogue, unless one exists."""
        if not self.path.exists():
            with folders.atomic(self.path) as new, self.errors(), closing(sqlite3.connect(new)) as database:
                database.executescript("PRAGMA journal_mode = OFF;" + _TABLES)

    @property
    def origin(self) -> Path | None:
        """The folder, file or manifest that the catalogue was last updated from, if any."""
        origin = self._fact("origin")
        return Path(origin) if origin else None

    @property
    def root(self) -> Path:
        """The folder that names are relative to."""
        return Path(self._fact("root") or self.path.parent)

    @property
    def expected(self) -> int:
        """The number of rows that there will be when the work is finished."""
        return self._fact("expected") or 0

    @property
    def sample(self) -> Sample | None:
        """The settings of the sample, if the rows cover only a sample of the footage."""
        return self._fact("sample")

    @property
    def empty(self) -> set[str]:
        """The names of the footage's folders that had no files."""
        return set(self._fact("empty") or ())

    @property
    def mounts(self) -> set[str]:
        """The names of the footage's folders that are mount points, including those now unplugged."""
        return set(self._fact("mounts") or ())

    @property
    def revision(self) -> int:
        """The number of transactions that have written to the catalogue."""
        with self.transaction() as database:
            return read_fact(database, "revision") or 0

    def copy_to(self, folder: Path) -> None:
        """Put a copy in place of the catalogue in `folder`."""
        target = folder / FILE_NAME
        with folders.atomic(target) as new, self.transaction() as database, closing(sqlite3.connect(new)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            database.backup(copy)

    def rows(self) -> list[tuple[Video, Any]]:
        """Return every video with its location (see `put`), sorted by name and read in one transaction."""
        with self.transaction() as database:
            root = Path(read_fact(database, "root") or "")
            stored = database.execute("SELECT name, fields, location FROM videos ORDER BY name").fetchall()
        with self.errors():
            return [(decode_row(name, fields, root), json.loads(location)) for name, fields, location in stored]

    def column(self, name: Literal["location", "fingerprint"]) -> dict[str, Any]:
        """Return the location or the fingerprint of every row, keyed by name. This is much faster than `rows`."""
        value = "location" if name == "location" else "json_quote(json_extract(fields, '$.fingerprint'))"
        with self.transaction() as database:
            stored = database.execute(f"SELECT name, {value} FROM videos")
            return {key.decode(errors="surrogatepass"): json.loads(text) for key, text in stored}

    def videos(self) -> list[Video]:
        """Return every video, sorted by name."""
        return [video for video, _ in self.rows()]

    def put(self, rows: Iterable[tuple[Video, Any]]) -> None:
        """Add or replace videos, each with a location: any JSON value that tells the owner where its data is."""
        with self.transaction(write=True) as database:
            root = Path(read_fact(database, "root") or "")
            stored = [(key_of(video.name), _encode(video, root), json.dumps(location)) for video, location in rows]
            database.executemany("REPLACE INTO videos VALUES (?, ?, ?)", stored)

    def remove(self, names: Iterable[str]) -> None:
        """Delete the rows that have these names."""
        with self.transaction(write=True) as database:
            _delete(database, names)

    def sync_with_footage(self, footage: Footage, allow_drop: bool = False) -> Changes[Entry]:
        """Call `follow` with the entries of `footage`."""
        return self.follow(survey_of(footage), allow_drop)

    def refuse_large_loss(
        self, survey: Survey[Thing], videos: list[Video] | None = None, mounts: set[str] | None = None
    ) -> None:
        """Raise `SoundsightError` if following `survey` would lose too much. It changes nothing.

        `videos` and `mounts` stand in for the catalogue's own, if they are given.
        """
        videos = self.videos() if videos is None else videos
        changes = compare(videos, self.root, survey, self.mounts if mounts is None else mounts)
        self._refuse_large_loss(videos, survey, changes)

    def _refuse_large_loss(self, videos: list[Video], survey: Survey[Thing], changes: Changes[Thing]) -> None:
        if why := why_too_much_is_lost(videos, self.origin, self.root, survey, changes):
            raise loss_error(self.path.parent, why)

    def follow(self, survey: Survey[Thing], allow_drop: bool = False) -> Changes[Thing]:
        """Delete the rows of files that are gone or have changed, and rename those of files that have moved.

        Returns:
            The differences. The caller then reads each of their `pending` items and calls `put`.

        Raises:
            SoundsightError: The footage is empty, or too much would be lost and `allow_drop` is false.
        """
        videos = self.videos()
        if not survey.everything:
            raise SoundsightError(f"There is no footage in {survey.origin}, so {self.path.parent} is left as it is.")
        videos, reviewed = review(videos, survey.things)
        changes = compare(videos, self.root, survey, self.mounts)
        if not allow_drop:
            self._refuse_large_loss(videos, survey, changes)
        # Rows of format version 1 gain what later ones have.
        bare = {video.name for video in videos if video.readable and not video.stamps}
        gained = [(own.stamps, own.content, key_of(own.name)) for own in changes.unchanged if own.name in bare]
        expected = len(changes.pending) + len(changes.unchanged) + len(changes.out_of_reach) + len(changes.moved)
        facts = {
            "empty": sorted(survey.empty),
            "mounts": sorted(survey.unplugged(self.mounts).union(survey.mounts)),
            # Rows that are out of reach are still only a sample of their drive.
            "sample": survey.sample or (self.sample if changes.out_of_reach else None),
        }
        with self.transaction(write=True) as database:
            database.executemany(_SET_READER, [(READER_VERSION, key_of(name)) for name in reviewed])
            _delete(database, [row.name for row in changes.gone] + [thing.name for thing in changes.changed])
            _move(database, [(row.name, moved_row(row, thing)) for row, thing in changes.moved], survey.root)
            database.executemany(_SET_STAMPS, gained)
            _write_facts(database, survey.origin, survey.root, expected, **facts)
        return changes

    def expect(self, rows: int, root: Path) -> None:
        """Set the expected number of rows, to mark the work as unfinished while episodes arrive from a generator."""
        with self.transaction(write=True) as database:
            _write_facts(database, root, root, rows)

    def _fact(self, key: str) -> Any:
        with self.transaction() as database:
            return read_fact(database, key)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a connection inside a transaction, which is committed if the block succeeds."""
        # mode=rw creates no file, falls back to read-only, and lets a reader roll back a killed writer's work.
        # SQLite takes no host in a URI, so that of a Windows share goes in the path.
        uri = f"{re.sub('^file://(?=[^/])', 'file:////', self.path.as_uri())}?mode=rw"
        connect = partial(sqlite3.connect, uri, timeout=_SECONDS_TO_WAIT_FOR_LOCK, uri=True)
        with self.errors(), closing(connect()) as database, database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
            if database.total_changes:
                database.execute(_COUNT_REVISION)

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn a database or parsing failure inside the block into a `SoundsightError` with a remedy."""
        try:
            yield
        except (sqlite3.Error, ValueError, KeyError, TypeError, AttributeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            # A disk with no room for another file cannot open a journal.
            if code in _NOT_DAMAGE or (code == sqlite3.SQLITE_CANTOPEN and self.path.exists()):
                remedy = "Check that the disk is writable and has room, then repeat the command."
                raise SoundsightError(f"Cannot use {self.path}: {error}. {remedy}") from None
            raise folders.damaged(self.path, self.kind, error) from None


def read_fact(database: sqlite3.Connection, key: str) -> Any:
    """Return the JSON value stored under `key` in the `facts` table, or None."""
    row = database.execute("SELECT value FROM facts WHERE key = ?", [key]).fetchone()
    return row and json.loads(row[0])


def _write_facts(database: sqlite3.Connection, origin: Path, root: Path, expected: int, **more: object) -> None:
    facts = {"origin": str(origin), "root": str(root), "expected": expected, **more}
    database.executemany("REPLACE INTO facts VALUES (?, ?)", [(key, json.dumps(fact)) for key, fact in facts.items()])


def _delete(database: sqlite3.Connection, names: Iterable[str]) -> None:
    database.executemany("DELETE FROM videos WHERE name = ?", [[key_of(name)] for name in names])


def _move(database: sqlite3.Connection, moves: list[tuple[str, Video]], root: Path) -> None:
    """Give each video the location of the row that has its old name, and delete that row."""
    select = "SELECT location FROM videos WHERE name = ?"
    rows = [
        (key_of(video.name), _encode(video, root), *database.execute(select, [key_of(old_name)]).fetchone())
        for old_name, video in moves
    ]
    _delete(database, (old_name for old_name, _ in moves))
    database.executemany("INSERT INTO videos VALUES (?, ?, ?)", rows)


def key_of(name: str) -> bytes:
    """Return the database key of a video's name. It is bytes, because a file name need not be valid UTF-8."""
    return name.encode(errors="surrogatepass")


def _encode(video: Video, root: Path) -> str:
    """Serialise a video as JSON. Paths are relative to `root`, so that the footage can be moved."""
    source = video.source
    paths = {"path": relative_name(video.path, root), "audio": source.audio and relative_name(source.audio, root)}
    unset = {"arrays", *(name for name in ("fps", "track") if getattr(source, name) is None)}
    kept = {name: value for name, value in vars(source).items() if name not in unset}
    fields = {**vars(video), "source": kept | paths}
    del fields["name"]
    return json.dumps(fields)


def decode_row(name: bytes, text: str, root: Path) -> Video:
    """Rebuild a `Video` from the `name` and `fields` columns of its row, with its paths under `root`."""
    fields = json.loads(text)
    source = fields.pop("source")
    source.update(path=root / source["path"], audio=source["audio"] and root / source["audio"])
    return Video(name.decode(errors="surrogatepass"), Source(**source), **fields)
