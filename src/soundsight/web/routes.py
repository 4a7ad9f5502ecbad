"""The JSON API, as docs/web.md describes it. A handler only chooses a lane; the work is done elsewhere."""

import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse, Response
from starlette.background import BackgroundTask

from soundsight.data.entry import digest
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.exports.clips import cut_clip, span_of
from soundsight.exports.tables import hits_csv
from soundsight.media.types import Modality
from soundsight.models.network import EncoderOutput
from soundsight.progress import printable
from soundsight.search.hits import Hit
from soundsight.web import playback, queries
from soundsight.web.dubbed import agreement, binned
from soundsight.web.heatmaps import Stretch, describe_trail, stretches_of
from soundsight.web.library import Library, MissingError, Shelf, describe, why_missing
from soundsight.web.playback import pieces_of, type_as_it_is
from soundsight.web.state import State

Time = Annotated[float, Query(ge=0, allow_inf_nan=False, description="Seconds on the video's own clock.")]
MaybeTime = Annotated[float | None, Query(ge=0, allow_inf_nan=False, description="Seconds on the video's own clock.")]
Json = dict[str, object]

router = APIRouter()


Share = Annotated[float | None, Query(ge=0, le=1, description="Of the picture's width or height, from the top left.")]


_MOST_STEPS = 400


@router.get("/library")
async def library(state: State) -> Json:
    """What is served, and what its model can do."""
    library, model = state.library, state.library.model
    return {
        "name": printable(library.folder.resolve().name),
        **{shelf: len(videos) for shelf, videos in library.shelves.items()},
        "unfinished": library.index.unfinished,
        "seconds": library.seconds,
        "stale": library.index.is_stale,
        "upload_limit": queries.MOST_BYTES,
        "model": {
            "verdict": model.card.training.verdict,
            "summary": model.card.training.summary(),
            "locates": model.architecture.locates,
            "shares_space": model.architecture.shares_space,
        },
    }


@router.post("/library/reopen")
async def reopen(request: Request, state: State) -> Json:
    """Take up an index that has been updated since the server opened it."""
    await state.limiters.archive.run(request, state.reopen)
    return await library(state)


@router.get("/videos")
async def videos(
    request: Request,
    state: State,
    show: Shelf = "indexed",
    name: str = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 48,
) -> Json:
    """A page of the files whose name has `name` in it, in order of name."""
    found = await state.limiters.lookups.run(request, state.library.named, show, name)
    return {"total": len(found), "videos": [describe(video) for video in found[offset : offset + limit]]}


@router.get("/videos/{video_id}")
async def video(request: Request, state: State, video_id: str) -> Json:
    """One video, and how to play it."""
    return await state.limiters.lookups.run(request, _in_full, state.library, state.video(video_id))


def _in_full(library: Library, video: Video) -> Json:
    return {
        **describe(video),
        "path": printable(video.path),
        "missing": why_missing(video),
        "playable": library.can_read(video),
        "original": type_as_it_is(video) is not None,
        "pieces": pieces_of(video)[0],
        "stretches": stretches_of(video)[0],
    }


@router.get("/videos/{video_id}/thumbnail")
async def thumbnail(request: Request, state: State, video_id: str, time: MaybeTime = None) -> Response:
    """A small JPEG of the picture at `time`, or in the middle."""
    video = state.video(video_id)
    time = (video.start + video.end) / 2 if time is None else time
    jpeg = await state.limiters.excerpts.run(request, state.findings.thumbnail, video, time)
    return Response(jpeg, media_type="image/jpeg")


@router.get("/videos/{video_id}/sound")
async def sound(request: Request, state: State, video_id: str, time: Time) -> Response:
    """An MP3 of the two seconds around `time`."""
    mp3 = await state.limiters.excerpts.run(request, playback.sound_around, state.library, state.video(video_id), time)
    return Response(mp3, media_type="audio/mpeg")


@router.get("/videos/{video_id}/original")
async def original(request: Request, state: State, video_id: str) -> Response:
    """The file itself, if a browser can play it as it is."""
    video = state.video(video_id)
    if (media_type := await state.limiters.lookups.run(request, type_as_it_is, video)) is None:
        raise MissingError(why_missing(video) or f"Browsers cannot play {video.name} as it is. Ask for its preview.")
    return FileResponse(video.path, media_type=media_type)


@router.get("/videos/{video_id}/preview/{piece}")
async def preview(request: Request, state: State, video_id: str, piece: int) -> Response:
    """One of the video's equal pieces, as MP4, or as WAV if it has no picture."""
    video, previews = state.video(video_id), state.previews
    source = await state.limiters.lookups.run(request, state.library.source, video)
    if (path := previews.cached(video, source, piece)) is None:
        path = await state.limiters.previews.run(request, previews.make, video, source, piece)
    return FileResponse(path)


@router.get("/videos/{video_id}/clip")
async def clip(request: Request, state: State, video_id: str, start: Time, end: Time, time: Time) -> Response:
    """A hit as a file to keep: `start` to `end`, or 30 seconds of that around `time`."""
    video = state.video(video_id)
    start, end = max(start, video.start), min(end, video.end)
    if end <= start:
        raise SoundsightError(f"{video.name} has nothing there. Give a part of {video.start:g} to {video.end:g} s.")
    span = span_of(Hit(video.path, start, end, 0.0, time, video.name))
    source = await state.limiters.lookups.run(request, state.library.best_source, video)
    folder = tempfile.TemporaryDirectory(prefix="soundsight-clip-")  # after an error, it goes with its last reference
    path = Path(folder.name, "clip.mp4" if video.has_picture else "clip.wav")
    await state.limiters.clips.run(request, cut_clip, source, *span, path)
    return FileResponse(path, filename=path.name, background=BackgroundTask(folder.cleanup))


async def find_hits(
    request: Request,
    state: State,
    video: str | None = None,
    time: MaybeTime = None,
    x: Share = None,
    y: Share = None,
    upload: str | None = None,
    by: Modality = "frames",
    find: Modality = "frames",
    k: Annotated[int, Query(ge=1, le=500)] = 10,
) -> list[Hit]:
    index, limiters = state.library.index, state.limiters
    if upload is not None and video is None:
        return await limiters.search.run(request, index.search_encoded, state.uploaded(upload, by), by, find, k)
    if upload is not None or video is None or time is None or (x is None) != (y is None):
        raise SoundsightError("Give one query: upload; or video and time; or video, time, x and y.")
    if x is None:
        return await limiters.search.run(
            request, index.search_moment, state.video(video).name, time, by=by, find=find, k=k
        )
    cell = await limiters.queries.run(request, state.findings.object_at, state.video(video), time, x, y)
    return await limiters.search.run(request, index.search_embedding, cell, by="frames", find=find, k=k)


Hits = Annotated[list[Hit], Depends(find_hits)]


@router.get("/search")
async def search(state: State, hits: Hits) -> Json:
    """The moments that go best with the query, best first."""
    video = state.library.index.video
    return {"hits": [hit.as_json() | {"time": hit.time, "video": describe(video(hit.name))} for hit in hits]}


@router.get("/search.csv")
async def search_csv(hits: Hits) -> Response:
    """The same hits for a spreadsheet."""
    headers = {"Content-Disposition": 'attachment; filename="hits.csv"'}
    return Response(hits_csv(hits), media_type="text/csv", headers=headers)


@router.post("/uploads")
async def upload(request: Request, state: State, at: MaybeTime = None) -> Json:
    """Take the request's body, a sound, picture or video, as a query. The file is deleted before the answer."""
    index = state.library.index
    async with state.upload_turns, queries.received(request) as (path, content):
        codes = await state.limiters.queries.run(request, queries.encode, index, path, at)
    state.uploads[upload_id := digest(content, at)] = codes
    return {"id": upload_id, "has_picture": "frames" in codes, "has_sound": "sounds" in codes}


async def other_sound(
    request: Request, state: State, sound: str | None = None, sound_time: MaybeTime = None, upload: str | None = None
) -> EncoderOutput | None:
    if sound is None and sound_time is None:
        return None if upload is None else state.uploaded(upload, "sounds")
    if sound is None or sound_time is None or upload is not None:
        raise SoundsightError("Give one sound: upload; or sound and sound_time; or none, for the video's own.")
    return await state.limiters.queries.run(request, state.findings.sound_at, state.video(sound), sound_time)


OtherSound = Annotated[EncoderOutput | None, Depends(other_sound)]


@router.get("/videos/{video_id}/maps/{stretch}")
async def maps(request: Request, state: State, video_id: str, stretch: int, sound: OtherSound) -> Json:
    """Where the sound comes from through one of the video's equal stretches."""
    follow, video = state.findings.stretch, state.video(video_id)
    # A stretch that has been made already does not wait behind one that is being made.
    limiter = (
        state.limiters.lookups if follow.cache_key(video, stretch) in (follow.cache or ()) else state.limiters.maps
    )
    followed = await limiter.run(request, follow, video, stretch)
    return await state.limiters.lookups.run(request, _describe, followed, sound)


@router.get("/videos/{video_id}/agreement")
async def whole_agreement(request: Request, state: State, video_id: str, sound: OtherSound) -> Json:
    """The cosine between picture and sound in equal steps through the whole video, from the index alone."""
    video = state.video(video_id)
    times, cosines = await state.limiters.lookups.run(request, agreement, state.library.index, video, sound)
    return {"steps": binned(video, times, cosines, _MOST_STEPS)}


def _describe(stretch: Stretch, sound: EncoderOutput | None) -> Json:
    return describe_trail(stretch.trail if sound is None else stretch.under(sound), stretch.start, stretch.end)


@router.get("/clusters/{side}")
async def clusters(request: Request, state: State, side: Modality) -> Json:
    """The frames or the sounds in groups, the largest first, each with its most typical moments."""
    return await state.limiters.archive.run(request, state.findings.clusters, side)


@router.get("/dubbed")
async def dubbed(state: State) -> Json:
    """The videos so far whose sound does not match their picture. The first request starts the work."""
    state.findings.dubbed.start()
    return state.findings.dubbed.as_json()
