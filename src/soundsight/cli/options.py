"""The options that several commands share, and the functions that print their results."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from soundsight.data.table import one_line
from soundsight.errors import SoundsightError
from soundsight.progress import printable

Row = Mapping[str, object]

RECIPES = "pretrained, scratch, contact, paper, paper-small, or a TOML file."

Footage = Annotated[Path, Argument(help="A folder of videos, one file, or a manifest CSV.", show_default=False)]
IndexFolder = Annotated[Path, Argument(help="An index, or the output folder of `run`.", show_default=False)]
ModelName = Annotated[str, Option("--model", help="A model's folder, the output of `run`, or a Hugging Face id.")]
ModelOrNone = Annotated[
    str | None,
    Option(
        "--model", help="A model's folder, the output of `run`, or a Hugging Face id. The default needs no training."
    ),
]
Recipe = Annotated[str, Option(help=RECIPES)]
PictureModel = Annotated[str | None, Option(help="The pretrained picture trunk: a Hugging Face id or a folder.")]
SoundModel = Annotated[
    str | None,
    Option(help="yamnet.h5, a Hugging Face id or a folder. The default is $SOUNDSIGHT_SOUND_MODEL or Whisper."),
]
Minutes = Annotated[float | None, Option(help="The most time that training may take. The default is 5.")]
Seed = Annotated[int, Option(help="Decides every random choice.")]
Retrain = Annotated[
    bool, Option("--retrain", help="Train again. A model that has learned gives way only to a good one.")
]
AllowDrop = Annotated[
    bool, Option("--allow-drop", help="Go ahead even if a large share of what was read before would be dropped.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[int | None, Option(help="Decoding processes. The default is one for each core.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Work on a running Ray cluster: auto, or HOST:PORT.")]
Video = Annotated[Path, Argument(help="A video, or a folder of numbered images.", show_default=False)]
OtherSound = Annotated[Path | None, Option("--sound", help="A file whose sound to use instead of the video's own.")]
Track = Annotated[
    int | None, Option(help="One sound track of the file, counted from 0. The default is one that has sound.")
]
Channel = Annotated[int | None, Option(help="One channel of the sound, counted from 0, in place of the mix.")]
Offset = Annotated[float, Option(help="The seconds by which the sound is late, as `sync` gives them.")]
Fps = Annotated[float | None, Option(help="The frames a second of a folder of images.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]

Csv = Annotated[bool, Option("--csv", help="Print CSV.")]


def without_format(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a command's `locals()` without `--json`, to pass on to the Python function of the same name."""
    return {name: value for name, value in options.items() if name != "as_json"}


def print_json(value: object) -> None:
    """Print `value` as one line of strict JSON, in which NaN is an error."""
    print(json.dumps(value, allow_nan=False))


def print_result(as_json: bool, value: object, text: object) -> None:
    """Print `value` as JSON if `as_json` is set, and `text` otherwise."""
    if as_json:
        print_json(value)
    else:
        print(printable(text))


def print_table(rows: Sequence[Row], formats: Mapping[str, str]) -> None:
    """Print `rows` as an aligned table, leaving out the columns that are empty.

    Args:
        rows: The rows, in which None is an empty cell.
        formats: The format specification of each column to print, by name. Text has "" and is aligned left.
    """
    columns = []
    for name, spec in formats.items():
        cells = [name, *("" if row[name] is None else one_line(format(row[name], spec)) for row in rows)]
        if any(cells[1:]):
            width = max(map(len, cells))
            columns.append([cell.rjust(width) if spec else cell.ljust(width) for cell in cells])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def refuse_two_formats(as_csv: bool, as_json: bool) -> None:
    """Raise `SoundsightError` if both `--csv` and `--json` were given."""
    if as_csv and as_json:
        raise SoundsightError("--csv and --json both set the format. Give one of them.")
