"""The routes of the JSON API for events, teaching and selects. They follow the rules of `routes`."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from soundsight.exports.captions import write_captions
from soundsight.search.teach import teach
from soundsight.web.event_log import describe_event, events_in
from soundsight.web.routes import Json, download
from soundsight.web.selects import Selects, SelectsFormat, write_selects
from soundsight.web.state import State
from soundsight.web.teaching import Lesson, keep_lesson, remove_mark, saved_marks, try_lesson

router = APIRouter()


@router.get("/events/names")
async def event_names(request: Request, state: State) -> Json:
    """List the names that are heard in the footage, and the taught kinds."""
    log = await state.limiters.archive.run(request, state.cache.event_log)
    return {"names": await state.limiters.lookups.run(request, log.names)}


@router.get("/events")
async def events(
    request: Request,
    state: State,
    label: str,
    in_view: bool | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=2000)] = 48,
) -> Json:
    """List one page of the events of a name, in order of file and then of time."""
    log = await state.limiters.archive.run(request, state.cache.event_log)
    return await state.limiters.events.run(request, log.page, label, in_view, offset, limit)


@router.get("/videos/{video_id}/events")
async def video_events(request: Request, state: State, video_id: str) -> Json:
    """List the events of one video, in order of time."""
    index, video = state.library.index, state.library.video(video_id)
    found = await state.limiters.events.run(request, events_in, index, video.name)
    return {"events": [describe_event(index, event) for event in found]}


@router.get("/videos/{video_id}/captions")
async def captions(request: Request, state: State, video_id: str) -> Response:
    """Download the events of one video as WebVTT captions."""
    index, video = state.library.index, state.library.video(video_id)
    found = await state.limiters.events.run(request, events_in, index, video.name)
    return await download(
        request, state.limiters.events, "captions.vtt", lambda path: write_captions(found, path, index=index)
    )


@router.post("/kinds/try")
async def try_kind(request: Request, state: State, lesson: Lesson) -> Json:
    """List what a kind would find with these marks added. Nothing is written."""
    return await state.limiters.teaching.run(request, try_lesson, state.library, lesson)


@router.post("/kinds")
async def keep_kind(request: Request, state: State, lesson: Lesson) -> Json:
    """Add these marks to those that the index keeps."""
    return await state.limiters.teaching.run(request, keep_lesson, state.library, lesson)


@router.delete("/kinds")
async def forget_kind(request: Request, state: State, label: str) -> Json:
    """Take a taught kind away, with all its marks, and list those that are left."""
    left = await state.limiters.teaching.run(request, teach, state.library.index, forget=[label])
    return {"kinds": [taught.label for taught in left]}


@router.get("/kinds/marks")
async def kind_marks(request: Request, state: State, label: str) -> Json:
    """List the saved marks of a taught kind."""
    return {"marks": await state.limiters.events.run(request, saved_marks, state.library, label)}


@router.delete("/kinds/marks/{mark_id}")
async def remove_kind_mark(request: Request, state: State, mark_id: str, label: str) -> Json:
    """Take one saved mark away, and list those of its kind that are left."""
    await state.limiters.teaching.run(request, remove_mark, state.library, label, mark_id)
    return await kind_marks(request, state, label)


@router.post("/selects/{suffix}")
async def selects(request: Request, state: State, suffix: SelectsFormat, body: Selects) -> Response:
    """Download stretches of the footage as a timeline, as CSV, or as a ZIP of clips."""
    library, limiter = state.library, state.limiters.clips if suffix == "zip" else state.limiters.events
    return await download(
        request, limiter, f"selects.{suffix}", lambda path: write_selects(library, body.selects, path)
    )
