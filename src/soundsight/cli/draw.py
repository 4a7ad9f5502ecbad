"""The commands that draw the paper's pictures."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import soundsight
from soundsight.cli.options import Device, ModelName
from soundsight.progress import printable

app = Typer(no_args_is_help=True, help="Draw a search, or one picture under several sounds.", rich_markup_mode=None)

Out = Annotated[Path, Option(help="The PNG to write.")]
At = Annotated[float | None, Option(help="The moment, in seconds, if a video is given.")]


@app.command()
def search(
    index: Annotated[Path, Argument(help="An index, or the output of `run`.", show_default=False)],
    out: Out,
    sound: Annotated[Path | None, Option(help="Query by the sound of this file.")] = None,
    image: Annotated[Path | None, Option(help="Query by this image or video.")] = None,
    at: At = None,
    find: Annotated[Literal["frames", "sounds"], Option(help="What to find.")] = "frames",
    k: Annotated[int, Option("-k", help="How many hits.")] = 5,
    device: Device = "auto",
) -> None:
    """A query beside its best hits."""
    soundsight.draw_search(index, out, sound=sound, image=image, at=at, find=find, k=k, device=device)
    print(printable(out))


@app.command()
def sounds(
    image: Annotated[Path, Argument(help="An image or a video.", show_default=False)],
    sound: Annotated[list[Path], Option(help="A sound file or a video. Give it once for each.")],
    model: ModelName,
    out: Out,
    at: At = None,
    device: Device = "auto",
) -> None:
    """One picture, lit by each of several sounds."""
    soundsight.draw_sounds(image, sound, model, out, at=at, device=device)
    print(printable(out))
