"""`sync`: measuring by how much a video's sound lags its picture.

Each onset has a curve of how well it fits the picture at each lag (see `lag_curves`). A lag is reported only if its
peak stands above chance, and above every other lag's, including those far outside the range that was asked for.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from soundsight.analysis.lag_curves import STEP, LagCurves, Scores, lag_curves
from soundsight.analysis.reading import decoded, open_clip, require_picture_and_sound
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip
from soundsight.media.types import Times
from soundsight.models.devices import taking_turns
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model, load
from soundsight.models.tasks import Mask
from soundsight.progress import count, note

WIDEST = 30.0  # the largest `within`, in seconds
_SURE = 0.8  # the least confidence at which an offset is reported

# These were chosen on real impacts and generated scenes, to answer often and seldom wrongly.
_MOTION_WEIGHT = 0.25  # against 1 for the model
_LARGEST_SCORE = 3.0  # scores saturate here, so that one violent moment cannot decide
_FEWEST_SOUNDS = 2.5  # in total weight
_SAME_PEAK = 0.13  # seconds from the best lag within which another is no rival
_HANDICAP = 0.85  # scales the best lag's scores, since a movement may have other sharp moments than its contact
_PRIOR_VARIANCE = 3.0  # added to that of a lead, so that a tiny but steady lead counts for nothing
_SHARPNESS = 6.0  # turns a lead, in standard errors, into a confidence
_CLEAR_PEAK = 3.3  # standard errors above chance
_LEAST_OVERLAP = 0.6  # the share of the sounds that must be in view at two lags for the others to be left out
_ABRUPT_STOP = 0.27  # a mean score for slowing that a smooth swing does not reach
_AROUND_STOP = (-0.06, 0.02)  # seconds: a frame either way from the middle of the frame in which the motion stops


class LagEstimate(NamedTuple):
    """The best lag in seconds by one method, and the confidence in it."""

    offset: float | None  # the best lag, however doubtful; None if there was nothing to compare
    confidence: float


@dataclass(frozen=True)
class Sync:
    """The measured offset between a video's sound and its picture.

    Attributes:
        offset: The seconds by which the sound is late, negative if it is early, or None if it cannot be told.
        confidence: How clearly the best offset beats chance and every other lag, from 0 to 1.
        onsets: How many sound onsets were compared with the picture.
        by_model: The estimate from the model alone, or None if no model was used.
        by_correlation: The estimate from cross-correlating motion with the onsets alone.
        reason: Why the offset cannot be told, or None if it can.
    """

    offset: float | None
    confidence: float
    onsets: int
    by_model: LagEstimate | None
    by_correlation: LagEstimate
    reason: str | None = None

    def as_json(self) -> dict[str, object]:
        """Return the whole result as plain values."""
        parts = {"model": self.by_model, "correlation": self.by_correlation}
        each = {name: part and part._asdict() for name, part in parts.items()}
        answer = {"offset": self.offset, "confidence": self.confidence, "reason": self.reason}
        return {**answer, "onsets": self.onsets, **each}

    def summary(self) -> str:
        """Return a few lines that explain the result to a user."""
        evidence = f"confidence {self.confidence:.2f}, from {count(self.onsets, 'onset')}"
        if self.offset is None:
            answer = f"Cannot tell ({evidence}). {self.reason}"
        else:
            when = "late" if self.offset >= 0 else "early"
            answer = f"The sound is {abs(self.offset):.3f} s {when} ({evidence}). To cancel it: offset {self.offset:g}"
        parts = {"The model": self.by_model, "Cross-correlation": self.by_correlation}
        alone = [(name, *part) for name, part in parts.items() if part and part.offset is not None]
        lines = [f"{name} alone: {lag:+.3f} s (confidence {sure:.2f})" for name, lag, sure in alone]
        return "\n".join([answer, *lines])


@taking_turns()
def sync(
    video: PathLike | Clip,
    model: PathLike | Model | None = None,
    *,
    sound: PathLike | None = None,
    track: int | None = None,
    channel: int | None = None,
    fps: float | None = None,
    within: float = 1.0,
    device: str = "auto",
) -> Sync:
    """Measure by how much a video's sound lags its picture. It needs several impacts in view, in an uneven rhythm.

    Args:
        video: A video file or a clip from `read`.
        model: A `contact` model or its folder. Without one, cross-correlation is used alone.
        sound: A file whose sound replaces the video's own.
        track: The one sound track to use, as for `read`.
        channel: The one sound channel to use, as for `read`.
        fps: The frame rate, as for `read`.
        within: The largest offset to consider, in seconds either way.
        device: A torch device such as "cpu" or "cuda", or "auto".

    Returns:
        The offset and its confidence, or the reason why there is none. Pass the offset to `read`, `locate` or
        `embed` to cancel it.

    Raises:
        SoundsightError: If there is no picture or no sound, or `within` is not above 0 and at most 30.
    """
    if not 0 < within <= WIDEST:
        raise SoundsightError(f"--within is {within:g}. Give seconds above 0, and {WIDEST:g} at most.")
    clip = open_clip(video, sound, channel, fps=fps, track=track)
    require_picture_and_sound(clip, clip)
    timing_model = None if model is None else _if_it_knows_timing(load(model, device), clip)
    inputs = timing_model.inputs if timing_model else Inputs(events=True, picture_size=128)
    with decoded(clip, inputs.task.sampling()) as recording:
        return sync_from_curves(lag_curves(recording, recording, timing_model, within), within)


def sync_from_curves(curves: LagCurves, within: float) -> Sync:
    """Combine the curves of all the onsets into one answer of at most `within` seconds either way."""
    motion = (curves.slowing + curves.turning) / 2
    best, reason = _estimate(motion, curves, within)
    by_correlation, by_model = best, None
    if curves.learned is not None:
        by_model, _ = _estimate(curves.learned, curves, within, at_stop=False)
        best, reason = _estimate((curves.learned + _MOTION_WEIGHT * motion) / (1 + _MOTION_WEIGHT), curves, within)
    return Sync(None if reason else best.offset, best.confidence, len(curves.times), by_model, by_correlation, reason)


def _estimate(scores: Scores, curves: LagCurves, within: float, at_stop: bool = True) -> tuple[LagEstimate, str | None]:
    """Return the lag up to `within` that has the best `scores` and, unless it is sure, the reason why not.

    With `at_stop`, the lag is kept within a frame of where the motion stops.
    """
    weights, lags = curves.weights, curves.lags
    if not len(weights):
        return LagEstimate(None, 0.0), "No sound begins sharply. It takes several hits in view."
    known, votes = ~np.isnan(scores), _votes(scores, weights)
    if not votes.any():
        return LagEstimate(None, 0.0), "Nothing moves in the picture. It takes several hits in view."
    totals, allowed = votes.sum(0), np.abs(lags) <= within + STEP / 2
    best, top = int(np.where(allowed, totals, -np.inf).argmax()), int(totals.argmax())
    contact, abruptness = _contact_near(curves, lags[best])
    lag = round(float(contact if at_stop else lags[best]), 3) + 0.0  # adding 0.0 turns -0.0 into 0.0
    if weights @ known[:, best] < _FEWEST_SOUNDS:
        return LagEstimate(lag, 0.0), "There are too few clear hits to rule out a coincidence. Give a longer recording."
    # Unrelated sounds would each vote at random, and the best of many lags would be taken.
    spread = np.sqrt(known.T @ (np.square(votes).sum(1) / known.sum(1).clip(min=1))) + 1e-9
    over_chance = ndtr(totals / spread) ** allowed.sum()
    is_peak = totals / spread > _CLEAR_PEAK
    over_rivals, rival = _against_rivals(curves, votes, known, is_peak, best)
    checks = [
        (over_chance[best], "No lag fits better than chance. The sound may be unrelated, or the hits hard to see."),
        (_SURE * abruptness**2, "Nothing stops abruptly with the sounds. A slow swing or scrape does not time them."),
        (over_rivals, f"{rival:+.2f} s fits as well as {lag:+.2f} s. The hits may be too even, or too few."),
        (float(allowed[top]), f"The best lag is just beyond the limit of {within:g} s. Give a larger --within."),
    ]
    estimate = LagEstimate(lag, round(float(min(confidence for confidence, _ in checks)), 3))
    if estimate.confidence >= _SURE:
        return estimate, None
    if not allowed[top] and min(over_chance[top], _against_rivals(curves, votes, known, is_peak, top)[0]) >= _SURE:
        remedy = f" Give --within {math.ceil(abs(lags[top]) + _SAME_PEAK)}." if abs(lags[top]) < WIDEST - 1 else ""
        return estimate, f"The best lag, {lags[top]:+.2f} s, is beyond the limit of {within:g} s.{remedy}"
    return estimate, next(reason for confidence, reason in checks if confidence < _SURE)


def _votes(scores: Scores, weights: Times) -> Scores:
    return weights[:, None] * np.tanh(np.nan_to_num(scores) / _LARGEST_SCORE) * _LARGEST_SCORE


def _contact_near(curves: LagCurves, lag: float) -> tuple[float, float]:
    """Return the lag of the contact at the peak at `lag`, and its abruptness, which is under 1 for a smooth swing."""
    near = np.abs(curves.lags - lag) <= _SAME_PEAK
    slowing = curves.slowing[:, near]
    stops = _votes(slowing, curves.weights).sum(0) / (curves.weights @ ~np.isnan(slowing)).clip(min=1) / _ABRUPT_STOP
    if stops.max() >= 1:  # on unfamiliar footage, a model may be two frames early or late
        lag = np.clip(lag, *curves.lags[near][stops.argmax()] + np.array(_AROUND_STOP))
    return lag, max(stops.max(), 0.0)


def _against_rivals(curves: LagCurves, votes: Scores, known: Mask, is_peak: Mask, best: int) -> tuple[float, float]:
    """Return the confidence that the lag at `best` beats every other, by a paired test, and its closest rival's lag."""
    weights, lags, shared = curves.weights, curves.lags, known & known[:, [best]]
    # In an even rhythm a small lag would win merely by leaving more sounds in view, so peaks meet on shared ones only.
    counted = shared | ~is_peak | (weights @ shared < _LEAST_OVERLAP * (weights @ known[:, best]))
    differences = (_HANDICAP * votes[:, [best]] - votes) * counted
    leads = differences.sum(0) / np.sqrt(np.square(differences).sum(0) + _PRIOR_VARIANCE)
    leads[np.abs(lags - lags[best]) <= _SAME_PEAK] = np.inf
    return float(ndtr(_SHARPNESS * leads.min())), float(lags[leads.argmin()])


def _if_it_knows_timing(model: Model, clip: Clip) -> Model | None:
    """Return `model` if it can judge the timing of `clip`. Otherwise tell the user why not, and return None."""
    instead = "cross-correlation is used alone"
    if not model.inputs.task.compares_timing:
        note(f"{model.folder} is not a `contact` model and knows nothing of timing, so {instead}.")
        return None
    return model if model.warn_unless_reliable(instead, clip.frame_rate) else None
