"""Encodes the queries of the web page: an uploaded file, a moment's sound, or an object in a picture.

An uploaded file is deleted as soon as it has been encoded. The encoder outputs are kept in memory, and so is
the start of its sound, to be played under a video.
"""

import hashlib
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from anyio import open_file
from starlette.requests import Request
from torch import Tensor

from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import SAMPLE_RATE, Clip, MediaError, Source
from soundsight.media.types import Modality, Samples
from soundsight.models.network import EncoderOutput
from soundsight.models.queries import as_stack
from soundsight.progress import format_size
from soundsight.search.index import Index
from soundsight.web.library import Library, TooLargeError

MAX_UPLOAD_BYTES = 500_000_000
_LABEL = "The file"  # what messages call an upload, in place of its temporary path

_KEPT_SECONDS = 60.0

Upload = dict[Modality, EncoderOutput]


class Encoded(NamedTuple):
    """What is kept of an uploaded file.

    Attributes:
        outputs: The encoder output for each modality that it has.
        samples: The first minute of its sound at `SAMPLE_RATE`, if it has any.
        is_still: Whether it is a single picture.
    """

    outputs: Upload
    samples: Samples | None
    is_still: bool


@asynccontextmanager
async def received(request: Request) -> AsyncIterator[tuple[Path, str]]:
    """Save the request's body in a private temporary folder, and yield its path and its SHA-256.

    The file is deleted when the block ends. Raises `TooLargeError` for a body of more than `MAX_UPLOAD_BYTES`.
    """
    _check_size(int(request.headers.get("content-length", 0)))
    with tempfile.TemporaryDirectory(prefix="soundsight-upload-", ignore_cleanup_errors=True) as folder:
        path, digest, size = Path(folder, "upload"), hashlib.sha256(), 0
        async with await open_file(path, "wb") as file:
            async for chunk in request.stream():
                _check_size(size := size + len(chunk))
                digest.update(chunk)
                await file.write(chunk)
        yield path, digest.hexdigest()


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise TooLargeError(
            f"{_LABEL} is over the limit of {format_size(MAX_UPLOAD_BYTES)}. Cut out the part that matters."
        )


def encode(index: Index, path: Path, at: float | None) -> Encoded:
    """Encode an uploaded file's picture and sound at `at` seconds, as `Index.search` would.

    Raises `SoundsightError` if it has neither in a form that can be used. The message does not show the temporary path.
    """
    outputs: Upload = {}
    samples, is_still = None, False
    try:
        with Clip(Source(path, find_sidecar=False)) as clip:
            is_still = clip.is_still
            if clip.has_picture:
                outputs["frames"] = index.encode_image(clip, at)._replace(cells=None)
            if clip.has_sound:
                outputs["sounds"] = index.encode_sound(clip, at, SAMPLE_RATE)
                samples = clip.sound(0, min(clip.duration, _KEPT_SECONDS))
    except MediaError as error:
        raise SoundsightError(f"{_LABEL} cannot be read: {error.reason}. {error.remedy}") from None
    except SoundsightError as error:
        if not outputs:  # a silent video is still a picture
            raise SoundsightError(str(error).replace(str(path), _LABEL)) from None
    return Encoded(outputs, samples, is_still)


def sound_at(library: Library, video: Video, time: float) -> EncoderOutput:
    """Return the sound encoder's output for the window of an indexed video around `time`."""
    with library.clip(video) as clip:
        return library.index.encode_sound(clip, time, SAMPLE_RATE)


def object_at(library: Library, video: Video, time: float, x: float, y: float) -> Tensor:
    """Return the embedding, of shape (dimensions,), of the grid cell under a point of the picture at `time`.

    `x` and `y` are shares of the width and height, from the top left. Raises `SoundsightError` if the model has no
    embeddings for parts of a picture.
    """
    model = library.model
    model.require_maps()
    with library.clip(video) as clip:
        cells = model.encode_stacks([model.inputs.fit(as_stack(clip, model.inputs, time), keep_shape=True)]).cells
    if cells is None:
        raise SoundsightError(f"{model.folder} has no embeddings for parts of a picture. Search by the whole frame.")
    _, rows, columns, _ = cells.shape
    return cells[0, min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)].cpu()
