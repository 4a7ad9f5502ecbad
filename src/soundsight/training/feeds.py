"""Where batches come from. A batch depends on the seed and its place in the run alone."""

from collections.abc import Generator
from itertools import count
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F

from soundsight.models.network import Network
from soundsight.training.augment import noises
from soundsight.training.batch import Batch, differ, step_generator
from soundsight.training.cache import Cached
from soundsight.training.extraction import extract
from soundsight.training.ranks import ALONE, Ranks
from soundsight.training.recipe import Recipe

_DECOY_KINDS = 64
_MOMENTS_FOR_STATISTICS = 512


class Feed(Protocol):
    moments: int  # in one epoch
    batch_size: int  # pairs in one step
    batches_per_step: int  # whose gradients add up

    def adapt(self) -> None:
        """Let the network take what statistics it needs."""

    def batches(self, first_step: int) -> Generator[Batch, None, None]: ...

    def finish(self, batch: Batch) -> Batch:
        """The work that is done on the device, after which a batch is ready for `Side.encode`."""


class CachedFeed:
    batches_per_step = 1

    def __init__(
        self, cached: Cached, recipe: Recipe, network: Network, device: torch.device, seed: int, ranks: Ranks = ALONE
    ) -> None:
        self._usable, self._ranks = cached.usable, ranks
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
