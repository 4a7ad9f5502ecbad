"""Recognising Hugging Face ids, and fetching files from the Hub or from a local folder."""

import re
from pathlib import Path

from soundsight.folders import PathLike

_ID = re.compile(r"(hf://)?(\w[\w.-]*/\w[\w.-]*)", re.ASCII)


def parse_hub_id(name: PathLike) -> str | None:
    """Return the Hugging Face id that `name` spells, or None if it is a local path.

    A name such as `out/modle` counts as a mistyped path if the folder `out` exists, unless it begins with `hf://`.
    """
    found = _ID.fullmatch(name) if isinstance(name, str) else None
    return found[2] if found and (found[1] or not Path(name).parent.exists()) else None


def fetch(source: str, file: str) -> Path:
    """Return the path of one file of a local folder or a Hugging Face repository, and download it if need be.

    Raises:
        OSError: If the file cannot be had.
    """
    if Path(source).is_dir():
        Path(source, file).stat()
        return Path(source, file)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # A copy already here is used without asking the hub, so that work goes on offline and does not wait.
        cached = try_to_load_from_cache(source, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, file))
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise OSError(str(error).strip().partition("\n")[0] or type(error).__name__) from None
