"""Loaders, which give the training loop its batches, from the feature cache or straight from the store.

A batch depends only on the seed and its step, so a resumed run sees what an uninterrupted one would.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from soundsight.data.moments import Moment, Moments
from soundsight.data.pool import usable_cores
from soundsight.errors import SoundsightError
from soundsight.models.devices import fast_precision
from soundsight.models.network import Network
from soundsight.training.augment import noise_negatives
from soundsight.training.cache import MOMENT, CachedFeatures, extract, negative_pairs
from soundsight.training.distributed import SINGLE_PROCESS, Distributed
from soundsight.training.recipe import Recipe

Examples = TypeVar("Examples")

_NOISE_KINDS = 64
_MOMENTS_FOR_STATISTICS, _MOMENTS_FOR_CLOSED_FORM = 512, 4096
_MOST_DRAWS = 10_000
_MOST_THREADS = 8


class Batch(NamedTuple):
    """The pictures and sounds of one forward pass. Sound i goes with picture i, unless `differ[i, i]` is true.

    With several processes, each has its own share of the pictures and sounds, and the whole of `differ`.

    Attributes:
        pictures: (pictures, ...), as `Encoder.extract` gives them once `Loader.finish` has run.
        sounds: (sounds, ...), likewise. Any beyond the number of pictures are noise negatives.
        differ: (pictures, sounds), true for the pairs that are negatives.
    """

    pictures: Tensor
    sounds: Tensor
    negatives: Tensor

    def to(self, device: torch.device) -> "Batch":
        """Return the batch on `device`."""
        return Batch._make(part.to(device) for part in self)


def step_generator(seed: int, step: int, part: int = 0) -> np.random.Generator:
    """Return the random generator for micro-batch `part` of a training step."""
    return np.random.default_rng([seed, step, part])


@dataclass
class Loader(ABC, Generic[Examples]):
    """A source of training batches.

    Attributes:
        examples: What the batches are drawn from.
        recipe: Gives the sampler's settings and the augmentation.
        network: The network being trained, whose frozen parts the loader runs.
        device: Where the batches go.
        seed: The seed of the run.
        distributed: The processes that share each batch.
        moments: The number of moments in one epoch.
        batch_size: The number of moments in one step.
        batches_per_step: The number of micro-batches whose gradients are summed in one step.
    """

    examples: Examples
    recipe: Recipe
    network: Network
    device: torch.device
    seed: int
    distributed: Distributed = SINGLE_PROCESS
    moments: int = field(init=False)
    batch_size: int = field(init=False)
    batches_per_step: int = field(init=False, default=1)

    @abstractmethod
    def adapt(self) -> None:
        """Show the encoders a sample of the data, from which they take their normalisation statistics."""

    @abstractmethod
    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        """Yield batches on the device without end, from `first_step` on. Each must then go through `finish`."""

    @abstractmethod
    def finish(self, batch: Batch) -> Batch:
        """Do the work that belongs on the device, such as augmentation. The result is ready for `Encoder.encode`."""


@dataclass
class CachedLoader(Loader[CachedFeatures]):
    """Draws batches from the feature cache, and adds noise negatives to them."""

    def __post_init__(self) -> None:
        self._usable = self.examples.usable
        self.moments = len(self._usable)
        self.batch_size = min(self.recipe.sampler.batch_size, self.moments)
        windows = noise_negatives(_NOISE_KINDS, self.recipe.architecture.inputs)
        self._noise = torch.from_numpy(extract(self.network.sound, list(windows), self.device)).float()

    def adapt(self) -> None:
        """Let the encoders take their statistics from the first moments of the cache."""
        # The cache's first rows are spread over all the videos.
        pictures, sounds = self.examples.take(self._usable[:_MOMENTS_FOR_STATISTICS])
        self.network.picture.adapt(pictures.to(self.device))
        self.network.sound.adapt(sounds.to(self.device))
        self.fit_closed_form()

    def fit_closed_form(self) -> None:
        """Fit the network's parts that need no gradient steps, on every version of the first moments' sounds."""
        examples, moments = self.examples, self._usable[:_MOMENTS_FOR_CLOSED_FORM]
        batches = (
            (*examples.take(some, version), torch.from_numpy(examples.rows["file"][some]))
            for some in np.array_split(moments, math.ceil(len(moments) / self.batch_size))
            for version in range(examples.sounds.shape[1])
        )
        on_device = ((pictures.to(self.device), sounds.to(self.device), files) for pictures, sounds, files in batches)
        self.recipe.architecture.fit_closed_form(self.network, on_device)

    def finish(self, batch: Batch) -> Batch:
        """Augment the pictures. The sounds were augmented when they were cached."""
        size = self.recipe.architecture.inputs.picture_size
        return batch._replace(pictures=self.recipe.augmentation.pictures(batch.pictures, size))

    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        """Yield one batch of random moments for each step, from `first_step` on."""
        sampler, rate = self.recipe.sampler, self.recipe.architecture.inputs.frame_rate
        for step in count(first_step):
            rng = step_generator(self.seed, step)
            chosen = rng.choice(self._usable, self.batch_size, replace=False)
            versions = rng.integers(self.examples.sounds.shape[1] // sampler.run, size=len(chosen))
            own = self.distributed.share(len(chosen))
            pictures, sounds = self.examples.take(chosen[own], versions[own], sampler.run)
            noise = self._noise[rng.integers(_NOISE_KINDS, size=sampler.decoys)]
            rows = self.examples.rows[chosen].repeat(sampler.run)
            rows["time"] += np.tile(np.arange(sampler.run) / rate, len(chosen))
            negatives = F.pad(negative_pairs(rows, rows, sampler.apart), (0, len(noise)), value=True)
            if own.stop == len(chosen):  # the noise negatives come last in the whole batch
                sounds = torch.cat([sounds, noise])
            yield Batch(pictures, sounds, negatives).to(self.device)


@dataclass
class StoreLoader(Loader[Moments]):
    """Reads batches straight from the store, for recipes in which nothing is frozen and so worth caching."""

    def __post_init__(self) -> None:
        sampler = self.recipe.sampler
        self.moments, self.batch_size, self._apart = len(self.examples), sampler.batch_size, sampler.apart
        at_once = self.distributed.size * (sampler.micro_batch or self.batch_size)
        self.batches_per_step = math.ceil(self.batch_size / at_once)
        self._ends = np.cumsum([segment.end - segment.start for segment in self.examples.segments])
        self._inputs = self.recipe.architecture.inputs
        # Pictures are read larger by what the crop may take, so that a crop is never an enlargement.
        size = round(self._inputs.picture_size / self.recipe.augmentation.crop)
        self._to_crop = self._inputs.model_copy(update={"picture_size": size})

    def adapt(self) -> None:
        """Let the encoders take their statistics from the first batch."""
        batch = self.finish(self.read(0, 0).to(self.device))
        self.network.picture.adapt(batch.pictures)
        self.network.sound.adapt(batch.sounds)
        pairs = batch.pictures, batch.sounds, torch.arange(len(batch.sounds))
        self.recipe.architecture.fit_closed_form(self.network, [pairs])

    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        """Yield the micro-batches of each step from `first_step` on, reading ahead in threads."""
        # Decoding and resizing release the interpreter lock, so threads will do, and they share the store's maps.
        workers = 1 if self.device.type == "cpu" else min(usable_cores(), _MOST_THREADS)
        threads, ahead = ThreadPoolExecutor(workers), deque[Future[Batch]]()
        try:
            for number in count(first_step * self.batches_per_step):
                ahead.append(threads.submit(self.read, *divmod(number, self.batches_per_step)))
                if len(ahead) > workers:
                    yield ahead.popleft().result().to(self.device)
        finally:
            threads.shutdown(cancel_futures=True)

    def finish(self, batch: Batch) -> Batch:
        """Augment the pictures, and run the frozen part of each encoder."""
        pixels = self.recipe.augmentation.pictures(batch.pictures, self._inputs.picture_size)
        with torch.no_grad(), fast_precision(self.device):
            return Batch(
                self.network.picture.extract(pixels), self.network.sound.extract(batch.sounds), batch.negatives
            )

    def read(self, step: int, part: int) -> Batch:
        """Return this process's share of micro-batch `part` of `step`, as raw pixels and samples on the CPU."""
        seen, heard, rng = self.choose(step, part)
        recording, augmentation = self.examples.recording, self.recipe.augmentation
        own = self.distributed.share(len(seen))
        stacks = [self._to_crop.fit(self._inputs.stack_at(recording(m.video), m.time)) for m in seen[own]]
        if self.distributed.size > 1:  # otherwise every process would augment its sounds in the same way
            rng = rng.spawn(self.distributed.size)[self.distributed.rank]
        windows = [augmentation.sound(self._inputs, recording(m.video), m.time, rng) for m in heard[own]]
        picture_rows, sound_rows = (np.array([m.row for m in moments], MOMENT) for moments in (seen, heard))
        negatives = negative_pairs(picture_rows, sound_rows, self._apart)
        return Batch(torch.from_numpy(np.stack(stacks)), torch.from_numpy(np.stack(windows)), negatives)

    def choose(self, step: int, part: int) -> tuple[list[Moment], list[Moment], np.random.Generator]:
        """Return the moments of a micro-batch's pictures, those of its sounds, and the generator used.

        With the paired loss, every second sound is a negative. Otherwise the two lists are equal.
        """
        rng = step_generator(self.seed, step, part)
        size = len(range(part, self.batch_size, self.batches_per_step))
        seen = [self._draw(rng) for _ in range(size)]
        heard = list(seen)
        if self.recipe.objective.kind == "paired":
            heard[1::2] = [self._negative(moment, rng) for moment in seen[1::2]]
        return seen, heard, rng

    def _negative(self, picture: Moment, rng: np.random.Generator) -> Moment:
        """Draw a moment whose sound is a negative for `picture`.

        By default it is centred on a frame, as a positive is. Off that grid, coding artefacts alone give it away.
        """
        other = self._draw(rng, unlike=picture)
        if self.recipe.sampler.negatives_on_grid:
            return other
        return replace(other, time=other.time + rng.uniform(-0.5, 0.5) / self.examples.store.sampling.frame_rate)

    def _draw(self, rng: np.random.Generator, unlike: Moment | None = None) -> Moment:
        """Draw a random moment that is not quiet. If `unlike` is given, the two must make a negative pair."""
        for _ in range(_MOST_DRAWS):
            moment = self.examples.at(int(np.searchsorted(self._ends, rng.uniform(0, self._ends[-1]))), rng.random())
            if moment and (not unlike or moment.file != unlike.file or abs(moment.time - unlike.time) > self._apart):
                return moment
        raise SoundsightError(f"{self.examples.store.folder} has too little sound to draw pairs from. Add footage.")
