"""Bounds, far above real use, that keep a damaged header from taking all the memory."""

from pathlib import Path

from soundsight.media.errors import LimitError

MAX_VIDEO_PIXELS = 8192 * 8192
MAX_IMAGE_PIXELS = 160_000_000
MAX_CHANNELS = 64
MAX_SAMPLE_RATE = 768_000
MIN_FRAME_RATE, MAX_FRAME_RATE = 0.01, 100_000


def too_many_pixels(path: Path, limit: int) -> LimitError:
    return LimitError(path, f"the picture is over the limit of {limit / 1e6:.0f} million pixels", "Scale it down.")


def check_pixels(path: Path, width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise too_many_pixels(path, limit)


def check_sound(path: Path, channels: int, sample_rate: int) -> None:
    if channels > MAX_CHANNELS:
        raise LimitError(path, f"{channels} sound channels are over the limit of {MAX_CHANNELS}", "Export fewer.")
    if sample_rate > MAX_SAMPLE_RATE:
        raise LimitError(path, f"{sample_rate} Hz is over the limit of {MAX_SAMPLE_RATE} Hz", "Resample it.")
