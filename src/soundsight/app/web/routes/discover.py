"""What is in the archive."""

from fastapi import APIRouter, Request

from soundsight.app.web.routes import Json
from soundsight.app.web.site import TheSite
from soundsight.search.vectors import Modality

router = APIRouter()


@router.get("/clusters/{side}")
async def clusters(request: Request, site: TheSite, side: Modality) -> Json:
    """The frames or the sounds in groups, the largest first, each with its most typical moments."""
    return await site.lanes.archive.run(request, site.findings.clusters, side)


@router.get("/dubbed")
async def dubbed(site: TheSite) -> Json:
    """The videos so far whose sound does not match their picture. The first request starts the work."""
    site.findings.dubbed.start()
    return site.findings.dubbed.as_json()
