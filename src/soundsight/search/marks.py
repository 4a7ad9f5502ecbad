"""Marks, the user's examples of a kind of sound, and the CSV file in which an index keeps them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from soundsight import folders
from soundsight.data.table import Row, read_table, spreadsheet_safe_csv, unescape_formula
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.folders import MARKS, PathLike
from soundsight.media import Source
from soundsight.progress import is_printable
from soundsight.search.index import Index
from soundsight.spelling import on_disk, plain_label

MOST_MARKS, MOST_KINDS, LONGEST_LABEL = 5000, 100, 100
_COLUMNS = ("video", "time", "start", "end", "label", "present", "content")


@dataclass(frozen=True)
class Mark:
    """One example of a kind of sound, or one counter-example.

    Attributes:
        video: Any media file, by its path or by its name in the index.
        label: The name of the kind.
        time: The moment in seconds. Without it or a stretch, the file's loud parts are meant.
        start: The start of a stretch, in place of `time`.
        end: Its end.
        present: False for a counter-example.
        content: A hash by which an indexed file is found again after it has been renamed. `teach` fills it in.
    """

    video: PathLike
    label: str
    time: float | None = None
    start: float | None = None
    end: float | None = None
    present: bool = True
    content: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", " ".join(self.label.split()))
        for name in ("time", "start", "end"):  # a number of NumPy's, or a whole one, must come back equal from the file
            object.__setattr__(self, name, None if (given := getattr(self, name)) is None else float(given))
        object.__setattr__(self, "present", bool(self.present))
        if not is_printable(self.label):
            problem = f"The label {self.label!a} is not UTF-8, or has control characters in it."
            raise SoundsightError(f"{problem} Give plain words, and save a table as CSV UTF-8.")
        if not 0 < len(self.label) <= LONGEST_LABEL:
            raise SoundsightError(f"A label must have 1 to {LONGEST_LABEL} characters. Give a short name.")
        if (self.start is None) != (self.end is None):
            raise SoundsightError("A stretch needs both a start and an end. Give both, or a time.")
        if not all(0 <= seconds < float("inf") for seconds in (self.time, self.start, self.end) if seconds is not None):
            raise SoundsightError("A time is negative or not finite. Give seconds from the start of the file.")
        if self.start is not None and self.end is not None:
            if self.end <= self.start:
                raise SoundsightError(f"The end, {self.end:g}, is not after the start, {self.start:g}.")
            if self.time is not None and not self.start <= self.time <= self.end:
                raise SoundsightError(f"The time, {self.time:g}, is outside its stretch. Give one of the two.")

    @property
    def place(self) -> tuple[str, float | None, float | None, float | None]:
        """What is marked, whatever it is called."""
        return str(self.video), self.time, self.start, self.end

    @property
    def stretch(self) -> tuple[float, float] | None:
        """Its start and end, which are equal for a moment, or None for a whole file."""
        if self.start is not None and self.end is not None:
            return self.start, self.end
        return None if self.time is None else (self.time, self.time)

    @property
    def key(self) -> tuple[object, ...]:
        """A later mark with the same key takes the place of this one."""
        return *self.place, plain_label(self.label)

    def as_json(self) -> dict[str, object]:
        """Return the columns of the marks file as plain values."""
        return {name: getattr(self, name) for name in _COLUMNS} | {"video": str(self.video)}


def read_marks(path: Path, index: Index) -> list[Mark]:
    """Read a user's table of marks, whose paths are relative to its own folder. See `settle` for the result.

    Raises:
        SoundsightError: If the table or one of its rows is invalid, or names a file that does not exist.
    """
    marks = []
    for row in _given_rows(path):
        mark = _parse(row)
        try:
            marks.append(settle(mark, index, path.parent))
        except SoundsightError as error:
            raise row.error("video", str(error)) from None
    return marks


def marks_as_written(path: Path) -> list[Mark]:
    """Read a user's table of marks without looking for their files."""
    return [_parse(row) for row in _given_rows(path)]


def settle(mark: Mark, index: Index, folder: Path = Path(), must_exist: bool = True) -> Mark:
    """Return `mark` with its file's name in the index if it has one, and otherwise with its absolute path.

    A relative path is taken from `folder`, and failing that as a name in the index or from the working folder. A file
    that is in none of those places is sought by the mark's `content`.
    """
    path = (folder / on_disk(Path(mark.video), folder)).resolve()
    with suppress(SoundsightError):
        videos = [index.video_numbered(file) for file in index.files_called(path if path.exists() else mark.video)]
        start = (mark.stretch or [0])[0]  # of a manifest's several cuts, the one that holds the mark is meant
        video = min(videos, key=lambda video: max(video.start - start, start - video.end))
        if video.readable:
            return replace(mark, video=video.name, content=video.content)
    if not path.exists() and Path(mark.video).exists():
        path = Path(mark.video).resolve()
    if not path.exists() and (renamed := _only_holder(mark.content, index)):
        return replace(mark, video=renamed.name)
    if must_exist and not path.exists():
        raise SoundsightError(f"{path} does not exist, and the index has no file called {mark.video}.")
    return replace(mark, video=path, content="")


def indexed_video(mark: Mark, index: Index) -> Video | None:
    """Return the file of the index that a kept mark is in, if there is one. It may have been renamed since."""
    with suppress(SoundsightError):
        if (video := index.video(str(mark.video))).readable and mark.content in ("", video.content):
            return video
    return next((video for video in index.videos if video.content == mark.content), None) if mark.content else None


def up_to_date(marks: Iterable[Mark], index: Index) -> list[Mark]:
    """Return kept marks under the names that their files have now, which may have been renamed or indexed since."""

    def follow(mark: Mark) -> Mark:
        if not mark.content:  # an example file, or a row that was added by hand
            path = index.folder / mark.video
            return settle(mark, index, index.folder) if path.exists() and not indexed_video(mark, index) else mark
        with suppress(SoundsightError):
            index.video(str(mark.video))
            return mark
        return replace(mark, video=video.name) if (video := _only_holder(mark.content, index)) else mark

    return [follow(mark) for mark in marks]


def source_of(mark: Mark, video: Video | None) -> Source | None:
    """Return where the sound of a kept mark is, given its `indexed_video`, or None if its file has left the index."""
    return video.source if video else Source(Path(mark.video)) if Path(mark.video).is_absolute() else None


def kept_marks(index: Index) -> list[Mark]:
    """Return the marks that an index keeps."""
    return [_parse(row) for row in _rows(path)] if (path := index.folder / MARKS).exists() else []


def keep_marks(index: Index, marks: Sequence[Mark]) -> None:
    """Replace the marks that an index keeps. Raises `SoundsightError` if that would lose a column of the user's."""
    if (path := index.folder / MARKS).exists() and (rows := _rows(path)) and rows[0].unused:
        problem = f"{path} has columns that would be lost: {', '.join(rows[0].unused)}."
        raise SoundsightError(f"{problem} Keep a copy elsewhere, and take them out of this one.")
    with folders.atomic(path) as partial:
        partial.write_text(marks_csv(marks), encoding="utf-8-sig")  # without the mark, Excel misreads accents


def marks_csv(marks: Iterable[Mark]) -> str:
    """Return marks as CSV."""
    return spreadsheet_safe_csv((mark.as_json() | {"present": int(mark.present)} for mark in marks), _COLUMNS)


def merge(earlier: Sequence[Mark], later: Sequence[Mark]) -> list[Mark]:
    """Join two lists of marks. Each kind keeps the spelling that it was first given.

    Raises:
        SoundsightError: If `later` contradicts itself, or the result is past a limit.
    """
    spellings: dict[str, str] = {}
    said = {mark.key: mark.present for mark in later}
    if clash := next((mark for mark in later if said[mark.key] != mark.present), None):
        problem = f"One moment of {clash.video} is marked both as {clash.label!r} and as not {clash.label!r}."
        raise SoundsightError(f"{problem} Remove one of the two marks.")
    merged = {
        mark.key: replace(mark, label=spellings.setdefault(plain_label(mark.label), mark.label))
        for mark in (*earlier, *later)
    }
    if len(merged) > MOST_MARKS or len(spellings) > MOST_KINDS:
        limits = f"An index keeps at most {MOST_MARKS:,} marks of {MOST_KINDS} kinds."
        raise SoundsightError(f"{limits} Give fewer: some tens of each kind are enough.")
    return list(merged.values())


def _only_holder(content: str, index: Index) -> Video | None:
    holders = [video for video in index.videos if video.readable and video.content == content] if content else []
    return holders[0] if len(holders) == 1 else None


def _given_rows(path: Path) -> list[Row]:
    if not (rows := _rows(path)):
        raise SoundsightError(f"{path} has no marks. Add a row of video, time and label for each example.")
    return rows


def _rows(path: Path) -> list[Row]:
    rows = read_table(path, ("video", "label"), ("time", "start", "end", "present", "content"))
    # A column that is misnamed would silently turn every mark into a whole file.
    if rows and rows[0].unused and not any({"time", "start"} & row.cells.keys() for row in rows):
        raise SoundsightError(
            f"{path} has no column called time. Rename the one that holds times, or add an empty one."
        )
    return rows


def _parse(row: Row) -> Mark:
    video, label = unescape_formula(cast(Path, row.path_in("video")).as_posix()), unescape_formula(row.cells["label"])
    time, start, end = (row.seconds(column) for column in ("time", "start", "end"))
    is_present = row.flag("present") is not False
    try:
        return Mark(video, label, time, start, end, is_present, row.text("content") or "")
    except SoundsightError as error:
        raise SoundsightError(f"{row.path}, row {row.line}: {error}") from None
