"""A mark that picture and sound share, by which they can be paired with no regard for what happens in them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.stats import rankdata

from soundsight.data.recording import Recording, nearest
from soundsight.evaluation.audit.behaviour import Responses
from soundsight.evaluation.audit.findings import Finding, Measure, finding_from
from soundsight.evaluation.audit.sample import FEWEST_UNITS, AuditSample
from soundsight.media.types import Pixels
from soundsight.metrics import Floats

_FEWEST_VIDEOS = 20  # to fit on some and score the rest
_FOLDS = 4
_WAVES, _RIDGE = 3, 0.3
_LIMIT = 0.6


_FLAT = 4  # of 255: the spread along a row or column that is a border
_GRAIN = 3  # of 255: a larger step between neighbours is an edge of the content
_SAMPLE_RATE, _RESOLUTION = 16000, 10  # Hz
_SPAN = 4.0  # seconds in which to look for the quiet between sounds
_QUIET = 0.2  # the quantile over time
_HUM = slice(40 // _RESOLUTION, 400 // _RESOLUTION)
_BANDS = ("low", "middle", "high")
_BAND_EDGES = [400 // _RESOLUTION, 2500 // _RESOLUTION]
_CUT_OFF = 0.03  # of the median magnitude
_TINY = 1e-9


def fingerprint(footage: AuditSample, responses: Responses | None) -> Finding:
    """Whether the footage offers such a mark, and whether the model takes it."""
    measures, flagged = [], "Pictures and sounds can be paired without regard to what is in view."
    if footage.videos >= _FEWEST_VIDEOS:
        measure, clue = _in_footage(footage)
        measures.append(measure)
        if measure.verdict == "flagged":
            flagged += f" {clue}"
    if responses and responses.sample.videos >= FEWEST_UNITS:
        measures.append(_in_model(responses))
    if not measures:
        return Finding("too little evidence", f"It takes {_FEWEST_VIDEOS} videos to tell a rig from a coincidence.")
    return finding_from(
        measures,
        passed="The marks of camera, microphone and codec do little to pair pictures with sounds.",
        flagged=flagged,
        remedy="Crop borders, filter out hum and encode all the footage alike, or record each kind of scene with "
        "several rigs. Give each rig a `group` in a manifest, so that whole rigs are held out.",
    )


def _in_footage(sample: AuditSample) -> tuple[Measure, str]:
    """How well the rig's traits alone pair unseen videos, and which two traits go together most."""
    pictures = [picture_traits(at.frame(int(nearest(at.frame_times, time)))) for at, time in sample.places]
    sounds = [sound_traits(*place) for place in sample.places]
    seen, heard = _features(pictures), _features(sounds)
    scores = np.full(sample.others.shape, np.nan)
    for fold in range(_FOLDS):
        held = sample.units % _FOLDS == fold
        scores[np.ix_(held, held)] = _pair(seen[~held], heard[~held], seen[held], heard[held])
    ties = np.square(seen.T @ heard).reshape(len(pictures[0]), _WAVES, -1, _WAVES).sum((1, 3))
    row, column = divmod(int(ties.argmax()), ties.shape[1])
    clue = f"The picture's {list(pictures[0])[row]} goes with the sound's {list(sounds[0])[column]}."
    return sample.correspondence("AUC from tint, borders, hum and the like alone", scores, _LIMIT), clue


def _in_model(responses: Responses) -> Measure:
    name = "the model's AUC on pictures emptied of all but tint and borders"
    inputs, sample = responses.model.inputs, responses.sample
    seen = responses.see(empty_picture(inputs.stack_at(*place)) for place in sample.places)
    return sample.correspondence(name, responses.score(seen, responses.heard), _LIMIT)


def _features(traits: list[dict[str, float]]) -> Floats:
    """(moments, traits * waves), centred: cosines of each trait's rank.

    Ranks need no units and have no outliers. Cosines tell a middling value from both ends, since rigs have no order.
    """
    distributed = (rankdata([list(row.values()) for row in traits], axis=0) - 0.5) / len(traits)
    waves = np.sqrt(2) * np.cos(np.pi * distributed[..., None] * np.arange(1, _WAVES + 1)).reshape(len(traits), -1)
    return waves - waves.mean(0)


def _pair(seen: Floats, heard: Floats, new_seen: Floats, new_heard: Floats) -> Floats:
    """(new pictures, new sounds): the log-likelihood ratio of Gaussians fitted to the pairs and to each side alone."""
    both = np.cov(np.hstack([seen, heard]).T) + _RIDGE * np.eye(seen.shape[1] + heard.shape[1])
    apart, split = both.copy(), seen.shape[1]
    apart[:split, split:] = apart[split:, :split] = 0
    pairs = np.array([[np.concatenate([picture, sound]) for sound in new_heard] for picture in new_seen])
    return (pairs @ (np.linalg.inv(apart) - np.linalg.inv(both)) * pairs).sum(-1)


def picture_traits(frame: Pixels) -> dict[str, float]:
    inside = _inside(frame)
    red, green, blue = _colour(frame, inside)
    height, width = inside.shape
    return {
        "brightness": green,
        "red tint": red - green,
        "blue tint": blue - green,
        "borders": float(1 - inside.mean()),
        "grain": float(np.abs(np.diff(frame[..., 1].astype(np.int16), 2)).clip(max=_GRAIN).mean()),
        "frame shape": width / height,
        "frame size": min(width, height),
    }


def sound_traits(recording: Recording, time: float) -> dict[str, float]:
    floor = _noise_floor(recording, time) + _TINY
    bands = zip(_BANDS, np.split(floor, _BAND_EDGES), strict=True)
    return {
        "loudness": float(np.median(recording.loudness[int(recording.start) :])),
        "hum level": float(floor[_HUM].max() / np.median(floor[_HUM])),
        "hum pitch": float(floor[_HUM].argmax()),
        "bandwidth": float(np.flatnonzero(floor > _CUT_OFF * np.median(floor))[-1]),
        **{f"{name} noise floor": float(np.median(band)) for name, band in bands},
    }


def empty_picture(stack: Pixels) -> Pixels:
    """(frames, height, width, 3) with its borders and its typical colour, and nothing in view."""
    inside = _inside(stack[0])
    return np.where(inside[..., None], np.array(_colour(stack[0], inside), np.uint8), stack)


def _noise_floor(recording: Recording, time: float) -> NDArray[np.floating]:
    """What goes on when little else does: magnitudes from 0 Hz, `_RESOLUTION` apart."""
    start, end = max(time - _SPAN / 2, recording.start), min(time + _SPAN / 2, recording.end)
    size = _SAMPLE_RATE // _RESOLUTION
    sound = recording.sound(start, max(end, start + 2 / _RESOLUTION), _SAMPLE_RATE)
    frames = sliding_window_view(sound, size)[:: size // 2] * np.hanning(size)
    return np.quantile(np.abs(np.fft.rfft(frames, norm="ortho")), _QUIET, axis=0)


def _inside(frame: Pixels) -> NDArray[np.bool_]:
    """(height, width): all but the flat rows and columns, or all of a picture that has no others."""
    green = frame[..., 1]
    inside = np.outer(green.std(1) > _FLAT, green.std(0) > _FLAT)
    return inside if inside.any() else ~inside


def _colour(frame: Pixels, inside: NDArray[np.bool_]) -> list[float]:
    return np.median(frame[inside], axis=0).tolist()
