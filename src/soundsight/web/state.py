"""Each kind of work has threads of its own, so that slow work queues only behind its like."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Annotated, ParamSpec, TypeVar

from anyio import CapacityLimiter, Semaphore, to_thread
from cachetools import LRUCache, cached
from fastapi import Depends
from starlette.requests import ClientDisconnect, Request

from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media.types import Modality
from soundsight.models.network import EncoderOutput
from soundsight.web import playback, queries
from soundsight.web.clusters import find_clusters
from soundsight.web.dubbed import Dubbed
from soundsight.web.heatmaps import follow_stretch
from soundsight.web.library import Library, MissingError
from soundsight.web.playback import Previews
from soundsight.web.queries import Upload

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


_UPLOADS_KEPT, _UPLOADS_AT_ONCE = 1000, 4
_STRETCHES_KEPT = 48


class Limiter:
    def __init__(self, threads: int) -> None:
        self._turns = CapacityLimiter(threads)

    async def run(
        self, request: Request, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Work whose visitor has left while it waited, as when they drag along a timeline, is not begun."""
        async with self._turns:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await to_thread.run_sync(partial(work, *args, **kwargs))


class Limiters:
    """Together they stay well under AnyIO's 40 threads, which also read the files that are sent."""

    def __init__(self) -> None:
        self.search = Limiter(2)  # by stored vectors
        self.lookups = Limiter(4)
        self.queries = Limiter(2)  # through the network
        self.excerpts = Limiter(2)  # thumbnails and short sounds
        self.previews = Limiter(1)
        self.clips = Limiter(1)
        self.maps = Limiter(1)
        self.archive = Limiter(1)  # work on the whole index


class Findings:
    """What has been worked out from one opening of the index."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.dubbed = Dubbed(library)
        self.stretch = cached(LRUCache(_STRETCHES_KEPT), lock=Lock())(partial(follow_stretch, library))
        self.clusters = cache(partial(find_clusters, library.index))
        self.thumbnail = lru_cache(1024)(partial(playback.thumbnail, library))
        self.sound_at = lru_cache(256)(partial(queries.sound_at, library))
        self.object_at = lru_cache(256)(partial(queries.object_at, library))


class ServerState:
    previews: Previews  # there while the server runs

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device = folder, device
        self.findings = Findings(Library(folder, device))
        self.limiters = Limiters()
        self.uploads = LRUCache[str, Upload](_UPLOADS_KEPT)  # only the event loop's thread uses it
        self.upload_turns = Semaphore(_UPLOADS_AT_ONCE)

    @property
    def library(self) -> Library:
        return self.findings.library

    def video(self, video_id: str) -> Video:
        return self.library.video(video_id)

    def uploaded(self, upload_id: str, side: Modality) -> EncoderOutput:
        if (upload := self.uploads.get(upload_id)) is None:
            raise MissingError("The server no longer remembers that file, and never keeps one. Give it the file again.")
        if side not in upload:
            raise SoundsightError(f"That file has no {'picture' if side == 'frames' else 'sound'}. Give another.")
        return upload[side]

    def reopen(self) -> None:
        """Take up the index as it is now."""
        old, self.findings = self.findings, Findings(Library(self._folder, self._device))
        old.dubbed.stop()
        if old.library.model.card.fingerprint != self.library.model.card.fingerprint:
            self.uploads = LRUCache(_UPLOADS_KEPT)


async def _site_of(request: Request) -> ServerState:
    return request.app.state.soundsight


State = Annotated[ServerState, Depends(_site_of)]
