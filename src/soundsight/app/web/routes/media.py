"""Pictures and sound of indexed videos. No request names a path."""

import tempfile
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, Response
from starlette.background import BackgroundTask

from soundsight.app.takeaway.clips import cut_clip, span_of
from soundsight.app.web import excerpts
from soundsight.app.web.errors import MissingError
from soundsight.app.web.library import why_missing
from soundsight.app.web.playable import type_as_it_is
from soundsight.app.web.routes import MaybeTime, Time
from soundsight.app.web.site import TheSite
from soundsight.errors import SoundsightError
from soundsight.search.hits import Hit

router = APIRouter(prefix="/videos/{video_id}")


@router.get("/thumbnail")
async def thumbnail(request: Request, site: TheSite, video_id: str, time: MaybeTime = None) -> Response:
    """A small JPEG of the picture at `time`, or in the middle."""
    video = site.video(video_id)
    time = (video.start + video.end) / 2 if time is None else time
    jpeg = await site.lanes.excerpts.run(request, site.findings.thumbnail, video, time)
    return Response(jpeg, media_type="image/jpeg")


@router.get("/sound")
async def sound(request: Request, site: TheSite, video_id: str, time: Time) -> Response:
    """An MP3 of the two seconds around `time`."""
    mp3 = await site.lanes.excerpts.run(request, excerpts.sound_around, site.library, site.video(video_id), time)
    return Response(mp3, media_type="audio/mpeg")


@router.get("/original")
async def original(request: Request, site: TheSite, video_id: str) -> Response:
    """The file itself, if a browser can play it as it is."""
    video = site.video(video_id)
    if (media_type := await site.lanes.lookups.run(request, type_as_it_is, video)) is None:
        raise MissingError(why_missing(video) or f"Browsers cannot play {video.name} as it is. Ask for its preview.")
    return FileResponse(video.path, media_type=media_type)


@router.get("/preview/{piece}")
async def preview(request: Request, site: TheSite, video_id: str, piece: int) -> Response:
    """One of the video's equal pieces, as MP4, or as WAV if it has no picture."""
    video, previews = site.video(video_id), site.previews
    source = await site.lanes.lookups.run(request, site.library.source, video)
    if (path := previews.cached(video, source, piece)) is None:
        path = await site.lanes.previews.run(request, previews.make, video, source, piece)
    return FileResponse(path)


@router.get("/clip")
async def clip(request: Request, site: TheSite, video_id: str, start: Time, end: Time, time: Time) -> Response:
    """A hit as a file to keep: `start` to `end`, or 30 seconds of that around `time`."""
    video = site.video(video_id)
    start, end = max(start, video.start), min(end, video.end)
    if end <= start:
        raise SoundsightError(f"{video.name} has nothing there. Give a part of {video.start:g} to {video.end:g} s.")
    span = span_of(Hit(video.path, start, end, 0.0, time, video.name))
    source = await site.lanes.lookups.run(request, site.library.best_source, video)
    folder = tempfile.TemporaryDirectory(prefix="soundsight-clip-")  # after an error, it goes with its last reference
    path = Path(folder.name, "clip.mp4" if video.has_picture else "clip.wav")
    await site.lanes.clips.run(request, cut_clip, source, *span, path)
    return FileResponse(path, filename=path.name, background=BackgroundTask(folder.cleanup))
