"""The footage that is served: an index, its videos by id, and the store beside it."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from soundsight.app.web import stand_in
from soundsight.app.web.errors import MissingError
from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, Sampling, write_recording
from soundsight.data.store import Store
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import Clip, Source
from soundsight.progress import printable
from soundsight.search.index import open_index

Shelf = Literal["indexed", "skipped"]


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
        if path and not path.exists():
            remedy = "Connect its drive, or, if the footage has moved, index it again from its new place."
            return printable(f"{path} is not there now. {remedy}")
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
        self._stored = {row.fingerprint for row in self._store.videos if row.readable} if self._store else set()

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
        return stand_in.stand_in(video, stored)

    def can_read(self, video: Video) -> bool:
        return why_missing(video) is None or self._copy(video) is not None

    def _copy(self, video: Video) -> Recording | None:
        return self.stored(video) if video.has_picture and video.end <= stand_in.LONGEST else None

    def clip(self, video: Video) -> Clip:
        return Clip(self.source(video))

    def stored(self, video: Video) -> Recording | None:
        """The store's recording of the very file that was indexed."""
        if self._store and video.fingerprint in self._stored:
            with suppress(SoundsightError):
                return self._store.open(video)
        return None

    @contextmanager
    def recording(self, video: Video, start: float, end: float, sampling: Sampling) -> Iterator[Recording]:
        """A recording that covers `start` to `end`: the store's, if that is dense enough, or one of just that part."""
        if self._store and self._store.serves(sampling, self.model.inputs.picture_size) and (own := self.stored(video)):
            yield own
            return
        with self.decoded(video, start, end, sampling) as part:
            yield part

    @contextmanager
    def decoded(self, video: Video, start: float, end: float, sampling: Sampling) -> Iterator[Recording]:
        with tempfile.TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "recording.arrow")
            write_recording(Entry(video.name, self.source(video), start=start, end=end), sampling, path)
            yield Recording(path)
