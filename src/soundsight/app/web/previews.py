"""Footage in a form that any browser plays. It is made in pieces, so any moment of a long video plays soon."""

import time
from contextlib import suppress
from pathlib import Path

from soundsight.app.takeaway.clips import cut_clip
from soundsight.app.web.errors import MissingError
from soundsight.data.entry import digest
from soundsight.data.video import Video
from soundsight.media import Source

CACHE_BYTES = 1_000_000_000
_PIECE_SECONDS = 8.0
_SHORT_SIDE = 480
_MOST_FRAMES_PER_SECOND = 30.0


def divide(video: Video, seconds: float) -> tuple[int, float]:
    """The number and the length of equal parts of about `seconds`."""
    count = max(round(video.duration / seconds), 1)
    return count, video.duration / count


def pieces_of(video: Video) -> tuple[int, float]:
    return divide(video, _PIECE_SECONDS)


class Previews:
    """A folder of pieces, from which those used longest ago are dropped."""

    def __init__(self, folder: Path, most_bytes: int = CACHE_BYTES) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._last_used: dict[Path, float] = {}

    def cached(self, video: Video, source: Source, piece: int) -> Path | None:
        path = self._path(video, source, piece)
        if not path.exists():
            return None
        self._last_used[path] = time.monotonic()
        return path

    def make(self, video: Video, source: Source, piece: int) -> Path:
        """For one thread at a time."""
        count, length = pieces_of(video)
        if not 0 <= piece < count:
            raise MissingError(f"{video.name} has no piece {piece}. Give 0 to {count - 1}.")
        path, start = self._path(video, source, piece), video.start + piece * length
        if not self.cached(video, source, piece):
            self._make_room()
            cut_clip(source, start, start + length, path, _SHORT_SIDE, _MOST_FRAMES_PER_SECOND)
            self._last_used[path] = time.monotonic()
        return path

    def _path(self, video: Video, source: Source, piece: int) -> Path:
        name = digest(video.name, video.fingerprint, source == video.source, piece)
        return self._folder / f"{name}.{'mp4' if video.has_picture else 'wav'}"

    def _make_room(self) -> None:
        total = 0
        for path in sorted(self._folder.iterdir(), key=lambda path: self._last_used.get(path, 0), reverse=True):
            total += path.stat().st_size
            if total > self._most_bytes:
                with suppress(OSError):  # Windows refuses while it is being sent
                    path.unlink()
