"""How well each sound of a recording fits the picture at each lag, by a model and by plain motion."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from soundsight import progress
from soundsight.data.recording import Recording
from soundsight.models import timeline
from soundsight.models.inputs import Times
from soundsight.models.model import Model
from soundsight.models.network import join

Curves = NDArray[np.float64]  # (sounds, lags); NaN where the picture has not begun or has ended

_PLACEMENTS = 2  # each sound is heard in windows this many frames either side too, and the scores are averaged
_MOTION_SIZE = 64
_CODING_NOISE = 4  # of 255


def by_model(model: Model, recording: Recording, sounds: Times, lags: Times) -> Curves:
    """The score of the sound at each time against the picture `lag` seconds before it."""
    grid, rate = timeline.every_frame(model, recording), model.inputs.frame_rate
    reach = int(np.ceil(np.abs(lags).max() * rate)) + 2
    centres = np.rint((sounds - grid[0]) * rate).astype(int)
    placed = centres[:, None] + np.arange(-_PLACEMENTS, _PLACEMENTS + 1)
    steps, rows = np.unique(placed, return_inverse=True)
    heard = join([code for code, _ in timeline.encode_sounds(model, recording, grid[0] + steps / rate)])
    # Only pairs within reach are scored, so that the work grows with the length and not with its square.
    band, first = np.full((len(steps), 2 * reach + 1), np.nan), 0
    with torch.no_grad(), progress.track("Comparing", len(grid)) as advance:
        for pictures in timeline.encode_every_frame(model, recording):
            seen = first + np.arange(len(pictures.embedding))
            low, high = np.searchsorted(steps, (seen[0] - reach, seen[-1] + reach + 1))
            scores = model.scorer(pictures, heard.take(slice(low, high))).cpu().numpy()
            late = steps[low:high] - seen[:, None]
            picture, sound = np.nonzero(np.abs(late) <= reach)
            band[low + sound, late[picture, sound] + reach] = scores[picture, sound]
            first += len(seen)
            advance(len(seen))
    band = band[rows.reshape(placed.shape)].mean(1)
    return _smoothly(band, lags * rate + reach)


def by_motion(recording: Recording, sounds: Times, lags: Times) -> Curves:
    """How sharply the picture's motion changes `lag` seconds before each sound. Summed over the sounds, this is the
    cross-correlation of that change with the onsets."""
    times = recording.frame_times
    changes = np.fromiter(_changes_of_motion(recording), float)
    return np.interp(sounds[:, None] - lags, times[1:-1], changes, left=np.nan, right=np.nan)


def _changes_of_motion(recording: Recording) -> Iterator[float]:
    """The size of the second difference over time, for each frame but the two ends."""
    frames: list[NDArray[np.float32]] = []
    for index in range(len(recording.frame_times)):
        small = Image.fromarray(recording.frame(index)).convert("L").resize((_MOTION_SIZE,) * 2, Image.Resampling.BOX)
        frames = [*frames[-2:], np.asarray(small, np.float32)]
        if len(frames) == 3:
            change = np.abs(frames[0] - 2 * frames[1] + frames[2])
            yield float(np.sqrt((change - _CODING_NOISE).clip(min=0).mean()))


def _smoothly(values: Curves, places: Times) -> Curves:
    """Catmull-Rom interpolation along each row, which puts a peak between frames and leaves a gap a gap."""
    whole = np.floor(places).astype(int)
    part = places - whole
    a, b, c, d = (values[:, whole + shift] for shift in (-1, 0, 1, 2))
    return b + part / 2 * (c - a + part * (2 * a - 5 * b + 4 * c - d + part * (3 * (b - c) + d - a)))
