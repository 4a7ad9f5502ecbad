"""The routes of the JSON API, which docs/web.md describes.

A handler only chooses the limiter under which its work runs. The work itself is in the other modules of this package.
No request names a path: videos are named by their ids.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse, Response
from starlette.background import BackgroundTask

from soundsight.data.entry import digest
from soundsight.data.video import Video, why_unavailable
from soundsight.errors import SoundsightError
from soundsight.exports.clips import clip_span
from soundsight.exports.tables import hits_csv
from soundsight.media import SAMPLE_RATE, encode_mp3
from soundsight.media.types import Modality
from soundsight.models.network import EncoderOutput
from soundsight.progress import printable
from soundsight.search.hits import Hit
from soundsight.web import playback, queries
from soundsight.web.dubbed import agreement, mean_per_step
from soundsight.web.guard import REPORT_POLICY
from soundsight.web.heatmaps import stretches_of
from soundsight.web.library import Library, MissingError, VideoList, describe_hit, describe_video, id_of, part_of
from soundsight.web.state import Limiter, State
from soundsight.web.strength import QueryKind

Time = Annotated[float, Query(ge=0, allow_inf_nan=False, description="A time in the video, in seconds.")]
TimeOrNone = Annotated[float | None, Query(ge=0, allow_inf_nan=False, description="A time in the video, in seconds.")]
Share = Annotated[float | None, Query(ge=0, le=1, description="A share of the picture's size, from the top left.")]
Json = dict[str, object]

_MAX_AGREEMENT_STEPS = 400

router = APIRouter()


@router.get("/library")
async def library(state: State) -> Json:
    """Describe the index that is served, and what its model can do."""
    library, model = state.library, state.library.model
    return {
        "id": id_of(str(library.index.folder.resolve())),
        "name": printable(library.folder.resolve().name),
        **{kind: len(videos) for kind, videos in library.video_lists.items()},
        "unfinished": library.index.unfinished,
        "seconds": library.seconds,
        "stale": library.index.is_stale,
        "upload_limit": queries.MAX_UPLOAD_BYTES,
        "has_report": library.report is not None,
        "searches": library.searches,
        "model": {
            "verdict": model.card.training.verdict,
            "summary": model.card.training.summary(),
            "reliable": model.is_reliable,
            "knows_words": model.architecture.text_trunk is not None,
            "locates": model.architecture.locates,
            "shares_space": model.architecture.shares_space,
            "needs_motion": model.inputs.frames > 1,
            "compares_timing": model.inputs.task.compares_timing,
        },
    }


@router.post("/library/reopen")
async def reopen(request: Request, state: State) -> Json:
    """Open the index again, to serve the updates made since the server started."""
    await state.limiters.archive.run(request, state.reopen)
    return await library(state)


@router.get("/report")
async def report(state: State) -> Response:
    """Return the report of the `run` that made the index."""
    if (path := state.library.report) is None:
        raise MissingError("This index has no report. `soundsight run` writes one.")
    return FileResponse(path, headers={"Content-Security-Policy": REPORT_POLICY})


@router.get("/examples")
async def examples(request: Request, state: State) -> Json:
    """List a few typed queries that this footage answers well."""
    return dict(await state.limiters.archive.run(request, state.cache.example_queries))


@router.get("/videos")
async def videos(
    request: Request,
    state: State,
    show: VideoList = "indexed",
    name: str = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 48,
) -> Json:
    """List one page of the files whose name contains `name`, in order of name."""
    found = await state.limiters.lookups.run(request, state.library.videos_named, show, name)
    return {"total": len(found), "videos": [describe_video(video) for video in found[offset : offset + limit]]}


@router.get("/videos/{video_id}")
async def video(request: Request, state: State, video_id: str) -> Json:
    """Describe one video, and how to play it."""
    return await state.limiters.lookups.run(request, _describe_in_full, state.library, state.library.video(video_id))


def _describe_in_full(library: Library, video: Video) -> Json:
    return {
        **describe_video(video),
        "path": printable(video.path),
        "missing": (missing := why_unavailable(video)),
        "playable": missing is None or library.stand_in(video) is not None,
        "original": missing is None and playback.playable_media_type(video) is not None,
        "pieces": playback.pieces_of(video)[0],
        "stretches": stretches_of(video)[0],
    }


@router.get("/videos/{video_id}/thumbnail")
async def thumbnail(request: Request, state: State, video_id: str, time: TimeOrNone = None) -> Response:
    """Return a small JPEG of the picture at `time`, or in the middle of the video."""
    video = state.library.video(video_id)
    time = (video.start + video.end) / 2 if time is None else time
    jpeg = await state.limiters.excerpts.run(request, state.cache.thumbnail, video, time)
    return Response(jpeg, media_type="image/jpeg")


@router.get("/videos/{video_id}/sound")
async def sound(request: Request, state: State, video_id: str, time: Time) -> Response:
    """Return an MP3 of the two seconds around `time`."""
    video = state.library.video(video_id)
    mp3 = await state.limiters.excerpts.run(request, playback.sound_around, state.library, video, time)
    return Response(mp3, media_type="audio/mpeg")


@router.get("/videos/{video_id}/original")
async def original(request: Request, state: State, video_id: str) -> Response:
    """Return the file itself, if a browser can play it as it is."""
    video = state.library.video(video_id)
    if problem := await state.limiters.lookups.run(request, why_unavailable, video):
        raise MissingError(problem)
    if (media_type := await state.limiters.lookups.run(request, playback.playable_media_type, video)) is None:
        raise MissingError(f"Browsers cannot play {video.name} as it is. Ask for its preview.")
    return FileResponse(video.path, media_type=media_type)


@router.get("/videos/{video_id}/preview/{piece}")
async def preview(request: Request, state: State, video_id: str, piece: int) -> Response:
    """Return one of the video's equal pieces as MP4, or as WAV if it has no picture."""
    video, previews = state.library.video(video_id), state.previews
    source = await state.limiters.lookups.run(request, state.library.source, video)
    if (path := previews.cached(video, source, piece)) is None:
        path = await state.limiters.previews.run(request, previews.make, video, source, piece)
    return FileResponse(path)


@router.get("/videos/{video_id}/clip")
async def clip(
    request: Request, state: State, video_id: str, start: Time, end: Time, time: TimeOrNone = None
) -> Response:
    """Download the video from `start` to `end`. With `time`, it is at most the 30 seconds of that around it."""
    video = state.library.video(video_id)
    span = part_of(video, start, end)
    if time is not None:
        span = clip_span(Hit(video.path, *span, 0.0, time, video.name))
    source = await state.limiters.lookups.run(request, state.library.original_source, video)
    name = "clip.mp4" if video.has_picture else "clip.wav"
    return await download(request, state.limiters.clips, name, partial(playback.write_clip, source, *span))


async def download(request: Request, limiter: Limiter, name: str, write: Callable[[Path], object]) -> Response:
    """Have `write` make a temporary file called `name`, send it, and delete it. `write` may change its suffix."""
    # After an error, garbage collection deletes it.
    folder = tempfile.TemporaryDirectory(prefix="soundsight-download-", ignore_cleanup_errors=True)
    await limiter.run(request, write, Path(folder.name, name))
    (path,) = Path(folder.name).glob(f"{Path(name).stem}.*")
    return FileResponse(path, filename=path.name, background=BackgroundTask(folder.cleanup))


async def find_hits(
    request: Request,
    state: State,
    text: str | None = None,
    video: str | None = None,
    time: TimeOrNone = None,
    x: Share = None,
    y: Share = None,
    upload: str | None = None,
    upload_time: TimeOrNone = None,
    by: Modality = "frames",
    find: Modality = "frames",
    k: Annotated[int, Query(ge=1, le=500)] = 10,
) -> list[Hit]:
    """Search by words, by an upload, by a moment of an indexed video, or by the object at (`x`, `y`) in that moment.

    Raises `SoundsightError` unless the parameters give exactly one of these queries.
    """
    index, limiters = state.library.index, state.limiters
    if text is not None and upload is None and video is None:
        return await limiters.queries.run(request, index.search, text=text, find=find, k=k)
    if upload is not None and video is None and text is None:
        encoded = state.uploaded(upload, by)
        if by == "sounds" and upload_time is not None:
            samples = state.uploaded_sound(upload)
            encoded = await limiters.queries.run(request, index.encode_sound, samples, upload_time, SAMPLE_RATE)
        return await limiters.search.run(request, index.search_encoded, encoded, by, find, k)
    if upload is not None or text is not None or video is None or time is None or (x is None) != (y is None):
        raise SoundsightError("Give one query: text; or upload; or video and time; or video, time, x and y.")
    indexed = state.library.video(video)
    if x is None:
        return await limiters.search.run(request, index.search_moment, indexed.name, time, by=by, find=find, k=k)
    cell = await limiters.queries.run(request, state.cache.object_at, indexed, time, x, y)
    return await limiters.search.run(request, index.search_embedding, cell, by="frames", find=find, k=k)


Hits = Annotated[list[Hit], Depends(find_hits)]


@router.get("/search")
async def search(
    request: Request,
    state: State,
    hits: Hits,
    text: str | None = None,
    x: Share = None,
    by: Modality = "frames",
    find: Modality = "frames",
) -> Json:
    """List the moments that go best with the query, best first, and say which of them are weak."""
    index, limiters, weak_below = state.library.index, state.limiters, state.cache.weak_below
    kind: QueryKind = "words" if text is not None else by if x is None else "object"
    bar = await limiters.search.run(request, weak_below, kind, find)
    if hits and kind == "words" and find == "sounds" and not index.model.architecture.has_general_part:
        # Such words reach sounds through frames, so no sound fits unless a frame does.
        (frame,) = await limiters.queries.run(request, index.search, text=text, find="frames", k=1)
        bar = bar if frame.score >= weak_below("words", "frames") else 1.0
    return {"hits": [describe_hit(index, hit) | {"weak": hit.score < bar} for hit in hits], "weak_below": bar}


@router.get("/search.csv")
async def search_csv(hits: Hits) -> Response:
    """Return the hits of a search as CSV."""
    headers = {"Content-Disposition": 'attachment; filename="hits.csv"'}
    return Response(hits_csv(hits), media_type="text/csv", headers=headers)


@router.post("/uploads")
async def upload(request: Request, state: State, at: TimeOrNone = None) -> Json:
    """Take the request's body, a sound, picture or video, as a query. The file is deleted before the answer."""
    index = state.library.index
    async with state.upload_slots, queries.received(request) as (path, content):
        outputs, samples, is_still = await state.limiters.queries.run(request, queries.encode, index, path, at)
    state.uploads[upload_id := digest(content, at)] = outputs
    if samples is not None:
        state.upload_sounds[upload_id] = samples
    return {"id": upload_id, "has_picture": "frames" in outputs, "has_sound": "sounds" in outputs, "is_still": is_still}


@router.get("/uploads/{upload_id}/sound")
async def upload_sound(request: Request, state: State, upload_id: str) -> Response:
    """Return an MP3 of the first minute of an upload's sound, which a browser can play whatever the file's format."""
    samples = state.uploaded_sound(upload_id)
    mp3 = await state.limiters.excerpts.run(request, encode_mp3, samples, SAMPLE_RATE)
    return Response(mp3, media_type="audio/mpeg", headers={"Sound-Seconds": str(len(samples) / SAMPLE_RATE)})


async def other_sound(
    request: Request, state: State, sound: str | None = None, sound_time: TimeOrNone = None, upload: str | None = None
) -> EncoderOutput | None:
    """Return the encoder output of the sound that a request puts in place of the video's own, or None."""
    if sound is None and sound_time is None:
        return None if upload is None else state.uploaded(upload, "sounds")
    if sound is None or sound_time is None or upload is not None:
        raise SoundsightError("Give one sound: upload; or sound and sound_time; or none, for the video's own.")
    return await state.limiters.queries.run(request, state.cache.sound_at, state.library.video(sound), sound_time)


OtherSound = Annotated[EncoderOutput | None, Depends(other_sound)]


@router.get("/videos/{video_id}/maps/{stretch}")
async def maps(
    request: Request, state: State, video_id: str, stretch: int, sound: OtherSound, loop: str | None = None
) -> Json:
    """Return the heatmaps of the sound's source through one of the video's equal stretches.

    `loop` is an upload whose sound plays in a loop from the video's start, and is followed as it changes.
    """
    if sound is not None and loop is not None:
        raise SoundsightError("Give one sound: loop; or upload; or sound and sound_time.")
    samples = None if loop is None else state.uploaded_sound(loop)
    locate, video, limiters = state.cache.stretch, state.library.video(video_id), state.limiters
    # A cached stretch must not wait behind one that is being computed.
    limiter = limiters.lookups if locate.cache_key(video, stretch) in (locate.cache or ()) else limiters.maps
    heatmaps = await limiter.run(request, locate, video, stretch)
    if samples is not None:
        return await limiters.queries.run(request, heatmaps.as_json_under, samples, video.start)
    return await limiters.lookups.run(request, heatmaps.as_json, sound)


@router.get("/videos/{video_id}/agreement")
async def whole_agreement(request: Request, state: State, video_id: str, sound: OtherSound) -> Json:
    """Return the cosine between picture and sound in equal steps through the video, from the index alone."""
    video = state.library.video(video_id)
    times, cosines = await state.limiters.lookups.run(request, agreement, state.library.index, video, sound)
    return {"steps": mean_per_step(video, times, cosines, _MAX_AGREEMENT_STEPS)}


@router.get("/clusters/{side}")
async def clusters(request: Request, state: State, side: Modality) -> Json:
    """Cluster the frames or the sounds. The largest cluster comes first, and each has its most typical moments."""
    return await state.limiters.archive.run(request, state.cache.named_clusters, side)


@router.get("/clusters/{side}/{number}")
async def cluster_members(
    request: Request, state: State, side: Modality, number: int, file: Annotated[int, Query(ge=0)] = 0
) -> Json:
    """List some of the stretches that belong to one cluster, from the `file`-th file of the index on."""
    found = await state.limiters.archive.run(request, state.cache.clusters, side)
    return await state.limiters.events.run(request, found.members, number, file)


@router.get("/dubbed")
async def dubbed(state: State) -> Json:
    """List the videos found so far whose sound does not match their picture. The first request starts the scan."""
    state.cache.dubbed.start()
    return state.cache.dubbed.as_json()
