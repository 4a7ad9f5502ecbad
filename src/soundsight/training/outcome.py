"""What training came to, as the saved model will tell it."""

import math
from statistics import median

from soundsight.models.card import Calibration, Card, HeldOut, TrainingRecord, Verdict
from soundsight.progress import note
from soundsight.training import job
from soundsight.training.checkpoint import Position
from soundsight.training.recipe import Recipe
from soundsight.training.split import Split, seconds_of

_FEWEST_SECONDS, _FEWEST_HELD_OUT_SEGMENTS = 120, 5  # with less, finding nothing says nothing about the footage
_FEWEST_STEPS = 50
_STRETCHES_TO_RECALIBRATE = 8
_LEAST_GAIN = 0.02  # over chance and the margin: the best of a dozen checkpoints is a little lucky
_ONE_SIDED_95 = 1.645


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
    share = min(2 * (scores.auc - scores.margin - 0.5), 0.75) if scores and verdict == "learned" else 0.0
    if recipe.architecture.inputs.events:
        share = 0.0  # its embedding says when a hit comes, and not what it sounds like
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
