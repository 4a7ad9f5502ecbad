"""Finds the files that have been renamed or moved, so that what was read from them can be kept."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from soundsight.data import manifest
from soundsight.data.entry import Entry, is_array_episode, relative_name, source_exists
from soundsight.data.sample import Thing
from soundsight.data.video import Video
from soundsight.spelling import plain_name


def find_moves(
    rows: Sequence[Video], things: Sequence[Thing], all_rows: Sequence[Video], old_root: Path
) -> list[tuple[Video, Thing]]:
    """Pair `rows` that no longer fit their names with the `things` that are the same recordings. In doubt, it does not.

    Size, date, settings and `content` must all agree. That hash covers only parts of a file, so if other files share
    all of those, as the tracks of one recorder may, the ends of the two paths must also single the pair out.

    Args:
        rows: The rows whose files are gone or have changed.
        things: The items that are new or have changed.
        all_rows: Every row of the catalogue.
        old_root: The folder that the names of the rows are relative to.
    """
    before, after = defaultdict(list), defaultdict(list)
    usable = [row for row in rows if row.readable and not row.retry and (row.content or is_array_episode(row.path))]
    for row in usable:
        before[_identity(row)].append(row)
    sizes = {row.size for row in usable}
    for thing in things:
        if thing.size in sizes and (identity := _identity(thing)) in before:
            after[identity].append(thing)
    alike = Counter(_identity(row) for row in all_rows if row.size in sizes)
    pairs: list[tuple[Video, Thing]] = []
    for identity, found in after.items():
        is_unique = alike[identity] == len(found) == 1
        pairs += [(before[identity][0], found[0])] if is_unique else _by_end_of_path(before[identity], found)
    return [(row, thing) for row, thing in pairs if _has_same_sound(row, thing, old_root)]


def moved_row(row: Video, thing: Entry | Video) -> Video:
    """Return `row` under the name and the paths of `thing`."""
    return replace(row, name=thing.name, source=thing.source, fingerprint=thing.fingerprint)


def _identity(thing: Entry | Video) -> Hashable:
    if (audio := thing.source.audio) is None:
        return thing.fingerprint, thing.content
    # A manifest's fingerprint covers the path of the sound file, so it is left to `_has_same_sound`.
    settings = replace(thing.source, path=Path(), audio=Path(plain_name(audio.name)))
    return thing.stamps, thing.content, settings, thing.start, thing.group


def _by_end_of_path(rows: list[Video], things: list[Thing]) -> Iterator[tuple[Video, Thing]]:
    """Yield each row and item that are the only ones whose names end in the same file and folders."""
    row_endings, endings = _unique_endings(rows), _unique_endings(things)
    pairs = {(row_endings[ending], endings[ending]) for ending in row_endings.keys() & endings.keys()}
    return ((rows[row], things[thing]) for row, thing in sorted(pairs))


def _unique_endings(things: Sequence[Entry | Video]) -> dict[tuple[str, ...], int]:
    """Map each ending of a name, in whole parts, that only one of `things` has to the position of that one."""
    holders = defaultdict(list)
    for position, thing in enumerate(things):
        parts = tuple(plain_name(thing.name).split("/"))
        for first in range(len(parts)):
            holders[parts[first:]].append(position)
    return {ending: positions[0] for ending, positions in holders.items() if len(positions) == 1}


def _has_same_sound(row: Video, thing: Entry | Video, old_root: Path) -> bool:
    """Return whether nothing but the place of a manifest's sound file tells `thing` from `row`."""
    if row.fingerprint == thing.fingerprint:
        return True
    assert row.source.audio and thing.source.audio
    if row.source.audio != thing.source.audio and source_exists(row.source.audio):
        return False
    if isinstance(thing, Video):
        return row.end == thing.end
    return row.fingerprint == manifest.fingerprint_with(thing, Path(relative_name(row.source.audio, old_root)))
