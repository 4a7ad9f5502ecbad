"""The commands that write files for use elsewhere: `export`, `vectors` and `draw`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import soundsight
from soundsight.cli import options
from soundsight.cli.options import print_result
from soundsight.progress import count, printable

draw = Typer(no_args_is_help=True, help="Draw a search, or one picture under several sounds.", rich_markup_mode=None)

Out = Annotated[Path, Option(help="The PNG to write.")]
At = Annotated[float | None, Option(help="The moment, in seconds, if a video is given.")]


def export(
    model: Annotated[str, Argument(help="A model's folder, the output of `run`, or a Hugging Face id.")],
    out: Annotated[Path, Option(help="The folder to write. It may be the model's own.")],
    self_contained: Annotated[
        bool, Option("--self-contained", help="Write no ONNX, but a copy with its trunks inside, for use offline.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a model as ONNX, with its preprocessing inside and a model card, or as a copy for use offline."""
    exported = soundsight.export(model, out, self_contained=self_contained)
    print_result(as_json, exported.as_json(), exported.summary())


def vectors(
    index: Annotated[Path, Argument(help="An index, or the output folder of `run`.")],
    out: Annotated[Path, Option(help="The file to write: .parquet or .npz.")],
    as_json: options.Json = False,
) -> None:
    """Write an index's embeddings, with the video and time of each, as Parquet or NumPy."""
    rows = soundsight.export_vectors(index, out)
    print_result(as_json, {"file": str(out), "rows": rows}, f"{out}: {count(rows, 'embedding')}.")


@draw.command("search")
def draw_search(
    index: Annotated[Path, Argument(help="An index, or the output of `run`.", show_default=False)],
    out: Out,
    sound: Annotated[Path | None, Option(help="Query by the sound of this file.")] = None,
    image: Annotated[Path | None, Option(help="Query by this image or video.")] = None,
    at: At = None,
    find: Annotated[Literal["frames", "sounds"], Option(help="What to find.")] = "frames",
    k: Annotated[int, Option("-k", help="How many hits.")] = 5,
    device: options.Device = "auto",
) -> None:
    """Draw a query beside its best hits."""
    soundsight.draw_search(**locals())
    print(printable(out))


@draw.command("sounds")
def draw_sounds(
    image: Annotated[Path, Argument(help="An image or a video.", show_default=False)],
    sound: Annotated[list[Path], Option(help="A sound file or a video. Give it once for each.")],
    model: options.ModelName,
    out: Out,
    at: At = None,
    device: options.Device = "auto",
) -> None:
    """Draw one picture with the heatmap of each of several sounds."""
    soundsight.draw_sounds(image, sound, model, out, at=at, device=device)
    print(printable(out))
