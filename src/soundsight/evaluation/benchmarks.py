"""From a list and a folder, from footage or from a store, to items whose files are known to open."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from soundsight.data.entry import digest
from soundsight.data.footage import find_footage
from soundsight.data.moments import moment_times
from soundsight.data.pool import Lost, WorkerPool
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.evaluation import readers
from soundsight.evaluation.clip_lookup import ClipLookup
from soundsight.evaluation.decoding import NOT_MEDIA, Facts, in_order, survey
from soundsight.evaluation.items import Benchmark, Cut, Item, Missing, Modality
from soundsight.media import Source

_SLACK = 2.0  # seconds by which a clip that was cut without re-encoding may run over


def open_benchmark(
    pool: WorkerPool,
    data: Path | Store,
    media: Path | None = None,
    negatives: Path | None = None,
    classes: Set[str] | None = None,
) -> Benchmark:
    """Only items with a label in `classes` are kept. A list of web videos with no `media` gives items with no files."""
    if isinstance(data, Store):
        return _from_store(data)
    if (reader := readers.find_reader(data)) is None:
        if media or negatives or classes:
            raise SoundsightError(f"{data} is not a list that soundsight knows. docs/research.md shows them all.")
        footage = _surveyed(pool, _from_footage(data))  # notes and logs among it are not missing clips
        return replace(footage, missing={name: why for name, why in footage.missing.items() if why != NOT_MEDIA})
    items = [item for item in reader(data) if classes is None or not classes.isdisjoint(item.labels)]
    if negatives:
        items += readers.slavc_negatives(negatives)
    if not items:
        raise SoundsightError(f"{data} lists no clips{' of those classes' if classes else ''}. Check the file.")
    listed = Benchmark(items, queries=reader is readers.queries)
    if media is None and items[0].picture.upload:
        return listed
    return _surveyed(pool, _found(listed, ClipLookup(media or data.parent)))


def every_second(items: Iterable[Item]) -> list[Item]:
    return [_at(item, offset, f"{item.id}@{offset:g}") for item in items for offset in _offsets(item)]


def one_second(items: Iterable[Item], seed: int) -> list[Item]:
    """Each item's draw is its own, so it is the same whichever other clips are missing."""
    return [
        _at(item, np.random.default_rng(int(digest(seed, item.id), 16)).choice(_offsets(item)), item.id)
        for item in items
    ]


def _offsets(item: Item) -> list[float]:
    lengths = [cut.end - cut.start for cut in (item.picture, item.sound) if cut.end]
    return moment_times(0, min(lengths, default=0)).tolist()


def _at(item: Item, offset: float, id: str) -> Item:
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
        elif not (entry.ignored or entry.sidecar_of):
            cut = Cut(entry.name, entry.source, entry.start, entry.end)
            benchmark.items.append(_footage_item(cut, entry.path, entry.group))
    return benchmark


def _found(listed: Benchmark, downloads: ClipLookup) -> Benchmark:
    def found(cut: Cut, modality: Modality) -> Cut | None:
        if (with_file := downloads.find(cut, modality)) is None:
            listed.missing[cut.name] = "no file"
        return with_file

    pairs = ((item, found(item.picture, "picture"), found(item.sound, "sound")) for item in listed.items)
    return replace(listed, items=[replace(item, picture=p, sound=s) for item, p, s in pairs if p and s])


def _surveyed(pool: WorkerPool, benchmark: Benchmark) -> Benchmark:
    cuts = dict.fromkeys(cut for item in benchmark.items for cut in (item.picture, item.sound))
    facts = dict(in_order(pool, "Opening files", survey, list(dict.fromkeys(cut.source for cut in cuts if cut.source))))
    claims = Counter(cut.source for cut in cuts)
    items = []
    for item in benchmark.items:
        picture = _settled(item.picture, "picture", facts, claims, benchmark.missing)
        sound = _settled(item.sound, "sound", facts, claims, benchmark.missing) if picture else None
        if picture and sound:
            items.append(replace(item, picture=picture, sound=sound))
    return replace(benchmark, items=items)


def _settled(
    cut: Cut, modality: Modality, facts: Mapping[Source, Facts | Lost], claims: Counter[Source | None], missing: Missing
) -> Cut | None:
    """`cut` on its file's clock; None, with the reason in `missing`, if the file cannot give it."""
    assert cut.source
    if isinstance(file := facts[cut.source], Lost):
        missing[cut.name] = file.reason
        return None
    # A file named by its id alone may be the whole video or the listed stretch of it. Its length tells which.
    is_cut = cut.upload and cut.end and file.duration <= cut.end - cut.start + _SLACK
    own = cut.alone() if is_cut else cut
    end = min(own.end or file.duration, file.duration)
    if not (file.size if modality == "picture" else file.has_sound):
        missing[cut.name] = f"it has no {modality}"
    elif is_cut and claims[cut.source] > 1:
        missing[cut.name] = "its file could be any of several listed clips; put the start in the file's name"
    elif own.start and own.start >= end:
        missing[cut.name] = "it starts after its file ends"
    else:
        return replace(own, end=end, time=own.time and min(own.time, end), size=file.size, file_size=file.file_size)
    return None
