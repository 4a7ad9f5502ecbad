"""Options that several commands share, and their JSON output."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from soundsight.progress import printable

RECIPES = "pretrained, scratch, contact, paper, paper-small, or a TOML file."

Footage = Annotated[Path, Argument(help="A folder of videos, one file, or a manifest CSV.", show_default=False)]
ModelName = Annotated[str, Option("--model", help="A model's folder, the output of `run`, or a Hugging Face id.")]
Recipe = Annotated[str, Option(help=RECIPES)]
Minutes = Annotated[float | None, Option(help="The most time that training may take. The default is 5.")]
Seed = Annotated[int, Option(help="Decides every random choice.")]
Retrain = Annotated[bool, Option("--retrain", help="Train again and replace the model that is there.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[int | None, Option(help="Decoding processes. The default is one for each core.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Work on a running Ray cluster: auto, or HOST:PORT.")]
Video = Annotated[Path, Argument(help="A video, or a folder of numbered images.", show_default=False)]
OtherSound = Annotated[Path | None, Option("--sound", help="A file whose sound to use instead of the video's own.")]
Channel = Annotated[int | None, Option(help="One channel of the sound, counted from 0, in place of the mix.")]
Offset = Annotated[float, Option(help="The seconds by which the sound is late, as `sync` gives them.")]
Fps = Annotated[float | None, Option(help="The frames a second of a folder of images.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def print_result(as_json: bool, value: object, text: object) -> None:
    if as_json:
        print_json(value)
    else:
        print(printable(text))
