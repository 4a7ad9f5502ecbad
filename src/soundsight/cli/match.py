"""`soundsight match`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import soundsight
from soundsight.app.takeaway.spreadsheet import Row
from soundsight.cli.options import Device, Json, ModelName, Workers, print_json
from soundsight.cli.tables import Csv, print_csv, print_table, refuse_two_formats

if TYPE_CHECKING:
    from soundsight.analysis.match_scores import Match

_TEXT_COLUMNS = {"basis": "", "name": "", "reason": ""}
_VIDEO_COLUMNS = {"score": ".3f", "stillness": ".2f", **_TEXT_COLUMNS}
_SECOND_COLUMNS = {"score": ".3f", "still": "d", "start": ".1f", "end": ".1f", **_TEXT_COLUMNS}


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
