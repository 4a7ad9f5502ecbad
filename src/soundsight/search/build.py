"""Bringing an index up to date with its footage or store."""

import heapq
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.decoding import decode_in_pool, decoding_pool
from soundsight.data.entry import Entry
from soundsight.data.estimate import Estimate, announce, estimate
from soundsight.data.footage import Footage, find_footage
from soundsight.data.recording import Recording
from soundsight.data.store import Store
from soundsight.data.video import Video, note_problem
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models import saved
from soundsight.models.model import Model, load
from soundsight.progress import track
from soundsight.search import shards
from soundsight.search.index import FORMAT_VERSION, MODEL, Index, another_model, read_fingerprint
from soundsight.search.vectors import cost_of_a_second, embed

_DECODING = ".decoding"


def index(
    footage_or_store: PathLike | Store,
    model: PathLike | Model,
    out: PathLike,
    *,
    workers: int | None = None,
    device: str = "auto",
    replace: bool = False,
) -> Index:
    """Embed what is new or changed into the index `out`, and drop what is gone.

    An index that another model made is refused, or with `replace` made again.
    """
    source, model, folder = _open_source(footage_or_store), load(model, device), Path(out)
    source.refuse_output(folder)
    if isinstance(source, Store):
        _require_usable(source, model)
    with folders.claim(folder, "index"), _disk_errors(folder):
        catalogue = _open_or_begin(folder, model, replace)
        shards.forget_lost(catalogue)
        if isinstance(source, Store):
            stored = catalogue.follow(source.videos, source.origin, source.root)
            stored.announce(folder)
            if stored.pending:
                _add_stored(stored.pending, source, model, catalogue)
        else:
            found = catalogue.follow(source.entries, source.path, source.root)
            found.announce(folder)
            if found.pending:
                _add_footage(found.pending, model, catalogue, workers)
        shards.compact(catalogue)
        shards.sweep(catalogue)
        result = Index(folder, model)
    for video in result.videos:
        note_problem(video)
    return result


def _open_source(source: PathLike | Store) -> Store | Footage:
    if isinstance(source, Store):
        return source
    is_store = folders.has_header(folders.part_of_run(source, "store"), "store")
    return Store(source) if is_store else find_footage(source)


def _require_usable(store: Store, model: Model) -> None:
    store.require_finished()
    have, need = store.sampling, model.inputs.sampling()
    if not store.serves(need, model.inputs.picture_size):
        raise SoundsightError(
            f"{store.folder} holds {have}, and {model.folder} needs {need}. Index the footage itself: {store.origin}."
        )


@contextmanager
def _disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check that the disk is writable and has room, then repeat the command; finished work is kept."
        raise SoundsightError(f"Cannot write {folder}: {error.strerror or error}. {remedy}") from None


def _open_or_begin(folder: Path, model: Model, replace: bool) -> Catalogue:
    catalogue, header = Catalogue(folder, "index"), folder / "index.json"
    if header.exists() and read_fingerprint(folder) != model.card.fingerprint:
        if not replace:
            raise another_model(folder, model)
        header.unlink()
    shutil.rmtree(folder / _DECODING, ignore_errors=True)
    for abandoned in folder.glob("*/.partial-*"):
        abandoned.unlink()
    catalogue.create()
    if not header.exists():  # nothing says which model any rows came from
        catalogue.remove([video.name for video in catalogue.videos()])
    shards.sweep(catalogue)
    _keep_copy(model, folder / MODEL)
    if not header.exists():
        folders.write_header(folder, "index", FORMAT_VERSION, {"model": model.card.fingerprint})
    return catalogue


def _keep_copy(model: Model, copy: Path) -> None:
    with suppress(SoundsightError):  # a missing or damaged copy is made again
        if Model(copy, "cpu").card == model.card:
            return
    if saved.read_card(model.folder) != model.card:
        raise SoundsightError(f"{model.folder} has changed since it was loaded. Load it again.")
    saved.copy_model(model.folder, copy)


def _add_stored(videos: list[Video], store: Store, model: Model, catalogue: Catalogue) -> None:
    duration = sum(video.duration for video in videos)
    announce("Indexing", len(videos), _embedding_cost(model, duration), catalogue.path.parent)
    with shards.ShardWriter(catalogue) as writer, track("Indexing", duration) as advance:
        for video in videos:
            writer.add(video, embed(model, video, store.open(video), advance, video.duration) if video.readable else {})


def _add_footage(entries: list[Entry], model: Model, catalogue: Catalogue, workers: int | None) -> None:
    folder, sampling, size = catalogue.path.parent, model.inputs.sampling(), sum(entry.size for entry in entries)
    with _scratch(folder / _DECODING) as scratch, decoding_pool(workers, len(entries)) as pool:
        decoding = estimate(pool, entries, sampling)
        embedding = _embedding_cost(model, decoding.duration)
        # Two recordings a worker may be on disk at once.
        at_once = sum(heapq.nlargest(2 * pool.workers, (entry.size for entry in entries))) / max(size, 1)
        cost = Estimate(
            decoding.duration, decoding.seconds + embedding.seconds, embedding.size + decoding.size * at_once
        )
        announce("Indexing", len(entries), cost, folder)
        # Progress is in bytes of footage, of which decoding and embedding each earn their share of the time.
        share = embedding.seconds / cost.seconds if cost.seconds else 1.0
        byte_rate = size / cost.duration if cost.duration else 0.0
        with shards.ShardWriter(catalogue) as writer, track("Indexing", size) as advance:
            decoded = decode_in_pool(pool, entries, sampling, scratch, lambda n: advance(n * (1 - share)), byte_rate)
            for video, path in decoded:
                writer.add(video, embed(model, video, Recording(path), advance, video.size * share) if path else {})
                if path:
                    path.unlink()


def _embedding_cost(model: Model, duration: float) -> Estimate:
    seconds, size = cost_of_a_second(model)
    return Estimate(duration, duration * seconds, duration * size)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
