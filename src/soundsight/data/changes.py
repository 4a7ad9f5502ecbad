"""Compares a catalogue with its footage, to find the files that are new, changed, gone or on an unplugged drive."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Generic

from soundsight import folders
from soundsight.data.entry import Entry, relative_name
from soundsight.data.footage import Footage, Sample
from soundsight.data.sample import Thing, by_fingerprint, whole_name
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.progress import count, note

_EMPTY = "is empty, as when its drive is unplugged. To drop them, delete that folder"
_UNPLUGGED = "was a drive and is not there. To drop them, make a folder of that name with any file in it"
_MOST_FOLDERS_NAMED = 10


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
    """

    new: list[Thing]
    changed: list[Thing]
    unchanged: list[Thing]
    gone: list[Video]
    out_of_reach: list[Video]
    away: Counter[str] = field(default_factory=Counter)

    @property
    def pending(self) -> list[Thing]:
        """The new and changed items, which must be read, sorted by name."""
        return sorted(self.new + self.changed, key=lambda thing: thing.name)

    def announce(self, folder: Path, was_idle: bool = True) -> None:
        """Tell the user which files were dropped or kept. `was_idle` means that nothing else was written."""
        if self.gone:
            note(f"Dropped {count(len(self.gone), 'file')} no longer in the footage.")
        named = self.away.most_common(_MOST_FOLDERS_NAMED)
        for drive, files in named:
            note(f"Kept {count(files, 'file')}: {drive} and repeat the command.")
        if others := len(self.out_of_reach) - sum(files for _, files in named):
            note(f"Kept {count(others, 'file')} that cannot be reached now.")
        if was_idle and not self.pending:
            note(f"{folder} is up to date.")


def compare(videos: list[Video], survey: Survey[Thing], earlier_mounts: Iterable[str]) -> Changes[Thing]:
    """Sort the catalogue's `videos` and the survey's items into new, changed, unchanged, gone and out of reach.

    `earlier_mounts` names the mount points that the catalogue knew. Their rows are kept while they are unplugged.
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
        drive = None if name in moved else next((folder for folder in parents if folder in away), None)
        if drive:
            changes.away[f"{survey.root / drive} {away[drive]}"] += 1
        is_kept = drive or unreachable.intersection([whole_name(name), *parents])
        (changes.out_of_reach if is_kept else changes.gone).append(row)
    return changes


def is_same_footage(
    videos: list[Video], old_origin: Path | None, old_root: Path, survey: Survey[Thing], changes: Changes[Thing]
) -> bool:
    """Return whether the survey is of the footage that the catalogue's `videos` came from.

    At the same path, one known recording is enough. At another path, at least half of them must be found.
    """
    if not changes.gone and not changes.changed and not changes.out_of_reach:
        return True
    moved, readable = survey.origin != old_origin, [video for video in videos if video.readable]
    found = by_fingerprint(readable, survey.everything)
    # A copy keeps its size though not its date, and cameras give different files the same names.
    files = {(relative_name(thing.path, survey.root), moved and thing.size) for thing in survey.everything}
    out_of_reach = set() if moved else {video.name for video in changes.out_of_reach}
    known = [
        video.name in found
        or (relative_name(video.path, old_root), moved and video.size) in files
        or video.name in out_of_reach
        for video in readable
    ]
    return sum(known) >= (len(known) / 2 if moved else min(len(known), 1))


def other_footage(folder: Path, kind: folders.Kind, was: object, now: Path) -> SoundsightError:
    """Return the error for updating `folder`, which was made from `was`, with the unrelated footage `now`."""
    return SoundsightError(
        f"{folder} was made from other footage ({was}) than is now in {now}, and would lose it. "
        f"Use another --out, or delete the {kind} to start again."
    )
