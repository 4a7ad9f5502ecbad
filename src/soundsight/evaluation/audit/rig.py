"""What the camera, microphone and codec leave in footage, apart from what was filmed."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from soundsight.data.recording import Recording
from soundsight.media.types import Pixels

_FLAT = 4  # of 255: the spread along a row or column that is a border
_GRAIN = 3  # of 255: a larger step between neighbours is an edge of the content
_SAMPLE_RATE, _RESOLUTION = 16000, 10  # Hz
_SPAN = 4.0  # seconds in which to look for the quiet between sounds
_QUIET = 0.2  # the quantile over time
_HUM = slice(40 // _RESOLUTION, 400 // _RESOLUTION)
_BANDS = ("low", "middle", "high")
_BAND_EDGES = [400 // _RESOLUTION, 2500 // _RESOLUTION]
_CUT_OFF = 0.03  # of the median magnitude
_TINY = 1e-9


def picture_traits(frame: Pixels) -> dict[str, float]:
    inside = _inside(frame)
    red, green, blue = _colour(frame, inside)
    height, width = inside.shape
    return {
        "brightness": green,
        "red tint": red - green,
        "blue tint": blue - green,
        "borders": float(1 - inside.mean()),
        "grain": float(np.abs(np.diff(frame[..., 1].astype(np.int16), 2)).clip(max=_GRAIN).mean()),
        "frame shape": width / height,
        "frame size": min(width, height),
    }


def sound_traits(recording: Recording, time: float) -> dict[str, float]:
    floor = _noise_floor(recording, time) + _TINY
    bands = zip(_BANDS, np.split(floor, _BAND_EDGES), strict=True)
    return {
        "loudness": float(np.median(recording.loudness[int(recording.start) :])),
        "hum level": float(floor[_HUM].max() / np.median(floor[_HUM])),
        "hum pitch": float(floor[_HUM].argmax()),
        "bandwidth": float(np.flatnonzero(floor > _CUT_OFF * np.median(floor))[-1]),
        **{f"{name} noise floor": float(np.median(band)) for name, band in bands},
    }


def empty_picture(stack: Pixels) -> Pixels:
    """(frames, height, width, 3) with its borders and its typical colour, and nothing in view."""
    inside = _inside(stack[0])
    return np.where(inside[..., None], np.array(_colour(stack[0], inside), np.uint8), stack)


def _noise_floor(recording: Recording, time: float) -> NDArray[np.floating]:
    """What goes on when little else does: magnitudes from 0 Hz, `_RESOLUTION` apart."""
    start, end = max(time - _SPAN / 2, recording.start), min(time + _SPAN / 2, recording.end)
    size = _SAMPLE_RATE // _RESOLUTION
    sound = recording.sound(start, max(end, start + 2 / _RESOLUTION), _SAMPLE_RATE)
    frames = sliding_window_view(sound, size)[:: size // 2] * np.hanning(size)
    return np.quantile(np.abs(np.fft.rfft(frames, norm="ortho")), _QUIET, axis=0)


def _inside(frame: Pixels) -> NDArray[np.bool_]:
    """(height, width): all but the flat rows and columns, or all of a picture that has no others."""
    green = frame[..., 1]
    inside = np.outer(green.std(1) > _FLAT, green.std(0) > _FLAT)
    return inside if inside.any() else ~inside


def _colour(frame: Pixels, inside: NDArray[np.bool_]) -> list[float]:
    return np.median(frame[inside], axis=0).tolist()
