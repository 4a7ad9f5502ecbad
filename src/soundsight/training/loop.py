"""The training loop that every recipe uses: it takes steps, evaluates and saves checkpoints within a budget."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor, nn

from soundsight.models.card import Point
from soundsight.models.devices import fast_precision, seed_generators
from soundsight.models.network import EncoderOutput, Network
from soundsight.progress import count, note, track
from soundsight.training.curves import Curves
from soundsight.training.distributed import Distributed
from soundsight.training.held_out import HeldOutSet
from soundsight.training.job import Checkpoint
from soundsight.training.loaders import Batch, Loader, step_generator
from soundsight.training.losses import Objective
from soundsight.training.recipe import Schedule

_EVALUATIONS = 12
_SECONDS_BETWEEN_CHECKPOINTS = 30
_PAIRS_TO_PROBE = 2
_NOT_FINITE = "Training stops and keeps the best weights so far. Lower schedule.learning_rate in the recipe."


@dataclass
class Budget:
    """How long training may go on, by the clock or by steps.

    Attributes:
        seconds: The time allowed for the whole job, extraction and saving included.
        steps: The exact number of steps to take, or None to follow the recipe.
        saving_seconds: The time kept back for calibrating and saving.
        started: The value of `time.monotonic()` at which the job began.
    """

    seconds: float = math.inf
    steps: int | None = None
    saving_seconds: float = 2.0
    started: float = field(default_factory=lambda: time.monotonic())

    @property
    def spent(self) -> float:
        """The seconds since the job began."""
        return time.monotonic() - self.started

    def share_of_time(self, since: float, reserve: float) -> float:
        """Return the fraction that has passed of the time from `since` to `reserve` seconds before the end."""
        available = self.seconds - self.saving_seconds - reserve - since
        return (self.spent - since) / available if available > 0 else 1.0


class Loss(nn.Module):
    """The network and its loss as one module, so that both can be run data-parallel.

    Each process scores its own pictures against every process's sounds, and all compute the whole batch's loss. Only
    sounds, embeddings and scores are exchanged. The pictures' cells, which are far larger, are not.
    """

    def __init__(self, network: Network, objective: Objective, distributed: Distributed) -> None:
        super().__init__()
        self.network, self._objective, self._distributed = network, objective, distributed

    def forward(self, batch: Batch, progress: float) -> Tensor:
        """Return the scalar loss of `batch`, when the fraction `progress` of training is done."""
        network, gather = self.network, self._distributed.gather
        with fast_precision(batch.sounds.device):
            with self._distributed.sync_batch_norm():
                pictures, sounds = network.picture.encode(batch.pictures), network.sound.encode(batch.sounds)
            sounds = sounds.map(gather)
            scores = gather(network.scorer(pictures, sounds).float())
            return self._objective(scores, EncoderOutput(gather(pictures.embedding)), sounds, batch.negatives, progress)


def make_optimiser(network: Network, schedule: Schedule) -> torch.optim.Optimizer:
    """Return the optimiser that `schedule` asks for, over the parameters that are not frozen."""
    kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return kind(learned, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)


class Loop:
    """Trains the network of a checkpoint, from the step that the checkpoint has reached.

    Args:
        checkpoint: The network, its optimiser and the state so far.
        loader: Gives the batches, and also the recipe, the seed and the processes to train with.
        held_out: The set on which the best weights are chosen. Without one, the last finite weights are kept.
        budget: When to stop.
        quiet: Whether to leave out the log line for each evaluation.
        curves: Where to write the history after each evaluation, if anywhere.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        loader: Loader,
        held_out: HeldOutSet | None,
        budget: Budget,
        quiet: bool = False,
        curves: Curves | None = None,
    ) -> None:
        self._checkpoint, self._network, self._state = checkpoint, checkpoint.network, checkpoint.state
        self._loader, self._held_out, self._budget, self._quiet = loader, held_out, budget, quiet
        self._curves = curves
        self._schedule, self._distributed = loader.recipe.schedule, loader.distributed
        steps_of_epochs = round(self._schedule.epochs * loader.moments / loader.batch_size)
        self._steps = budget.steps or max(steps_of_epochs, self._schedule.fewest_steps)
        self._distributed.require_batch(loader.batch_size)
        self._loss = self._distributed.data_parallel(Loss(self._network, loader.recipe.objective, self._distributed))
        self._losses: list[float] = []
        self._probe: tuple[torch.Tensor, torch.Tensor] | None = None  # a few pictures and sounds of the latest batch
        self._evaluation_seconds = self._batch_seconds = 0.0

    def run(self) -> None:
        """Train until the budget is spent or the loss is not finite.

        The network is left with its last weights, and the checkpoint holds the best. If the last are not finite or
        cannot be scored, the network gets the best as well.
        """
        state = self._state
        if not state.history:
            self._evaluate()
        done, saved = self._progress(state.step), time.monotonic()
        with closing(self._loader.batches(state.step)) as batches, track("Training", 1 - done) as advance:
            while done < 1:
                started = time.monotonic()
                if not self._step(batches):
                    note(f"The loss is not finite at step {state.step + 1}. {_NOT_FINITE}")
                    break
                state.stepping += time.monotonic() - started
                before, done = done, self._progress(state.step)
                advance(done - before)
                if int(done * _EVALUATIONS) > int(before * _EVALUATIONS) and self._can_afford_evaluation():
                    self._evaluate()
                if time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    saved = time.monotonic()
        if done == 1:
            if state.history[-1].step < state.step:
                self._evaluate()
            self._save()  # calibration and the cross-validation heads are still to come
        if state.step == self._steps and not self._budget.steps and math.isfinite(self._budget.seconds):
            passes = count(round(state.step * self._loader.batch_size / self._loader.moments), "time")
            note(f"Done before the time is up: the model has seen the footage {passes}, and more would memorise it.")
        if done < 1 or state.history[-1].separation is None:
            self._network.load_state_dict(self._checkpoint.best, strict=False)  # the frozen trunks are not in it

    def _save(self) -> None:
        self._state.seconds = self._budget.spent
        self._checkpoint.save()

    def _progress(self, step: float) -> float:
        """Return the fraction of training that is done, by steps or by the clock, whichever is further on."""
        reserve = 2 * self._evaluation_seconds + self._batch_seconds
        since = self._state.first_step_at or 0.0
        by_clock = self._distributed.from_main(lambda: self._budget.share_of_time(since, reserve))
        return min(max(step / self._steps, by_clock), 1.0)

    def _can_afford_evaluation(self) -> bool:
        return self._evaluation_seconds * len(self._state.history) < 0.15 * self._budget.seconds

    def _step(self, batches: Iterator[Batch]) -> bool:
        """Take one step. If the loss, a gradient or a buffer is not finite, leave the weights and return False."""
        optimiser, step = self._checkpoint.optimiser, self._state.step
        seed = int(step_generator(self._loader.seed, step).integers(2**63)) + self._distributed.rank
        seed_generators(seed, self._loader.device)
        self._network.train()
        optimiser.zero_grad()
        loader, losses, progress = self._loader, list[float](), self._progress(step + 0.5)
        # On a CPU one of the paper's steps takes minutes, so the clock may cut the last one short.
        while len(losses) < loader.batches_per_step and not (losses and self._progress(0) == 1):
            started = time.monotonic()
            batch = next(batches)
            self._state.waiting += time.monotonic() - started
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
            group["lr"] = self._schedule.rate(progress, step * loader.batch_size / loader.moments)
        optimiser.step()
        self._losses.append(total)
        self._state.step += 1
        return True

    def _evaluate(self) -> None:
        """Add the held-out scores to the history, and keep the current weights if they are the best so far."""
        state, started = self._state, time.monotonic()
        held_out = self._held_out
        pairs = held_out.score(self._network, 0.04 * self._budget.seconds) if held_out and held_out.usable else None
        # Checkpoints are compared by separation. The AUC stops rising once only lookalike videos are confused.
        auc, separation = (pairs.auc()[0], pairs.separation) if pairs else (None, None)
        is_finite = self._outputs_are_finite() and math.isfinite(separation or 0)
        if not is_finite:
            auc = separation = None
        loss = fmean(self._losses) if self._losses else None
        self._losses.clear()
        point = Point(step=state.step, seconds=self._budget.spent, loss=loss, auc=auc, separation=separation)
        state.history.append(point)
        if self._curves:
            self._curves.update(state.history)
        top = max((point.separation for point in state.history if point.separation is not None), default=0.0)
        is_better = separation is None or separation >= top - self._schedule.slack * abs(top)
        if (is_finite and is_better) or not state.step:
            state.best_step = state.step
            self._checkpoint.best = self._network.learned_state()
        if loss is not None and not self._quiet:
            scores = "" if auc is None else f"  held-out AVC AUC {auc:.3f} (chance .500), separation {separation:.2f}"
            note(f"step {state.step:>6}  {self._budget.spent:5.0f} s  loss {loss:.3f}{scores}")
        self._evaluation_seconds = time.monotonic() - started

    def _outputs_are_finite(self) -> bool:
        """Return whether the latest step left usable weights, which its own loss could not show."""
        if self._probe is None:
            return True
        network, (pictures, sounds) = self._network.eval(), self._probe
        with torch.no_grad(), fast_precision(sounds.device):
            outputs = network.picture.encode(pictures), network.sound.encode(sounds)
        return all(output.embedding.isfinite().all() for output in outputs)
