"""Decodes many entries in parallel, each in a process that may fail without stopping the others."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from soundsight.data.derived import PROXY, find_original
from soundsight.data.entry import Entry, digest
from soundsight.data.pool import Lost, Report, WorkerPool, usable_cores
from soundsight.data.recording import Sampling, write_recording
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.folders import DISK_FULL, cannot_write
from soundsight.media import Clip, MediaError, Source, find_sidecar, probe
from soundsight.media.numbered import is_sequence, numbered_images
from soundsight.media.probing import looks_like_footage

Decoded = tuple[Video, Path | None]

_NOT_FOOTAGE = {"image": "a still image", "other": "not video or sound"}


class _WriteError(SoundsightError):
    """The output cannot be written. Unlike an unreadable file, this stops the whole job."""


def check_workers(workers: int | None) -> None:
    """Raise `SoundsightError` if the number of workers is below 1."""
    if workers is not None and workers < 1:
        raise SoundsightError(f"--workers is {workers}. Give 1 or more, or leave it out to use every core.")


def decoding_pool(workers: int | None, entry_count: int) -> WorkerPool:
    """Return a pool of `workers` processes (by default one for each core), but no more than there are entries."""
    check_workers(workers)
    return WorkerPool(max(min(workers or usable_cores(), entry_count), 1), preload=__name__)


def decode_in_pool(
    pool: WorkerPool,
    entries: list[Entry],
    sampling: Sampling,
    folder: Path,
    advance: Callable[[float], None] = lambda size: None,
    byte_rate: float = 0.0,
    resumable: bool = False,
) -> Iterator[Decoded]:
    """Decode entries into recording files, staying at most two recordings per worker ahead of the caller.

    Args:
        pool: The worker processes.
        entries: What to decode.
        sampling: The frame rate, frame size and sample rate to keep.
        folder: Where to write the recordings.
        advance: Is called with the number of bytes of footage just read.
        byte_rate: The usual bytes per second of footage, used to estimate progress within a file.
        resumable: Whether long videos keep checkpoints in `folder`. The caller must call `discard_checkpoints`.

    Yields:
        Each entry's catalogue row as it finishes, with the path of its recording, or None if it was not read.
    """
    for entry in entries:
        if entry.ignored:
            yield Video.unread(entry, "ignored", entry.ignored), None
        elif entry.unreachable:
            yield Video.unread(entry, "skipped", entry.unreachable, retry=True), None
    task = partial(decode_entry, sampling=sampling, folder=folder.absolute(), byte_rate=byte_rate, resumable=resumable)
    to_open = (entry for entry in entries if entry.needs_opening)
    for entry, video in pool.map(task, to_open, lambda entry, share: advance(entry.size * share)):
        path = recording_path(entry, folder)
        if isinstance(video, Lost):
            for abandoned in folder.glob(f".partial-*-{path.name}"):
                with suppress(OSError):  # Windows refuses until the worker is gone; the next run sweeps it
                    abandoned.unlink()
            video = Video.unread(entry, "skipped", video.reason, retry=True)
        yield video, path if video.readable else None


def decode_entry(
    entry: Entry, report: Report, sampling: Sampling, folder: Path, byte_rate: float = 0.0, resumable: bool = False
) -> Video:
    """Decode one entry into a recording in `folder`, and return its catalogue row.

    A failure to read is reported in the row. An error is raised only if `folder` cannot be written.
    """
    try:
        if reason := why_ignored(entry):
            return Video.unread(entry, "ignored", reason)
        path, share_per_second = recording_path(entry, folder), byte_rate / max(entry.size, 1)
        with write_errors(folder):
            video = write_recording(
                entry, sampling, path, lambda seconds: report(seconds * share_per_second), resumable
            )
        return replace(video, retry=video.status == "partial" and _is_out_of_reach(entry.source))
    except MediaError as error:
        return Video.unread(entry, "skipped", error.reason, retry=_is_out_of_reach(entry.source))
    except _WriteError:
        raise
    except MemoryError:
        return Video.unread(entry, "skipped", "there was not enough memory; lower --workers", retry=True)
    except Exception as error:  # no file, however odd, may stop the rest
        return Video.unread(entry, "skipped", f"the decoder failed ({error!r})", retry=True)


def why_ignored(entry: Entry) -> str | None:
    """Open an entry's files if need be, and return why it is no recording of its own, or None if it is one."""
    needs_probing = entry.sidecar_of or not looks_like_footage(entry.path)
    if needs_probing and (reason := _NOT_FOOTAGE.get(probe(entry.path))):
        return reason
    if video_path := next(filter(_lacks_sound, entry.sidecar_of), None):
        return f"the sound of {video_path.name}"
    original = find_original(entry.path, entry.proxy_of)
    return f"{PROXY} of {original.name}" if original else None


@contextmanager
def write_errors(folder: Path) -> Iterator[None]:
    """Turn a failure to write into `folder` into a `SoundsightError`. Failures to read footage pass through."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL and folder not in Path(error.filename or "").parents:
            raise
        raise _WriteError(cannot_write(folder, error)) from None


def recording_path(entry: Entry, folder: Path) -> Path:
    """Return the path of an entry's recording in `folder`. It changes whenever the entry's files do."""
    return folder / f"{digest(entry.name, entry.fingerprint)}.arrow"


def _is_out_of_reach(source: Source) -> bool:
    """Return whether a file cannot even be opened. That may be temporary, unlike damaged content."""
    sidecar = find_sidecar(source.path) if source.find_sidecar else None
    try:
        pictures = numbered_images(source.path).values() if is_sequence(source.path) else [source.path]
        for path in filter(None, (*pictures, source.audio, sidecar)):
            with path.open("rb") as file:
                file.read(1)
    except (OSError, MediaError):
        return True
    return False


def _lacks_sound(path: Path) -> bool:
    """Return whether `path` is a video without a sound track, which therefore uses a sidecar."""
    try:
        if probe(path) != "video":
            return False
        with Clip(Source(path, find_sidecar=False)) as clip:
            return not clip.has_sound
    except MediaError:
        return False
