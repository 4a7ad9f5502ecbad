"""Searching by an indexed moment, an object in it, or an uploaded file."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import Response

from soundsight.app.takeaway.hits_csv import hits_csv
from soundsight.app.web import uploads
from soundsight.app.web.library import describe
from soundsight.app.web.routes import Json, MaybeTime
from soundsight.app.web.site import TheSite
from soundsight.data.entry import digest
from soundsight.errors import SoundsightError
from soundsight.search.hits import Hit
from soundsight.search.vectors import Modality

router = APIRouter()

Share = Annotated[float | None, Query(ge=0, le=1, description="Of the picture's width or height, from the top left.")]


async def find_hits(
    request: Request,
    site: TheSite,
    video: str | None = None,
    time: MaybeTime = None,
    x: Share = None,
    y: Share = None,
    upload: str | None = None,
    by: Modality = "frames",
    find: Modality = "frames",
    k: Annotated[int, Query(ge=1, le=500)] = 10,
) -> list[Hit]:
    index, lanes = site.library.index, site.lanes
    if upload is not None and video is None:
        return await lanes.search.run(request, index.search_code, site.uploaded(upload, by), by, find, k)
    if upload is not None or video is None or time is None or (x is None) != (y is None):
        raise SoundsightError("Give one query: upload; or video and time; or video, time, x and y.")
    if x is None:
        return await lanes.search.run(request, index.search_moment, site.video(video).name, time, by=by, find=find, k=k)
    cell = await lanes.queries.run(request, site.findings.object_at, site.video(video), time, x, y)
    return await lanes.search.run(request, index.search_embedding, cell, by="frames", find=find, k=k)


Hits = Annotated[list[Hit], Depends(find_hits)]


@router.get("/search")
async def search(site: TheSite, hits: Hits) -> Json:
    """The moments that go best with the query, best first."""
    video = site.library.index.video
    return {"hits": [hit.as_json() | {"time": hit.time, "video": describe(video(hit.name))} for hit in hits]}


@router.get("/search.csv")
async def search_csv(hits: Hits) -> Response:
    """The same hits for a spreadsheet."""
    headers = {"Content-Disposition": 'attachment; filename="hits.csv"'}
    return Response(hits_csv(hits), media_type="text/csv", headers=headers)


@router.post("/uploads")
async def upload(request: Request, site: TheSite, at: MaybeTime = None) -> Json:
    """Take the request's body, a sound, picture or video, as a query. The file is deleted before the answer."""
    index = site.library.index
    async with site.upload_turns, uploads.received(request) as (path, content):
        codes = await site.lanes.queries.run(request, uploads.encode, index, path, at)
    site.uploads.put(upload_id := digest(content, at), codes)
    return {"id": upload_id, "has_picture": "frames" in codes, "has_sound": "sounds" in codes}
