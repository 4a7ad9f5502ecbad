"""Models by their Hugging Face id."""

import re
from pathlib import Path

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models import saved
from soundsight.models.published import fetch

_ID = re.compile(r"(hf://)?(\w[\w.-]*/\w[\w.-]*)", re.ASCII)


def id_in(name: PathLike) -> str | None:
    """The id that `name` is, if any. `out/modle` is a mistyped path where there is an `out`, unless it says hf://."""
    found = _ID.fullmatch(name) if isinstance(name, str) else None
    return found[2] if found and (found[1] or not Path(name).parent.exists()) else None


def fetch_model(hub_id: str) -> Path:
    """The model's folder in Hugging Face's cache."""
    try:
        fetch(hub_id, saved.HEADER)  # first, so that the weights of some other kind of model are not downloaded
        folder = fetch(hub_id, saved.WEIGHTS).parent
        fetch(hub_id, saved.HEADER)  # again, as the weights may be of a later revision than a cached header
    except OSError as error:
        problem = f"{hub_id} is neither a folder nor a model that Hugging Face could give ({error})."
        raise SoundsightError(f"{problem} Check the name and the connection.") from None
    if not saved.is_intact(folder):
        remedy = f"Upload both files again, or run: hf download {hub_id} --force-download"
        raise SoundsightError(f"The weights of {hub_id} are not those that its {saved.HEADER} names. {remedy}")
    return folder
