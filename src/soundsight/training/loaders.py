"""What one step of training sees."""

import math
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from soundsight.data.moments import Moment, Moments
from soundsight.data.pool import usable_cores
from soundsight.errors import SoundsightError
from soundsight.models.devices import fast_precision
from soundsight.models.network import Network
from soundsight.training.augment import noises
from soundsight.training.cache import MOMENT, Cached, differ, extract
from soundsight.training.distributed import SINGLE_PROCESS, Distributed
from soundsight.training.recipe import Recipe

_DECOY_KINDS = 64
_MOMENTS_FOR_STATISTICS = 512


_MOST_DRAWS = 10_000
_MOST_THREADS = 8


class Batch(NamedTuple):
    """Row i of the sounds goes with row i of the pictures, unless they `differ`. Further sounds are decoys.

    Among several processes, each has its share of the pictures and of the sounds, and the whole of `differ`.
    """

    pictures: Tensor  # as `Encoder.extract` gives them
    sounds: Tensor
    differ: Tensor  # (pictures, sounds): True where a pair is known not to correspond

    def to(self, device: torch.device) -> "Batch":
        return Batch._make(part.to(device) for part in self)


def step_generator(seed: int, step: int, part: int = 0) -> np.random.Generator:
    """All chance in one part of a step comes from this, so a resumed run sees what an unbroken one would."""
    return np.random.default_rng([seed, step, part])


class Loader(Protocol):
    moments: int  # in one epoch
    batch_size: int  # pairs in one step
    batches_per_step: int  # whose gradients add up

    def adapt(self) -> None:
        """Let the network take what statistics it needs."""

    def batches(self, first_step: int) -> Generator[Batch, None, None]: ...

    def finish(self, batch: Batch) -> Batch:
        """The work that is done on the device, after which a batch is ready for `Encoder.encode`."""


class CachedLoader:
    batches_per_step = 1

    def __init__(
        self,
        cached: Cached,
        recipe: Recipe,
        network: Network,
        device: torch.device,
        seed: int,
        distributed: Distributed = SINGLE_PROCESS,
    ) -> None:
        self._usable, self._ranks = cached.usable, distributed
        self.moments = len(self._usable)
        self.batch_size = min(recipe.sampler.batch_size, self.moments)
        self._cached, self._recipe, self._network, self._device, self._seed = cached, recipe, network, device, seed
        self._decoys = torch.from_numpy(
            extract(network.sound, list(noises(_DECOY_KINDS, recipe.architecture.inputs)), device)
        ).float()

    def adapt(self) -> None:
        # The cache's first rows come from as many videos as there are.
        pictures, sounds = self._cached.take(self._usable[:_MOMENTS_FOR_STATISTICS])
        self._network.picture.adapt(pictures.to(self._device))
        self._network.sound.adapt(sounds.to(self._device))

    def finish(self, batch: Batch) -> Batch:
        size = self._recipe.architecture.inputs.picture_size
        return batch._replace(pictures=self._recipe.augmentation.pictures(batch.pictures, size))

    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        sampler, rate = self._recipe.sampler, self._recipe.architecture.inputs.frame_rate
        for step in count(first_step):
            rng = step_generator(self._seed, step)
            chosen = rng.choice(self._usable, self.batch_size, replace=False)
            versions = rng.integers(self._cached.sounds.shape[1] // sampler.run, size=len(chosen))
            own = self._ranks.share(len(chosen))
            pictures, sounds = self._cached.take(chosen[own], versions[own], sampler.run)
            decoys = self._decoys[rng.integers(_DECOY_KINDS, size=sampler.decoys)]
            rows = self._cached.rows[chosen].repeat(sampler.run)
            rows["time"] += np.tile(np.arange(sampler.run) / rate, len(chosen))
            known = F.pad(differ(rows, rows, sampler.apart), (0, len(decoys)), value=True)
            if own.stop == len(chosen):  # decoys come last in the whole batch
                sounds = torch.cat([sounds, decoys])
            yield Batch(pictures, sounds, known).to(self._device)


class StoreLoader:
    def __init__(
        self,
        moments: Moments,
        recipe: Recipe,
        network: Network,
        device: torch.device,
        seed: int,
        distributed: Distributed = SINGLE_PROCESS,
    ) -> None:
        self.moments, self.batch_size, self._ranks = len(moments), recipe.sampler.batch_size, distributed
        at_once = distributed.size * (recipe.sampler.micro_batch or self.batch_size)
        self.batches_per_step = math.ceil(self.batch_size / at_once)
        self._moments, self._recipe, self._network, self._device, self._seed = moments, recipe, network, device, seed
        self._ends = np.cumsum([segment.end - segment.start for segment in moments.segments])
        self._inputs = recipe.architecture.inputs
        # Pictures are read larger by what the crop may take, so that a crop is never an enlargement.
        size = round(self._inputs.picture_size / recipe.augmentation.crop)
        self._to_crop = self._inputs.model_copy(update={"picture_size": size})

    def adapt(self) -> None:
        batch = self.finish(self.read(0, 0).to(self._device))
        self._network.picture.adapt(batch.pictures)
        self._network.sound.adapt(batch.sounds)

    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        # Decoding and resizing release the interpreter lock, so threads will do, and they share the store's maps.
        workers = 1 if self._device.type == "cpu" else min(usable_cores(), _MOST_THREADS)
        threads, ahead = ThreadPoolExecutor(workers), deque[Future[Batch]]()
        try:
            for number in count(first_step * self.batches_per_step):
                ahead.append(threads.submit(self.read, *divmod(number, self.batches_per_step)))
                if len(ahead) > workers:
                    yield ahead.popleft().result().to(self._device)
        finally:
            threads.shutdown(cancel_futures=True)

    def finish(self, batch: Batch) -> Batch:
        pixels = self._recipe.augmentation.pictures(batch.pictures, self._inputs.picture_size)
        with torch.no_grad(), fast_precision(self._device):
            return Batch(self._network.picture.extract(pixels), self._network.sound.extract(batch.sounds), batch.differ)

    def read(self, step: int, part: int) -> Batch:
        """One of a step's batches, as raw pictures and sounds."""
        seen, heard, rng = self.choose(step, part)
        recording, augmentation = self._moments.recording, self._recipe.augmentation
        own = self._ranks.share(len(seen))
        stacks = [self._to_crop.fit(self._inputs.stack_at(recording(m.video), m.time)) for m in seen[own]]
        if self._ranks.size > 1:  # or each would change its share of the sounds alike
            rng = rng.spawn(self._ranks.size)[self._ranks.rank]
        windows = [augmentation.sound(self._inputs, recording(m.video), m.time, rng) for m in heard[own]]
        known = differ(np.array([m.row for m in seen], MOMENT), np.array([m.row for m in heard], MOMENT), self._apart)
        return Batch(torch.from_numpy(np.stack(stacks)), torch.from_numpy(np.stack(windows)), known)

    def choose(self, step: int, part: int) -> tuple[list[Moment], list[Moment], np.random.Generator]:
        """The moments of a batch's pictures and of its sounds. With paired negatives, every second sound is wrong."""
        rng = step_generator(self._seed, step, part)
        size = len(range(part, self.batch_size, self.batches_per_step))
        seen = [self._draw(rng) for _ in range(size)]
        heard = list(seen)
        if self._recipe.objective.kind == "paired":
            heard[1::2] = [self._negative(moment, rng) for moment in seen[1::2]]
        return seen, heard, rng

    @property
    def _apart(self) -> float:
        return self._recipe.sampler.apart

    def _negative(self, picture: Moment, rng: np.random.Generator) -> Moment:
        """Centred on a frame, as a positive is. Off that grid, coding artefacts alone give a negative away."""
        other = self._draw(rng, unlike=picture)
        if self._recipe.sampler.negatives_on_grid:
            return other
        return replace(other, time=other.time + rng.uniform(-0.5, 0.5) / self._moments.store.sampling.frame_rate)

    def _draw(self, rng: np.random.Generator, unlike: Moment | None = None) -> Moment:
        for _ in range(_MOST_DRAWS):
            moment = self._moments.at(int(np.searchsorted(self._ends, rng.uniform(0, self._ends[-1]))), rng.random())
            if moment and (not unlike or moment.file != unlike.file or abs(moment.time - unlike.time) > self._apart):
                return moment
        raise SoundsightError(f"{self._moments.store.folder} has too little sound to draw pairs from. Add footage.")
