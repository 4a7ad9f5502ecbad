"""`index`: bringing an index up to date with its footage or store, on this machine or on a Ray cluster.

On a cluster, the workers decode and embed, and send back only vectors. The driver alone writes the index.
"""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from soundsight import folders
from soundsight.data.catalogue import FILE_NAME, Catalogue
from soundsight.data.changes import Survey, survey_of
from soundsight.data.checkpoints import discard_checkpoints, sweep_checkpoints
from soundsight.data.cluster import Cluster, Task, connect, entries_of
from soundsight.data.decoding import decode_in_pool
from soundsight.data.entry import Entry
from soundsight.data.estimate import Estimate, announce
from soundsight.data.footage import Footage
from soundsight.data.pool import WorkerPool
from soundsight.data.recording import Recording
from soundsight.data.store import Store, store_or_path
from soundsight.data.video import Video, note_problem
from soundsight.data.visits import Visitor, open_footage_or_store, peak_disk_share
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models import saved
from soundsight.models.devices import taking_turns, using_threads
from soundsight.models.model import Model, load
from soundsight.progress import note, track
from soundsight.search import shards
from soundsight.search.embedding import Embedder, FileVectors, cost_of_a_second, sampling_for
from soundsight.search.index import (
    FORMAT_VERSION,
    MODEL,
    REBUILDING,
    REBUILT,
    Index,
    read_fingerprint,
    wrong_model_error,
)
from soundsight.training.train import load_or_pretrained

_SCRATCH = ".decoding"  # for recordings that wait to be embedded, and the checkpoints of long videos
_DECODING_A_SECOND = 0.02  # seconds that one core takes to decode a second of usual footage


@taking_turns()
def index(
    footage_or_store: PathLike | Store,
    model: PathLike | Model | None = None,
    out: PathLike | None = None,
    *,
    sound_model: PathLike | None = None,
    workers: int | None = None,
    device: str = "auto",
    replace: bool = False,
    ray: str | None = None,
    allow_drop: bool = False,
) -> Index:
    """Make or update an index: embed the files that are new or changed, and drop those that are gone.

    Args:
        footage_or_store: A folder, a file, a manifest or a store.
        model: A model or its folder. The index keeps its own copy, which is the default when it is updated. The
            default for a new index is the untrained model of `pretrained`.
        out: The index's folder. It must be given.
        sound_model: The sound model of that untrained model, as for `pretrained`.
        workers: How many processes decode. The default suits the machine.
        device: A torch device such as "cpu" or "cuda", or "auto".
        replace: Whether to rebuild an index that another model made. It stays searchable until the new one is whole.
        ray: The address of a Ray cluster to decode and embed on, or "auto".
        allow_drop: Whether a large share of the index may be dropped, as when the footage is another card.

    Returns:
        The index, ready to search. Files that cannot be read are reported and skipped.

    Raises:
        SoundsightError: If another model made the index and `replace` is false, the store does not suit the model,
            `out` cannot be written, or too much would be dropped.
    """
    if out is None:
        raise SoundsightError("An index needs a folder. Give `out`.")
    given, folder = store_or_path(footage_or_store), Path(out)
    source = open_footage_or_store(given)
    source.refuse_output(folder)
    if (folder / REBUILT).is_dir() and folders.has_header(folder, "index"):  # a kill cut the last step short
        with folders.claim(folder, "index"), _disk_errors(folder):
            _install_rebuilt(folder)
    if model is None and sound_model is None and folders.has_header(folder / MODEL, "model"):
        model = folder / MODEL
    model = load_or_pretrained(model, sound_model, device if ray is None else "cpu")
    if isinstance(source, Store):
        source.require_usable(model.inputs.task.sampling(), model.inputs.picture_size, model.folder, "Index")
    with connect(ray, workers, device) as cluster, folders.claim(folder, "index"), _disk_errors(folder):
        if not (replace and needs_rebuilding(folder, model.card.fingerprint)):
            _update(
                open_or_create_index(folder, model, replace=False), source, given, model, cluster, workers, allow_drop
            )
        else:
            old = Catalogue(folder, "index")
            if not allow_drop:
                old.refuse_large_loss(_survey(source))
            note(f"Rebuilding {folder} for the new model. The old index stays searchable until that is done.")
            (folder / REBUILDING).mkdir(exist_ok=True)
            new = open_or_create_index(folder / REBUILDING, model, replace=True)
            _update(new, source, given, model, cluster, workers, allow_drop=True)
            if not allow_drop:  # the old index may have files of an unplugged drive, which the new one lacks
                read = [video for video in new.videos() if video.readable]
                old.refuse_large_loss(Survey(read, new.origin or new.root, new.root), mounts=set())
            folders.replace(folder / REBUILDING, folder / REBUILT)
            _install_rebuilt(folder)
        result = Index(folder, model)
    for video in result.videos:
        note_problem(video)
    return result


def needs_rebuilding(folder: Path, fingerprint: str) -> bool:
    """Return whether `folder` holds an index that was made by another model than the one with this `fingerprint`."""
    return folders.has_header(folder, "index") and read_fingerprint(folder) != fingerprint


def _update(
    catalogue: Catalogue,
    source: Footage | Store,
    given: Store | Path,
    model: Model,
    cluster: Cluster | None,
    workers: int | None,
    allow_drop: bool,
) -> None:
    """Repair the index of `catalogue`, and bring it up to date with `source`, which was opened from `given`."""
    folder, was_damaged = catalogue.path.parent, shards.repair(catalogue)
    changes = catalogue.follow(_survey(source), allow_drop)
    changes.announce(folder, was_idle=not was_damaged)
    stored, entries = (changes.pending, []) if isinstance(source, Store) else _sort(changes.pending, given, model)
    with (
        _scratch(folder / _SCRATCH, changes.pending) as scratch,
        shards.ShardWriter(catalogue, partial(discard_checkpoints, scratch)) as writer,
    ):
        if cluster and (stored or entries):
            tasks = [Task(video, given.path_of(video)) for video in stored] if isinstance(given, Store) else []
            embed_on_cluster(cluster, tasks + [Task(entry) for entry in entries], model, scratch, writer.add)
        elif stored or entries:
            with Embedder(model, writer.add, scratch) as embedder:
                indexer = Visitor("Indexing", embedder.add, *cost_of_a_second(model))
                if stored and isinstance(given, Store):
                    indexer.through_store(given, stored, folder)
                if entries:
                    with _sharing_cores(indexer.seconds):
                        indexer.through_footage(entries, sampling_for(model), scratch, workers, resumable=True)
    shards.compact(catalogue)
    shards.sweep(catalogue)


def _survey(source: Footage | Store) -> Survey[Any]:
    if isinstance(source, Store):
        return Survey(source.videos, source.origin, source.root, source.empty, source.mounts)
    return survey_of(source)


def _sort(pending: list[Entry], given: Store | Path, model: Model) -> tuple[list[Video], list[Entry]]:
    """Sort the files still to embed into those in the store and those to decode.

    A store that holds only a sample of the footage may still hold some files whole, and those are not decoded again.
    """
    stored: dict[str, Video] = {}
    if isinstance(given, Store) and given.serves(model.inputs.task.sampling(), model.inputs.picture_size):
        wanted = {entry.name: entry.fingerprint for entry in pending}
        stored = {row.name: row for row in given.videos if row.readable and wanted.get(row.name) == row.fingerprint}
    return list(stored.values()), [entry for entry in pending if entry.name not in stored]


def _install_rebuilt(folder: Path) -> None:
    """Put the rebuilt index in place of the old one. Searches read the rebuilt one's own folder until that is done."""
    rebuilt = folder / REBUILT
    if folders.has_header(rebuilt, "index"):
        (folder / shards.SHARDS).mkdir(exist_ok=True)
        for shard in (rebuilt / shards.SHARDS).glob("*.safetensors"):
            if not (target := folder / shards.SHARDS / shard.name).exists():
                try:
                    target.hardlink_to(shard)
                except OSError:
                    _copy(shard, target)
        saved.copy_model(rebuilt / MODEL, folder / MODEL)
        folders.delete(folder / f"{FILE_NAME}-journal")  # SQLite would apply it to the new catalogue
        Catalogue(rebuilt, "index").copy_to(folder)
        _copy(rebuilt / "index.json", folder / "index.json")
        folders.delete(rebuilt / "index.json")
    for leftover in (rebuilt, folder / _SCRATCH):
        shutil.rmtree(leftover, ignore_errors=True)
    shards.sweep(Catalogue(folder, "index"))


def _copy(source: Path, target: Path) -> None:
    with folders.atomic(target) as copy:
        shutil.copyfile(source, copy)


@contextmanager
def _disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SoundsightError(folders.cannot_write(folder, error)) from None


def open_or_create_index(folder: Path, model: Model, replace: bool) -> Catalogue:
    """Return the catalogue of the index in `folder`. It is created if need be, and cleared of a kill's debris.

    With `replace`, an index that another model made is emptied.

    Raises:
        SoundsightError: If another model made the index and `replace` is false.
    """
    catalogue, header = Catalogue(folder, "index"), folder / "index.json"
    if needs_rebuilding(folder, model.card.fingerprint):
        if not replace:
            raise wrong_model_error(folder, model)
        folders.delete(header)
    for abandoned in list(folder.rglob(".partial-*")):
        folders.discard(abandoned)
    catalogue.create()
    if not header.exists():  # nothing says which model any rows came from
        catalogue.remove(catalogue.column("fingerprint"))
    shards.sweep(catalogue)
    _keep_copy(model, folder / MODEL)
    folders.upgrade_header(folder, "index", FORMAT_VERSION, {"model": model.card.fingerprint})
    return catalogue


def _keep_copy(model: Model, copy: Path) -> None:
    with suppress(SoundsightError):  # a missing or damaged copy is made again
        if load(copy, "cpu").card == model.card:
            return
    if saved.read_card(model.folder) != model.card:
        raise SoundsightError(f"{model.folder} has changed since it was loaded. Load it again.")
    saved.copy_model(model.folder, copy)


def _sharing_cores(seconds: float) -> AbstractContextManager[None]:
    """Give torch only its share of the cores, if a second of footage takes it `seconds` on all of them.

    Its threads spin while they wait for each other, and a decoder that takes the core of one holds up the rest.
    """
    threads = torch.get_num_threads()
    return using_threads(math.ceil(threads * seconds / (seconds + _DECODING_A_SECOND / threads)))


@contextmanager
def _scratch(folder: Path, pending: Sequence[Entry | Video]) -> Iterator[Path]:
    """Yield `folder` for the work on the `pending` files. Only their checkpoints outlast an interruption."""

    def clear(keep: Sequence[Entry | Video]) -> None:
        sweep_checkpoints(folder, keep)
        for file in list(folder.glob("*")):
            folders.discard(file)  # which leaves folders

    clear(pending)
    folder.mkdir(exist_ok=True)
    try:
        yield folder
        pending = []
    finally:
        clear(pending)
        with suppress(OSError):
            folder.rmdir()


def embed_on_cluster(
    cluster: Cluster, tasks: list[Task], model: Model, scratch: Path, deliver: Callable[[Video, FileVectors], None]
) -> None:
    """Decode and embed `tasks` on `cluster`, and pass each file and its vectors to `deliver`.

    `scratch` must be inside the index's folder, because the workers load that folder's copy of the model.
    """
    folder = scratch.absolute().parent
    announce("Indexing", len(tasks), _cluster_cost(cluster, tasks, model), folder)
    job = _EmbeddingJob(folder / MODEL, "cuda" if cluster.gpus else "cpu", scratch.absolute())
    with track("Indexing", sum(task.thing.size for task in tasks)) as advance:
        for video, vectors in cluster.map(job, tasks, folder, advance):
            deliver(video, vectors or {})


def _cluster_cost(cluster: Cluster, tasks: list[Task], model: Model) -> Estimate:
    """Estimate the time and disk that `tasks` will take. A GPU is assumed to keep up with its decoders."""
    entries, (seconds, size) = entries_of(tasks), cost_of_a_second(model)
    decoding = cluster.estimate(entries, sampling_for(model))
    duration = decoding.duration + sum(task.thing.duration for task in tasks if isinstance(task.thing, Video))
    embedding = 0 if cluster.gpus else duration * seconds * torch.get_num_threads() / cluster.cores_for(len(tasks))
    waiting = decoding.size * peak_disk_share(entries, cluster.cores_for(len(tasks)))
    return Estimate(duration, decoding.seconds + embedding, duration * size + waiting)


@dataclass
class _EmbeddingJob:
    """The work that is sent to each cluster worker: it embeds a list of tasks."""

    model_folder: Path
    device: str
    scratch: Path

    @cached_property
    def model(self) -> Model:
        """The model, which each worker loads once."""
        return Model(self.model_folder, self.device)

    def __call__(self, pool: WorkerPool, tasks: list[Task]) -> list[tuple[Video, FileVectors]]:
        rows: list[tuple[Video, FileVectors]] = []
        with Embedder(self.model, lambda video, vectors: rows.append((video, vectors)), self.scratch) as embedder:
            for thing, path in tasks:
                if isinstance(thing, Video):
                    embedder.add(thing, Recording(path) if path else None)
            sampling = sampling_for(self.model)
            for video, path in decode_in_pool(pool, entries_of(tasks), sampling, self.scratch, resumable=True):
                embedder.add(video, Recording(path) if path else None)
                if path:
                    folders.discard(path)
        return rows
