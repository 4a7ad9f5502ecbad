"""`soundsight locate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli.options import Device, Json, ModelName, print_json
from soundsight.progress import printable


def locate(
    path: Annotated[Path, Argument(metavar="VIDEO_OR_IMAGE", help="The picture to look in.")],
    model: ModelName,
    out: Annotated[Path, Option(help="The MP4 to write for a video, or the PNG for an image or one moment.")],
    sound: Annotated[Path | None, Option(help="A file whose sound to use instead of the video's own.")] = None,
    at: Annotated[float | None, Option(help="One moment of the video, or of an image's sound, in seconds.")] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Show which pixels make a sound."""
    result = soundsight.locate(path, model, out, sound=sound, at=at, device=device)
    if as_json:
        width, height = result.size
        print_json({"out": str(out), "width": width, "height": height, **result.as_json()})
        return
    if not isinstance(result, soundsight.Found):
        lit = sum(found.present for _, found in result) / len(result)
        answer = f"The source of the sound is in view for {lit:.0%} of the video."
    elif result.present:
        answer = f"The sound comes from {result.peak}, within {result.box} (score {result.score:.2f})."
    else:
        answer = f"Nothing in view makes the sound (score {result.score:.2f})."
    print(printable(f"{answer} Wrote {out}."))
