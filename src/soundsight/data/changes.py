"""Compares a catalogue with its footage, to find the files that are new, changed, moved, gone or out of reach.

It also decides when an update would lose so much that the user must allow it.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Generic

from soundsight.data.derived import FOLDER_REASONS
from soundsight.data.entry import Entry, is_array_episode, relative_name, source_exists
from soundsight.data.footage import Footage, Sample
from soundsight.data.moves import find_moves
from soundsight.data.sample import Thing, by_fingerprint, whole_name
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media.probing import VIDEO_SUFFIXES
from soundsight.media.source import SOUND_SUFFIXES
from soundsight.progress import count, note

_EMPTY = "is empty, as when its drive is unplugged. To drop them, delete that folder"
_UNPLUGGED = "was a drive and is not there. To drop them, make a folder of that name with any file in it"
_MOST_FOLDERS_NAMED = 10
_FEW_FILES, _FEW_SECONDS = 3, 600
_LARGE_SHARE = 0.2
_MEDIA_SUFFIXES = {*VIDEO_SUFFIXES, *SOUND_SUFFIXES}


@dataclass(frozen=True)
class Survey(Generic[Thing]):
    """The current contents of some footage, to be compared with a catalogue.

    `things` are the entries of footage or the videos of a store. `origin` is `Footage.path`, and the other fields are
    those of `Footage`.
    """

    things: Sequence[Thing]
    origin: Path
    root: Path
    empty: Set[str] = frozenset()
    mounts: Set[str] = frozenset()
    sample: Sample | None = None
    sampled: Sequence[Thing] = ()

    @property
    def everything(self) -> Sequence[Thing]:
        """All items of the footage, including those that a sample leaves out."""
        return self.sampled or self.things

    @cached_property
    def passed_over(self) -> set[str]:
        """The names of the bins, snapshots and caches, whose files are not listed."""
        reasons = ((own.name, own.ignored if isinstance(own, Entry) else own.reason) for own in self.everything)
        return {name for name, reason in reasons if reason in FOLDER_REASONS}

    def unplugged(self, earlier_mounts: Iterable[str]) -> set[str]:
        """Return the names of the earlier and current mount points that do not exist now."""
        return {name for name in (*earlier_mounts, *self.mounts) if not os.path.lexists(self.root / name)}


def survey_of(found: Footage) -> Survey[Entry]:
    """Return the `Survey` of footage that has been listed."""
    return Survey(found.entries, found.path, found.root, found.empty, found.mounts, found.sample, found.sampled)


@dataclass(frozen=True)
class Changes(Generic[Thing]):
    """The differences between footage and its catalogue.

    Attributes:
        new: Items that have no row.
        changed: Items whose files have changed, or whose earlier failure is worth retrying.
        unchanged: Items whose row is up to date.
        gone: Rows whose files no longer exist.
        out_of_reach: Rows that are kept because their files cannot be checked now.
        away: The number of those rows on each missing drive, keyed by a message that names the drive.
        passed_over: The names of the rows that lie in a bin or the like, which earlier releases read.
        moved: Rows whose files have been renamed or moved, each with its new item. They are in no other list.
    """

    new: list[Thing]
    changed: list[Thing]
    unchanged: list[Thing]
    gone: list[Video]
    out_of_reach: list[Video]
    away: Counter[str] = field(default_factory=Counter)
    passed_over: set[str] = field(default_factory=set)
    moved: list[tuple[Video, Thing]] = field(default_factory=list)

    @property
    def pending(self) -> list[Thing]:
        """The new and changed items, which must be read, sorted by name."""
        return sorted(self.new + self.changed, key=lambda thing: thing.name)

    def announce(self, folder: Path, was_idle: bool = True) -> None:
        """Tell the user which files were moved, dropped or kept. `was_idle` means that nothing else was written."""
        if self.moved:
            note(f"Followed {count(len(self.moved), 'file')} to another name or folder, without reading again.")
        passed_over = sum(row.name in self.passed_over for row in self.gone)
        if missing := len(self.gone) - passed_over:
            note(f"Dropped {count(missing, 'file')} no longer in the footage.")
        if passed_over:
            note(f"Dropped {count(passed_over, 'file')} in recycle bins, snapshots or caches.")
        named = self.away.most_common(_MOST_FOLDERS_NAMED)
        for drive, files in named:
            note(f"Kept {count(files, 'file')}: {drive} and repeat the command.")
        if others := len(self.out_of_reach) - sum(files for _, files in named):
            note(f"Kept {count(others, 'file')} that cannot be reached now.")
        if was_idle and not self.pending:
            note(f"{folder} is up to date.")


def compare(videos: list[Video], root: Path, survey: Survey[Thing], earlier_mounts: Iterable[str]) -> Changes[Thing]:
    """Sort the catalogue's `videos` and the survey's items into the lists of `Changes`.

    `root` is the catalogue's, and `earlier_mounts` names the mount points that it knew. Their rows are kept while they
    are unplugged.
    """
    away = dict.fromkeys(survey.empty, _EMPTY) | dict.fromkeys(survey.unplugged(earlier_mounts), _UNPLUGGED)
    known = {video.name: video for video in videos}
    added = [thing for thing in survey.everything if thing.name not in known]
    unreachable = {thing.name for thing in survey.things if thing.unreachable}
    changes = Changes[Thing]([], [], [], [], [])
    for thing in survey.things:
        row = known.pop(thing.name, None)
        if row is None:
            changes.new.append(thing)
        elif row.readable and thing.name in unreachable:
            changes.out_of_reach.append(row)
        elif row.fingerprint != thing.fingerprint or row.retry:
            changes.changed.append(thing)
        else:
            changes.unchanged.append(thing)
    moved = by_fingerprint(known.values(), added)  # a folder is also empty once its files have been moved
    for name, row in known.items():
        parents: list[str] = [str(folder) for folder in reversed(PurePosixPath(name).parents)]
        if survey.passed_over.intersection(parents):
            changes.passed_over.add(name)
            changes.gone.append(row)
            continue
        drive = None if name in moved else next((folder for folder in parents if folder in away), None)
        if drive:
            changes.away[f"{survey.root / drive} {away[drive]}"] += 1
        is_kept = drive or unreachable.intersection([whole_name(name), *parents])
        (changes.out_of_reach if is_kept else changes.gone).append(row)
    return _with_moves(changes, videos, root)


def _with_moves(changes: Changes[Thing], videos: list[Video], root: Path) -> Changes[Thing]:
    """Take the files that have only moved out of the other lists. One may have taken another's name."""
    changed: set[str] = {thing.name for thing in changes.changed}
    outdated = [*changes.gone, *(row for row in videos if row.name in changed)]
    if not (moved := find_moves(outdated, changes.pending, videos, root) if outdated else []):
        return changes
    old_names, new_names = {row.name for row, _ in moved}, {thing.name for _, thing in moved}
    pending = [thing for thing in changes.pending if thing.name not in new_names]
    changed -= new_names | old_names
    return replace(
        changes,
        new=[thing for thing in pending if thing.name not in changed],
        changed=[thing for thing in pending if thing.name in changed],
        gone=[row for row in outdated if row.name not in old_names and row.name not in changed],
        moved=moved,
    )


def why_too_much_is_lost(
    videos: list[Video], old_origin: Path | None, old_root: Path, survey: Survey[Thing], changes: Changes[Thing]
) -> str | None:
    """Return why applying `changes` to the catalogue's `videos` needs the user's word, or None if it does not.

    A recording is lost if the footage no longer has it under any name. One that was copied, renamed or cut anew is not.
    """
    readable = [video for video in videos if video.readable and video.name not in changes.passed_over]
    names = {row.name for row in changes.gone} | {thing.name for thing in changes.changed}
    names |= {row.name for row, _ in changes.moved}  # they are also what a subfolder or the parent would give
    if survey.origin != old_origin and 2 * len(changes.out_of_reach) > len(readable):
        names |= {row.name for row in changes.out_of_reach}  # nothing shows that they belong under the new path
    if not (dropped := [video for video in readable if video.name in names]):
        return None
    is_one_of_its_files = old_origin in survey.origin.parents and any(
        own.path == survey.origin for own in survey.everything
    )
    is_nested = survey.root in old_root.parents or old_root in survey.root.parents
    if left := {row.path for row in dropped if is_one_of_its_files or (is_nested and source_exists(row.path))}:
        return f"It was made from {old_origin}, and with {survey.origin} it would drop {count(len(left), 'file')}."
    if not (lost := _not_in(survey, dropped, old_root)):
        return None

    files, total = {video.path for video in lost}, len({video.path for video in readable})
    loss = f"It would lose {len(files):,} of its {count(total, 'file')}, such as {lost[0].name}"
    is_one_edited_file = total == 1 and {thing.path for thing in survey.everything} == files
    swapped = "." if len(files) == total else _swapped_folder(readable, lost, changes.out_of_reach, old_root, survey)
    if swapped and not is_one_edited_file:
        return f"{loss}: {survey.root / swapped} holds other footage than before, as when another card is put in."
    seconds, all_seconds = (sum(video.duration for video in some) for some in (lost, readable))
    is_most = total > 1 and seconds > max(all_seconds / 2, _FEW_SECONDS)
    is_few = len(files) <= min(_FEW_FILES, total - len(files) + 1) and not is_most
    is_long = seconds > _LARGE_SHARE * all_seconds
    is_large = not is_few and (is_long or len(files) > _LARGE_SHARE * total)
    return f"{loss}, which are missing from {survey.origin} or have changed." if is_large else None


def _not_in(survey: Survey[Thing], rows: list[Video], old_root: Path) -> list[Video]:
    """Return the `rows` whose file is nowhere in the survey."""
    found = by_fingerprint(rows, survey.everything)
    rows = [row for row in rows if row.name not in found]
    # A copy keeps its size and content though not its date, and cameras give different files the same names.
    sizes = {row.size for row in rows}
    alike = [thing for thing in survey.everything if thing.size in sizes and not is_array_episode(thing.path)]
    contents = {thing.content for thing in alike if thing.size} - {""}
    named = {(relative_name(thing.path, survey.root), thing.size): thing for thing in alike}

    def is_copied(row: Video) -> bool:
        namesake = named.get((relative_name(row.path, old_root), row.size))
        return row.content in contents or (namesake is not None and not (row.content and namesake.content))

    return [row for row in rows if not is_copied(row)]


def _swapped_folder(
    readable: list[Video], lost: list[Video], out_of_reach: list[Video], old_root: Path, survey: Survey[Thing]
) -> str | None:
    """Return the name of a folder that has none of its recordings left and holds others, or None if there is none."""
    before, missing, away = (_files_by_folder(rows, old_root) for rows in (readable, lost, out_of_reach))
    media = (thing for thing in survey.everything if thing.size and thing.path.suffix.lower() in _MEDIA_SUFFIXES)
    now = _files_by_folder(media, survey.root)
    for name, files in sorted(missing.items()):
        if before[name] <= files | away[name] and now[name] and (len(before[name]) > 1 or name in survey.mounts):
            return name
    return None


def _files_by_folder(things: Iterable[Entry | Video], root: Path) -> dict[str, set[Path]]:
    """Return the files at any depth under each folder, by the folder's name. The root's is "."."""
    files = defaultdict(set)
    for thing in things:
        files["."].add(thing.path)
        folder = relative_name(thing.path, root)
        while folder := folder.rpartition("/")[0]:
            files[folder].add(thing.path)
    return files


def loss_error(folder: Path, why: str) -> SoundsightError:
    """Return the error for an update of the store or index in `folder` that would lose too much."""
    return SoundsightError(
        f"{folder} is left as it is. {why} Check the path and its drive, use another --out for other footage, "
        "or add --allow-drop to go ahead."
    )
