"""The outputs of a model from outside soundsight, which the user gives as arrays with one row for each item."""

import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soundsight.errors import SoundsightError
from soundsight.evaluation.items import Item
from soundsight.folders import PathLike
from soundsight.media.tensors import as_array
from soundsight.metrics import Floats

ArraysLike = PathLike | NDArray[Any] | Mapping[str, ArrayLike]

_SHAPES = {
    "pictures": ("items", "size"),
    "sounds": ("items", "size"),
    "scores": ("items", "items"),
    "heatmaps": ("items", "height", "width"),
    "presence": ("items",),
    "boxes": ("items", 4),
    "threshold": (),
}


class ExternalOutputs:
    """The checked contents of one `--arrays` file. `key in arrays` tells whether it holds an array.

    Args:
        name: The name of its row in the table.
        given: A .npz or .npy file, an array, or a mapping of arrays. `_SHAPES` lists the keys and their shapes.
        items: The items that the rows stand for, in order, unless an array `ids` names the rows.
        needed: The keys of which at least one must be present. An array without a key is taken for the first.

    Attributes:
        rows: The row of each item, by its id.
        threshold: The model's own decision threshold, if it gave one.

    Raises:
        SoundsightError: If the arrays cannot be read, or have the wrong keys, shapes or types.
    """

    def __init__(self, name: str, given: ArraysLike, items: Sequence[Item], needed: Sequence[str]) -> None:
        self.name = name
        self._arrays = _load(given, needed[0])
        ids = self._arrays.pop("ids", np.array([item.id for item in items])).astype(str).ravel()
        self.rows = {id: row for row, id in enumerate(ids.tolist())}
        if self._arrays.keys() - _SHAPES or self._arrays.keys().isdisjoint(needed):
            held = ", ".join(self._arrays) or "nothing"
            raise SoundsightError(f"{name} holds {held}. Give {' or '.join(needed)}; known: ids, {', '.join(_SHAPES)}.")
        for key, array in self._arrays.items():
            shape = tuple(len(ids) if axis == "items" else axis for axis in _SHAPES[key])
            fits = all(isinstance(want, str) or want == have for want, have in zip(shape, array.shape, strict=False))
            if array.dtype.kind not in "biuf" or array.ndim != len(shape) or not fits or not array.size:
                wanted = ", ".join(map(str, shape))
                remedy = "Give a row for each of `soundsight evaluate items`, or name the rows in `ids`."
                raise SoundsightError(f"{name}: {key} is {array.dtype} {array.shape}, not numbers ({wanted}). {remedy}")
        self.threshold = float(self._arrays["threshold"]) if "threshold" in self else None

    def __contains__(self, key: str) -> bool:
        return key in self._arrays

    def take(self, key: str, *axes: Sequence[Item]) -> Floats:
        """Return the part of array `key` that belongs to some items. Only that part of a .npy file is read.

        Args:
            key: The array's name.
            axes: The items whose rows to take and, for `scores`, also the items whose columns to take.

        Raises:
            SoundsightError: If a value is not finite. Only `boxes` may hold NaN, which means that there is no box.
        """
        index = np.ix_(*(np.array([self.rows[item.id] for item in items], np.intp) for items in axes))
        values = self._arrays[key][index].astype(np.float32)
        if key != "boxes" and not np.isfinite(values).all():
            raise SoundsightError(f"{self.name}: {key} holds NaN or infinity. Leave such items out, with `ids`.")
        return values


def unit_rows(rows: Floats) -> Floats:
    """Scale each row of an (items, size) array to length 1. A row of zeros stays as it is."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)


def _load(given: ArraysLike, default_key: str) -> dict[str, NDArray[Any]]:
    try:
        loaded = np.load(given, mmap_mode="r", allow_pickle=False) if isinstance(given, str | os.PathLike) else given
        named = loaded if isinstance(loaded, Mapping) else {default_key: loaded}
        return {key: as_array(array) for key, array in named.items()}
    except (ValueError, EOFError, BadZipFile, RuntimeError, zlib.error, OSError) as error:
        if getattr(error, "filename", None):  # the file could not be opened, and the error already says why
            raise
        name = given if isinstance(given, str | os.PathLike) else "What was given"
        raise SoundsightError(f"{name} is not plain arrays. Save numbers and text with numpy.savez.") from None
