"""The stages of one training run: extraction, the loop, calibration, and the spare heads."""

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
from soundsight.models.model import Model
from soundsight.models.network import Network
from soundsight.progress import count, note, spell_duration
from soundsight.training import folds, job
from soundsight.training.cache import Cache, Cached, Extraction, fill
from soundsight.training.distributed import SINGLE_PROCESS, Distributed
from soundsight.training.held_out import HeldOutSet, calibrate, inherit, make_card, summarise_held_out
from soundsight.training.job import Checkpoint, Position
from soundsight.training.loaders import CachedLoader, Loader, StoreLoader
from soundsight.training.loop import Budget, Loop, make_optimiser
from soundsight.training.recipe import Recipe


@dataclass(frozen=True)
class Trainer:
    store: Store
    split: Split
    recipe: Recipe
    request: job.Request
    work: Path
    device: torch.device
    start: Model | None = None  # a model to adapt
    distributed: Distributed = SINGLE_PROCESS

    def run(self) -> tuple[Card, dict[str, Tensor]]:
        """What to save. Among several processes the leader runs this, and the others `assist`."""
        network, budget = self._network(), self._budget()
        self._announce()
        checkpoint = self._restored(network)
        position = checkpoint.position
        budget.started -= position.seconds

        deadline = budget.started + self._seconds / 2 if position.first_step_at is None else -math.inf
        held_out, cached = self._extract(network, deadline)
        loader = self._loader(network, cached, self.distributed)
        if loader and position.first_step_at is None:
            if self.start is None:
                loader.adapt()
            position.seconds = position.first_step_at = budget.spent
            checkpoint.save()
        self.distributed.from_main(
            lambda: loader and {name: value.cpu() for name, value in network.state_dict().items()}
        )
        if loader:
            Loop(checkpoint, self.recipe, loader, held_out, budget, self.request.seed, self.distributed).run()

        card = self._judge(network, held_out if loader else None, position)
        spares = []
        if self._wants_folds and cached and card.training.verdict == "learned":
            spares = self._fit_spare_heads(network, cached, held_out, position.best_step, self._seconds - budget.spent)
        record = card.training.model_copy(update={"seconds": budget.spent})
        card = card.model_copy(update={"training": record, "folds": tuple(fitted for _, fitted in spares)})
        memory = saved.pack_folds(
            folds.assign_folds(self.split), [heads for heads, _ in spares], self.start.weights if self.start else {}
        )
        unstored = saved.unstored_weights(network)
        return card, {name: value for name, value in network.state_dict().items() if name not in unstored} | memory

    def assist(self) -> None:
        """Take a share of each step. The cache and the checkpoint are the leader's, and are only read."""
        if weights := self.distributed.from_main(dict[str, Tensor]):
            network = Network(self.recipe.architecture).to(self.device)
            network.load_state_dict(weights)
            cached = Cache(self.work / "train").open() if self.recipe.sampler.cached else None
            loader, checkpoint = (
                self._loader(network, cached, self.distributed),
                replace(self._restored(network), path=None),
            )
            assert loader is not None
            Loop(checkpoint, self.recipe, loader, None, self._budget(), self.request.seed, self.distributed).run()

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

    def _judge(self, network: Network, held_out: HeldOutSet | None, position: Position) -> Card:
        calibration, scores = Calibration(), None
        if held_out and held_out.usable and (position.step or self.start):
            pairs = held_out.score(network)
            scores = summarise_held_out(pairs, calibration := calibrate(pairs))
        card = make_card(self.recipe, self.request, self.split, position, calibration, scores)
        return inherit(card, self.start.card) if self.start else card

    def _network(self) -> Network:
        torch.manual_seed(self.request.seed)
        network = Network(self.recipe.architecture)
        if self.start is None:
            for trunk in network.trunks:
                trunk.load_published()
        else:
            network.load_state_dict(
                {name: self.start.weights.get(name, own) for name, own in network.state_dict().items()}
            )
        return network.to(self.device)

    def _moments(self, held_out: bool) -> Moments:
        sampler, inputs = self.recipe.sampler, self.recipe.architecture.inputs
        rate = 1 if held_out and not sampler.cached else sampler.moments_per_second
        segments, run = (self.split.held_out, 1) if held_out else (self.split.train, sampler.run)
        return inputs.task.training_moments(self.store, self.split, segments, rate, sampler.quiet, run)

    def _extract(self, network: Network, deadline: float) -> tuple[HeldOutSet, Cached | None]:
        """The training footage too, if the recipe caches it."""
        names = {"held-out": True} | ({"train": False} if self.recipe.sampler.cached else {})
        for name in names:  # once steps have begun, they must go on with the same features
            Cache.verify(self.work / name, required=(self.work / job.CHECKPOINT).exists())
        parts = [
            Extraction(self._moments(held_out), self.work / name, self.recipe, self.request.seed, held_out)
            for name, held_out in names.items()
        ]
        held, *cached = fill(parts, network, self.device, deadline, self.work)
        if cached and (share := parts[1].share_done) < 1:
            note(f"There was time and disk to extract {share:.0%} of the footage, spread over all of it.")
        return HeldOutSet(held, self.recipe, self.device), cached[0] if cached else None

    def _loader(
        self, network: Network, cached: Cached | None, distributed: Distributed = SINGLE_PROCESS
    ) -> Loader | None:
        """None if the footage has no two moments that are known to differ."""
        means, apart = (self.recipe, network, self.device, self.request.seed, distributed), self.recipe.sampler.apart
        if cached:
            return CachedLoader(cached, *means) if cached.has_contrast(apart) else None
        varied = len({segment.file for segment in self.split.train}) > 1 or seconds_of(self.split.train) > 3 * apart
        return StoreLoader(self._moments(held_out=False), *means) if varied else None

    def _fit_spare_heads(
        self, network: Network, cached: Cached, held_out: HeldOutSet, steps: int, seconds: float
    ) -> list[tuple[dict[str, Tensor], Calibration]]:
        """All folds or none. A second is kept for saving."""
        spares, steps = [], min(max(steps // 2, folds.FEWEST_STEPS), folds.MOST_STEPS)
        for fold in range(folds.FOLDS):
            torch.manual_seed(self.request.seed + fold)
            spare = folds.with_new_heads(network)
            loader = self._loader(spare, folds.without_fold(cached, self.split, fold))
            if loader is None:
                return []
            checkpoint = Checkpoint(None, spare, make_optimiser(spare, self.recipe.schedule))
            budget = Budget((seconds - 1) / folds.FOLDS, steps, to_finish=0)
            Loop(checkpoint, self.recipe, loader, None, budget, self.request.seed, quiet=True).run()
            if checkpoint.position.step < folds.FEWEST_STEPS:
                return []
            spares.append((folds.heads_of(spare), calibrate(held_out.score(spare))))
        return spares

    def _announce(self) -> None:
        split, steps, seconds = self.split, self.request.steps, self._seconds
        if not split.train:
            return
        limit = count(steps, "step") if steps else f"{self.recipe.schedule.epochs:g} epochs"
        limit = limit if math.isinf(seconds) else f"{spell_duration(seconds)} at most"
        held = f"{spell_duration(seconds_of(split.held_out))} held out by {split.by}"
        footage = f"{spell_duration(seconds_of(split.train))} of footage, {held if split.held_out else 'none held out'}"
        others = f" and {count(self.distributed.size - 1, 'more device')}" if self.distributed.size > 1 else ""
        note(f"Training `{self.recipe.name}` on {footage}: {limit} on {self.device}{others}.")
