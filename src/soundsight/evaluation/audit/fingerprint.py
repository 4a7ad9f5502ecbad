"""The audit's check for a fingerprint that picture and sound share.

A rig (a camera, a microphone and a codec) leaves traits in footage, such as a tint, borders or a hum. If they are
enough to pair a picture with its sound, a model can score well without learning anything about what was filmed.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.stats import rankdata

from soundsight.data.recording import Recording, nearest
from soundsight.evaluation.audit.behaviour import ModelResponses
from soundsight.evaluation.audit.findings import Finding, Measure, finding_from
from soundsight.evaluation.audit.sample import FEWEST_UNITS, AuditSample
from soundsight.media.types import Pixels
from soundsight.metrics import Floats

_FEWEST_VIDEOS = 20  # enough to fit on some and score the rest
_FOLDS = 4
_COSINES, _RIDGE = 3, 0.3
_LIMIT = 0.6  # the highest AUC that passes

_FLAT = 4  # of 255; a row or column with no larger standard deviation is a border
_GRAIN = 3  # of 255; a larger step between neighbouring pixels is an edge, not noise
_SAMPLE_RATE, _RESOLUTION = 16000, 10  # Hz
_SPAN = 4.0  # seconds in which to look for the quiet between sounds
_QUIET = 0.2  # the quantile over time that is taken as the noise floor
_HUM = slice(40 // _RESOLUTION, 400 // _RESOLUTION)
_BANDS = ("low", "middle", "high")
_BAND_EDGES = [400 // _RESOLUTION, 2500 // _RESOLUTION]
_CUT_OFF = 0.03  # the bandwidth ends where the spectrum falls below this share of its median
_TINY = 1e-9


def shared_fingerprint(footage: AuditSample, responses: ModelResponses | None) -> Finding:
    """Check whether `footage` has such a fingerprint and, if `responses` are given, whether the model uses it."""
    measures, flagged = [], "Pictures and sounds can be paired without regard to what is in view."
    if footage.videos >= _FEWEST_VIDEOS:
        measure, clue = _in_footage(footage)
        measures.append(measure)
        if measure.verdict == "flagged":
            flagged += f" {clue}"
    if responses and responses.sample.videos >= FEWEST_UNITS:
        measures.append(_in_model(responses))
    if not measures:
        return Finding("too little evidence", f"This check needs {_FEWEST_VIDEOS} videos to rule out coincidence.")
    return finding_from(
        measures,
        passed="The marks of camera, microphone and codec do little to pair pictures with sounds.",
        flagged=flagged,
        remedy="Crop borders, filter out hum and encode all the footage alike, or record each kind of scene with "
        "several rigs. Give each rig a `group` in a manifest, so that whole rigs are held out.",
    )


def _in_footage(sample: AuditSample) -> tuple[Measure, str]:
    """Measure how well the rig's traits alone pair unseen videos, and name the two that are most closely linked."""
    of_pictures = [picture_traits(at.frame(int(nearest(at.frame_times, time)))) for at, time in sample.places]
    of_sounds = [sound_traits(*place) for place in sample.places]
    pictures, sounds = _features(of_pictures), _features(of_sounds)
    scores = np.full(sample.is_negative.shape, np.nan)
    for fold in range(_FOLDS):
        held = sample.units % _FOLDS == fold
        scores[np.ix_(held, held)] = _pair_scores(pictures[~held], sounds[~held], pictures[held], sounds[held])
    links = np.square(pictures.T @ sounds).reshape(len(of_pictures[0]), _COSINES, -1, _COSINES).sum((1, 3))
    row, column = divmod(int(links.argmax()), links.shape[1])
    clue = f"The picture's {list(of_pictures[0])[row]} goes with the sound's {list(of_sounds[0])[column]}."
    return sample.correspondence("AUC from tint, borders, hum and the like alone", scores, _LIMIT), clue


def _in_model(responses: ModelResponses) -> Measure:
    """Measure how well the model still pairs sounds with pictures that keep only their tint and borders."""
    name = "the model's AUC on pictures emptied of all but tint and borders"
    inputs, sample = responses.model.inputs, responses.sample
    emptied = responses.encode_pictures(empty_picture(inputs.stack_at(*place)) for place in sample.places)
    return sample.correspondence(name, responses.score(emptied, responses.sounds), _LIMIT)


def _features(traits: list[dict[str, float]]) -> Floats:
    """Return centred (moments, traits * cosines) features, which are cosines of each trait's rank.

    Ranks need no units and have no outliers. Cosines can tell a middling value from both extremes, which matters
    because rigs have no natural order.
    """
    ranks = (rankdata([list(row.values()) for row in traits], axis=0) - 0.5) / len(traits)
    cosines = np.sqrt(2) * np.cos(np.pi * ranks[..., None] * np.arange(1, _COSINES + 1)).reshape(len(traits), -1)
    return cosines - cosines.mean(0)


def _pair_scores(pictures: Floats, sounds: Floats, new_pictures: Floats, new_sounds: Floats) -> Floats:
    """Fit on true pairs, and return (new pictures, new sounds) scores.

    A score is the log-likelihood ratio of a joint Gaussian to one in which picture and sound are independent.
    """
    both = np.cov(np.hstack([pictures, sounds]).T) + _RIDGE * np.eye(pictures.shape[1] + sounds.shape[1])
    apart, split = both.copy(), pictures.shape[1]
    apart[:split, split:] = apart[split:, :split] = 0
    pairs = np.array([[np.concatenate([picture, sound]) for sound in new_sounds] for picture in new_pictures])
    return (pairs @ (np.linalg.inv(apart) - np.linalg.inv(both)) * pairs).sum(-1)


def picture_traits(frame: Pixels) -> dict[str, float]:
    """Return, by name, the traits of a (height, width, 3) frame that depend on the camera and the codec."""
    inside = _inside_borders(frame)
    red, green, blue = _median_colour(frame, inside)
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
    """Return, by name, the traits of the sound around `time` that depend on the microphone and the codec."""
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
    """Return a (frames, height, width, 3) stack with everything inside its borders filled with its median colour."""
    inside = _inside_borders(stack[0])
    return np.where(inside[..., None], np.array(_median_colour(stack[0], inside), np.uint8), stack)


def _noise_floor(recording: Recording, time: float) -> NDArray[np.floating]:
    """Return the spectrum of the quiet parts around `time`, as magnitudes from 0 Hz in steps of `_RESOLUTION`."""
    start, end = max(time - _SPAN / 2, recording.start), min(time + _SPAN / 2, recording.end)
    size = _SAMPLE_RATE // _RESOLUTION
    sound = recording.sound(start, max(end, start + 2 / _RESOLUTION), _SAMPLE_RATE)
    frames = sliding_window_view(sound, size)[:: size // 2] * np.hanning(size)
    return np.quantile(np.abs(np.fft.rfft(frames, norm="ortho")), _QUIET, axis=0)


def _inside_borders(frame: Pixels) -> NDArray[np.bool_]:
    """Return a (height, width) mask without the flat rows and columns. A wholly flat picture is kept whole."""
    green = frame[..., 1]
    inside = np.outer(green.std(1) > _FLAT, green.std(0) > _FLAT)
    return inside if inside.any() else ~inside


def _median_colour(frame: Pixels, inside: NDArray[np.bool_]) -> list[float]:
    return np.median(frame[inside], axis=0).tolist()
