"""The feature cache: the output of the network's frozen parts for each moment, kept on disk to be computed once.

An `Extraction` fills a `Cache`, and training reads it as `CachedFeatures`. Extraction takes a little from every video
before it takes more from any, so a cache that ran out of time still covers all the footage.
"""

import json
import shutil
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from soundsight import folders
from soundsight.data.entry import digest
from soundsight.data.moments import Moment, Moments
from soundsight.data.shots import thumbnail
from soundsight.media.types import Pixels, Samples
from soundsight.models.devices import fast_precision
from soundsight.models.encode import EncodeLoop, MomentInputs, cut_picture
from soundsight.models.network import Encoder, Network
from soundsight.progress import track
from soundsight.training.job import reporting_damage
from soundsight.training.recipe import Recipe

MOMENT = np.dtype([("file", "<i4"), ("segment", "<i4"), ("time", "<f8")])
ROW = np.dtype([*MOMENT.descr, ("picture", "<i8")])  # many moments may share one picture
MIN_FREE_DISK = 1e9  # bytes that extraction leaves free
_HEADER = "cache.json"
_SECONDS_BETWEEN_COMMITS = 15


def negative_pairs(pictures: NDArray[np.void], sounds: NDArray[np.void], apart: float) -> Tensor:
    """Return a (pictures, sounds) mask of the pairs that can serve as negatives.

    Both arguments are arrays of `MOMENT` rows. A pair is a negative if its picture and sound come from different
    videos, or from times at least `apart` seconds apart.
    """
    other_video = pictures["file"][:, None] != sounds["file"]
    return torch.from_numpy(other_video | (np.abs(pictures["time"][:, None] - sounds["time"]) >= apart))


@dataclass(frozen=True)
class CachedFeatures:
    """The contents of a cache, memory-mapped for reading.

    Attributes:
        rows: (moments,) of type `ROW`: where each moment comes from, and the number of its picture.
        pictures: (pictures, ...) features. Moments of a still scene share one picture.
        sounds: (moments, versions * run, ...) features. Version 0 is not augmented.
        chosen: The numbers of the moments to train on, or None for all of them.
    """

    rows: NDArray[np.void]
    pictures: NDArray[np.generic]
    sounds: NDArray[np.generic]
    chosen: NDArray[np.int64] | None = None

    @property
    def usable(self) -> NDArray[np.int64]:
        """The numbers of the moments to train on."""
        return np.arange(len(self.rows)) if self.chosen is None else self.chosen

    def has_negatives(self, apart: float) -> bool:
        """Return whether some pair of moments can serve as a negative. See `negative_pairs`."""
        first = self.rows[self.usable[:256]]  # the first rows are spread over all the videos
        return bool(negative_pairs(first, first, apart).any())

    def take(
        self, moments: NDArray[np.int64], versions: NDArray[np.int64] | int = 0, run: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Return the features of one picture and `run` successive sounds for each of `moments`.

        `versions` chooses the augmented version of each moment's sound. The shapes are (moments, ...) and (moments *
        run, ...).
        """
        pictures = torch.from_numpy(self.pictures[self.rows["picture"][moments]])
        sounds = torch.from_numpy(self.sounds[moments[:, None], np.reshape(versions, (-1, 1)) * run + np.arange(run)])
        return pictures.float() if pictures.is_floating_point() else pictures, sounds.flatten(0, 1).float()


class Cache:
    """A folder with the append-only arrays "rows", "pictures" and "sounds".

    Opening it drops whatever was appended after the last `commit`, so it survives a kill at any point.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._header = folder, folder / _HEADER
        state = _read_header(folder) if self._header.exists() else {}
        self._arrays: dict[str, tuple[str, list[int]]] = state.get("arrays", {})  # type and shape
        self._checksums: dict[str, int] = state.get("sums", {})  # the CRC-32 of each array
        self.visited: int = state.get("visited", 0)  # moments looked at, the quiet ones included
        for name in ("rows", "pictures", "sounds"):
            with self._path(name).open("ab") as file:
                file.truncate(self._bytes(name))

    @classmethod
    def verify(cls, folder: Path, required: bool) -> None:
        """Check the committed arrays against their checksums.

        Raises:
            SoundsightError: If the cache is damaged, or is `required` and missing.
        """
        if required or (folder / _HEADER).exists():
            sums, cache = _read_header(folder)["sums"], cls(folder)
            for name, expected in sums.items():
                with reporting_damage(path := cache._path(name)):
                    if zlib.crc32(np.memmap(path, mode="r").data) != expected:
                        raise ValueError("it is not what was committed")

    def count(self, name: str) -> int:
        """Return the length of the array `name`."""
        return self._arrays[name][1][0] if name in self._arrays else 0

    def append(self, name: str, values: NDArray[np.generic]) -> None:
        """Add `values` to the end of the array `name`. They are not safe from a kill until `commit`."""
        with self._path(name).open("ab") as file:
            file.write(data := values.tobytes())
        self._checksums[name] = zlib.crc32(data, self._checksums.get(name, 0))
        self._arrays[name] = (values.dtype.str, [self.count(name) + len(values), *values.shape[1:]])

    def commit(self) -> None:
        """Flush the arrays to disk, and then record their lengths and checksums."""
        for name in self._arrays:
            folders.flush(self._path(name))
        state = {"arrays": self._arrays, "sums": self._checksums, "visited": self.visited}
        with folders.atomic(self._header) as temporary:
            temporary.write_text(json.dumps(state | {"digest": digest(state)}))

    def open(self) -> CachedFeatures:
        """Map the arrays for reading."""
        if not self.count("rows"):
            return CachedFeatures(np.empty(0, ROW), np.empty(0), np.empty(0))
        maps = {
            name: np.asarray(np.memmap(self._path(name), kind, "r", shape=tuple(shape)))
            for name, (kind, shape) in self._arrays.items()
        }
        return CachedFeatures(np.array(maps["rows"]).view(ROW), maps["pictures"], maps["sounds"])

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.bin"

    def _bytes(self, name: str) -> int:
        kind, shape = self._arrays.get(name, ("u1", [0]))
        return np.dtype(kind).itemsize * int(np.prod(shape))


def _read_header(folder: Path) -> dict[str, Any]:
    with reporting_damage(path := folder / _HEADER):
        state = dict(json.loads(path.read_bytes()))
        if state.pop("digest") != digest(state):
            raise ValueError("it is not what was committed")
    return state


def extract(encoder: Encoder, arrays: list[Pixels] | list[Samples], device: torch.device) -> NDArray[np.generic]:
    """Run `Encoder.extract` on a batch of stacks or windows, and return the result in the type that is cached."""
    with torch.no_grad(), fast_precision(device):
        extracted = encoder.extract(torch.from_numpy(np.stack(arrays)).to(device))
    return (extracted.half() if extracted.is_floating_point() else extracted).cpu().numpy()


class Extraction:
    """Fills the cache in `folder` with the features of `moments`, carrying on from what it already holds.

    If `held_out` is true, the number of moments is limited, and each sound has its context in place of augmentation.
    """

    def __init__(self, moments: Moments, folder: Path, recipe: Recipe, seed: int, held_out: bool) -> None:
        self.moments, self.cache = moments, Cache(folder)
        self.total = min(len(moments), recipe.sampler.held_out_moments) if held_out else len(moments)
        self._recipe, self._seed, self._held_out = recipe, seed, held_out
        self._run = 1 if held_out else recipe.sampler.run
        self._to_visit = islice(moments.breadth_first(seed), self.cache.visited, self.total)
        # For each segment, the row of its latest picture and the time that picture was taken from.
        self._latest: dict[int, tuple[int, float]] = {}
        for _, segment, seconds, picture in self.cache.open().rows.tolist():
            if self._latest.get(segment, (-1,))[0] != picture:
                self._latest[segment] = (picture, seconds)

    @property
    def share_done(self) -> float:
        """The fraction of the moments that have been visited, from 0 to 1."""
        return self.cache.visited / self.total if self.total else 1.0

    def advance(self, network: Network, device: torch.device) -> int:
        """Extract one more batch of moments, and return how many were visited, the quiet ones included."""

        def extract_sounds(sounds: list[Samples]) -> NDArray[np.generic]:
            extracted = extract(network.sound, [window for windows in sounds for window in windows], device)
            return extracted.reshape(len(sounds), -1, *extracted.shape[1:])

        visited, size = self.cache.visited, self._recipe.architecture.inputs.task.batch_size(device.type)
        loop = EncodeLoop(partial(extract, network.picture, device=device), extract_sounds, size)
        for moments, pictures, sounds in loop.run(self._visit(size)):
            rows = np.array([moment.tag for moment in moments], ROW)
            for name, values in (("pictures", pictures), ("sounds", sounds), ("rows", rows)):
                if values is not None:
                    self.cache.append(name, values)
        return self.cache.visited - visited

    def _visit(self, count: int) -> Iterator[MomentInputs]:
        """Yield the inputs of the next `count` moments, less the quiet ones. Each has its cache row as its tag."""
        inputs, pictures = self._recipe.architecture.inputs, self.cache.count("pictures")
        for place in islice(self._to_visit, count):
            self.cache.visited += 1
            if moment := self.moments.at(*place):
                recording = self.moments.recording(moment.video)
                latest = self._latest.get(moment.segment) if inputs.task.skips_still_frames else None
                last = thumbnail(inputs.stack_at(recording, latest[1])) if latest else None
                cut = cut_picture(inputs, inputs.stack_at(recording, moment.time, self._run), last)
                if not cut.repeats:
                    self._latest[moment.segment], pictures = (pictures, moment.time), pictures + 1
                row = (*moment.row, self._latest[moment.segment][0])
                yield cut._replace(windows=np.stack(self._windows(moment)), tag=row)

    def _windows(self, moment: Moment) -> list[Samples]:
        inputs, recording = self._recipe.architecture.inputs, self.moments.recording(moment.video)
        if self._held_out:
            return list(inputs.windows_at(recording, moment.time).reshape(-1, inputs.window_samples))
        rng, versions = np.random.default_rng([self._seed, self.cache.visited]), self._recipe.sampler.sounds_per_moment
        times = [moment.time + number / inputs.frame_rate for number in range(self._run)]
        varied = [self._recipe.augmentation.sound(inputs, recording, t, rng) for t in times * (versions - 1)]
        return [inputs.window_at(recording, time) for time in times] + varied


def fill_caches(
    parts: list[Extraction], network: Network, device: torch.device, deadline: float, folder: Path
) -> list[CachedFeatures]:
    """Advance several extractions at an equal pace, and return the features of each.

    It stops early at `deadline`, a value of `time.monotonic()`, or when the disk that holds `folder` is nearly full.
    Each extraction always gets at least one batch.
    """
    committed = time.monotonic()
    network.eval()
    with track("Extracting features", sum(part.total - part.cache.visited for part in parts)) as advance:
        while (part := min(parts, key=lambda part: part.share_done)).share_done < 1:
            started = all(part.share_done for part in parts)
            if started and (time.monotonic() > deadline or shutil.disk_usage(folder).free < MIN_FREE_DISK):
                break
            advance(part.advance(network, device))
            if time.monotonic() - committed > _SECONDS_BETWEEN_COMMITS:
                for part in parts:
                    part.cache.commit()
                committed = time.monotonic()
    for part in parts:
        part.cache.commit()
    return [part.cache.open() for part in parts]
