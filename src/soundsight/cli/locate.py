"""`soundsight locate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli.options import Channel, Device, Fps, Json, ModelName, Offset, OtherSound, print_json
from soundsight.progress import count, printable


def locate(
    path: Annotated[Path, Argument(metavar="VIDEO_OR_IMAGE", help="The picture to look in.")],
    model: ModelName,
    out: Annotated[Path, Option(help="An MP4 for a video, a PNG for an image or one moment, or arrays as .npz.")],
    sound: OtherSound = None,
    at: Annotated[float | None, Option(help="One moment of the video, or of an image's sound, in seconds.")] = None,
    channel: Channel = None,
    offset: Offset = 0.0,
    fps: Fps = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Show which pixels make a sound."""
    result = soundsight.locate(
        path, model, out, sound=sound, at=at, channel=channel, offset=offset, fps=fps, device=device
    )
    if as_json:
        width, height = result.size
        print_json({"out": str(out), "width": width, "height": height, **result.as_json()})
        return
    if isinstance(result, soundsight.Trail) and result.onsets is not None:
        seen = sum(found.present for _, found in result.events)
        answer = f"{count(len(result.onsets), 'hit')} heard, and the source of {seen} is in view."
    elif isinstance(result, soundsight.Trail):
        lit = sum(found.present for _, found in result) / len(result)
        answer = f"The source of the sound is in view for {lit:.0%} of the video."
    elif result.present:
        answer = f"The sound comes from {result.peak}, within {result.box} (score {result.score:.2f})."
    else:
        answer = f"Nothing in view makes the sound (score {result.score:.2f})."
    print(printable(f"{answer} Wrote {out}."))
