"""How well each onset of a sound fits the picture at each lag, by plain motion and by a `contact` model.

Both kinds of curve keep only their sharp part. A contact is tied to its sound to within a frame. The swing before it
moves far more pixels, but it is smooth, and it may peak at any time before the sound.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from PIL import Image

from soundsight import progress
from soundsight.data.onsets import Onsets
from soundsight.data.recording import Recording
from soundsight.media.types import Times
from soundsight.models.encode import cut_recording, encode_moments
from soundsight.models.model import Model
from soundsight.models.network import join

STEP = 0.005  # seconds between the lags that are tried
_BEYOND = 30.0  # seconds past the limit that are scored too, since a rhythm makes a lag out there fit inside as well
_MOST_SOUNDS = 200  # the clearest are kept, which bounds the work on a long recording
_PLACEMENTS = 2  # each sound's window is also shifted by up to this many frames, and the scores are averaged
_MOTION_SIZE = 64  # pixels along each edge of the frames in which motion is measured
_CODING_NOISE = 2  # grey levels, of 255, that compression alone may change

# These were chosen on real impacts and generated scenes, to answer often and seldom wrongly.
_CLEAR_RISE = 15.0  # decibels by which an onset must rise to get full weight
_SOFTNESS = 8  # grey levels; larger changes saturate, so a faint stick counts as much as a bright sleeve
_SMOOTH_MOTION, _SMOOTH_MODEL = 1.2, 4.0  # in frames: the spread of the blur that is taken from each kind of curve

Scores = NDArray[np.float64]  # (sounds, lags); NaN where the picture has not begun or has ended


class LagCurves(NamedTuple):
    """The score of the sound at each of `times` against the picture each of `lags` earlier."""

    times: Times
    weights: Times  # how much each sound counts, from 0 to 1
    lags: Times
    slowing: Scores  # how abruptly the motion slows down
    turning: Scores  # how abruptly it turns back
    learned: Scores | None  # by the model


def lag_curves(seen: Recording, heard: Recording, model: Model | None, within: float) -> LagCurves:
    """Score the onsets that a lag of up to `within` seconds can bring into the picture. `model` is an event model."""
    onsets, shown = Onsets.of(heard), seen.frame_times
    in_reach = np.flatnonzero((onsets.times > shown[0] - within) & (onsets.times < shown[-1] + within))
    kept = np.sort(in_reach[np.argsort(-onsets.rises[in_reach])[:_MOST_SOUNDS]])
    times = onsets.times[kept]
    weights = (
        np.minimum(onsets.rises[kept] / _CLEAR_RISE, 1) ** 2
    )  # a faint onset may be a rattle, or the stick lifting
    steps = round((within + min(_BEYOND, shown[-1] - shown[0])) / STEP)
    lags = np.arange(-steps, steps + 1, dtype=np.float64) * STEP
    if not len(times) or len(shown) < 3:
        nothing = np.zeros((len(times), len(lags)))
        return LagCurves(times, weights, lags, nothing, nothing, None)
    stops = _sharp_part(np.array(list(_stops(seen))).T, _SMOOTH_MOTION)
    slowing, turning = (np.interp(times[:, None] - lags, shown[1:-1], row, np.nan, np.nan) for row in stops)
    # Where nothing moves, the model sees only compression flicker, which may line up with any sound.
    learned = _by_model(model, seen, heard, times, lags) if model and stops.any() else None
    return LagCurves(times, weights, lags, slowing, turning, learned)


def _stops(recording: Recording) -> Iterator[tuple[float, float]]:
    """Yield how much the motion slows down and how much it turns back, at each frame but the first and last."""
    frames: list[NDArray[np.float32]] = []
    for index in range(len(recording.frame_times)):
        small = Image.fromarray(recording.frame(index)).convert("L").resize((_MOTION_SIZE,) * 2, Image.Resampling.BOX)
        frames = [*frames[-2:], np.asarray(small, np.float32)]
        if len(frames) == 3:
            changes = np.diff(frames, axis=0)
            moved = (np.abs(changes) - _CODING_NOISE).clip(min=0)
            before, after = np.sqrt((moved / (moved + _SOFTNESS)).mean((1, 2)))
            undone = np.sqrt((-changes[0] * changes[1]).clip(min=0))
            yield float(before - after), float(np.sqrt((undone - _CODING_NOISE).clip(min=0).mean()))


def _by_model(model: Model, seen: Recording, heard: Recording, times: Times, lags: Times) -> Scores:
    inputs, rate = model.inputs, model.inputs.frame_rate
    schedule = inputs.task.map_schedule(seen)
    grid, run = schedule.times, schedule.run
    reach = int(np.ceil(np.abs(lags).max() * rate)) + 2
    centres = np.rint((times - grid[0]) * rate).astype(int)
    placed = centres[:, None] + np.arange(-_PLACEMENTS, _PLACEMENTS + 1)
    steps, rows = np.unique(placed, return_inverse=True)
    windows = cut_recording(inputs, heard, sound_times=grid[0] + steps / rate)
    sounds = join([batch.sounds for batch in encode_moments(model, windows) if batch.sounds])
    # Only pairs within reach are scored, so that the work grows with the length and not with its square.
    band, first = np.full((len(steps), 2 * reach + 1), np.nan), 0
    with torch.no_grad(), progress.track("Comparing", len(grid)) as advance:
        for moments, pictures, _ in encode_moments(model, cut_recording(inputs, seen, grid, run=run), run):
            frames = first + np.arange(len(moments))
            low, high = np.searchsorted(steps, (frames[0] - reach, frames[-1] + reach + 1))
            scores = model.scorer(pictures, sounds.take(slice(low, high))).cpu().numpy()
            late = steps[low:high] - frames[:, None]
            picture, sound = np.nonzero(np.abs(late) <= reach)
            band[low + sound, late[picture, sound] + reach] = scores[picture, sound]
            first += len(frames)
            advance(len(frames))
    band = band[rows.reshape(placed.shape)].mean(1)
    return _interpolate_cubic(_sharp_part(band, _SMOOTH_MODEL), lags * rate + reach)


def _sharp_part(curves: Scores, spread: float) -> Scores:
    """High-pass each row. The unit is the standard deviation before filtering, so a smooth row comes out faint."""
    known = ~np.isnan(curves)
    total, share = scipy.ndimage.gaussian_filter1d(np.stack([np.nan_to_num(curves), known]), spread)
    deviation = np.ma.masked_invalid(curves).std(1, keepdims=True).filled(0)
    return (curves - total / share.clip(min=1e-9)) / (deviation + 1e-6)


def _interpolate_cubic(values: Scores, places: Times) -> Scores:
    """Sample each row at fractional `places` by Catmull-Rom, which can put a peak between frames and keeps NaNs."""
    whole = np.floor(places).astype(int)
    part = places - whole
    a, b, c, d = (values[:, whole + shift] for shift in (-1, 0, 1, 2))
    return b + part / 2 * (c - a + part * (2 * a - 5 * b + 4 * c - d + part * (3 * (b - c) + d - a)))
