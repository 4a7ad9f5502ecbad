"""Turning a benchmark's list, footage or a store into items whose files are known to open."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from soundsight.data.derived import find_original
from soundsight.data.entry import digest
from soundsight.data.footage import find_footage
from soundsight.data.moments import moment_times
from soundsight.data.pool import Lost, WorkerPool
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.evaluation import readers
from soundsight.evaluation.clip_lookup import ClipLookup
from soundsight.evaluation.decoding import NOT_MEDIA, inspect_file, map_in_order
from soundsight.evaluation.items import Benchmark, Cut, InputKind, Item
from soundsight.folders import PathLike
from soundsight.media import Source

_SLACK = 2.0  # seconds by which a clip that was cut without re-encoding may run over


def open_benchmark(
    pool: WorkerPool,
    data: Path | Store,
    media: PathLike | None = None,
    negatives: PathLike | None = None,
    classes: Set[str] | None = None,
) -> Benchmark:
    """Read a dataset, then find and check its files.

    Args:
        pool: The workers that open the files.
        data: A list in a format that `readers` knows, footage, or a store. In footage and in a store, a video's folder
            is its label.
        media: The folder of a list's files, which by default is the list's own. A list of web videos has no default,
            and without `media` it gives items that have no files.
        negatives: SLAVC's list of pairs whose source is not in view, to be added to the items.
        classes: If given, only listed items that have one of these labels are kept.

    Raises:
        SoundsightError: If the list is damaged or empty, or an option for lists is given with footage.
    """
    if isinstance(data, Store):
        return _from_store(data)
    if (reader := readers.find_reader(data)) is None:
        if media or negatives or classes:
            raise SoundsightError(f"{data} is not a list that soundsight knows. docs/research.md shows them all.")
        footage = _check_files(pool, _from_footage(data))  # notes and logs among it are not missing clips
        return replace(footage, missing={name: why for name, why in footage.missing.items() if why != NOT_MEDIA})
    items = [item for item in reader(data) if classes is None or not classes.isdisjoint(item.labels)]
    if negatives:
        items += readers.slavc_negatives(Path(negatives))
    if not items:
        raise SoundsightError(f"{data} lists no clips{' of those classes' if classes else ''}. Check the file.")
    listed = Benchmark(items, is_query_table=reader is readers.queries)
    if media is None and items[0].picture.video_id:
        return listed
    return _check_files(pool, _find_files(listed, ClipLookup(Path(media or data.parent))))


def every_second(items: Iterable[Item]) -> list[Item]:
    """Return an item for the middle of each second of each of `items`. Its id is `ID@SECONDS`."""
    return [_at_offset(item, offset, f"{item.id}@{offset:g}") for item in items for offset in _offsets(item)]


def one_random_second(items: Iterable[Item], seed: int) -> list[Item]:
    """Narrow each item to one random second, which depends only on `seed` and its id, not on the other items."""
    rngs = ((item, np.random.default_rng(int(digest(seed, item.id), 16))) for item in items)
    return [_at_offset(item, rng.choice(_offsets(item)), item.id) for item, rng in rngs]


def _offsets(item: Item) -> list[float]:
    """Return the middle of each second that both picture and sound have, counted from the item's start."""
    lengths = [cut.end - cut.start for cut in (item.picture, item.sound) if cut.end]
    return moment_times(0, min(lengths, default=0)).tolist()


def _at_offset(item: Item, offset: float, id: str) -> Item:
    picture, sound = (replace(cut, time=cut.start + float(offset)) for cut in (item.picture, item.sound))
    return replace(item, id=id, picture=picture, sound=sound)


def _footage_item(cut: Cut, path: Path, group: str | None) -> Item:
    return Item(cut.name, cut, cut, group or str(path), labels=(str(PurePosixPath(cut.name).parent),))


def _from_store(store: Store) -> Benchmark:
    store.require_finished()
    benchmark = Benchmark([])
    for video in store.videos:
        if video.trainable:
            recording = Source(store.open(video).path)
            cut = Cut(video.name, recording, video.start, video.end, stored=True, file_size=video.size)
            benchmark.items.append(_footage_item(cut, video.path, video.group))
        elif video.status != "ignored":
            benchmark.missing[video.name] = str(video.why_not_trainable)
    return benchmark


def _from_footage(path: Path) -> Benchmark:
    benchmark = Benchmark([])
    for entry in find_footage(path).entries:
        if entry.unreachable:
            benchmark.missing[entry.name] = entry.unreachable
        elif not (entry.ignored or entry.sidecar_of or find_original(entry.path, entry.proxy_of)):
            cut = Cut(entry.name, entry.source, entry.start, entry.end)
            benchmark.items.append(_footage_item(cut, entry.path, entry.group))
    return benchmark


def _find_files(listed: Benchmark, lookup: ClipLookup) -> Benchmark:
    """Give each item its files. An item that lacks one is dropped and recorded as missing."""

    def found(cut: Cut, modality: InputKind) -> Cut | None:
        if (with_file := lookup.find(cut, modality)) is None:
            listed.missing[cut.name] = "no file"
        return with_file

    pairs = ((item, found(item.picture, "picture"), found(item.sound, "sound")) for item in listed.items)
    return replace(listed, items=[replace(item, picture=p, sound=s) for item, p, s in pairs if p and s])


def _check_files(pool: WorkerPool, benchmark: Benchmark) -> Benchmark:
    """Open every file and fit each cut's times to it. An item that cannot be read is recorded as missing instead."""
    cuts = dict.fromkeys(cut for item in benchmark.items for cut in (item.picture, item.sound))
    sources = list(dict.fromkeys(cut.source for cut in cuts if cut.source))
    files = dict(map_in_order(pool, "Opening files", inspect_file, sources))
    cuts_per_file, missing = Counter(cut.source for cut in cuts), benchmark.missing

    def checked(cut: Cut, modality: InputKind) -> Cut | None:
        assert cut.source
        if isinstance(file := files[cut.source], Lost):
            missing[cut.name] = file.reason
            return None
        # A file named by its id alone may be the whole video or the listed stretch of it. Its length tells which.
        is_cut = cut.video_id and cut.end and file.duration <= cut.end - cut.start + _SLACK
        own = cut.in_own_file() if is_cut else cut
        end = min(own.end or file.duration, file.duration)
        if not (file.size if modality == "picture" else file.has_sound):
            missing[cut.name] = f"it has no {modality}"
        elif is_cut and cuts_per_file[cut.source] > 1:
            missing[cut.name] = "its file could be any of several listed clips; put the start in the file's name"
        elif own.start and own.start >= end:
            missing[cut.name] = "it starts after its file ends"
        else:
            return replace(own, end=end, time=own.time and min(own.time, end), size=file.size, file_size=file.file_size)
        return None

    items = []
    for item in benchmark.items:
        if (picture := checked(item.picture, "picture")) and (sound := checked(item.sound, "sound")):
            items.append(replace(item, picture=picture, sound=sound))
    return replace(benchmark, items=items)
