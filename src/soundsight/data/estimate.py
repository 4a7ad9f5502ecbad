"""Estimates how long decoding will take and how much it will write, by trying a few files."""

import shutil
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from soundsight.data.entry import Entry, measure_duration
from soundsight.data.pool import Lost, Report, WorkerPool
from soundsight.data.recording import Sampling, open_decoder, piece_time
from soundsight.errors import SoundsightError
from soundsight.media import Frame, encode_jpeg
from soundsight.progress import count, format_duration, format_size, note

_TRIALS = 12
_MIN_DECODINGS, _FILES_PER_DECODING, _BYTES_PER_DECODING = 2, 50, 100e6
_TRIAL_SECONDS = 4.0  # of footage
_TRIAL_TIMEOUT = 10.0
_BYTES_PER_SAMPLE = 2
_ESTIMATE_ERROR = 1.5  # a disk is refused only if it is too small even for an estimate this many times too high


@dataclass(frozen=True)
class Estimate:
    """The expected cost of some work.

    Attributes:
        duration: The seconds of footage.
        seconds: The wall-clock time with all workers.
        size: The bytes that will be written.
    """

    duration: float = 0.0
    seconds: float = 0.0
    size: float = 0.0


def estimate(pool: WorkerPool, entries: list[Entry], sampling: Sampling) -> Estimate:
    """Estimate the cost of decoding `entries` in `pool`.

    A few files are chosen with a probability proportional to their size, and the results are scaled up by bytes.
    """
    entries = sorted((entry for entry in entries if entry.needs_opening and entry.size), key=lambda entry: entry.size)
    if not entries:
        return Estimate()
    if len(entries) <= _TRIALS:
        weights = dict.fromkeys(entries, 1.0)
    else:
        ends = np.cumsum([entry.size for entry in entries])
        stride = ends[-1] / _TRIALS
        picks = Counter(np.searchsorted(ends, (np.arange(_TRIALS) + 0.5) * stride))
        weights = {entries[i]: times * stride / entries[i].size for i, times in picks.items()}
    # Every chosen file has its duration measured. Decoding costs more, so a small job decodes fewer of them.
    worth = len(entries) / _FILES_PER_DECODING + sum(entry.size for entry in entries) / _BYTES_PER_DECODING
    timed = min(max(int(worth), _MIN_DECODINGS), len(weights))
    places = {int((number + 0.5) * len(weights) / timed) for number in range(timed)}
    trials = [(entry, place in places) for place, entry in enumerate(weights)]
    duration, size = 0.0, 0.0
    decoded = np.zeros(4)
    for (entry, _), trial in pool.map(partial(_try_entry, sampling=sampling), trials, patience=_TRIAL_TIMEOUT):
        if not isinstance(trial, Lost) and trial.duration:
            duration, size = duration + weights[entry] * trial.duration, size + weights[entry] * entry.size
            if trial.seconds:
                decoded += weights[entry] * np.array([entry.size, trial.seconds, trial.duration, trial.size])
    if not decoded.any():
        return Estimate(duration)
    bytes_read, seconds, length, bytes_written = decoded.tolist()
    return Estimate(duration, size * seconds / bytes_read / pool.workers, duration * bytes_written / length)


def announce(work: str, files: int, cost: Estimate, folder: Path | None) -> None:
    """Tell the user how long the work will take and how much disk it needs.

    Args:
        work: The verb that begins the message, such as "Reading".
        files: The number of files.
        cost: The estimate.
        folder: Where the work writes, or None if it writes nothing.

    Raises:
        SoundsightError: The disk is clearly too small.
    """
    if folder and cost.size > (free := shutil.disk_usage(folder).free) * _ESTIMATE_ERROR:
        raise SoundsightError(
            f"{folder} needs about {format_size(cost.size)} and its disk has {format_size(free)} free. "
            "Make room, use another --out, or give less footage."
        )
    disk = f" and {format_size(cost.size)} of disk" if folder else ""
    note(
        f"{work} {count(files, 'file')}, about {format_duration(cost.duration)} of footage. "
        f"Expect about {format_duration(max(cost.seconds, 1))}{disk}."
    )


def _try_entry(trial: tuple[Entry, bool], report: Report, sampling: Sampling) -> Estimate:
    """Measure an entry's duration and, if asked, decode its beginning and scale that cost up to the whole."""
    entry, decodes = trial
    size, reached = 0, entry.start
    try:
        duration = measure_duration(entry)
        if not decodes or not duration:
            return Estimate(duration)
        began, rate = time.perf_counter(), sampling.sample_rate
        with open_decoder(entry, sampling) as decoder:
            opened = time.perf_counter()
            for piece in decoder:
                report(0.0)
                reached = max(reached, piece_time(piece, rate))
                if isinstance(piece, Frame):
                    size += len(encode_jpeg(piece.pixels))
                else:
                    size += len(piece.samples) * _BYTES_PER_SAMPLE
                if reached >= entry.start + _TRIAL_SECONDS:
                    break
    except Exception:  # the failure is reported when the file is really decoded
        return Estimate()
    scale = max(duration / max(reached - entry.start, _TRIAL_SECONDS), 1.0)
    return Estimate(duration, opened - began + (time.perf_counter() - opened) * scale, size * scale)
