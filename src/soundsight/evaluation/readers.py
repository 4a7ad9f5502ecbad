"""Readers for the files in which benchmarks list their clips. A format is recognised by how its file begins.

Each reader yields `Item`s whose media files have not been found yet, and raises `SoundsightError` at a bad row. To add
a format, write a reader and put it in `_READERS`.
"""

import csv
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from soundsight.data.table import Row, read_table
from soundsight.errors import SoundsightError
from soundsight.evaluation.items import Cut, Item
from soundsight.metrics import Box
from soundsight.spelling import plain_label, plain_name

Reader = Callable[[Path], Iterator[Item]]
Entry = TypeVar("Entry", bound=BaseModel)
_Boxes = tuple[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat], ...]

_HEAD = 8192  # characters that are read to recognise a format
_VGG_SECONDS = 10
_VGG_SS_TIME = 5.0  # seconds into the clip, where the annotated frame is
_VGG_NAME = re.compile(r"(.+)_(\d+)(\.\w+)?")
_EDGES = ("x0", "y0", "x1", "y1")


def _merging_rows(reader: Reader) -> Reader:
    """Make `reader` give one item for all the rows of one picture and sound, with all their boxes and labels.

    A heatmap has one peak, so as separate items the boxes of one sound could not all be hit.
    """

    @wraps(reader)
    def read(path: Path) -> Iterator[Item]:
        items: dict[tuple[Cut, Cut], Item] = {}
        for row in reader(path):
            first = items.setdefault(key := (row.picture, row.sound), row)
            if bool(first.boxes) == bool(row.boxes):
                boxes = first.boxes and row.boxes and tuple(dict.fromkeys(first.boxes + row.boxes))
                items[key] = replace(first, labels=tuple(dict.fromkeys(first.labels + row.labels)), boxes=boxes)
            elif row.boxes:  # an item with boxes is labelled by what is in view, so a row without one adds nothing
                items[key] = row
        return iter(items.values())

    return read


def audioset(path: Path) -> Iterator[Item]:
    """Read AudioSet's list of segments, whose rows are `id, start, end, "labels"`."""

    def parse(video_id: str, start: str, end: str, *labels: str) -> Item:
        return _clip_item(_segment_cut(video_id, float(start), float(end)), *filter(None, ",".join(labels).split(",")))

    return _read_rows(path, parse, 'id, start, end, "labels"')


def vggsound(path: Path) -> Iterator[Item]:
    """Read a VGGSound list whose rows are `id_start.mp4,label`."""

    def parse(name: str, *label: str) -> Item:
        return _clip_item(_vgg_cut(name), plain_label(", ".join(label)))

    return _read_rows(path, parse, "id_start.mp4,label")


def vggsound_splits(path: Path) -> Iterator[Item]:
    """Read a VGGSound list whose rows are `id,start,label,split`. It must hold only one split."""
    splits = set()

    def parse(video_id: str, start: str, label: str, split: str) -> Item:
        splits.add(split)
        if len(splits) > 1:
            raise SoundsightError(f"{path} mixes training and test clips. Keep one kind, as with grep ',test$'.")
        return _clip_item(_vgg_cut(f"{video_id}_{start}"), plain_label(label))

    return _read_rows(path, parse, 'id,start,"label",split')


class _Annotation(BaseModel):
    file: str = Field(pattern=f"^{_VGG_NAME.pattern}$")
    label: str = Field(alias="class", min_length=1)
    bbox: _Boxes


@_merging_rows
def vgg_ss(path: Path) -> Iterator[Item]:
    """Read VGG-SS's JSON, which gives boxes in 0..1 for the middle frame of VGGSound clips."""
    for one in _read_json(path, TypeAdapter(list[_Annotation]), "VGG-SS is a list of file, class and bbox."):
        yield replace(_clip_item(_vgg_cut(one.file, _VGG_SS_TIME), plain_label(one.label)), boxes=one.bbox)


class _BoxedFrame(BaseModel):
    video: str = Field(min_length=1)
    time: FiniteFloat = Field(ge=0)
    source: str = Field(min_length=1)
    boxes: _Boxes


@_merging_rows
def boxed_frames(path: Path) -> Iterator[Item]:
    """Read a JSON list of `video`, `time` in seconds, `source` as a label, and `boxes` in 0..1."""
    for one in _read_json(path, TypeAdapter(list[_BoxedFrame]), "Give a list of video, time, source and boxes."):
        cut = _named_cut(one.video, one.time)
        yield Item(f"{cut.name}@{one.time:g}", cut, cut, cut.name, (plain_label(one.source),), one.boxes)


def slavc_negatives(path: Path) -> Iterator[Item]:
    """Read the "non-sounding" rows of SLAVC's list, which are pairs whose source is not in view."""
    for row in read_table(path, ["video", "audio", "label"]):
        if row.cells["label"].lower() == "non-sounding":
            for column in ("video", "audio"):
                if not _VGG_NAME.fullmatch(row.cells[column]):
                    raise row.error(column, "this is not a VGGSound clip. Write id_start.")
            picture, sound = (_vgg_cut(row.cells[column], _VGG_SS_TIME) for column in ("video", "audio"))
            yield Item(f"{picture.name}+{sound.name}", picture, sound, picture.video_id or picture.name, boxes=())


@_merging_rows
def queries(path: Path) -> Iterator[Item]:
    """Read a CSV of `image,sound`, which may also give a label and a box `x0,y0,x1,y1` in pixels, one to a row."""
    for row in read_table(path, ["image", "sound"], ["label", *_EDGES]):
        picture, sound = _named_cut(row.cells["image"]), _named_cut(row.cells["sound"])
        yield Item(f"{picture.name}+{sound.name}", picture, sound, picture.name, _labels(row), _boxes(row))


@_merging_rows
def labelled_videos(path: Path) -> Iterator[Item]:
    """Read a CSV of `video,label`. A video with several labels has a row for each."""
    return (_clip_item(_named_cut(row.cells["video"]), *_labels(row)) for row in read_table(path, ["video", "label"]))


def _header_pattern(*columns: str) -> str:
    """Return a regular expression for a line that has all of `columns`, in any order."""
    return "(?im)^" + "".join(rf"""(?=(.*[,;\t])?[ "]*{column}[ "]*([,;\t]|$))""" for column in columns)


_READERS: list[tuple[str, Reader]] = [
    (r'\A\s*\[\s*\{[^}]*"bbox"', vgg_ss),
    (r'\A\s*\[\s*\{[^}]*"boxes"', boxed_frames),
    (r'(?m)^# YTID|^[\w-]+, *[\d.]+, *[\d.]+, *"?/[a-z]/', audioset),
    (_header_pattern("image", "sound"), queries),
    (_header_pattern("video", "audio", "label") + "(?s:.*)non-sounding", slavc_negatives),
    (_header_pattern("video", "label"), labelled_videos),
    (r"\A\s*[\w-]+_\d+\.mp4,", vggsound),
    (r"\A\s*[\w-]+,\d+,.+,(train|test)\n", vggsound_splits),
]


def find_reader(path: Path) -> Reader | None:
    """Return the reader for the list at `path`, or None if it is not a file in a known format."""
    if not path.is_file():
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD)
    return next((reader for pattern, reader in _READERS if re.search(pattern, head)), None)


def _read_json(path: Path, entries: TypeAdapter[list[Entry]], remedy: str) -> list[Entry]:
    try:
        return entries.validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{step!r}]" for step in first["loc"])
        raise SoundsightError(f"{path}{place}: {first['msg']}. {remedy}") from None


def _read_rows(path: Path, parse: Callable[..., Item], form: str) -> Iterator[Item]:
    """Parse a CSV that has no header, one row at a time, since AudioSet's longest list has two million."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.reader(file, skipinitialspace=True, strict=True)
        try:
            for cells in rows:
                if any(cells) and not cells[0].startswith("#"):
                    yield parse(*(cell.strip() for cell in cells))
        except (csv.Error, TypeError, ValueError):
            raise SoundsightError(f"{path}, row {rows.line_num} cannot be read. Write it as: {form}") from None


def _clip_item(cut: Cut, *labels: str) -> Item:
    if not any(labels):
        raise ValueError("no label")
    return Item(cut.name, cut, cut, cut.video_id or cut.name, labels)


def _segment_cut(video_id: str, start: float, end: float, time: float | None = None) -> Cut:
    if not 0 <= start < end < math.inf:
        raise ValueError("not a stretch of time")
    return Cut(f"{video_id}_{int(start):06}", None, start, end, None if time is None else start + time, video_id)


def _vgg_cut(name: str, time: float | None = None) -> Cut:
    if not (match := _VGG_NAME.fullmatch(name)):
        raise ValueError("not id_start")
    return _segment_cut(match[1], int(match[2]), int(match[2]) + _VGG_SECONDS, time)


def _named_cut(name: str, time: float | None = None) -> Cut:
    """Return the cut of a listed file. Rows that spell one file's accents differently get equal cuts."""
    return Cut(plain_name(name), time=time)


def _labels(row: Row) -> tuple[str, ...]:
    return tuple(filter(None, [plain_label(row.cells.get("label", ""))]))


def _boxes(row: Row) -> tuple[Box, ...]:
    x0, y0, x1, y1 = edges = [row.number(edge) for edge in _EDGES]
    if all(edge is None for edge in edges):
        return ()
    if x0 is None or y0 is None or x1 is None or y1 is None:
        raise row.error(_EDGES[edges.index(None)], "it is empty. Give all of x0, y0, x1 and y1, or none.")
    if x1 <= x0 or y1 <= y0:
        raise row.error("x1" if x1 <= x0 else "y1", "the box is empty. Give its far corner, not its size.")
    if max(x1, y1) <= 1:
        raise row.error("x1", "the box is within the first pixel. Give pixels, not shares of the width and height.")
    return ((x0, y0, x1, y1),)
