"""The commands `export` and `vectors`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli.options import Json, print_result
from soundsight.progress import count


def export(
    model: Annotated[str, Argument(help="A model's folder, the output of `run`, or a Hugging Face id.")],
    out: Annotated[Path, Option(help="The folder to write. It may be the model's own.")],
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, with its preprocessing inside and a model card."""
    exported = soundsight.export(model, out)
    print_result(as_json, exported.as_json(), exported.summary())


def vectors(
    index: Annotated[Path, Argument(help="An index, or the output folder of `run`.")],
    out: Annotated[Path, Option(help="The file to write: .parquet or .npz.")],
    as_json: Json = False,
) -> None:
    """Write an index's embeddings, with the video and time of each, as Parquet or NumPy."""
    rows = soundsight.export_vectors(index, out)
    print_result(as_json, {"file": str(out), "rows": rows}, f"{out}: {count(rows, 'embedding')}.")
