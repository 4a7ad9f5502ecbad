"""Recognising Hugging Face ids, fetching files from the Hub or from a local folder, and their checksums."""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from soundsight import folders, progress
from soundsight.folders import PathLike

_ID = re.compile(r"(hf://)?(\w[\w.-]*/\w[\w.-]*)", re.ASCII)
_FILE_SUFFIXES = (".h5", ".hdf5", ".keras", ".onnx", ".pt", ".safetensors", ".tflite")
_LARGE_FILE = 1_000_000  # bytes; a smaller file is downloaded without a word, and hashed each time


def parse_hub_id(name: PathLike) -> str | None:
    """Return the Hugging Face id that `name` spells, or None if it is a local path.

    A name such as `out/modle` counts as a mistyped path if the folder `out` exists, unless it begins with `hf://`.
    """
    found = _ID.fullmatch(name) if isinstance(name, str) else None
    return found[2] if found and (found[1] or not Path(name).parent.exists()) else None


def is_remote(source: str) -> bool:
    """Return whether a trunk's `source` is to be looked up on Hugging Face, and not on this machine.

    A folder named `google` does not hide that owner's models, and `models/yamnet.h5` is a path even if it is missing.
    """
    return bool(_ID.fullmatch(source)) and not Path(source).exists() and not source.lower().endswith(_FILE_SUFFIXES)


def cache_folder() -> Path:
    """Return soundsight's folder in Hugging Face's assets cache. Writing there raises `OSError` if it is read-only."""
    from huggingface_hub import constants

    folder = Path(constants.HF_ASSETS_CACHE, "soundsight")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def fetch(source: str, file: str, revision: str | None = None) -> Path:
    """Return the path of one file of a local folder or a Hugging Face repository, and download it if need be.

    A copy in the cache is used without asking the hub, so that work goes on offline and does not wait.

    Args:
        source: The folder, or the repository's id.
        file: The file's name.
        revision: The repository's commit, branch or tag. The default is its main branch.

    Raises:
        OSError: If the file cannot be had.
    """
    if not is_remote(source):
        Path(source, file).stat()
        return Path(source, file)
    from huggingface_hub import constants

    # This is the cache's documented layout. Asking the library would add a tenth of a second to every query.
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{source.replace('/', '--')}", "snapshots")
    if revision and (path := snapshots / revision / file).is_file():
        return path
    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(source, file, None, revision)
        return Path(cached if isinstance(cached, str) else _download(source, file, revision))
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise OSError(str(error).strip().partition("\n")[0] or type(error).__name__) from None


def _download(hub_id: str, file: str, revision: str | None) -> str:
    """Download one file into the cache, and return its path. The hub's own bars show nothing outside a terminal."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    advance: Callable[[float], None] | None = None
    shown = 0.0

    class Bar(tqdm):
        """Draws nothing itself. A download may have a bar for receiving and one for writing; the further one counts."""

        def __init__(self, **options: Any) -> None:
            nonlocal advance
            super().__init__(**options | {"disable": True})
            if not advance and (self.total or 0) >= _LARGE_FILE:
                progress.note(f"Downloading {file} of {hub_id} ({progress.format_size(self.total)}), this once.")
                advance = stack.enter_context(progress.track("Downloading", self.total))

        def update(self, n: float | None = 1) -> None:
            nonlocal shown
            self.n += n or 0
            if advance and self.n > shown:
                advance(self.n - shown)
                shown = self.n

    with ExitStack() as stack:
        return hf_hub_download(hub_id, file, revision=revision, tqdm_class=Bar)


def checksum(path: Path) -> str:
    """Return a file's SHA-256. That of a large file is remembered for as long as its path, size and mtime stay.

    Raises:
        OSError: If the file cannot be read.
    """
    status = path.stat()
    if status.st_size < _LARGE_FILE:
        return _sha256(path)
    identity = ascii((str(path.resolve()), status.st_size, status.st_mtime_ns))
    record = cache_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()}.sha256"
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", known := record.read_text("ascii")):
            return known
    digest = _sha256(path)
    with suppress(OSError), folders.atomic(record) as partial:
        partial.write_text(digest)
    return digest


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
