"""The stages of one training run: feature extraction, the loop, calibration, and the cross-validation heads."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from soundsight.data.moments import Moments
from soundsight.data.split import Split, seconds_of
from soundsight.data.store import Store
from soundsight.models import saved
from soundsight.models.card import Calibration, Card
from soundsight.models.devices import seed_generators
from soundsight.models.model import Model
from soundsight.models.network import Network
from soundsight.progress import count, format_duration, note
from soundsight.training import folds, job
from soundsight.training.cache import Cache, CachedFeatures, Extraction, fill_caches
from soundsight.training.curves import Curves
from soundsight.training.distributed import SINGLE_PROCESS, Distributed
from soundsight.training.held_out import HeldOutSet, calibrate, inherit_calibration, make_card
from soundsight.training.job import Checkpoint
from soundsight.training.loaders import CachedLoader, Loader, StoreLoader
from soundsight.training.loop import Budget, Loop, make_optimiser
from soundsight.training.recipe import Recipe


@dataclass(frozen=True)
class Trainer:
    """Runs the stages of training, and resumes from whatever the work folder holds.

    Attributes:
        store: The decoded footage.
        split: Which parts of it are trained on, and which are held out.
        recipe: The settings of training.
        request: The user's options, with the seed and the limit on time or steps.
        work: The folder for the feature caches and the checkpoint. The curves go into the model's folder around it.
        device: The device that this process trains on.
        start: The model to adapt, if any.
        distributed: The processes that train together.
    """

    store: Store
    split: Split
    recipe: Recipe
    request: job.Request
    work: Path
    device: torch.device
    start: Model | None = None
    distributed: Distributed = SINGLE_PROCESS

    def run(self) -> tuple[Card, dict[str, Tensor]]:
        """Train, and return the model card and the weights to save. Only the main process calls this."""
        network, budget = self._network(), self._budget()
        self._announce()
        checkpoint = self._restored(network)
        state = checkpoint.state
        budget.started -= state.seconds

        extracting = self._seconds * self.recipe.schedule.extraction
        deadline = budget.started + extracting if state.first_step_at is None else -math.inf
        held_out, cached = self._extract(network, deadline)
        loader = self._loader(network, cached, self.distributed)
        if loader and state.first_step_at is None:
            if self.start is None or not self.start.card.training.steps:
                loader.adapt()
            state.seconds = state.first_step_at = budget.spent
            checkpoint.save()
        # The other processes are waiting for these weights in `run_worker`.
        self.distributed.from_main(lambda: loader and {name: own.cpu() for name, own in network.state_dict().items()})
        if loader:
            with Curves(self.work.parent) as curves:
                Loop(checkpoint, loader, held_out, budget, curves=curves).run()

        card = self._make_card(checkpoint, held_out if loader else None)
        fold_heads = []
        if self._wants_folds and cached and card.training.verdict == "learned":
            fold_heads = self._fit_fold_heads(network, cached, held_out, state.best_step, self._seconds - budget.spent)
        record = card.training.model_copy(update={"seconds": budget.spent})
        card = card.model_copy(update={"training": record, "folds": tuple(fitted for _, fitted in fold_heads)})
        trained_on = self.split if card.training.learned_share != 0 else replace(self.split, train=[])
        fold_tensors = folds.pack(self.store, trained_on, [heads for heads, _ in fold_heads], self.start)
        return card, stored_weights(network) | fold_tensors

    def run_worker(self) -> None:
        """Take a share of each step, in a process other than the main one. It writes no files."""
        if weights := self.distributed.from_main(dict[str, Tensor]):
            network = Network(self.recipe.architecture).to(self.device)
            network.load_state_dict(weights)
            cached = Cache(self.work / "train").open() if self.recipe.sampler.cached else None
            loader = self._loader(network, cached, self.distributed)
            assert loader is not None
            Loop(replace(self._restored(network), path=None), loader, None, self._budget()).run()

    @property
    def _seconds(self) -> float:
        return 60 * self.request.minutes if self.request.minutes else math.inf

    @property
    def _wants_folds(self) -> bool:
        return self.recipe.sampler.cached and self.split.by == "video" and self.start is None

    def _budget(self) -> Budget:
        return Budget(self._seconds * (1 - folds.SHARE_OF_TIME * self._wants_folds), self.request.steps)

    def _restored(self, network: Network) -> Checkpoint:
        checkpoint = Checkpoint(self.work / job.CHECKPOINT, network, make_optimiser(network, self.recipe.schedule))
        checkpoint.restore()
        return checkpoint

    def _make_card(self, checkpoint: Checkpoint, held_out: HeldOutSet | None) -> Card:
        can_score = held_out and held_out.usable and (checkpoint.state.step or self.start)
        card = make_card(checkpoint, self.recipe, self.request, self.split, held_out if can_score else None)
        if self.start:
            card = inherit_calibration(card, self.start.card)
            self.recipe.architecture.set_learned_share(checkpoint.network, card.training.learned_share or 0.0)
        return card

    def _network(self) -> Network:
        seed_generators(self.request.seed, self.device)
        network = Network(self.recipe.architecture)
        network.load_published_trunks(only_unstored=self.start is not None)
        if self.start is None:
            self.recipe.architecture.add_general_knowledge(network, self.device)
        else:
            weights = self.start.weights
            network.load_state_dict({name: weights.get(name, own) for name, own in network.state_dict().items()})
        self.recipe.architecture.set_learned_share(network, 1)  # checkpoints are judged by what they have learned
        return network.to(self.device)

    def _moments(self, held_out: bool) -> Moments:
        sampler, inputs = self.recipe.sampler, self.recipe.architecture.inputs
        rate = 1 if held_out and not sampler.cached else sampler.moments_per_second
        segments, run = (self.split.held_out, 1) if held_out else (self.split.train, sampler.run)
        return inputs.task.training_moments(self.store, self.split, segments, rate, sampler.quiet, run)

    def _extract(self, network: Network, deadline: float) -> tuple[HeldOutSet, CachedFeatures | None]:
        """Fill the caches, and return the held-out set and, if the recipe caches them, the training features."""
        names = {"held-out": True} | ({"train": False} if self.recipe.sampler.cached else {})
        for name in names:  # once steps have begun, they must go on with the same features
            Cache.verify(self.work / name, required=(self.work / job.CHECKPOINT).exists())
        parts = [
            Extraction(self._moments(held_out), self.work / name, self.recipe, self.request.seed, held_out)
            for name, held_out in names.items()
        ]
        held, *cached = fill_caches(parts, network, self.device, deadline, self.work)
        if cached and (share := parts[1].share_done) < 1:
            note(f"There was time and disk to extract {share:.0%} of the footage, spread over all of it.")
        return HeldOutSet(held, parts[0].moments, self.split, self.recipe, self.device), cached[0] if cached else None

    def _loader(
        self, network: Network, cached: CachedFeatures | None, distributed: Distributed = SINGLE_PROCESS
    ) -> Loader | None:
        """Return the loader that the recipe needs, or None if the footage has no negative pair."""
        shared, apart = (self.recipe, network, self.device, self.request.seed, distributed), self.recipe.sampler.apart
        if cached:
            return CachedLoader(cached, *shared) if cached.has_negatives(apart) else None
        varied = len({segment.file for segment in self.split.train}) > 1 or seconds_of(self.split.train) > 3 * apart
        return StoreLoader(self._moments(held_out=False), *shared) if varied else None

    def _fit_fold_heads(
        self, network: Network, cached: CachedFeatures, held_out: HeldOutSet, steps: int, seconds: float
    ) -> list[tuple[dict[str, Tensor], Calibration]]:
        """Return the cross-validation heads and calibration of every fold, or [] if any cannot be fitted.

        One of the `seconds` is kept back for saving.
        """
        fold_heads, steps = [], min(max(steps // 2, folds.FEWEST_STEPS), folds.MOST_STEPS)
        for fold in range(folds.FOLDS):
            seed_generators(self.request.seed + fold, self.device)
            clone = folds.with_new_heads(network)
            loader = self._loader(clone, folds.without_fold(cached, self.split, fold))
            if not isinstance(loader, CachedLoader):
                return []
            loader.fit_closed_form()
            checkpoint = Checkpoint(None, clone, make_optimiser(clone, self.recipe.schedule))
            budget = Budget((seconds - 1) / folds.FOLDS, steps, saving_seconds=0)
            Loop(checkpoint, loader, None, budget, quiet=True).run()
            if checkpoint.state.step < folds.FEWEST_STEPS:
                return []
            fold_heads.append((folds.heads_of(clone), calibrate(held_out.score(clone))))
        return fold_heads

    def _announce(self) -> None:
        split, steps, seconds = self.split, self.request.steps, self._seconds
        if not split.train:
            return
        limit = count(steps, "step") if steps else f"{self.recipe.schedule.epochs:g} epochs"
        limit = limit if math.isinf(seconds) else f"{format_duration(seconds)} at most"
        held = f"{format_duration(seconds_of(split.held_out))} held out by {split.by}"
        footage = (
            f"{format_duration(seconds_of(split.train))} of footage, {held if split.held_out else 'none held out'}"
        )
        others = f" and {count(self.distributed.size - 1, 'more device')}" if self.distributed.size > 1 else ""
        note(f"Training `{self.recipe.name}` on {footage}: {limit} on {self.device}{others}.")


def stored_weights(network: Network) -> dict[str, Tensor]:
    """Return the network's state dict, less the large trunks that a saved model only names."""
    unstored = saved.unstored_weights(network)
    return {name: value for name, value in network.state_dict().items() if name not in unstored}
