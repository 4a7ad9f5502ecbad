"""`soundsight audit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli.options import Device, Json, Seed, Workers, print_result


def audit(
    data: Annotated[Path, Argument(help="A store, footage, or the output of `run`.", show_default=False)],
    model: Annotated[str | None, Option(help="The model. The default is the run's own, or else none.")] = None,
    quick: Annotated[bool, Option("--quick", help="Make only the report's checks, on small samples.")] = False,
    seed: Seed = 0,
    workers: Workers = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Check whether a model, on this footage, takes a shortcut."""
    result = soundsight.audit(data, model, quick=quick, seed=seed, workers=workers, device=device)
    print_result(as_json, result.as_json(), result.summary())
