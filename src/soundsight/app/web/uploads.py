"""Files that visitors search by. A file is deleted as soon as the model has seen and heard it; its codes stay."""

import hashlib
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import open_file
from starlette.requests import Request

from soundsight.app.web.errors import TooLargeError
from soundsight.errors import SoundsightError
from soundsight.media import SAMPLE_RATE, Clip, MediaError, Source
from soundsight.models.network import Code
from soundsight.progress import spell_size
from soundsight.search.index import Index
from soundsight.search.vectors import Modality

MOST_BYTES = 500_000_000
_NAME = "The file"

Upload = dict[Modality, Code]


@asynccontextmanager
async def received(request: Request) -> AsyncIterator[tuple[Path, str]]:
    """The request's body as a file, alone in a private folder, and a digest of it."""
    _check_size(int(request.headers.get("content-length", 0)))
    with tempfile.TemporaryDirectory(prefix="soundsight-upload-") as folder:
        path, digest, size = Path(folder, "upload"), hashlib.sha256(), 0
        async with await open_file(path, "wb") as file:
            async for chunk in request.stream():
                _check_size(size := size + len(chunk))
                digest.update(chunk)
                await file.write(chunk)
        yield path, digest.hexdigest()


def encode(index: Index, path: Path, at: float | None) -> Upload:
    """The codes that `Index.search` would take for the file as a sound and as an image, as far as it is either."""
    codes: Upload = {}
    try:
        with Clip(Source(path, find_sidecar=False)) as clip:
            if clip.has_picture:
                codes["frames"] = index.see(clip, at)._replace(cells=None)
            if clip.has_sound:
                codes["sounds"] = index.hear(clip, at, SAMPLE_RATE)
    except MediaError as error:
        raise SoundsightError(f"{_NAME} cannot be read: {error.reason}. {error.remedy}") from None
    except SoundsightError as error:
        if not codes:  # a silent video is still a picture
            raise SoundsightError(str(error).replace(str(path), _NAME)) from None
    return codes


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise TooLargeError(f"{_NAME} is over the limit of {spell_size(MOST_BYTES)}. Cut out the part that matters.")
