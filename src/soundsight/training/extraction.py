"""Filling the cache, across all the footage before going deep, for as long as there is time."""

import shutil
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.media.types import Pixels, Samples
from soundsight.models.devices import fast_precision
from soundsight.models.network import Network, Side
from soundsight.models.thumbnails import is_unchanged, thumbnail
from soundsight.progress import track
from soundsight.training.cache import ROW, Cache, Cached
from soundsight.training.moments import Moment, Moments
from soundsight.training.recipe import Recipe

_SECONDS_BETWEEN_COMMITS = 15
DISK_TO_SPARE = 1e9


def extract(side: Side, arrays: list[Pixels] | list[Samples], device: torch.device) -> NDArray[np.generic]:
    """`Side.extract` in the compact form that is cached."""
    with torch.no_grad(), fast_precision(device):
        extracted = side.extract(torch.from_numpy(np.stack(arrays)).to(device))
    return (extracted.half() if extracted.is_floating_point() else extracted).cpu().numpy()


class Extraction:
    """One part of the split on its way into a cache. It carries on from what the cache has."""

    def __init__(self, moments: Moments, folder: Path, recipe: Recipe, seed: int, held_out: bool) -> None:
        self.moments, self.cache = moments, Cache(folder)
        self.total = min(len(moments), recipe.sampler.held_out_moments) if held_out else len(moments)
        self._recipe, self._seed = recipe, seed
        self._versions = 1 if held_out else recipe.sampler.sounds_per_moment
        self._run = 1 if held_out else recipe.sampler.run
        self._to_visit = islice(moments.breadth_first(seed), self.cache.visited, self.total)
        # For each segment, the row of its latest picture and the time that picture was taken from.
        self._latest: dict[int, tuple[int, float]] = {}
        for _, segment, seconds, picture in self.cache.open().rows.tolist():
            if self._latest.get(segment, (-1,))[0] != picture:
                self._latest[segment] = (picture, seconds)

    @property
    def share_done(self) -> float:
        return self.cache.visited / self.total if self.total else 1.0

    def advance(self, network: Network, device: torch.device) -> int:
        """Visit one more batch of moments, and return how many."""
        rows, stacks, windows, visited = [], list[Pixels](), [], self.cache.visited
        for place in islice(self._to_visit, self._recipe.architecture.inputs.batch_size(device.type)):
            self.cache.visited += 1
            if moment := self.moments.at(*place):
                rows.append((*moment.row, self._picture_row(moment, stacks)))
                windows += self._windows(moment)
        if stacks:
            self.cache.append("pictures", extract(network.picture, stacks, device))
        if rows:
            sounds = extract(network.sound, windows, device)
            self.cache.append("sounds", sounds.reshape(len(rows), -1, *sounds.shape[1:]))
            self.cache.append("rows", np.array(rows, ROW))
        return self.cache.visited - visited

    def _picture_row(self, moment: Moment, fresh: list[Pixels]) -> int:
        """The row of the moment's picture, which joins `fresh` unless it is the same as the segment's latest."""
        inputs, recording = self._recipe.architecture.inputs, self.moments.recording(moment.video)
        stack = inputs.stack_at(recording, moment.time, self._run)
        latest = None if inputs.events else self._latest.get(moment.segment)  # a thin stick hardly shows as a change
        if latest is None or not is_unchanged(thumbnail(stack), thumbnail(inputs.stack_at(recording, latest[1]))):
            latest = self._latest[moment.segment] = (self.cache.count("pictures") + len(fresh), moment.time)
            fresh.append(inputs.fit(stack))
        return latest[0]

    def _windows(self, moment: Moment) -> list[Samples]:
        inputs, recording = self._recipe.architecture.inputs, self.moments.recording(moment.video)
        rng = np.random.default_rng([self._seed, self.cache.visited])
        times = [moment.time + number / inputs.frame_rate for number in range(self._run)]
        varied = [self._recipe.augmentation.sound(inputs, recording, t, rng) for t in times * (self._versions - 1)]
        return [inputs.window_at(recording, time) for time in times] + varied


def fill(
    parts: list[Extraction], network: Network, device: torch.device, deadline: float, folder: Path
) -> list[Cached]:
    """Advance the parts in step until they are done, the time is up or the disk is nearly full."""
    committed = time.monotonic()
    network.eval()
    with track("Extracting features", sum(part.total - part.cache.visited for part in parts)) as advance:
        while (part := min(parts, key=lambda part: part.share_done)).share_done < 1:
            started = all(part.share_done for part in parts)
            if started and (time.monotonic() > deadline or shutil.disk_usage(folder).free < DISK_TO_SPARE):
                break
            advance(part.advance(network, device))
            if time.monotonic() - committed > _SECONDS_BETWEEN_COMMITS:
                for part in parts:
                    part.cache.commit()
                committed = time.monotonic()
    for part in parts:
        part.cache.commit()
    return [part.cache.open() for part in parts]
