"""The index and its videos."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from soundsight.app.web import uploads
from soundsight.app.web.library import Library, Shelf, describe, why_missing
from soundsight.app.web.playable import type_as_it_is
from soundsight.app.web.previews import pieces_of
from soundsight.app.web.routes import Json
from soundsight.app.web.site import TheSite
from soundsight.app.web.stretches import stretches_of
from soundsight.data.video import Video
from soundsight.progress import printable

router = APIRouter()


@router.get("/library")
async def library(site: TheSite) -> Json:
    """What is served, and what its model can do."""
    library, model = site.library, site.library.model
    return {
        "name": printable(library.folder.resolve().name),
        **{shelf: len(videos) for shelf, videos in library.shelves.items()},
        "unfinished": library.index.unfinished,
        "seconds": library.seconds,
        "stale": library.index.is_stale,
        "upload_limit": uploads.MOST_BYTES,
        "model": {
            "verdict": model.card.training.verdict,
            "summary": model.card.training.summary(),
            "locates": model.architecture.locates,
            "shares_space": model.architecture.shares_space,
        },
    }


@router.post("/library/reopen")
async def reopen(request: Request, site: TheSite) -> Json:
    """Take up an index that has been updated since the server opened it."""
    await site.lanes.archive.run(request, site.reopen)
    return await library(site)


@router.get("/videos")
async def videos(
    request: Request,
    site: TheSite,
    show: Shelf = "indexed",
    name: str = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 48,
) -> Json:
    """A page of the files whose name has `name` in it, in order of name."""
    found = await site.lanes.lookups.run(request, site.library.named, show, name)
    return {"total": len(found), "videos": [describe(video) for video in found[offset : offset + limit]]}


@router.get("/videos/{video_id}")
async def video(request: Request, site: TheSite, video_id: str) -> Json:
    """One video, and how to play it."""
    return await site.lanes.lookups.run(request, _in_full, site.library, site.video(video_id))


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
