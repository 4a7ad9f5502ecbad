"""The footage that is served: an index, its videos by id, and the store beside it.

The store's copy of a video stands in for a file that has moved or changed since it was indexed, or was given as arrays.
"""

import hashlib
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from soundsight import folders
from soundsight.data.entry import is_array_episode
from soundsight.data.recording import Recording, Sampling, nearest, temporary_recording
from soundsight.data.store import Store
from soundsight.data.video import Video, why_unavailable
from soundsight.errors import SoundsightError
from soundsight.media import Clip, Source
from soundsight.media.source import Arrays
from soundsight.media.types import Modality
from soundsight.progress import printable
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index
from soundsight.spelling import plain_label

VideoList = Literal["indexed", "skipped"]

_MAX_STAND_IN_SECONDS = 1800.0  # a stand-in's whole sound is held in memory


class MissingError(SoundsightError):
    """A request for something that does not exist. Any `SoundsightError` without a `status` is an HTTP 400."""

    status = 404


class TooLargeError(SoundsightError):
    """An upload that is over the size limit."""

    status = 413


def id_of(name: str) -> str:
    """Return a video's id in the API. It depends on the name alone, so a bookmark survives an update of the index."""
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def describe_video(video: Video) -> dict[str, object]:
    """Return the JSON object by which the API describes a video."""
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


def describe_hit(index: Index, hit: Hit) -> dict[str, object]:
    """Return the JSON object by which the API describes a hit."""
    return {**hit.as_json(), "time": hit.time, "video": describe_video(index.video(hit.name))}


def part_of(video: Video, start: float, end: float) -> tuple[float, float]:
    """Return the part of `start` to `end` that lies in the video. Raises `SoundsightError` if there is none."""
    start, end = max(start, video.start), min(end, video.end)
    if end <= start:
        raise SoundsightError(f"{video.name} has nothing there. Give a part of {video.start:g} to {video.end:g} s.")
    return start, end


class Library:
    """Opens the index in `folder`, with its model on `device`, and gives access to the footage of its videos.

    Attributes:
        video_lists: The videos that were "indexed" and those that were "skipped".
        seconds: The total duration of the indexed videos.
    """

    def __init__(self, folder: Path, device: str) -> None:
        self.folder = folder
        self.index = open_index(folder, device=device)
        self.model = self.index.model
        self.video_lists: dict[VideoList, list[Video]] = {
            "indexed": [video for video in self.index.videos if video.readable],
            "skipped": [video for video in self.index.videos if not video.readable],
        }
        self.seconds = sum(video.duration for video in self.video_lists["indexed"])
        self._by_id = {id_of(video.name): video for video in self.video_lists["indexed"]}
        self._store: Store | None = None
        with suppress(SoundsightError):  # a store is optional, since it only saves decoding
            self._store = Store(self.index.folder.absolute().parent / "store")

    @property
    def report(self) -> Path | None:
        """The report of the `run` that made the index, if there is one."""
        run = self.index.folder.absolute().parent
        is_run = self.index.folder.absolute().name == "index" and folders.has_header(run / "model", "model")
        return run / "report.html" if is_run and (run / "report.html").is_file() else None

    @cached_property
    def searches(self) -> dict[str, list[Modality]]:
        """The modalities that can be found by "words", by "frames" and by "sounds", given the model and the footage."""
        model, videos = self.model, self.video_lists["indexed"]
        has: dict[Modality, bool] = {
            "frames": any(video.has_picture for video in videos),
            "sounds": any(video.has_sound for video in videos),
        }
        held = [modality for modality in has if has[modality]]
        pairs = model.architecture.shares_space and (model.is_reliable or model.card.training.verdict != "untrained")
        hears_words = model.architecture.has_general_part or (model.is_reliable and has["frames"])
        searches = {
            "words": [find for find in held if model.architecture.text_trunk and (find == "frames" or hears_words)]
        }
        for by in has:
            distinct = (find for find in held if model.inputs.task.modality_to_search(by, find) == find)
            searches[by] = [find for find in distinct if find == by or pairs]
        return searches

    def video(self, video_id: str, remedy: str = "choose another") -> Video:
        """Return the indexed video with this id, or raise a `MissingError` that ends with `remedy`."""
        if video_id not in self._by_id:
            raise MissingError(f"The index has no such video. It may have left the footage; {remedy}.")
        return self._by_id[video_id]

    def videos_named(self, kind: VideoList, words: str) -> list[Video]:
        """Return the videos of one list whose name contains `words`, however case, accents and spaces are typed."""
        words, videos = plain_label(words), self.video_lists[kind]
        return [video for video in videos if words in plain_label(video.name)] if words else videos

    def source(self, video: Video) -> Source:
        """Return the video's file to decode, or else the store's copy. Raises `MissingError` if there is neither."""
        if (problem := why_unavailable(video)) is None:
            return video.source
        if (stored := self.stand_in(video)) is None:
            raise MissingError(problem)
        return _store_source(video, stored)

    def original_source(self, video: Video) -> Source:
        """Like `source`, but for a download, for which the store's copy has too few frames.

        Only footage that was given as arrays, and so has no file, falls back to the store.
        """
        if not is_array_episode(video.path) and (problem := why_unavailable(video)):
            raise MissingError(problem)
        return self.source(video)

    def stand_in(self, video: Video) -> Recording | None:
        """Return the store's recording if it can replace the video's file, and None otherwise."""
        return self.stored(video) if video.has_picture and video.end <= _MAX_STAND_IN_SECONDS else None

    def clip(self, video: Video) -> Clip:
        """Open the video for reading. Raises `MissingError` as `source` does."""
        return Clip(self.source(video))

    def stored(self, video: Video) -> Recording | None:
        """Return the store's recording of the video, or None if it has none of the version that was indexed."""
        if self._store:
            with suppress(SoundsightError):
                return self._store.copy_of(video)
        return None

    def recording(
        self, video: Video, start: float, end: float, sampling: Sampling
    ) -> AbstractContextManager[Recording]:
        """Open a recording that covers `start` to `end`: the store's if it serves `sampling`, or else a decoded one."""
        if self._store and self._store.serves(sampling, self.model.inputs.picture_size) and (own := self.stored(video)):
            return nullcontext(own)
        return temporary_recording(self.source(video), start, end, sampling)


@lru_cache(2)
def _store_source(video: Video, recording: Recording) -> Source:
    """Wrap a stored recording, which must have a picture, as a source that can be decoded like a file."""
    samples = recording.sound(0, video.end)[None] if video.has_sound else None
    frames = _StoredFrames(recording)
    return Source(video.path, fps=frames.rate, arrays=Arrays(frames, samples, recording.sample_rate))


class _StoredFrames(Sequence):
    """The recording's pictures at a steady rate from time 0, decoded as they are asked for."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.rate = len(recording.frame_times) / (recording.end - recording.start)

    def __len__(self) -> int:
        return math.ceil(self._recording.end * self.rate - 1e-6)

    def __getitem__(self, number: Any) -> Any:
        time = (range(len(self))[number] + 0.5) / self.rate
        return self._recording.frame(int(nearest(self._recording.frame_times, time)))
