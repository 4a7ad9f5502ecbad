"""`sync`: measuring by how much a video's sound lags its picture.

Each onset in the sound gets a curve of how well it fits the picture at each lag, from plain motion and, if there is
one, from a `contact` model. The curves are then combined into one lag and a confidence.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.special import logsumexp

from soundsight import progress
from soundsight.analysis.reading import decoded, open_clip, require_picture_and_sound
from soundsight.data.onsets import Onsets
from soundsight.data.recording import Recording
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip
from soundsight.media.types import Times
from soundsight.models.encode import cut_recording, encode_moments
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model, load
from soundsight.models.network import join
from soundsight.progress import count, note

WIDEST = 30.0  # the largest `within`, in seconds
_STEP = 0.005  # seconds between the lags that are tried
_BEYOND = 0.5  # seconds past the limit that are scored too, so that a peak out there is not taken for one inside
_SAME_PEAK = 0.1  # lags within this many seconds of the best one count towards its confidence
_SURE = 0.8  # the least confidence at which an offset is reported

# These were chosen on real impacts, to answer often and seldom wrongly.
_MOTION_WEIGHT = 0.25  # against 1 for the model
_SHARPNESS = 1.5  # the log odds that one standard deviation of a sound's curve is worth
_OFF_SCREEN = 0.3  # the share of sounds that are expected to have nothing in the picture
_WEIGHT_OF_A_SOUND = 1.3  # multiplies each sound's log odds
_CLEAR_RISE = 15.0  # decibels by which an onset must rise to get full weight
_MOST_SOUNDS = 40.0  # more sounds than this add no confidence
_ODDS_UNRELATED = 3.0  # the prior odds that the sound has nothing to do with the picture

_PLACEMENTS = 2  # each sound's window is also shifted by up to this many frames, and the scores are averaged
_MOTION_SIZE = 64  # pixels along each edge of the frames in which motion is measured
_CODING_NOISE = 4  # grey levels, of 255, that compression alone may change

Curves = NDArray[np.float64]  # (sounds, lags); NaN where the picture has not begun or has ended


class LagEstimate(NamedTuple):
    """The best lag in seconds by one method, and the probability that it is right."""

    offset: float | None  # the best lag, however doubtful; None if there was nothing to compare
    confidence: float


@dataclass(frozen=True)
class Sync:
    """The measured offset between a video's sound and its picture.

    Attributes:
        offset: The seconds by which the sound is late, negative if it is early, or None if it cannot be told.
        confidence: The probability that the best offset is right, from 0 to 1.
        onsets: How many sound onsets were compared with the picture.
        by_model: The estimate from the model alone, or None if no model was used.
        by_correlation: The estimate from cross-correlating motion with the onsets alone.
    """

    offset: float | None
    confidence: float
    onsets: int
    by_model: LagEstimate | None
    by_correlation: LagEstimate

    def as_json(self) -> dict[str, object]:
        """Return the whole result as plain values."""
        parts = {"model": self.by_model, "correlation": self.by_correlation}
        each = {name: part and part._asdict() for name, part in parts.items()}
        return {"offset": self.offset, "confidence": self.confidence, "onsets": self.onsets, **each}

    def summary(self) -> str:
        """Return a few lines that explain the result to a user."""
        evidence = f"confidence {self.confidence:.2f}, from {count(self.onsets, 'onset')}"
        if self.offset is None:
            answer = f"Cannot tell ({evidence}). It takes several hits in view, in an uneven rhythm."
        else:
            when = "late" if self.offset >= 0 else "early"
            answer = f"The sound is {abs(self.offset):.3f} s {when} ({evidence}). To cancel it: offset {self.offset:g}"
        parts = {"The model": self.by_model, "Cross-correlation": self.by_correlation}
        alone = [(name, *part) for name, part in parts.items() if part and part.offset is not None]
        lines = [f"{name} alone: {lag:+.3f} s (confidence {sure:.2f})" for name, lag, sure in alone]
        return "\n".join([answer, *lines])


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
    """Measure by how much a video's sound lags its picture. It needs several impacts in view, in an uneven rhythm.

    Args:
        video: A video file or a clip from `read`.
        model: A `contact` model or its folder. Without one, cross-correlation is used alone.
        sound: A file whose sound replaces the video's own.
        channel: The one sound channel to use, as for `read`.
        fps: The frame rate, as for `read`.
        within: The largest offset to consider, in seconds either way.
        device: A torch device such as "cpu" or "cuda", or "auto".

    Returns:
        The offset and its confidence. Pass the offset to `read`, `locate` or `embed` to cancel it.

    Raises:
        SoundsightError: If there is no picture or no sound, or `within` is not above 0 and at most 30.
    """
    if not 0 < within <= WIDEST:
        raise SoundsightError(f"--within is {within:g}. Give seconds above 0, and {WIDEST:g} at most.")
    clip = open_clip(video, sound, channel, fps=fps)
    require_picture_and_sound(clip, clip)
    timing_model = None if model is None else _if_it_knows_timing(load(model, device), clip)
    inputs = timing_model.inputs if timing_model else Inputs(events=True, picture_size=128)
    with decoded(clip, inputs.task.sampling()) as recording:
        return sync_recording(recording, timing_model, within)


def sync_recording(recording: Recording, model: Model | None, within: float) -> Sync:
    """Do what `sync` does for a recording that is already decoded. `model` must be an event model or None."""
    onsets, shown = Onsets.of(recording), recording.frame_times
    steps = round((max(within, 1) + _BEYOND) / _STEP)
    lags = np.linspace(-steps * _STEP, steps * _STEP, 2 * steps + 1)
    in_reach = (onsets.times > shown[0] - within) & (onsets.times < shown[-1] + within)
    sounds = onsets.times[in_reach]
    if not len(sounds) or len(shown) < 3:
        return Sync(None, 0.0, len(sounds), None, LagEstimate(None, 0.0))
    # A faint onset may be a rattle, or the stick lifting.
    weights = np.minimum(onsets.rises[in_reach] / _CLEAR_RISE, 1) ** 2
    blend = motion = _standardised(curves_by_motion(recording, sounds, lags))
    from_model = None
    if model:
        learned = _standardised(curves_by_model(model, recording, sounds, lags))
        # Where nothing moves, the model sees only compression flicker, which may line up with any sound.
        learned[~np.nan_to_num(motion).any(1)] = np.nan
        from_model = estimate_lag(learned, weights, lags, within)
        blend = _standardised(learned + _MOTION_WEIGHT * motion)
    offset, confidence = estimate_lag(blend, weights, lags, within)
    answer = offset if confidence >= _SURE else None
    return Sync(answer, confidence, len(sounds), from_model, estimate_lag(motion, weights, lags, within))


def estimate_lag(scores: Curves, weights: Times, lags: Times, within: float) -> LagEstimate:
    """Return the best lag, and its probability against every other lag and against the sound being unrelated.

    Each sound's odds are scaled to a mean of 1 over the lags, so unrelated sounds give no lag evidence on average.

    Args:
        scores: (sounds, lags) standardised curves.
        weights: (sounds,): how much each sound counts, from 0 to 1.
        lags: (lags,), in seconds.
        within: The largest lag that may be the answer.
    """
    known = ~np.isnan(scores)
    if not np.nan_to_num(scores).any():
        return LagEstimate(None, 0.0)
    odds = np.where(known, np.exp(_SHARPNESS * scores), 0)
    odds = np.where(known, odds / (odds.sum(1) / known.sum(1).clip(min=1)).clip(min=1e-9)[:, None], 1)
    evidence = weights @ np.log(_OFF_SCREEN + (1 - _OFF_SCREEN) * odds)
    # Hits in a rhythm are not independent witnesses, so beyond some number more of them add only precision.
    evidence *= _WEIGHT_OF_A_SOUND * min(_MOST_SOUNDS / weights.sum(), 1)
    best = lags[np.where(np.abs(lags) <= within, evidence, -np.inf).argmax()]
    rivals = np.append(evidence, np.log(_ODDS_UNRELATED * len(lags)))
    near = (np.abs(lags - best) <= _SAME_PEAK) & (np.abs(lags) <= within + _STEP)
    confidence = float(np.exp(logsumexp(evidence[near]) - logsumexp(rivals)))
    return LagEstimate(round(float(best), 3) + 0.0, round(confidence, 3))  # adding 0.0 turns -0.0 into 0.0


def _standardised(scores: Curves) -> Curves:
    """Scale each curve to zero mean and unit variance, so that a violent moment counts no more than a gentle one."""
    masked = np.ma.masked_invalid(scores)
    centred = masked - masked.mean(1, keepdims=True)
    return (centred / (centred.std(1, keepdims=True) + 1e-6)).filled(np.nan)


def _if_it_knows_timing(model: Model, clip: Clip) -> Model | None:
    """Return `model` if it can judge the timing of `clip`. Otherwise tell the user why not, and return None."""
    instead = "cross-correlation is used alone"
    if not model.inputs.task.compares_timing:
        note(f"{model.folder} is not a `contact` model and knows nothing of timing, so {instead}.")
        return None
    return model if model.warn_unless_reliable(instead, clip.frame_rate) else None


def curves_by_model(model: Model, recording: Recording, sounds: Times, lags: Times) -> Curves:
    """Return the model's (sounds, lags) scores for the sound at each time against the picture `lag` earlier."""
    inputs, rate = model.inputs, model.inputs.frame_rate
    schedule = inputs.task.map_schedule(recording)
    grid, run = schedule.times, schedule.run
    reach = int(np.ceil(np.abs(lags).max() * rate)) + 2
    centres = np.rint((sounds - grid[0]) * rate).astype(int)
    placed = centres[:, None] + np.arange(-_PLACEMENTS, _PLACEMENTS + 1)
    steps, rows = np.unique(placed, return_inverse=True)
    windows = cut_recording(inputs, recording, sound_times=grid[0] + steps / rate)
    heard = join([batch.sounds for batch in encode_moments(model, windows) if batch.sounds])
    # Only pairs within reach are scored, so that the work grows with the length and not with its square.
    band, first = np.full((len(steps), 2 * reach + 1), np.nan), 0
    with torch.no_grad(), progress.track("Comparing", len(grid)) as advance:
        for moments, pictures, _ in encode_moments(model, cut_recording(inputs, recording, grid, run=run), run):
            seen = first + np.arange(len(moments))
            low, high = np.searchsorted(steps, (seen[0] - reach, seen[-1] + reach + 1))
            scores = model.scorer(pictures, heard.take(slice(low, high))).cpu().numpy()
            late = steps[low:high] - seen[:, None]
            picture, sound = np.nonzero(np.abs(late) <= reach)
            band[low + sound, late[picture, sound] + reach] = scores[picture, sound]
            first += len(seen)
            advance(len(seen))
    band = band[rows.reshape(placed.shape)].mean(1)
    return _interpolate_cubic(band, lags * rate + reach)


def curves_by_motion(recording: Recording, sounds: Times, lags: Times) -> Curves:
    """Return (sounds, lags): how sharply the picture's motion changes `lag` seconds before each sound.

    Summed over the sounds, this is the cross-correlation of that change with the onsets.
    """
    times = recording.frame_times
    changes = np.fromiter(_changes_of_motion(recording), float)
    return np.interp(sounds[:, None] - lags, times[1:-1], changes, left=np.nan, right=np.nan)


def _changes_of_motion(recording: Recording) -> Iterator[float]:
    """Yield the size of the pixels' second difference over time, for each frame but the first and last."""
    frames: list[NDArray[np.float32]] = []
    for index in range(len(recording.frame_times)):
        small = Image.fromarray(recording.frame(index)).convert("L").resize((_MOTION_SIZE,) * 2, Image.Resampling.BOX)
        frames = [*frames[-2:], np.asarray(small, np.float32)]
        if len(frames) == 3:
            change = np.abs(frames[0] - 2 * frames[1] + frames[2])
            yield float(np.sqrt((change - _CODING_NOISE).clip(min=0).mean()))


def _interpolate_cubic(values: Curves, places: Times) -> Curves:
    """Sample each row at fractional `places` by Catmull-Rom, which can put a peak between frames and keeps NaNs."""
    whole = np.floor(places).astype(int)
    part = places - whole
    a, b, c, d = (values[:, whole + shift] for shift in (-1, 0, 1, 2))
    return b + part / 2 * (c - a + part * (2 * a - 5 * b + 4 * c - d + part * (3 * (b - c) + d - a)))
