"""Bringing a store up to date with its footage."""

from pathlib import Path

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.decoding import decode_in_pool, decoding_pool
from soundsight.data.entry import Entry
from soundsight.data.estimate import announce, estimate
from soundsight.data.footage import find_footage
from soundsight.data.recording import Sampling
from soundsight.data.store import FORMAT_VERSION, RECORDINGS, Store, read_sampling
from soundsight.data.video import note_problem
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.progress import track


def prepare_store(footage: PathLike, out: PathLike, sampling: Sampling, workers: int | None = None) -> Store:
    """Decode what is new or changed in `footage` into the store `out`, and drop what is gone."""
    found, folder = find_footage(footage), Path(out)
    found.refuse_output(folder)
    with folders.claim(folder, "store"):
        catalogue = _open_or_begin(folder, sampling)
        _reconcile(folder, catalogue)
        changes = catalogue.follow(found.entries, found.path, found.root)
        if changes.gone or changes.changed:
            _reconcile(folder, catalogue)
        changes.announce(folder)
        if changes.pending:
            _decode(changes.pending, sampling, folder, catalogue, workers)
        store = Store(folder)
    for video in store.videos:
        note_problem(video)
    return store


def _open_or_begin(folder: Path, sampling: Sampling) -> Catalogue:
    catalogue = Catalogue(folder, "store")
    if not folders.has_header(folder, "store"):
        if catalogue.path.exists() and catalogue.expected:
            raise folders.damaged(folder, "store", "store.json is missing")
        catalogue.create()
        folders.write_header(folder, "store", FORMAT_VERSION, {"sampling": sampling.model_dump()})
    elif (existing := read_sampling(folder)) != sampling:
        raise SoundsightError(
            f"{folder} holds {existing}, and this recipe needs {sampling}. "
            "Use another --out, or delete the store to start again."
        )
    (folder / RECORDINGS).mkdir(exist_ok=True)
    return catalogue


def _reconcile(folder: Path, catalogue: Catalogue) -> None:
    """Delete recordings that have no row, as a kill leaves them, and rows that have lost their recording."""
    names = {folder / location: video.name for video, location in catalogue.rows() if location}
    files = {file for pattern in ("*.arrow", ".partial-*") for file in (folder / RECORDINGS).glob(pattern)}
    for orphan in files - names.keys():
        orphan.unlink(missing_ok=True)
    catalogue.remove(name for file, name in names.items() if file not in files)


def _decode(entries: list[Entry], sampling: Sampling, folder: Path, catalogue: Catalogue, workers: int | None) -> None:
    with decoding_pool(workers, len(entries)) as pool:
        cost, size = estimate(pool, entries, sampling), sum(entry.size for entry in entries)
        announce("Reading", len(entries), cost, folder)
        byte_rate = size / cost.duration if cost.duration else 0.0
        with track("Reading", size) as advance:
            for video, path in decode_in_pool(pool, entries, sampling, folder / RECORDINGS, advance, byte_rate):
                catalogue.put([(video, path and path.relative_to(folder).as_posix())])
