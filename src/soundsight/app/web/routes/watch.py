"""Heatmaps and scores along a video."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request

from soundsight.app.web.agreement import agreement, binned
from soundsight.app.web.overlays import describe_trail
from soundsight.app.web.routes import Json, MaybeTime
from soundsight.app.web.site import Findings, TheSite
from soundsight.app.web.stretches import Stretch, follow_stretch
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.models.network import Code

router = APIRouter(prefix="/videos/{video_id}")

_MOST_STEPS = 400


async def other_sound(
    request: Request, site: TheSite, sound: str | None = None, sound_time: MaybeTime = None, upload: str | None = None
) -> Code | None:
    if sound is None and sound_time is None:
        return None if upload is None else site.uploaded(upload, "sounds")
    if sound is None or sound_time is None or upload is not None:
        raise SoundsightError("Give one sound: upload; or sound and sound_time; or none, for the video's own.")
    return await site.lanes.queries.run(request, site.findings.sound_at, site.video(sound), sound_time)


OtherSound = Annotated[Code | None, Depends(other_sound)]


@router.get("/maps/{stretch}")
async def maps(request: Request, site: TheSite, video_id: str, stretch: int, sound: OtherSound) -> Json:
    """Where the sound comes from through one of the video's equal stretches."""
    findings, video = site.findings, site.video(video_id)
    followed = findings.stretches.get((video.name, stretch))
    followed = followed or await site.lanes.maps.run(request, _follow, findings, video, stretch)
    return await site.lanes.lookups.run(request, _describe, followed, sound)


@router.get("/agreement")
async def whole_agreement(request: Request, site: TheSite, video_id: str, sound: OtherSound) -> Json:
    """The cosine between picture and sound in equal steps through the whole video, from the index alone."""
    video = site.video(video_id)
    times, cosines = await site.lanes.lookups.run(request, agreement, site.library.index, video, sound)
    return {"steps": binned(video, times, cosines, _MOST_STEPS)}


def _follow(findings: Findings, video: Video, number: int) -> Stretch:
    key = (video.name, number)  # it may have been made while this request waited
    return findings.stretches.get(key) or findings.stretches.put(key, follow_stretch(findings.library, video, number))


def _describe(stretch: Stretch, sound: Code | None) -> Json:
    return describe_trail(stretch.trail if sound is None else stretch.under(sound), stretch.start, stretch.end)
