"""Scoring a network on footage that it never trained on."""

import math
import time
from statistics import median

import numpy as np
import torch

from soundsight.data.split import Split, seconds_of
from soundsight.metrics import Floats, PairScores
from soundsight.models.card import Bin, Calibration, Card, HeldOut, TrainingRecord, Verdict
from soundsight.models.devices import fast_precision
from soundsight.models.network import Network, join
from soundsight.progress import note
from soundsight.training import job
from soundsight.training.cache import Cached, differ
from soundsight.training.job import Position
from soundsight.training.recipe import Recipe

_BINS = 10
_PRIOR = 0.05  # for a gentle slope and no ceiling, where the videos are few
_LOWEST_CEILING = 0.65


_FEWEST_SECONDS, _FEWEST_HELD_OUT_SEGMENTS = 120, 5  # with less, finding nothing says nothing about the footage
_FEWEST_STEPS = 50
_STRETCHES_TO_RECALIBRATE = 8
_LEAST_GAIN = 0.02  # over chance and the margin: the best of a dozen checkpoints is a little lucky
_ONE_SIDED_95 = 1.645


class HeldOutSet:
    def __init__(self, cached: Cached, recipe: Recipe, device: torch.device) -> None:
        self._cached, self._device = cached, device
        self._batch_size, self._sized = recipe.architecture.inputs.task.batch_size(device.type), False
        self._differ = differ(cached.rows, cached.rows, recipe.sampler.apart).numpy()
        self._stretches = files = cached.rows["file"]
        within = self._differ & (files[:, None] == files)
        if len(np.unique(files)) < recipe.architecture.inputs.task.videos_for_negatives_across and within.any():
            self._differ, self._stretches = within, cached.rows["segment"]
        self.usable = bool(self._differ.any())

    def score(self, network: Network, seconds: float = math.inf) -> PairScores:
        """The first call settles how many moments are scored from then on: as many as `seconds` allow."""
        deadline = math.inf if self._sized else time.monotonic() + seconds
        count, self._sized = len(self._differ), True
        network.eval()
        with torch.no_grad():
            seen, heard = [], []
            for some in np.split(np.arange(count), range(self._batch_size, count, self._batch_size)):
                pictures, sounds = (part.to(self._device) for part in self._cached.take(some))
                with fast_precision(self._device):
                    seen.append(network.picture.encode(pictures).map(torch.Tensor.float))
                    heard.append(network.sound.encode(sounds).map(torch.Tensor.float))
                scored = self._differ[: some[-1] + 1, : some[-1] + 1]
                if time.monotonic() > deadline and scored.any():
                    self._differ = scored
                    break
            all_heard = join(heard)
            scores = torch.cat([network.scorer(code, all_heard) for code in seen]).cpu().numpy()
        return PairScores.of_matrix(scores, self._differ, self._stretches[: len(scores)])


def calibrate(pairs: PairScores) -> Calibration:
    """Logistic regression with a ceiling, with own and other pairs weighing the same."""
    from scipy.optimize import minimize
    from scipy.special import expit

    others = np.quantile(pairs.negatives, (np.arange(2000) + 0.5) / 2000)
    centre, spread = float(others.mean()), float(np.concatenate([pairs.positives, others]).std()) or 1.0
    own, others = (pairs.positives.astype(float) - centre) / spread, (others - centre) / spread
    prior = _PRIOR / pairs.group_count

    def loss(line: Floats) -> float:
        slope, bias, ceiling = line
        for_own, for_others = (ceiling * expit(slope * scores + bias) for scores in (own, others))
        likelihood = np.log(for_own + 1e-9).mean() + np.log(1 - for_others + 1e-9).mean()
        return prior * (slope**2 - 10 * np.log(ceiling)) - likelihood

    slope, bias, ceiling = minimize(loss, (1.0, 0.0, 0.9), bounds=[(1e-3, None), (None, None), (_LOWEST_CEILING, 1)]).x
    return Calibration(scale=slope / spread, bias=bias - slope * centre / spread, ceiling=ceiling)


def summarise_held_out(pairs: PairScores, calibration: Calibration) -> HeldOut:
    auc, margin = pairs.auc()
    return HeldOut(
        auc=auc,
        margin=margin,
        accuracy=pairs.accuracy(calibration.threshold)[0],
        moments=len(pairs.positives),
        stretches=pairs.group_count,
        reliability=_reliability(pairs, calibration),
    )


def _reliability(pairs: PairScores, calibration: Calibration) -> tuple[Bin, ...]:
    sizes = [len(pairs.positives), len(pairs.negatives)]
    predicted = calibration(torch.from_numpy(np.concatenate([pairs.positives, pairs.negatives]))).numpy()
    weights, truth = np.repeat(0.5 / np.array(sizes), sizes), np.repeat([1, 0], sizes)
    sums = (np.histogram(predicted, _BINS, (0, 1), weights=weights * part)[0] for part in (1, predicted, truth))
    return tuple(
        Bin(predicted=said / share, observed=true / share, share=share)
        for share, said, true in zip(*sums, strict=True)
        if share > 1e-9
    )


def make_card(
    recipe: Recipe,
    request: job.Request,
    split: Split,
    position: Position,
    calibration: Calibration,
    scores: HeldOut | None,
) -> Card:
    verdict = _verdict(scores, split, position.step)
    record = TrainingRecord(
        settings={"request": request.model_dump(), "recipe": recipe.model_dump(mode="json", exclude={"architecture"})},
        footage=job.footage_digest(split.videos),
        verdict=verdict,
        split=split.by,
        trained_seconds=seconds_of(split.train),
        held_out_seconds=seconds_of(split.held_out),
        frame_rate=median([video.frame_count / video.duration for video in split.videos] or [0]) or None,
        held_out=scores,
        steps=position.step,
        best_step=position.best_step,
        waiting=position.waiting / position.stepping if position.stepping else 0.0,
        history=tuple(position.history),
    )
    # The embedding counts for as much as it has shown that it knows, and never for all.
    share = 2 * (scores.auc - scores.margin - 0.5) if scores and verdict == "learned" else 0.0
    share = min(share, recipe.architecture.inputs.task.most_embedding_share)
    return Card(architecture=recipe.architecture, calibration=calibration, embedding_share=share, training=record)


def _verdict(scores: HeldOut | None, split: Split, steps: int) -> Verdict:
    if scores:
        # A few stretches may all be lucky and so agree. By chance each one's AUC is uniform, with variance 1/12.
        luck = _ONE_SIDED_95 * math.sqrt(1 / (12 * scores.stretches))
        if scores.auc - max(scores.margin, luck) > 0.5 + _LEAST_GAIN:
            return "learned"
    if len(split.held_out) < _FEWEST_HELD_OUT_SEGMENTS or seconds_of(split.train) < _FEWEST_SECONDS:
        return "too little footage"
    return "too little time" if steps < _FEWEST_STEPS else "nothing learned"


def inherit(adapted: Card, start: Card) -> Card:
    """Where the new footage is too little to judge by, what was known of the model that it started from stands."""
    verdict, scores = adapted.training.verdict, adapted.training.held_out
    proven = verdict == "learned" and scores is not None and scores.stretches >= _STRETCHES_TO_RECALIBRATE
    if start.training.verdict != "learned" or proven or verdict == "nothing learned":
        return adapted
    note("There is too little held-out evidence to judge the adapted model. It keeps the first one's calibration.")
    training = adapted.training.model_copy(update={"verdict": "learned", "held_out": None})
    kept = {"calibration": start.calibration, "embedding_share": start.embedding_share, "training": training}
    return adapted.model_copy(update=kept)
