"""What the frozen parts make of each moment, kept on disk so that it is computed once."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from soundsight import folders
from soundsight.data.entry import digest
from soundsight.training.batch import MOMENT, differ
from soundsight.training.job import reading

ROW = np.dtype([*MOMENT.descr, ("picture", "<i8")])  # many moments may share one picture
_HEADER = "cache.json"


@dataclass(frozen=True)
class Cached:
    rows: NDArray[np.void]  # (moments,)
    pictures: NDArray[np.generic]  # (pictures, ...)
    sounds: NDArray[np.generic]  # (moments, versions * run, ...); version 0 is not augmented
    chosen: NDArray[np.int64] | None = None  # the moments to train on, if not all

    @property
    def usable(self) -> NDArray[np.int64]:
        return np.arange(len(self.rows)) if self.chosen is None else self.chosen

    def has_contrast(self, apart: float) -> bool:
        first = self.rows[self.usable[:256]]  # these come from as many videos as there are
        return bool(differ(first, first, apart).any())

    def take(
        self, moments: NDArray[np.int64], versions: NDArray[np.int64] | int = 0, run: int = 1
    ) -> tuple[Tensor, Tensor]:
        """A picture for each moment, and `run` sounds."""
        pictures = torch.from_numpy(self.pictures[self.rows["picture"][moments]])
        sounds = torch.from_numpy(self.sounds[moments[:, None], np.reshape(versions, (-1, 1)) * run + np.arange(run)])
        return pictures.float() if pictures.is_floating_point() else pictures, sounds.flatten(0, 1).float()


class Cache:
    """Three arrays that only grow. Whatever follows the last `commit` is dropped on opening."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._header = folder, folder / _HEADER
        state = _read_header(folder) if self._header.exists() else {}
        self._arrays: dict[str, tuple[str, list[int]]] = state.get("arrays", {})  # type and shape
        self._sums: dict[str, int] = state.get("sums", {})  # the CRC-32 of each array
        self.visited: int = state.get("visited", 0)  # moments looked at, the quiet ones included
        for name in ("rows", "pictures", "sounds"):
            with self._path(name).open("ab") as file:
                file.truncate(self._bytes(name))

    @classmethod
    def verify(cls, folder: Path, required: bool) -> None:
        """Read all that an earlier attempt committed, and raise if it has changed, or is `required` and missing."""
        if required or (folder / _HEADER).exists():
            sums, cache = _read_header(folder)["sums"], cls(folder)
            for name, expected in sums.items():
                with reading(path := cache._path(name)):
                    if zlib.crc32(np.memmap(path, mode="r").data) != expected:
                        raise ValueError("it is not what was committed")

    def count(self, name: str) -> int:
        return self._arrays[name][1][0] if name in self._arrays else 0

    @property
    def size(self) -> int:
        return sum(map(self._bytes, self._arrays))

    def append(self, name: str, values: NDArray[np.generic]) -> None:
        with self._path(name).open("ab") as file:
            file.write(data := values.tobytes())
        self._sums[name] = zlib.crc32(data, self._sums.get(name, 0))
        self._arrays[name] = (values.dtype.str, [self.count(name) + len(values), *values.shape[1:]])

    def commit(self) -> None:
        for name in self._arrays:
            folders.flush(self._path(name))
        state = {"arrays": self._arrays, "sums": self._sums, "visited": self.visited}
        with folders.atomic(self._header) as partial:
            partial.write_text(json.dumps(state | {"digest": digest(state)}))

    def open(self) -> Cached:
        if not self.count("rows"):
            return Cached(np.empty(0, ROW), np.empty(0), np.empty(0))
        maps = {
            name: np.asarray(np.memmap(self._path(name), kind, "r", shape=tuple(shape)))
            for name, (kind, shape) in self._arrays.items()
        }
        return Cached(np.array(maps["rows"]).view(ROW), maps["pictures"], maps["sounds"])

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.bin"

    def _bytes(self, name: str) -> int:
        kind, shape = self._arrays.get(name, ("u1", [0]))
        return np.dtype(kind).itemsize * int(np.prod(shape))


def _read_header(folder: Path) -> dict[str, Any]:
    with reading(path := folder / _HEADER):
        state = dict(json.loads(path.read_bytes()))
        if state.pop("digest") != digest(state):
            raise ValueError("it is not what was committed")
    return state
