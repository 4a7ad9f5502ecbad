"""What the server keeps between requests: the open index, cached results, uploads and the limits on threads."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Annotated, ParamSpec, TypeVar

from anyio import CapacityLimiter, Semaphore, to_thread
from cachetools import LRUCache, cached
from fastapi import Depends
from starlette.requests import ClientDisconnect, Request

from soundsight.errors import SoundsightError
from soundsight.media import SAMPLE_RATE
from soundsight.media.types import Modality, Samples
from soundsight.models.devices import taking_turns
from soundsight.models.network import EncoderOutput
from soundsight.search.teach import list_marks
from soundsight.web import playback, queries
from soundsight.web.clusters import Clusters
from soundsight.web.dubbed import DubbedScan
from soundsight.web.event_log import EventLog
from soundsight.web.heatmaps import locate_in_stretch
from soundsight.web.library import Library, MissingError
from soundsight.web.naming import Namer
from soundsight.web.strength import weak_below

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_UPLOADS_KEPT, _UPLOADS_AT_ONCE = 1000, 4
_UPLOADED_SAMPLES_KEPT = 600 * SAMPLE_RATE
_FORGOTTEN = "The server no longer remembers that file, and never keeps one. Give it the file again."
_STRETCHES_KEPT = 48


class Limiter:
    """Runs blocking work in at most `threads` threads at once."""

    def __init__(self, threads: int) -> None:
        self._slots = CapacityLimiter(threads)

    async def run(
        self, request: Request, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Wait for a free thread, then return `work(*args, **kwargs)`.

        Raises `ClientDisconnect` without starting the work if the client left while it waited, as happens when the user
        drags along a timeline.
        """
        async with self._slots:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await to_thread.run_sync(taking_turns()(partial(work, *args, **kwargs)))


class Limiters:
    """A limiter for each kind of work, so that slow work only delays work of the same kind.

    Together they stay well under AnyIO's 40 threads, which also read the files that are sent.
    """

    def __init__(self) -> None:
        self.search = Limiter(2)  # searches of the stored embeddings
        self.lookups = Limiter(4)
        self.queries = Limiter(2)  # queries that run the encoders
        self.excerpts = Limiter(2)  # thumbnails and short sounds
        self.previews = Limiter(1)
        self.clips = Limiter(1)
        self.maps = Limiter(1)
        self.events = Limiter(2)
        self.teaching = Limiter(1)
        self.archive = Limiter(1)  # work on the whole index


class IndexCache:
    """An open library with cached versions of the slow functions on it. Reopening the index replaces them all."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.dubbed = DubbedScan(library)
        self.stretch = cached(LRUCache(_STRETCHES_KEPT), lock=Lock())(partial(locate_in_stretch, library))
        self.clusters = lru_cache(partial(Clusters, library.index))
        self.weak_below = lru_cache(partial(weak_below, library.index))
        self._namer = Namer(library.index)
        self.example_queries = lru_cache(self._namer.example_queries)
        # These two depend on the marks, which `soundsight teach` may change while the server runs.
        self._named_clusters = lru_cache(2)(lambda side, _marks: self.clusters(side).as_json(self._namer))
        self._event_log = lru_cache(1)(lambda _marks: EventLog(library.index))
        self.thumbnail = lru_cache(1024)(partial(playback.thumbnail, library))
        self.sound_at = lru_cache(256)(partial(queries.sound_at, library))
        self.object_at = lru_cache(256)(partial(queries.object_at, library))

    def named_clusters(self, side: Modality) -> dict[str, object]:
        """Return the API's JSON for the clusters of one modality."""
        return self._named_clusters(side, tuple(list_marks(self.library.index)))

    def event_log(self) -> EventLog:
        """Return the log of the index, with the kinds that it has been taught by now."""
        return self._event_log(tuple(list_marks(self.library.index)))


class ServerState:
    """The state that every route shares, for the index in `folder` with its model on `device`.

    Attributes:
        cache: The open index and the results computed from it.
        limiters: The limits on threads.
        uploads: The encoder outputs of recent uploads, by id.
        upload_sounds: The start of the sound of the latest of them.
        upload_slots: Limits how many uploads are on disk at once.
        previews: The cache of previews. It exists only while the server runs.
    """

    previews: playback.Previews

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device = folder, device
        self.cache = IndexCache(Library(folder, device))
        self.limiters = Limiters()
        self.uploads = LRUCache[str, queries.Upload](_UPLOADS_KEPT)  # only the event loop's thread uses it
        self.upload_sounds = LRUCache[str, Samples](_UPLOADED_SAMPLES_KEPT, getsizeof=len)
        self.upload_slots = Semaphore(_UPLOADS_AT_ONCE)

    @property
    def library(self) -> Library:
        """The index that is being served."""
        return self.cache.library

    def uploaded(self, upload_id: str, modality: Modality) -> EncoderOutput:
        """Return the encoder output of an upload's picture ("frames") or sound ("sounds").

        Raises:
            MissingError: The upload is unknown or has left the cache.
            SoundsightError: The file did not have that modality.
        """
        if (upload := self.uploads.get(upload_id)) is None:
            raise MissingError(_FORGOTTEN)
        if modality not in upload:
            raise SoundsightError(f"That file has no {'picture' if modality == 'frames' else 'sound'}. Give another.")
        return upload[modality]

    def uploaded_sound(self, upload_id: str) -> Samples:
        """Return the start of an upload's sound, at `SAMPLE_RATE`. It raises what `uploaded` does."""
        self.uploaded(upload_id, "sounds")
        if (samples := self.upload_sounds.get(upload_id)) is None:
            raise MissingError(_FORGOTTEN)
        return samples

    def reopen(self) -> None:
        """Open the index again and drop the cached results. Uploads are dropped too if the model has changed."""
        old, self.cache = self.cache, IndexCache(Library(self._folder, self._device))
        old.dubbed.stop()
        if old.library.model.card.fingerprint != self.library.model.card.fingerprint:
            self.uploads = LRUCache(_UPLOADS_KEPT)


async def _state_of(request: Request) -> ServerState:
    return request.app.state.soundsight


State = Annotated[ServerState, Depends(_state_of)]
