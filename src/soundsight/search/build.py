"""Bringing an index up to date with its footage or store."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.store import Store
from soundsight.data.video import note_problem
from soundsight.data.visits import Visitor, open_footage_or_store
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models import saved
from soundsight.models.model import Model, load
from soundsight.search import shards
from soundsight.search.embedding import Embedder, cost_of_a_second, sampling_for
from soundsight.search.index import FORMAT_VERSION, MODEL, Index, another_model, read_fingerprint

_DECODING = ".decoding"
_DECODING_A_SECOND = 0.02  # seconds on one core, for usual footage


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
    source, model, folder = open_footage_or_store(footage_or_store), load(model, device), Path(out)
    source.refuse_output(folder)
    if isinstance(source, Store):
        source.require_usable(model.inputs.sampling(), model.inputs.picture_size, model.folder, "Index")
    with folders.claim(folder, "index"), _disk_errors(folder):
        catalogue = open_or_begin(folder, model, replace)
        shards.forget_lost(catalogue)
        if isinstance(source, Store):
            stored = catalogue.follow(source.videos, source.origin, source.root)
            stored.announce(folder)
            if stored.pending:
                with _indexer(model, catalogue) as indexer:
                    indexer.through_store(source, stored.pending, folder)
        else:
            found = catalogue.follow(source.entries, source.path, source.root)
            found.announce(folder)
            if found.pending:
                with (
                    _scratch(folder / _DECODING) as scratch,
                    _indexer(model, catalogue) as indexer,
                    _sharing_cores(indexer.seconds),
                ):
                    indexer.through_footage(found.pending, sampling_for(model), scratch, workers)
        shards.compact(catalogue)
        shards.sweep(catalogue)
        result = Index(folder, model)
    for video in result.videos:
        note_problem(video)
    return result


@contextmanager
def _disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check that the disk is writable and has room, then repeat the command; finished work is kept."
        raise SoundsightError(f"Cannot write {folder}: {error.strerror or error}. {remedy}") from None


def open_or_begin(folder: Path, model: Model, replace: bool) -> Catalogue:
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


@contextmanager
def _indexer(model: Model, catalogue: Catalogue) -> Iterator[Visitor]:
    with shards.ShardWriter(catalogue) as writer, Embedder(model, writer.add) as embedder:
        yield Visitor("Indexing", embedder.add, *cost_of_a_second(model))


@contextmanager
def _sharing_cores(seconds: float) -> Iterator[None]:
    """Give torch only its share of the cores, if a second of footage takes it `seconds` on all of them.

    Its threads spin while they wait for each other, and a decoder that takes the core of one holds up the rest.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(math.ceil(threads * seconds / (seconds + _DECODING_A_SECOND / threads)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
