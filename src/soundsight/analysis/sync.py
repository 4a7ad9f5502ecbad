"""`sync`: by how much a video's sound lags its picture."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from soundsight.analysis import lags as curves
from soundsight.analysis.lags import Curves
from soundsight.analysis.reading import decoded, open_clip, require_both_sides
from soundsight.data.recording import Recording
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip
from soundsight.models import timeline
from soundsight.models.inputs import Inputs, Times
from soundsight.models.model import Model, load
from soundsight.progress import count, note

WIDEST = 30.0  # seconds either way
_STEP = 0.005
_BEYOND = 0.5  # seconds past the limit that are scored too, so that a peak out there is not taken for one inside
_SAME_PEAK = 0.1  # seconds either way
_SURE = 0.8
_MOTION_WEIGHT = 0.25  # against 1 for the model
_SHARPNESS = 1.5  # the log odds that one standard deviation of a sound's curve is worth
_OFF_SCREEN = 0.3  # the share of sounds that are expected to have nothing in the picture
_WEIGHT_OF_A_SOUND = 1.3  # these were chosen on real impacts, to answer often and seldom wrongly
_CLEAR_RISE = 15.0  # decibels
_MOST_SOUNDS = 40.0
_ODDS_UNRELATED = 3.0


class Estimate(NamedTuple):
    offset: float | None  # the best lag, however doubtful; None if there was nothing to compare
    confidence: float


@dataclass(frozen=True)
class Sync:
    offset: float | None  # seconds by which the sound is late; None if it cannot be told
    confidence: float  # from 0 to 1
    onsets: int
    by_model: Estimate | None
    by_correlation: Estimate

    def as_json(self) -> dict[str, object]:
        parts = {"model": self.by_model, "correlation": self.by_correlation}
        each = {name: part and part._asdict() for name, part in parts.items()}
        return {"offset": self.offset, "confidence": self.confidence, "onsets": self.onsets, **each}

    def summary(self) -> str:
        evidence = f"confidence {self.confidence:.2f}, from {count(self.onsets, 'onset')}"
        if self.offset is None:
            answer = f"Cannot tell ({evidence}). It takes several hits in view, in an uneven rhythm."
        else:
            side = "late" if self.offset >= 0 else "early"
            answer = f"The sound is {abs(self.offset):.3f} s {side} ({evidence}). To cancel it: offset {self.offset:g}"
        parts = {"The model": self.by_model, "Cross-correlation": self.by_correlation}
        alone = [(name, *part) for name, part in parts.items() if part and part.offset is not None]
        return "\n".join(
            [answer, *(f"{name} alone: {lag:+.3f} s (confidence {sure:.2f})" for name, lag, sure in alone)]
        )


def sync(
    video: PathLike | Clip,
    model: PathLike | Model | None = None,
    *,
    sound: PathLike | None = None,
    channel: int | None = None,
    fps: float | None = None,
    within: float = 1.0,
    device: str = "auto",
) -> Sync:
    """The offset between sound and picture, `within` so many seconds either way. It can be given to any reader."""
    if not 0 < within <= WIDEST:
        raise SoundsightError(f"--within is {within:g}. Give seconds above 0, and {WIDEST:g} at most.")
    clip = open_clip(video, sound, channel, fps=fps)
    require_both_sides(clip, clip)
    judge = None if model is None else _if_able(load(model, device), clip)
    with decoded(clip, (judge.inputs if judge else Inputs(events=True, picture_size=128)).sampling()) as recording:
        return sync_recording(recording, judge, within)


def sync_recording(recording: Recording, model: Model | None, within: float) -> Sync:
    onsets, shown = timeline.onsets_of(recording), recording.frame_times
    steps = round((max(within, 1) + _BEYOND) / _STEP)
    lags = np.linspace(-steps * _STEP, steps * _STEP, 2 * steps + 1)
    in_reach = (onsets.times > shown[0] - within) & (onsets.times < shown[-1] + within)
    sounds = onsets.times[in_reach]
    if not len(sounds) or len(shown) < 3:
        return Sync(None, 0.0, len(sounds), None, Estimate(None, 0.0))
    # A faint onset may be a rattle, or the stick lifting.
    weights = np.minimum(onsets.rises[in_reach] / _CLEAR_RISE, 1) ** 2
    blend = motion = _standardised(curves.by_motion(recording, sounds, lags))
    by_model = None
    if model:
        learned = _standardised(curves.by_model(model, recording, sounds, lags))
        # Where nothing moves, the model's curve is the coding's flicker, which may keep time with anything.
        learned[~np.nan_to_num(motion).any(1)] = np.nan
        by_model, blend = weigh(learned, weights, lags, within), _standardised(learned + _MOTION_WEIGHT * motion)
    offset, confidence = weigh(blend, weights, lags, within)
    answer = offset if confidence >= _SURE else None
    return Sync(answer, confidence, len(sounds), by_model, weigh(motion, weights, lags, within))


def weigh(scores: Curves, weights: Times, lags: Times, within: float) -> Estimate:
    """The best lag, and its probability against every other lag and against the sound being unrelated.

    Each sound's odds are scaled to a mean of 1 over the lags, so unrelated sounds give no lag evidence on average.
    """
    known = ~np.isnan(scores)
    if not np.nan_to_num(scores).any():
        return Estimate(None, 0.0)
    odds = np.where(known, np.exp(_SHARPNESS * scores), 0)
    odds = np.where(known, odds / (odds.sum(1) / known.sum(1).clip(min=1)).clip(min=1e-9)[:, None], 1)
    evidence = weights @ np.log(_OFF_SCREEN + (1 - _OFF_SCREEN) * odds)
    # Hits in a rhythm are not independent witnesses, so beyond some number more of them add only precision.
    evidence *= _WEIGHT_OF_A_SOUND * min(_MOST_SOUNDS / weights.sum(), 1)
    best = lags[np.where(np.abs(lags) <= within, evidence, -np.inf).argmax()]
    rivals = np.append(evidence, np.log(_ODDS_UNRELATED * len(lags)))
    near = (np.abs(lags - best) <= _SAME_PEAK) & (np.abs(lags) <= within + _STEP)
    return Estimate(round(float(best), 3) + 0.0, round(float(np.exp(logsumexp(evidence[near]) - logsumexp(rivals))), 3))


def _standardised(scores: Curves) -> Curves:
    """Each sound's curve at zero mean and unit spread, so that a violent moment counts no more than a gentle one."""
    masked = np.ma.masked_invalid(scores)
    centred = masked - masked.mean(1, keepdims=True)
    return (centred / (centred.std(1, keepdims=True) + 1e-6)).filled(np.nan)


def _if_able(model: Model, clip: Clip) -> Model | None:
    instead = "cross-correlation is used alone"
    if not model.inputs.events:
        note(f"{model.folder} is not a `contact` model and knows nothing of timing, so {instead}.")
        return None
    return model if model.warn_unless_fit(instead, clip.frame_rate) else None
