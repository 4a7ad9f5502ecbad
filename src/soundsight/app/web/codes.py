"""The model's codes for one moment of an indexed video."""

from torch import Tensor

from soundsight.app.web.library import Library
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import SAMPLE_RATE
from soundsight.models.network import Code
from soundsight.models.queries import as_stack


def sound_at(library: Library, video: Video, time: float) -> Code:
    with library.clip(video) as clip:
        return library.index.hear(clip, time, SAMPLE_RATE)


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
