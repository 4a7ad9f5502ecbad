"""What the server keeps between requests."""

from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Annotated

from anyio import Semaphore
from fastapi import Depends, Request

from soundsight.app.web import codes, excerpts
from soundsight.app.web.clusters import find_clusters
from soundsight.app.web.dubbed import Dubbed
from soundsight.app.web.errors import MissingError
from soundsight.app.web.lanes import Lanes
from soundsight.app.web.library import Library
from soundsight.app.web.previews import Previews
from soundsight.app.web.recent import Recent
from soundsight.app.web.stretches import Stretch
from soundsight.app.web.uploads import Upload
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.models.network import Code
from soundsight.search.vectors import Modality

_UPLOADS_KEPT, _UPLOADS_AT_ONCE = 1000, 4
_STRETCHES_KEPT = 48


class Findings:
    """What has been worked out from one opening of the index."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.dubbed = Dubbed(library)
        self.stretches = Recent[tuple[str, int], Stretch](_STRETCHES_KEPT)
        self.clusters = cache(partial(find_clusters, library.index))
        self.thumbnail = lru_cache(1024)(partial(excerpts.thumbnail, library))
        self.sound_at = lru_cache(256)(partial(codes.sound_at, library))
        self.object_at = lru_cache(256)(partial(codes.object_at, library))


class Site:
    previews: Previews  # there while the server runs

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device = folder, device
        self.findings = Findings(Library(folder, device))
        self.lanes = Lanes()
        self.uploads = Recent[str, Upload](_UPLOADS_KEPT)
        self.upload_turns = Semaphore(_UPLOADS_AT_ONCE)

    @property
    def library(self) -> Library:
        return self.findings.library

    def video(self, video_id: str) -> Video:
        return self.library.video(video_id)

    def uploaded(self, upload_id: str, side: Modality) -> Code:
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
            self.uploads = Recent(_UPLOADS_KEPT)


async def _site_of(request: Request) -> Site:
    return request.app.state.site


TheSite = Annotated[Site, Depends(_site_of)]
