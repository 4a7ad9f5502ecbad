"""Creates a store from footage, or brings an existing store up to date."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sized
from dataclasses import replace
from functools import partial
from pathlib import Path

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.changes import Survey, loss_error
from soundsight.data.checkpoints import discard_checkpoints, sweep_checkpoints
from soundsight.data.cluster import Cluster, Task, connect, entries_of
from soundsight.data.decoding import Decoded, decode_in_pool, decoding_pool, recording_path, write_errors
from soundsight.data.entry import ROOT, Entry, Episodes, episode_entries
from soundsight.data.estimate import announce, estimate
from soundsight.data.footage import Footage, find_footage
from soundsight.data.pool import WorkerPool
from soundsight.data.recording import Sampling, write_recording
from soundsight.data.store import FORMAT_VERSION, RECORDINGS, Store, read_sampling
from soundsight.data.video import Video, note_problem
from soundsight.data.visits import Advance
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.progress import track

_SECONDS_BETWEEN_COMMITS = 0.5


def prepare_store(
    footage: PathLike | Footage | Episodes,
    out: PathLike,
    sampling: Sampling,
    workers: int | None = None,
    ray: str | None = None,
    allow_drop: bool = False,
) -> Store:
    """Decode what is new or changed in `footage` into a store, and drop what is gone.

    Args:
        footage: A folder, file or manifest, footage that has already been listed, or clips from `read`.
        out: The folder of the store.
        sampling: The frame rate, frame size and sample rate to keep.
        workers: The number of decoding processes. By default there is one for each core.
        ray: The address of a Ray cluster to decode on, or None to use this machine.
        allow_drop: Whether a large share of the store may be dropped.

    Returns:
        The finished store. Files that could not be read are listed in it as skipped.

    Raises:
        SoundsightError: There is no footage, `out` cannot be written or holds a store with other sampling, or too much
            would be dropped.
    """
    folder = Path(out)
    found = find_footage(footage) if isinstance(footage, str | os.PathLike) else footage
    if isinstance(found, Footage):
        found.refuse_output(folder)
    with connect(ray, workers) as cluster, folders.claim(folder, "store"):
        catalogue = _open_or_create(folder, sampling)
        _reconcile(folder, catalogue)
        if isinstance(found, Footage):
            changes, is_idle = catalogue.sync_with_footage(found, allow_drop), True
        else:
            entries, is_idle = _decode_arrays(found, sampling, folder, catalogue, allow_drop)
            changes = catalogue.follow(Survey(entries, ROOT, ROOT), allow_drop=True)
        if changes.gone or changes.changed or not is_idle:
            _reconcile(folder, catalogue)
        changes.announce(folder, is_idle)
        sweep_checkpoints(folder / RECORDINGS, changes.pending)
        _make_way(changes.pending, folder, catalogue)
        if changes.pending and cluster:
            _decode_on_cluster(cluster, changes.pending, sampling, folder, catalogue)
            _reconcile(folder, catalogue)  # lost workers can leave files behind
        elif changes.pending:
            _decode(changes.pending, sampling, folder, catalogue, workers)
        store = Store(folder)
    for video in store.videos:
        note_problem(video)
    return store


def _decode_arrays(
    episodes: Episodes, sampling: Sampling, folder: Path, catalogue: Catalogue, allow_drop: bool
) -> tuple[list[Entry], bool]:
    """Write each episode of arrays as it arrives, so that it can be freed. Episodes of files are left for the workers.

    An episode replaces a stored one only once all have arrived, when it is known how much would be lost.

    Returns an entry for every episode, and whether nothing was written.
    """
    before = catalogue.videos()
    earlier = {video.name: video.fingerprint for video in before}
    if earlier and catalogue.origin != ROOT and not allow_drop:
        raise loss_error(folder, f"It was made from other footage, {catalogue.origin}, and would lose it.")
    entries, written, expected = [], list[str](), catalogue.expected
    replacements: list[tuple[Video, str]] = []
    with track("Reading", len(episodes) if isinstance(episodes, Sized) else 0) as advance:
        for entry in episode_entries(episodes):
            if entry.source.arrays and earlier.get(entry.name) != entry.fingerprint:
                catalogue.expect(len(earlier) + len(written) + 2, ROOT)
                path = recording_path(entry, folder / RECORDINGS)
                with write_errors(path.parent):
                    video = write_recording(entry, sampling, path)
                size = entry.size or path.stat().st_size  # arrays have no file, so their recording gives the size
                row = replace(video, size=size), path.relative_to(folder).as_posix()
                if entry.name in earlier:
                    replacements.append(row)
                else:
                    catalogue.put([row])
                    written.append(entry.name)
            entries.append(replace(entry, source=replace(entry.source, arrays=None)))
            advance(1)
    if not entries:
        raise SoundsightError(f"There are no episodes, so {folder} is left as it is. Has a generator been used up?")
    try:
        if not allow_drop:
            catalogue.refuse_large_loss(Survey(entries, ROOT, ROOT), before)
    except SoundsightError:
        catalogue.remove(written)
        catalogue.expect(expected, ROOT)
        _reconcile(folder, catalogue)
        raise
    catalogue.put(replacements)
    return entries, not (written or replacements)


def _open_or_create(folder: Path, sampling: Sampling) -> Catalogue:
    catalogue = Catalogue(folder, "store")
    if not folders.has_header(folder, "store"):
        if catalogue.path.exists() and catalogue.expected:
            raise folders.damaged(folder, "store", "store.json is missing")
        catalogue.create()
    elif (existing := read_sampling(folder)) != sampling:
        raise SoundsightError(
            f"{folder} holds {existing}, and this recipe needs {sampling}. "
            "Use another --out, or delete the store to start again."
        )
    folders.upgrade_header(folder, "store", FORMAT_VERSION, {"sampling": sampling.model_dump()})
    (folder / RECORDINGS).mkdir(exist_ok=True)
    return catalogue


def _reconcile(folder: Path, catalogue: Catalogue) -> None:
    """Delete recordings that have no row, which a killed run can leave, and rows whose recording is missing."""
    names = {location: name for name, location in catalogue.column("location").items() if location}
    present = (file.name for file in (folder / RECORDINGS).iterdir())
    files = {f"{RECORDINGS}/{name}" for name in present if name.endswith(".arrow") or name.startswith(".partial-")}
    for orphan in files - names.keys():
        folders.discard(folder / orphan)
    catalogue.remove(name for file, name in names.items() if file not in files)


def _make_way(pending: list[Entry], folder: Path, catalogue: Catalogue) -> None:
    """Rename any recording that one of `pending` would overwrite.

    A renamed video keeps its recording's path, which another file with its old name, size and date would be given too.
    """
    paths = {recording_path(entry, Path(RECORDINGS)).as_posix() for entry in pending}
    if paths and not paths.isdisjoint(catalogue.column("location").values()):
        for video, location in catalogue.rows():
            if location in paths:
                folders.replace(folder / location, folder / (free := f"{RECORDINGS}/{secrets.token_hex(12)}.arrow"))
                catalogue.put([(video, free)])


def _decode(entries: list[Entry], sampling: Sampling, folder: Path, catalogue: Catalogue, workers: int | None) -> None:
    with decoding_pool(workers, len(entries)) as pool:
        cost, size = estimate(pool, entries, sampling), sum(entry.size for entry in entries)
        announce("Reading", len(entries), cost, folder)
        byte_rate = size / cost.duration if cost.duration else 0.0
        decode = partial(
            decode_in_pool, pool, entries, sampling, folder / RECORDINGS, byte_rate=byte_rate, resumable=True
        )
        _save_rows(decode, size, catalogue)


def _decode_on_cluster(
    cluster: Cluster, entries: list[Entry], sampling: Sampling, folder: Path, catalogue: Catalogue
) -> None:
    announce("Reading", len(entries), cluster.estimate(entries, sampling), folder)
    job = partial(_decode_batch, sampling, folder.absolute() / RECORDINGS)
    decode = partial(cluster.map, job, [Task(entry) for entry in entries], folder)
    _save_rows(decode, sum(entry.size for entry in entries), catalogue)


def _decode_batch(sampling: Sampling, recordings: Path, pool: WorkerPool, tasks: list[Task]) -> list[Decoded]:
    return list(decode_in_pool(pool, entries_of(tasks), sampling, recordings, resumable=True))


def _save_rows(decode: Callable[[Advance], Iterator[Decoded]], size: int, catalogue: Catalogue) -> None:
    """Run `decode` and save its rows in batches, since a commit takes longer than decoding a tiny file."""
    rows: list[tuple[Video, str | None]] = []
    due = 0.0

    def save(ready: list[tuple[Video, str | None]]) -> None:
        catalogue.put(ready)
        discard_checkpoints(catalogue.path.parent / RECORDINGS, (video for video, _ in ready))

    def on_progress(amount: float) -> None:
        nonlocal rows, due
        advance(amount)
        if rows and time.monotonic() >= due:
            ready, rows = rows, []
            save(ready)
            due = time.monotonic() + _SECONDS_BETWEEN_COMMITS

    with track("Reading", size) as advance:
        try:
            for video, path in decode(on_progress):
                rows.append((video, f"{RECORDINGS}/{path.name}" if path else None))
        finally:
            save(rows)
