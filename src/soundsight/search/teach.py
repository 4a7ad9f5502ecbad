"""`teach`: learning named kinds of sound from a few marks, and keeping them with an index."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models.devices import taking_turns
from soundsight.search.classifier import Kind
from soundsight.search.index import Index, open_index
from soundsight.search.lessons import Lessons
from soundsight.search.marks import (
    Mark,
    keep_marks,
    kept_marks,
    marks_as_written,
    marks_csv,
    merge,
    read_marks,
    settle,
    up_to_date,
)
from soundsight.search.taught import Taught, describe
from soundsight.spelling import plain_label

_LOCK = ".marks.lock"


@taking_turns()
def teach(
    index: Index | PathLike,
    marks: PathLike | Iterable[Mark] = (),
    *,
    remove: PathLike | Iterable[Mark] = (),
    forget: str | Sequence[str] = (),
) -> list[Taught]:
    """Teach an index named kinds of sound from a few examples, so that `events` lists every occurrence.

    The marks are added to those in the index's marks.csv, which outlasts indexing and training. No model is changed.

    Args:
        index: An index, its folder, or the output folder of `run`.
        marks: A CSV file with the columns video, time and label, or a list of `Mark`s.
        remove: Marks to take away, in the same forms.
        forget: The name of a kind to take away with all its marks, or several.

    Returns:
        Every kind that the index now knows.

    Raises:
        SoundsightError: If a mark is invalid or cannot be read, or one to take away is not there. Nothing is changed.
    """
    index = index if isinstance(index, Index) else open_index(index)
    added = _given(marks, index)
    with FileLock(index.folder / _LOCK):
        before = kept_marks(index)
        after = merge(_without(before, remove, [forget] if isinstance(forget, str) else forget, index), added)
        lessons = Lessons(index, after, required=added)
        fitted = lessons.fit()
        if marks_csv(after) != marks_csv(before):
            keep_marks(index, after)
        lessons.save(fitted)
    return describe(index, lessons, fitted)


@taking_turns()
def try_marks(index: Index, marks: Iterable[Mark]) -> dict[str, Kind]:
    """Return the kinds that `teach` would make of `marks` and the kept ones of the same labels. Nothing is written."""
    added = _given(marks, index)
    lessons = Lessons(index, merge(up_to_date(kept_marks(index), index), added), required=added)
    return {label: own.kind for label, own in lessons.fit({plain_label(mark.label) for mark in added}).items()}


def list_marks(index: Index | PathLike) -> list[Mark]:
    """Return the marks that an index keeps. The index may be given by its folder."""
    return kept_marks(index if isinstance(index, Index) else open_index(index))


@taking_turns()
def taught_kinds(index: Index) -> dict[str, Kind]:
    """Return the classifier of each kind that an index has marks of, by its label."""
    if not (marks := merge(kept_marks(index), [])):
        return {}
    if (kinds := (lessons := Lessons(index, marks)).saved_kinds()) is not None:
        return kinds
    lessons.save(fitted := lessons.fit())
    return {label: own.kind for label, own in fitted.items()}


def _given(marks: PathLike | Iterable[Mark], index: Index) -> list[Mark]:
    if isinstance(marks, str | os.PathLike):
        return read_marks(Path(marks), index)
    return [settle(mark, index) for mark in marks]


def _without(kept: list[Mark], remove: PathLike | Iterable[Mark], forget: Sequence[str], index: Index) -> list[Mark]:
    """Return the `kept` marks that stay, brought up to date."""
    known = {plain_label(mark.label): mark.label for mark in kept}
    if unknown := [label for label in forget if plain_label(label) not in known]:
        raise SoundsightError(f"No kind is called {unknown[0]!r}. Taught: {', '.join(known.values()) or 'none'}.")
    folder = Path()
    if isinstance(remove, str | os.PathLike):
        folder, remove = Path(remove).parent, marks_as_written(Path(remove))
    current, gone = up_to_date(kept, index), set()
    # A mark may be given as it is listed, even if its file has gone, or by the path that its file has now.
    keys = {mark.key: mark.key for mark in current} | {old.key: new.key for old, new in zip(kept, current, strict=True)}
    for mark in remove:
        if (key := keys.get(settle(mark, index, folder, must_exist=False).key) or keys.get(mark.key)) is None:
            raise SoundsightError(
                f"The index has no such mark of {mark.label!r} in {mark.video}. List them with --list."
            )
        gone.add(key)
    labels = set(map(plain_label, forget))
    return [mark for mark in current if mark.key not in gone and plain_label(mark.label) not in labels]
