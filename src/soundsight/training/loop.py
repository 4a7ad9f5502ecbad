"""The one training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import fmean

import torch

from soundsight.models.card import Point
from soundsight.models.devices import fast_precision
from soundsight.models.network import Network
from soundsight.progress import count, note, track
from soundsight.training.batch import Batch, step_generator
from soundsight.training.budget import Budget
from soundsight.training.checkpoint import Checkpoint
from soundsight.training.feeds import Feed
from soundsight.training.held_out import HeldOutSet
from soundsight.training.ranks import ALONE, Ranks
from soundsight.training.recipe import Recipe, Schedule
from soundsight.training.step import Loss

_EVALUATIONS = 12
_SECONDS_BETWEEN_CHECKPOINTS = 30
_PAIRS_TO_PROBE = 2
_NOT_FINITE = "Training stops with the best weights before it. Lower schedule.learning_rate in the recipe."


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
        feed: Feed,
        held_out: HeldOutSet | None,
        budget: Budget,
        seed: int,
        ranks: Ranks = ALONE,
        quiet: bool = False,
    ) -> None:
        self._checkpoint, self._network, self._position = checkpoint, checkpoint.network, checkpoint.position
        self._recipe, self._feed, self._held_out, self._budget, self._seed = recipe, feed, held_out, budget, seed
        schedule = recipe.schedule
        self._steps = budget.steps or max(
            round(schedule.epochs * feed.moments / feed.batch_size), schedule.fewest_steps
        )
        ranks.require_batch(feed.batch_size)
        self._ranks, self._quiet = ranks, quiet
        self._loss = ranks.averaging_gradients(Loss(self._network, recipe.objective, ranks))
        self._losses: list[float] = []
        self._probe: tuple[torch.Tensor, torch.Tensor] | None = None  # a few pictures and sounds of the latest batch
        self._evaluation_seconds = self._batch_seconds = 0.0

    def run(self) -> None:
        position = self._position
        if not position.history:
            self._evaluate()
        done, saved = self._progress(position.step), time.monotonic()
        with closing(self._feed.batches(position.step)) as batches, track("Training", 1 - done) as advance:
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
            passes = count(round(position.step * self._feed.batch_size / self._feed.moments), "time")
            note(f"Done before the time is up: the model has seen the footage {passes}, and more would memorise it.")
        self._network.load_state_dict(self._checkpoint.best, strict=False)  # the frozen trunks are not in it

    def _save(self) -> None:
        self._position.seconds = self._budget.spent
        self._checkpoint.save()

    def _progress(self, step: float) -> float:
        """From 0 to 1, by steps or by the clock, whichever is ahead."""
        reserve = 2 * self._evaluation_seconds + self._batch_seconds
        since = self._position.first_step_at or 0.0
        by_clock = self._ranks.from_leader(lambda: self._budget.share_of_time(since, reserve))
        return min(max(step / self._steps, by_clock), 1.0)

    def _can_afford_evaluation(self) -> bool:
        return self._evaluation_seconds * len(self._position.history) < 0.15 * self._budget.seconds

    def _step(self, batches: Iterator[Batch]) -> bool:
        """Returns False, and leaves the weights alone, if the loss, a gradient or a statistic is not finite."""
        optimiser, step = self._checkpoint.optimiser, self._position.step
        torch.manual_seed(int(step_generator(self._seed, step).integers(2**63)) + self._ranks.rank)
        self._network.train()
        optimiser.zero_grad()
        feed, losses, progress = self._feed, list[float](), self._progress(step + 0.5)
        # On a CPU one of the paper's steps takes minutes, so the clock may cut the last one short.
        while len(losses) < feed.batches_per_step and not (losses and self._progress(0) == 1):
            started = time.monotonic()
            batch = next(batches)
            self._position.waiting += time.monotonic() - started
            loss = self._loss(batch := feed.finish(batch), progress)
            self._probe = batch.pictures[:_PAIRS_TO_PROBE], batch.sounds[:_PAIRS_TO_PROBE]
            (loss / feed.batches_per_step).backward()
            losses.append(loss.item())
            self._batch_seconds = time.monotonic() - started
        gradients = [parameter.grad for parameter in self._network.parameters() if parameter.grad is not None]
        # Batch norm gives a finite output even where its variance overflows.
        statistics = [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]
        size = torch.nn.utils.get_total_norm(gradients + statistics)
        if not (math.isfinite(total := sum(losses) / len(losses)) and size.isfinite()):
            return False
        for group in optimiser.param_groups:
            group["lr"] = self._recipe.schedule.rate(progress, step * feed.batch_size / feed.moments)
        optimiser.step()
        self._losses.append(total)
        self._position.step += 1
        return True

    def _evaluate(self) -> None:
        position, started = self._position, time.monotonic()
        held_out = self._held_out
        pairs = held_out.score(self._network, 0.04 * self._budget.seconds) if held_out and held_out.usable else None
        auc, separation = (pairs.auc, pairs.separation) if pairs else (None, None)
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
