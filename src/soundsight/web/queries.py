"""Files that visitors search by. A file is deleted as soon as the model has seen and heard it; its codes stay."""

import hashlib
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import open_file
from starlette.requests import Request
from torch import Tensor

from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import SAMPLE_RATE, Clip, MediaError, Source
from soundsight.media.types import Modality
from soundsight.models.network import EncoderOutput
from soundsight.models.queries import as_stack
from soundsight.progress import spell_size
from soundsight.search.index import Index
from soundsight.web.library import Library, TooLargeError

MOST_BYTES = 500_000_000
_NAME = "The file"

Upload = dict[Modality, EncoderOutput]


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
                codes["frames"] = index.encode_image(clip, at)._replace(cells=None)
            if clip.has_sound:
                codes["sounds"] = index.encode_sound(clip, at, SAMPLE_RATE)
    except MediaError as error:
        raise SoundsightError(f"{_NAME} cannot be read: {error.reason}. {error.remedy}") from None
    except SoundsightError as error:
        if not codes:  # a silent video is still a picture
            raise SoundsightError(str(error).replace(str(path), _NAME)) from None
    return codes


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise TooLargeError(f"{_NAME} is over the limit of {spell_size(MOST_BYTES)}. Cut out the part that matters.")


def sound_at(library: Library, video: Video, time: float) -> EncoderOutput:
    with library.clip(video) as clip:
        return library.index.encode_sound(clip, time, SAMPLE_RATE)


def object_at(library: Library, video: Video, time: float, x: float, y: float) -> Tensor:
    """The embedding of the cell under a point, which is given in shares of the picture's width and height."""
    model = library.model
    model.require_maps()
    with library.clip(video) as clip:
        cells = model.encode_stacks([model.inputs.fit(as_stack(clip, model.inputs, time), keep_shape=True)]).cells
    if cells is None:
        raise SoundsightError(f"{model.folder} has no embeddings for parts of a picture. Search by the whole frame.")
    _, rows, columns, _ = cells.shape
    return cells[0, min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)].cpu()
