"""The commands that apply a model to footage: `locate`, `match`, `sync` and `embed`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli import options
from soundsight.cli.options import Row, print_json, print_result, print_table, refuse_two_formats, without_format
from soundsight.data.table import spreadsheet_safe_csv
from soundsight.progress import count, printable

if TYPE_CHECKING:
    from soundsight import Found, Match, Trail

_TEXT_COLUMNS = {"verdict": "", "basis": "", "name": "", "reason": ""}
_VIDEO_COLUMNS = {"score": ".3f", "stillness": ".2f", **_TEXT_COLUMNS}
_SECOND_COLUMNS = {"score": ".3f", "still": "d", "start": ".1f", "end": ".1f", **_TEXT_COLUMNS}


def locate(
    path: Annotated[Path, Argument(metavar="VIDEO_OR_IMAGE", help="The picture to look in.")],
    out: Annotated[Path, Option(help="An MP4 for a video, a PNG for an image or one moment, or arrays as .npz.")],
    model: options.ModelOrNone = None,
    sound_model: options.SoundModel = None,
    sound: Annotated[
        list[Path] | None, Option(help="A sound to use instead of the video's own. Several are averaged.")
    ] = None,
    text: Annotated[str | None, Option(help="Words for a thing to light, in place of a sound.")] = None,
    at: Annotated[float | None, Option(help="One moment of the video, or of an image's sound, in seconds.")] = None,
    track: options.Track = None,
    channel: options.Channel = None,
    offset: options.Offset = 0.0,
    fps: options.Fps = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Show which pixels make a sound."""
    result = soundsight.locate(**without_format(locals()))
    if as_json:
        width, height = result.size
        print_json({"out": str(out), "width": width, "height": height, **result.as_json()})
        return
    source = "the source of the sound" if text is None else f'"{text}"'
    print(printable(f"{_describe_located(result, source)} Wrote {out}."))


def _describe_located(result: "Found | Trail", source: str) -> str:
    """Return one sentence on where `source` was found."""
    moments = [found for _, found in result] if isinstance(result, soundsight.Trail) else [result]
    if not moments[0].is_reliable:
        return f"This model cannot tell whether {source} is in view."
    if not any(found.score for found in moments):
        return "There is only silence, so there is no source to look for."
    if isinstance(result, soundsight.Found):
        where = f"is at {result.peak}, within {result.box}" if result.present else "is not in view"
        return f"{source[0].upper()}{source[1:]} {where} (score {result.score:.2f})."
    if result.onsets is not None:
        seen = sum(found.present for _, found in result.events)
        return f"{count(len(result.onsets), 'contact')} heard, and the source of {seen} is in view."
    share = sum(found.present for found in moments) / len(moments)
    return f"{source[0].upper()}{source[1:]} is in view for {share:.0%} of the video."


def match(
    footage: Annotated[Path, Argument(help="A folder, file or manifest of footage, a store, or the output of `run`.")],
    model: options.ModelOrNone = None,
    sound_model: options.SoundModel = None,
    seconds: Annotated[bool, Option("--seconds", help="Give a row for each second, not each video.")] = False,
    as_csv: options.Csv = False,
    workers: options.Workers = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Say whether each video's sound belongs to its picture: match, mismatch or unsure. Low scores come first."""
    refuse_two_formats(as_csv, as_json)
    matches = soundsight.match(footage, model, sound_model=sound_model, workers=workers, device=device)
    if as_json:
        print_json([found.as_json() for found in matches])
        return
    rows = [row for found in matches for row in _match_rows(found, seconds)]
    if as_csv:
        columns = sorted(rows[0], key=lambda name: name == "verdict")  # last, so that the others keep their places
        print(spreadsheet_safe_csv(rows, columns), end="")
    else:
        print_table(rows, _SECOND_COLUMNS if seconds else _VIDEO_COLUMNS)


def _match_rows(found: "Match", by_second: bool) -> list[Row]:
    """Return the table's rows for one video: a single row, or one for each second."""
    row = found.as_json()
    del row["seconds"]
    if not by_second:
        return [row]
    del row["stillness"]
    rows: list[Row] = [
        row | second._asdict() | {"still": int(second.still), "reason": "quiet" if second.score is None else None}
        for second in found.seconds
    ]
    return rows or [row | dict.fromkeys(("start", "end", "still"))]


def sync(
    video: options.Video,
    model: Annotated[
        str | None, Option(help="A `contact` model. Without one, motion is correlated with sound.")
    ] = None,
    sound: options.OtherSound = None,
    track: options.Track = None,
    channel: options.Channel = None,
    fps: options.Fps = None,
    within: Annotated[float, Option(help="The largest offset to consider, in seconds either way.")] = 1.0,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Measure by how many seconds the sound lags the picture."""
    found = soundsight.sync(**without_format(locals()))
    print_result(as_json, found.as_json(), found.summary())


def embed(
    video: Annotated[
        Path,
        Argument(help="A video, a folder of numbered images, a folder of episodes or a manifest.", show_default=False),
    ],
    out: Annotated[Path, Option(help="An .npz file for one recording, or a .parquet file for any number.")],
    model: Annotated[
        str | None,
        Option(help="A model's folder, the output of `run`, or a Hugging Face id. The default is the index's."),
    ] = None,
    index: Annotated[
        Path | None, Option(help="An index whose taught kinds each get a column of probabilities.")
    ] = None,
    rate: Annotated[float | None, Option(help="Steps a second. The default is the frame rate.")] = None,
    sound: options.OtherSound = None,
    track: options.Track = None,
    channel: options.Channel = None,
    offset: options.Offset = 0.0,
    fps: options.Fps = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Write an embedding for each step of each episode, from windows that end at its timestamp."""
    steps = soundsight.embed(**without_format(locals()))
    if isinstance(steps, soundsight.StepTable):
        print_result(as_json, steps.as_json(), steps.summary())
        return
    shapes = {name: values.shape for name, values in steps.arrays().items()}
    print_result(as_json, {"out": str(out), "arrays": shapes}, f"Wrote {count(len(steps.times), 'step')} to {out}.")
