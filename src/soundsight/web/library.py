"""Mistakes that have an HTTP status of their own. Any other `SoundsightError` is a 400."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from soundsight.data.entry import is_of_arrays, is_there
from soundsight.data.recording import Recording, Sampling, decoded_part, nearest
from soundsight.data.store import Store
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import Clip, Source
from soundsight.media.source import Arrays
from soundsight.progress import printable
from soundsight.search.index import MISSING_REMEDY, open_index

Shelf = Literal["indexed", "skipped"]


LONGEST = 1800.0  # seconds; the sound is held in memory


class MissingError(SoundsightError):
    status = 404


class TooLargeError(SoundsightError):
    status = 413


def id_of(name: str) -> str:
    """It depends on the name alone, so a bookmark outlasts an update of the index."""
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def describe(video: Video) -> dict[str, object]:
    return {
        "id": id_of(video.name),
        "name": printable(video.name),
        "status": video.status,
        "reason": printable(reason) if (reason := video.reason or video.why_not_trainable) else None,
        "start": video.start,
        "end": video.end,
        "has_picture": video.has_picture,
        "has_sound": video.has_sound,
    }


def why_missing(video: Video) -> str | None:
    for path in (video.path, video.source.audio):
        if path and not is_there(path):
            return printable(f"{path} is not there now. {MISSING_REMEDY}")
    return None


class Library:
    def __init__(self, folder: Path, device: str) -> None:
        self.folder = folder
        self.index = open_index(folder, device=device)
        self.model = self.index.model
        self.shelves: dict[Shelf, list[Video]] = {
            "indexed": [video for video in self.index.videos if video.readable],
            "skipped": [video for video in self.index.videos if not video.readable],
        }
        self.seconds = sum(video.duration for video in self.shelves["indexed"])
        self._by_id = {id_of(video.name): video for video in self.shelves["indexed"]}
        self._store: Store | None = None
        with suppress(SoundsightError):  # the footage can give all that a store can
            self._store = Store(self.index.folder.absolute().parent / "store")

    @property
    def has_learned(self) -> bool:
        return self.model.card.training.verdict == "learned"

    def video(self, video_id: str) -> Video:
        if video_id not in self._by_id:
            raise MissingError("The index has no such video. It may have left the footage; choose another.")
        return self._by_id[video_id]

    def named(self, shelf: Shelf, words: str) -> list[Video]:
        """The videos whose name has `words` in it, in either case."""
        words, videos = words.casefold(), self.shelves[shelf]
        return [video for video in videos if words in video.name.casefold()] if words else videos

    def source(self, video: Video) -> Source:
        """The footage, or failing that the store's copy of it."""
        if (problem := why_missing(video)) is None:
            return video.source
        if (stored := self._copy(video)) is None:
            raise MissingError(problem)
        return store_source(video, stored)

    def best_source(self, video: Video) -> Source:
        """For a file to keep. The store's sparse copy will do only for arrays, of which there is no other."""
        if not is_of_arrays(video.path) and (problem := why_missing(video)):
            raise MissingError(problem)
        return self.source(video)

    def can_read(self, video: Video) -> bool:
        return why_missing(video) is None or self._copy(video) is not None

    def _copy(self, video: Video) -> Recording | None:
        return self.stored(video) if video.has_picture and video.end <= LONGEST else None

    def clip(self, video: Video) -> Clip:
        return Clip(self.source(video))

    def stored(self, video: Video) -> Recording | None:
        """The store's recording of the very file that was indexed."""
        if self._store:
            with suppress(SoundsightError):
                return self._store.copy_of(video)
        return None

    @contextmanager
    def recording(self, video: Video, start: float, end: float, sampling: Sampling) -> Iterator[Recording]:
        """A recording that covers `start` to `end`: the store's, if that is dense enough, or one of just that part."""
        if self._store and self._store.serves(sampling, self.model.inputs.picture_size) and (own := self.stored(video)):
            yield own
            return
        with self.decoded(video, start, end, sampling) as part:
            yield part

    def decoded(self, video: Video, start: float, end: float, sampling: Sampling) -> AbstractContextManager[Recording]:
        return decoded_part(self.source(video), start, end, sampling)


@lru_cache(2)
def store_source(video: Video, recording: Recording) -> Source:
    """For a video that has a picture."""
    samples = recording.sound(0, video.end)[None] if video.has_sound else None
    frames = _Frames(recording)
    return Source(video.path, fps=frames.rate, arrays=Arrays(frames, samples, recording.sample_rate))


class _Frames(Sequence):
    """The recording's pictures at a steady rate from time 0, decoded as they are asked for."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.rate = len(recording.frame_times) / (recording.end - recording.start)

    def __len__(self) -> int:
        return math.ceil(self._recording.end * self.rate - 1e-6)

    def __getitem__(self, number: Any) -> Any:
        time = (range(len(self))[number] + 0.5) / self.rate
        return self._recording.frame(int(nearest(self._recording.frame_times, time)))
