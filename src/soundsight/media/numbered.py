"""Finds sequences of numbered images in a folder, and works out the frame number of each image."""

import itertools
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path

from soundsight.media.errors import MediaError
from soundsight.media.timestamps import Stamp, read_stamps

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif")
_FRAME_SUFFIXES = {*IMAGE_SUFFIXES, ".ppm", ".pgm", ".jp2"}
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")  # loggers also name images by their time in seconds
_MOST_CAMERAS = 16

Series = list[tuple[Decimal, str]]  # file names with their numbers, in order


def is_sequence(path: Path) -> bool:
    """Return whether `path` may name an image sequence: a folder, or a pattern such as `take/rgb_*.png`."""
    return os.path.isdir(path) or ("*" in path.name and not os.path.lexists(path))  # noqa: PTH112 (never raises)


def numbered_images(path: Path) -> dict[int, Path]:
    """Return the images of a folder or pattern by frame number, from 0. Gaps in the numbering are kept.

    Raises:
        MediaError: There is not exactly one sequence, or two images have the same number.
    """
    folder, pattern = (path, "*") if path.is_dir() else (path.parent, path.name.replace("[", "[[]"))
    try:
        found = find_series(file.name for file in folder.iterdir() if fnmatchcase(file.name, pattern))
    except OSError as error:
        raise MediaError(path, str(error.strerror).lower(), "Check the path and its permissions.") from None
    if not found:
        raise MediaError(path, "it holds no numbered images", "Give a file, or a folder with 1.png, 2.png and so on.")
    if len(found) > 1:
        first, second, *_ = sorted(found)
        reason = f"it holds {len(found)} image sequences, such as {first} and {second}"
        raise MediaError(path, reason, f"Name one, as in {folder / first}")
    (series,) = found.values()
    steps = [after - before for (before, _), (after, _) in itertools.pairwise(series)]
    if 0 in steps:
        (_, first), (_, second) = series[steps.index(Decimal(0)) :][:2]
        raise MediaError(path, f"{first} and {second} have the same number", "Remove one.")
    usual = statistics.median_low(steps or [Decimal(1)])
    frames = itertools.accumulate((max(round(step / usual), 1) for step in steps), initial=0)
    return {frame: folder / name for frame, (_, name) in zip(frames, series, strict=True)}


def find_series(names: Iterable[str]) -> dict[str, Series]:
    """Group file names into image sequences, keyed by pattern. Lone images are dropped if there is a longer one."""
    alike = defaultdict(list)
    for name in names:
        stem, dot, suffix = name.rpartition(".")
        if not name.startswith(".") and dot + suffix.lower() in _FRAME_SUFFIXES and _NUMBER.search(stem):
            parts = [*_NUMBER.split(stem), dot + suffix]  # text and numbers by turns, then the suffix
            alike[(*parts[:-1:2], suffix.lower())].append(parts)
    found: dict[str, Series] = {}
    for group in alike.values():
        stamps = read_stamps(["".join(parts[:-1]) for parts in group])
        found |= (stamps and _split_timed(group, stamps)) or _split(group)
    return {pattern: series for pattern, series in found.items() if len(series) > 1} or found


def _split_timed(group: list[list[str]], stamps: list[Stamp]) -> dict[str, Series]:
    """Split names that hold times into sequences. A number that many of them share identifies a camera.

    Returns none if times repeat, as when they only name the take and another number is the counter.
    """
    sides = [[_NUMBER.split(stamp.before), _NUMBER.split(stamp.after)] for stamp in stamps]
    rows = [[*before, "*", *after] for before, after in sides]
    in_order = sorted(range(len(rows)), key=lambda row: stamps[row].seconds)
    for place in range(min(map(len, rows))):
        values = [rows[row][place] for row in in_order]
        variety, turns = len(set(values)), sum(1 for _ in itertools.groupby(values))
        is_camera = turns > variety and variety <= min(_MOST_CAMERAS, len(rows) // 2)
        if variety > 1 and not is_camera:
            for row in rows:
                row[place] = "*"
    found = defaultdict(list)
    for row, parts, stamp in zip(rows, group, stamps, strict=True):
        found["".join(row) + parts[-1]].append((stamp.seconds, "".join(parts)))
    is_distinct = all(len(dict(series)) == len(series) for series in found.values())
    return {pattern: sorted(series) for pattern, series in found.items() if is_distinct}


def _split(group: list[list[str]]) -> dict[str, Series]:
    """Split similar names into sequences. The number that varies most is the counter; others may identify cameras."""
    variety = {place: len({parts[place] for parts in group}) for place in range(1, len(group[0]) - 1, 2)}
    counter = max(variety, key=variety.__getitem__)
    is_one_series = variety[counter] == len(group)
    found = defaultdict(list)
    for parts in group:
        model = group[0] if is_one_series else parts
        stars = [place for place, values in variety.items() if values > 1] if is_one_series else []
        pattern = "".join("*" if place in (counter, *stars) else part for place, part in enumerate(model))
        found[pattern].append((Decimal(parts[counter]), "".join(parts)))
    return {pattern: sorted(series) for pattern, series in found.items()}
