"""Errors for media files that cannot be read, and the size limits on media.

The limits are far above real use. They keep a damaged header from taking all the memory.
"""

from pathlib import Path

from soundsight.errors import SoundsightError

MAX_VIDEO_PIXELS = 8192 * 8192
MAX_IMAGE_PIXELS = 160_000_000
MAX_CHANNELS = 64
MAX_SAMPLE_RATE = 768_000
MIN_FRAME_RATE, MAX_FRAME_RATE = 0.01, 100_000


class MediaError(SoundsightError):
    """A media file cannot be read.

    Attributes:
        path: The file.
        reason: The cause, short enough for a table of skipped files.
        remedy: A sentence that tells the user what to do.
    """

    def __init__(self, path: Path, reason: str, remedy: str = "Check that it opens in a player, or copy it again."):
        super().__init__(path, reason, remedy)  # all three, so that it survives pickling out of a worker
        self.path, self.reason, self.remedy = path, reason, remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}. {self.remedy}"


class LimitError(MediaError):
    """A file is certainly media, but is over one of the size limits."""


def too_many_pixels(path: Path, limit: int) -> LimitError:
    """Return the error for a picture that has more than `limit` pixels."""
    return LimitError(path, f"the picture is over the limit of {limit / 1e6:.0f} million pixels", "Scale it down.")


def check_pixels(path: Path, width: int, height: int, limit: int) -> None:
    """Raise `LimitError` if a picture of this size has more than `limit` pixels."""
    if width * height > limit:
        raise too_many_pixels(path, limit)


def check_sound(path: Path, channels: int, sample_rate: int) -> None:
    """Raise `LimitError` if a sound has too many channels or too high a sample rate."""
    if channels > MAX_CHANNELS:
        raise LimitError(path, f"{channels} sound channels are over the limit of {MAX_CHANNELS}", "Export fewer.")
    if sample_rate > MAX_SAMPLE_RATE:
        raise LimitError(path, f"{sample_rate} Hz is over the limit of {MAX_SAMPLE_RATE} Hz", "Resample it.")
