"""`soundsight serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli.options import Device


def serve(
    folder: Annotated[Path, Argument(help="The output folder of `run`, or an index.", show_default=False)],
    port: Annotated[int, Option(help="0 takes any free port.")] = 8765,
    host: Annotated[str, Option(help="The address to listen on. Any but this machine's needs --token.")] = "127.0.0.1",
    token: Annotated[str | None, Option(envvar="SOUNDSIGHT_TOKEN", help="A secret that visitors must give.")] = None,
    device: Device = "auto",
) -> None:
    """Browse, search and watch footage in a web browser."""
    soundsight.serve(folder, port=port, host=host, token=token, device=device)
