"""Fingerprints, by which a recording is recognised from its decoded content, whatever file it is in.

A fingerprint has one row for each peak of loudness. Peaks belong to the sound and not to the file's clock, so any part
of a recording has the same rows as the whole. A row holds perceptual hashes, of which re-encoding or another sampling
changes only a few bits, and from which neither picture nor sound can be rebuilt.
"""

import hashlib
import io
import math

import numpy as np
import scipy  # loads `ndimage` on first use
from numpy.typing import NDArray
from PIL import Image

from soundsight import folders
from soundsight.data.recording import Recording, nearest
from soundsight.media.types import Pixels, Times

Hashes = NDArray[np.uint8]  # one row of bytes for each peak

SAMPLE_RATE = 16_000
_SOUND_BYTES, _PICTURE_BYTES = 16, 8
ROW_BYTES = _SOUND_BYTES + _PICTURE_BYTES
_SAME_SOUND, _SAME_PICTURE = 24, 18  # the most bits that may differ; by chance, half of them do

_STEP = 32  # samples in one step of the envelope
_SMOOTHING, _PEAKS_APART = 0.015, 0.5  # seconds
_SECONDS_AT_ONCE = 60
_WINDOW = np.hanning(2048).astype(np.float32)
_WINDOW_STARTS = 1024 * np.arange(9)
_REACH = (_WINDOW_STARTS[-1] + len(_WINDOW)) / 2 / SAMPLE_RATE  # seconds that a hash covers on either side of its peak
_BAND_EDGES = np.rint(np.geomspace(200, 4000, 18) * len(_WINDOW) / SAMPLE_RATE).astype(int)
_THUMBNAIL_SIZE, _HASHED_SIZE = 24, 6
# These signs come from a digest, since saved models need the same ones with every version of NumPy.
_DIGEST = hashlib.shake_128(b"soundsight").digest(3 * _HASHED_SIZE**2 * _PICTURE_BYTES)
_PROJECTION = np.unpackbits(np.frombuffer(_DIGEST, np.uint8)).reshape(-1, 8 * _PICTURE_BYTES) - 0.5
_PARTS = _SOUND_BYTES // 2
_MOST_CANDIDATES = 64  # for one part of one hash


def fingerprint(recording: Recording, times: Times | None = None) -> Hashes:
    """Return a row for each peak, or for those at `times`: the hash of its sound, and then that of its picture."""
    times = peak_times(recording) if times is None else times
    frames = nearest(recording.frame_times, times)
    return np.hstack([sound_hashes(recording, times), _picture_hashes(recording, frames)])


def peak_times(recording: Recording, start: float = 0.0, end: float = math.inf) -> Times:
    """Return the times from `start` to `end` at which the sound is louder than at any other within half a second."""
    start, end = max(start, recording.start), min(end, recording.end)
    per_second = SAMPLE_RATE // _STEP
    energies = []
    for first in np.arange(start, end, _SECONDS_AT_ONCE):
        sound = recording.sound(first, min(first + _SECONDS_AT_ONCE, end), SAMPLE_RATE)
        steps = sound[: len(sound) // _STEP * _STEP].reshape(-1, _STEP)
        energies.append(np.einsum("ij,ij->i", steps, steps, dtype=float))
    envelope = scipy.ndimage.gaussian_filter1d(np.concatenate(energies), _SMOOTHING * per_second, mode="constant")
    if len(envelope) > 3 * (edge := round(_REACH * per_second)) and envelope[edge:-edge].any():
        envelope[:edge] = envelope[-edge:] = 0  # a hash there would cover sound that another cut has and this has not
    highest = scipy.ndimage.maximum_filter1d(envelope, 2 * round(_PEAKS_APART * per_second) + 1)
    peaks = np.flatnonzero((envelope == highest) & (envelope > 0))
    peaks = peaks[np.diff(peaks, prepend=-per_second) > _PEAKS_APART * per_second]  # a steady tone has many ties
    return start + (peaks + 0.5) / per_second


def sound_hashes(recording: Recording, times: Times) -> Hashes:
    """Hash the sound around each time, with the signs of the changes in energy across bands and over time.

    This is the hash of Haitsma and Kalker, "A Highly Robust Audio Fingerprinting System" (2002).
    """
    hashes = np.empty((len(times), _SOUND_BYTES), np.uint8)
    places = _WINDOW_STARTS[:, None] + np.arange(len(_WINDOW))
    for row, time in enumerate(times):
        sound = recording.sound(time - _REACH, time + _REACH, SAMPLE_RATE)
        power = np.square(np.abs(scipy.fft.rfft(sound[places] * _WINDOW)))
        levels = np.log(np.add.reduceat(power, _BAND_EDGES, axis=1)[:, :-1] + np.finfo(np.float32).tiny)
        hashes[row] = np.packbits(np.diff(np.diff(levels, axis=0), axis=1) > 0)
    return hashes


def thumbnail(recording: Recording, frame: int) -> Pixels:
    """Return a frame as a small square of shape (24, 24, 3). This is several times as fast as decoding it whole."""
    try:
        with Image.open(io.BytesIO(recording.jpeg(frame)), formats=["JPEG"]) as image:
            image.draft("RGB", (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
            return np.asarray(image.convert("RGB").resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.BOX))
    except (OSError, Image.DecompressionBombError) as error:
        raise folders.damaged(recording.path, "store", error) from None


def _picture_hashes(recording: Recording, frames: NDArray[np.intp]) -> Hashes:
    """Hash each frame with the signs of fixed projections of its coarse layout."""
    hashes = np.empty((len(frames), _PICTURE_BYTES), np.uint8)
    for row, frame in enumerate(frames):
        cells = thumbnail(recording, frame).reshape(_HASHED_SIZE, -1, _HASHED_SIZE, _THUMBNAIL_SIZE // _HASHED_SIZE, 3)
        layout = cells.mean((1, 3))
        # A little of the mean colour is kept, or noise would decide the hash of a flat frame.
        hashes[row] = np.packbits((layout - 0.9 * layout.mean((0, 1)) - 0.1 * 128).ravel() @ _PROJECTION > 0)
    return hashes


class HashTable:
    """Finds the rows that match others, without comparing all pairs.

    Two hashes that differ in few bits nearly always agree wholly in some part, so only such pairs are compared.

    Args:
        rows: Rows from `fingerprint`, or from `sound_hashes` to match the sound alone.
    """

    def __init__(self, rows: Hashes) -> None:
        self._rows = rows
        parts = _parts(rows).ravel()
        order = np.argsort(parts, kind="stable")
        self._parts, self._owners = parts[order], order // _PARTS

    def matches(self, rows: Hashes) -> NDArray[np.intp]:
        """Return the distinct (row of `rows`, row of the table) pairs that match, with shape (pairs, 2)."""
        wanted = _parts(rows).ravel()
        first = self._parts.searchsorted(wanted)
        counts = (self._parts.searchsorted(wanted, "right") - first).clip(max=_MOST_CANDIDATES)
        asked = np.repeat(np.arange(len(wanted)) // _PARTS, counts)
        found = self._owners[np.arange(len(asked)) + np.repeat(first - counts.cumsum() + counts, counts)]
        differing = np.bitwise_count(rows[asked] ^ self._rows[found])
        sound, picture = differing[:, :_SOUND_BYTES].sum(1), differing[:, _SOUND_BYTES:].sum(1)
        pairs = (asked * len(self._rows) + found)[(sound <= _SAME_SOUND) & (picture <= _SAME_PICTURE)]
        return np.stack(np.divmod(np.unique(pairs), len(self._rows)), 1)


def _parts(rows: Hashes) -> NDArray[np.uint32]:
    """Return the hashes of sound in parts of 16 bits, each marked with its place, with shape (rows, parts)."""
    return np.ascontiguousarray(rows[:, :_SOUND_BYTES]).view("<u2") + (np.arange(_PARTS, dtype=np.uint32) << 16)
