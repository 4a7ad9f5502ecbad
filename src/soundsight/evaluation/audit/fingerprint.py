"""A mark that picture and sound share, by which they can be paired with no regard for what happens in them."""

import numpy as np
from scipy.stats import rankdata

from soundsight.evaluation.audit import rig
from soundsight.evaluation.audit.findings import Finding, Measure, judge
from soundsight.evaluation.audit.responses import Responses
from soundsight.evaluation.audit.sample import FEWEST_UNITS, Sample
from soundsight.models.inputs import nearest
from soundsight.training.held_out import Scores

_FEWEST_VIDEOS = 20  # to fit on some and score the rest
_FOLDS = 4
_WAVES, _RIDGE = 3, 0.3
_LIMIT = 0.6


def fingerprint(footage: Sample, responses: Responses | None) -> Finding:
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
    return judge(
        measures,
        passed="The marks of camera, microphone and codec do little to pair pictures with sounds.",
        flagged=flagged,
        remedy="Crop borders, filter out hum and encode all the footage alike, or record each kind of scene with "
        "several rigs. Give each rig a `group` in a manifest, so that whole rigs are held out.",
    )


def _in_footage(sample: Sample) -> tuple[Measure, str]:
    """How well the rig's traits alone pair unseen videos, and which two traits go together most."""
    pictures = [rig.picture_traits(at.frame(int(nearest(at.frame_times, time)))) for at, time in sample.places]
    sounds = [rig.sound_traits(*place) for place in sample.places]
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
    seen = responses.see(rig.empty_picture(inputs.stack_at(*place)) for place in sample.places)
    return sample.correspondence(name, responses.score(seen, responses.heard), _LIMIT)


def _features(traits: list[dict[str, float]]) -> Scores:
    """(moments, traits * waves), centred: cosines of each trait's rank.

    Ranks need no units and have no outliers. Cosines tell a middling value from both ends, since rigs have no order.
    """
    ranks = (rankdata([list(row.values()) for row in traits], axis=0) - 0.5) / len(traits)
    waves = np.sqrt(2) * np.cos(np.pi * ranks[..., None] * np.arange(1, _WAVES + 1)).reshape(len(traits), -1)
    return waves - waves.mean(0)


def _pair(seen: Scores, heard: Scores, new_seen: Scores, new_heard: Scores) -> Scores:
    """(new pictures, new sounds): the log-likelihood ratio of Gaussians fitted to the pairs and to each side alone."""
    both = np.cov(np.hstack([seen, heard]).T) + _RIDGE * np.eye(seen.shape[1] + heard.shape[1])
    apart, split = both.copy(), seen.shape[1]
    apart[:split, split:] = apart[split:, :split] = 0
    pairs = np.array([[np.concatenate([picture, sound]) for sound in new_heard] for picture in new_seen])
    return (pairs @ (np.linalg.inv(apart) - np.linalg.inv(both)) * pairs).sum(-1)
