"""The rules by which a catalogue keeps up with its footage: what is new, what is gone, and what is only away."""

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
    """What a catalogue is to follow: the entries of footage, or the rows of a store. See `Footage` for the fields."""

    things: Sequence[Thing]
    origin: Path
    root: Path
    empty: Set[str] = frozenset()
    mounts: Set[str] = frozenset()
    sample: Sample | None = None
    sampled: Sequence[Thing] = ()

    @property
    def everything(self) -> Sequence[Thing]:
        return self.sampled or self.things

    def unplugged(self, earlier_mounts: Iterable[str]) -> set[str]:
        return {name for name in (*earlier_mounts, *self.mounts) if not os.path.lexists(self.root / name)}


def survey_of(found: Footage) -> Survey[Entry]:
    return Survey(found.entries, found.path, found.root, found.empty, found.mounts, found.sample, found.sampled)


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


def compare(videos: list[Video], survey: Survey[Thing], earlier_mounts: Iterable[str]) -> Changes[Thing]:
    away = dict.fromkeys(survey.empty, _EMPTY) | dict.fromkeys(survey.unplugged(earlier_mounts), _UNPLUGGED)
    known = {video.name: video for video in videos}
    arrivals = [thing for thing in survey.everything if thing.name not in known]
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
    moved = by_fingerprint(known.values(), arrivals)  # a folder is also empty once its files have been moved
    for name, row in known.items():
        above: list[str] = [str(folder) for folder in reversed(PurePosixPath(name).parents)]
        drive = None if name in moved else next((folder for folder in above if folder in away), None)
        if drive:
            changes.away[f"{survey.root / drive} {away[drive]}"] += 1
        is_kept = drive or unreachable.intersection([whole_name(name), *above])
        (changes.out_of_reach if is_kept else changes.gone).append(row)
    return changes


def is_same_footage(
    videos: list[Video], old_origin: Path | None, old_root: Path, survey: Survey[Thing], changes: Changes[Thing]
) -> bool:
    """In the same place, one known recording is proof enough. Anywhere else it takes half of them."""
    if not changes.gone and not changes.changed and not changes.out_of_reach:
        return True
    moved, recorded = survey.origin != old_origin, [video for video in videos if video.readable]
    found = by_fingerprint(recorded, survey.everything)
    # A copy keeps its size though not its date, and cameras give different files the same names.
    files = {(relative_name(thing.path, survey.root), moved and thing.size) for thing in survey.everything}
    out_of_reach = set() if moved else {video.name for video in changes.out_of_reach}
    known = [
        video.name in found
        or (relative_name(video.path, old_root), moved and video.size) in files
        or video.name in out_of_reach
        for video in recorded
    ]
    return sum(known) >= (len(known) / 2 if moved else min(len(known), 1))


def other_footage(folder: Path, kind: folders.Kind, was: object, now: Path) -> SoundsightError:
    return SoundsightError(
        f"{folder} was made from other footage ({was}) than is now in {now}, and would lose it. "
        f"Use another --out, or delete the {kind} to start again."
    )
