"""The one training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor, nn

from soundsight.models.card import Point
from soundsight.models.devices import fast_precision
from soundsight.models.network import EncoderOutput, Network
from soundsight.progress import count, note, track
from soundsight.training.distributed import SINGLE_PROCESS, Distributed
from soundsight.training.held_out import HeldOutSet
from soundsight.training.job import Checkpoint
from soundsight.training.loaders import Batch, Loader, step_generator
from soundsight.training.losses import Objective
from soundsight.training.recipe import Recipe, Schedule

_EVALUATIONS = 12
_SECONDS_BETWEEN_CHECKPOINTS = 30
_PAIRS_TO_PROBE = 2
_NOT_FINITE = "Training stops with the best weights before it. Lower schedule.learning_rate in the recipe."


@dataclass
class Budget:
    seconds: float = math.inf  # for the whole stage, extraction and saving included
    steps: int | None = None  # exactly this many, whatever the recipe would take
    to_finish: float = 2.0  # seconds kept for calibrating and saving
    started: float = field(default_factory=lambda: time.monotonic())

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    def share_of_time(self, since: float, reserve: float) -> float:
        """How much of the time from `since` until `reserve` seconds before the end has gone."""
        available = self.seconds - self.to_finish - reserve - since
        return (self.spent - since) / available if available > 0 else 1.0


class Loss(nn.Module):
    """Each process scores its own pictures against every process's sounds, and all compute the whole batch's loss.

    Only sounds, embeddings and scores travel. The cells, which are far larger, stay where they are.
    """

    def __init__(self, network: Network, objective: Objective, distributed: Distributed) -> None:
        super().__init__()
        self.network, self._objective, self._ranks = network, objective, distributed

    def forward(self, batch: Batch, progress: float) -> Tensor:
        network, gather = self.network, self._ranks.gather
        with fast_precision(batch.sounds.device):
            with self._ranks.sharing_statistics():
                pictures, sounds = network.picture.encode(batch.pictures), network.sound.encode(batch.sounds)
            sounds = sounds.map(gather)
            scores = gather(network.scorer(pictures, sounds).float())
            return self._objective(scores, EncoderOutput(gather(pictures.embedding)), sounds, batch.differ, progress)


def make_optimiser(network: Network, schedule: Schedule) -> torch.optim.Optimizer:
    kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return kind(learned, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)


class Loop:
    """Trains `checkpoint.network` from where the checkpoint is, and leaves it with the best weights found."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        recipe: Recipe,
        loader: Loader,
        held_out: HeldOutSet | None,
        budget: Budget,
        seed: int,
        distributed: Distributed = SINGLE_PROCESS,
        quiet: bool = False,
    ) -> None:
        self._checkpoint, self._network, self._position = checkpoint, checkpoint.network, checkpoint.position
        self._recipe, self._loader, self._held_out, self._budget, self._seed = recipe, loader, held_out, budget, seed
        schedule = recipe.schedule
        self._steps = budget.steps or max(
            round(schedule.epochs * loader.moments / loader.batch_size), schedule.fewest_steps
        )
        distributed.require_batch(loader.batch_size)
        self._ranks, self._quiet = distributed, quiet
        self._loss = distributed.averaging_gradients(Loss(self._network, recipe.objective, distributed))
        self._losses: list[float] = []
        self._probe: tuple[torch.Tensor, torch.Tensor] | None = None  # a few pictures and sounds of the latest batch
        self._evaluation_seconds = self._batch_seconds = 0.0

    def run(self) -> None:
        position = self._position
        if not position.history:
            self._evaluate()
        done, saved = self._progress(position.step), time.monotonic()
        with closing(self._loader.batches(position.step)) as batches, track("Training", 1 - done) as advance:
            while done < 1:
                started = time.monotonic()
                if not self._step(batches):
                    note(f"The loss is not finite at step {position.step + 1}. {_NOT_FINITE}")
                    break
                position.stepping += time.monotonic() - started
                before, done = done, self._progress(position.step)
                advance(done - before)
                if int(done * _EVALUATIONS) > int(before * _EVALUATIONS) and self._can_afford_evaluation():
                    self._evaluate()
                if time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    saved = time.monotonic()
        if done == 1:
            if position.history[-1].step < position.step:
                self._evaluate()
            self._save()  # calibration and the spare heads are still to come
        if position.step == self._steps and not self._budget.steps and math.isfinite(self._budget.seconds):
            passes = count(round(position.step * self._loader.batch_size / self._loader.moments), "time")
            note(f"Done before the time is up: the model has seen the footage {passes}, and more would memorise it.")
        self._network.load_state_dict(self._checkpoint.best, strict=False)  # the frozen trunks are not in it

    def _save(self) -> None:
        self._position.seconds = self._budget.spent
        self._checkpoint.save()

    def _progress(self, step: float) -> float:
        """From 0 to 1, by steps or by the clock, whichever is ahead."""
        reserve = 2 * self._evaluation_seconds + self._batch_seconds
        since = self._position.first_step_at or 0.0
        by_clock = self._ranks.from_main(lambda: self._budget.share_of_time(since, reserve))
        return min(max(step / self._steps, by_clock), 1.0)

    def _can_afford_evaluation(self) -> bool:
        return self._evaluation_seconds * len(self._position.history) < 0.15 * self._budget.seconds

    def _step(self, batches: Iterator[Batch]) -> bool:
        """Returns False, and leaves the weights alone, if the loss, a gradient or a statistic is not finite."""
        optimiser, step = self._checkpoint.optimiser, self._position.step
        torch.manual_seed(int(step_generator(self._seed, step).integers(2**63)) + self._ranks.rank)
        self._network.train()
        optimiser.zero_grad()
        loader, losses, progress = self._loader, list[float](), self._progress(step + 0.5)
        # On a CPU one of the paper's steps takes minutes, so the clock may cut the last one short.
        while len(losses) < loader.batches_per_step and not (losses and self._progress(0) == 1):
            started = time.monotonic()
            batch = next(batches)
            self._position.waiting += time.monotonic() - started
            loss = self._loss(batch := loader.finish(batch), progress)
            self._probe = batch.pictures[:_PAIRS_TO_PROBE], batch.sounds[:_PAIRS_TO_PROBE]
            (loss / loader.batches_per_step).backward()
            losses.append(loss.item())
            self._batch_seconds = time.monotonic() - started
        gradients = [parameter.grad for parameter in self._network.parameters() if parameter.grad is not None]
        # Batch norm gives a finite output even where its variance overflows.
        statistics = [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]
        size = torch.nn.utils.get_total_norm(gradients + statistics)
        if not (math.isfinite(total := sum(losses) / len(losses)) and size.isfinite()):
            return False
        for group in optimiser.param_groups:
            group["lr"] = self._recipe.schedule.rate(progress, step * loader.batch_size / loader.moments)
        optimiser.step()
        self._losses.append(total)
        self._position.step += 1
        return True

    def _evaluate(self) -> None:
        position, started = self._position, time.monotonic()
        held_out = self._held_out
        pairs = held_out.score(self._network, 0.04 * self._budget.seconds) if held_out and held_out.usable else None
        # Checkpoints are compared by separation. The AUC stops rising once only lookalike videos are confused.
        auc, separation = (pairs.auc()[0], pairs.separation) if pairs else (None, None)
        is_finite = self._gives_finite_codes() and math.isfinite(separation or 0)
        if not is_finite:
            auc = separation = None
        loss = fmean(self._losses) if self._losses else None
        self._losses.clear()
        point = Point(step=position.step, seconds=self._budget.spent, loss=loss, auc=auc, separation=separation)
        position.history.append(point)
        top = max((point.separation for point in position.history if point.separation is not None), default=0.0)
        is_better = separation is None or separation >= top - self._recipe.schedule.slack * abs(top)
        if (is_finite and is_better) or not position.step:
            position.best_step = position.step
            self._checkpoint.best = self._network.learned_state()
        if loss is not None and not self._quiet:
            scores = "" if auc is None else f"  held-out AVC AUC {auc:.3f} (chance .500), separation {separation:.2f}"
            note(f"step {position.step:>6}  {self._budget.spent:5.0f} s  loss {loss:.3f}{scores}")
        self._evaluation_seconds = time.monotonic() - started

    def _gives_finite_codes(self) -> bool:
        """The latest step may have spoiled the weights, which its own loss could not show."""
        if self._probe is None:
            return True
        network, (pictures, sounds) = self._network.eval(), self._probe
        with torch.no_grad(), fast_precision(sounds.device):
            codes = network.picture.encode(pictures), network.sound.encode(sounds)
        return all(code.embedding.isfinite().all() for code in codes)
