"""`soundsight locate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli.options import (
    Channel,
    Csv,
    Device,
    Fps,
    Json,
    ModelName,
    Offset,
    OtherSound,
    Video,
    Workers,
    print_csv,
    print_json,
    print_result,
    print_table,
    refuse_two_formats,
)
from soundsight.exports.tables import Row
from soundsight.progress import count, printable

if TYPE_CHECKING:
    from soundsight.analysis.match import Match


_TEXT_COLUMNS = {"basis": "", "name": "", "reason": ""}
_VIDEO_COLUMNS = {"score": ".3f", "stillness": ".2f", **_TEXT_COLUMNS}
_SECOND_COLUMNS = {"score": ".3f", "still": "d", "start": ".1f", "end": ".1f", **_TEXT_COLUMNS}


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


def match(
    footage: Annotated[Path, Argument(help="A folder, file or manifest of footage, a store, or the output of `run`.")],
    model: ModelName,
    seconds: Annotated[bool, Option("--seconds", help="Give a row for each second, not each video.")] = False,
    as_csv: Csv = False,
    workers: Workers = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score whether each video's sound belongs to its picture. Dubbed and off-screen sound comes first."""
    refuse_two_formats(as_csv, as_json)
    matches = soundsight.match(footage, model, workers=workers, device=device)
    if as_json:
        print_json([found.as_json() for found in matches])
        return
    rows = [row for found in matches for row in _rows(found, seconds)]
    if as_csv:
        print_csv(rows)
    else:
        print_table(rows, _SECOND_COLUMNS if seconds else _VIDEO_COLUMNS)


def _rows(found: "Match", by_second: bool) -> list[Row]:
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
