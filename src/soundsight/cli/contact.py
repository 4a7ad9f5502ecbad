"""The commands `sync` and `embed`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import soundsight
from soundsight.cli.options import Channel, Device, Fps, Json, ModelName, Offset, OtherSound, Video, print_result
from soundsight.progress import count


def sync(
    video: Video,
    model: Annotated[
        str | None, Option(help="A `contact` model. Without one, motion is correlated with sound.")
    ] = None,
    sound: OtherSound = None,
    channel: Channel = None,
    fps: Fps = None,
    within: Annotated[float, Option(help="The largest offset to consider, in seconds either way.")] = 1.0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure by how many seconds the sound lags the picture."""
    found = soundsight.sync(video, model, sound=sound, channel=channel, fps=fps, within=within, device=device)
    print_result(as_json, found.as_json(), found.summary())


def embed(
    video: Video,
    model: ModelName,
    out: Annotated[Path, Option(help="The .npz file to write.")],
    rate: Annotated[float | None, Option(help="Steps a second. The default is the frame rate.")] = None,
    sound: OtherSound = None,
    channel: Channel = None,
    offset: Offset = 0.0,
    fps: Fps = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write an embedding for each step of an episode, from windows that end at its timestamp."""
    steps = soundsight.embed(
        video, model, out, rate=rate, sound=sound, channel=channel, offset=offset, fps=fps, device=device
    )
    shapes = {name: values.shape for name, values in steps.arrays().items()}
    print_result(as_json, {"out": str(out), "arrays": shapes}, f"Wrote {count(len(steps.times), 'step')} to {out}.")
