"""The audio-visual correspondence (AVC) task: telling a picture's own sound from other sounds.

The other sounds come from other videos. For a model that compares timing they come from other seconds of the same
recording, since between recordings it could win by the hum of a room.
"""

from collections import defaultdict

import numpy as np
import torch

from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import ExternalOutputs, unit_rows
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Item
from soundsight.evaluation.results import Metrics, Result
from soundsight.evaluation.retrieval import Indices
from soundsight.metrics import Floats, Mask, Metric, PairScores
from soundsight.models.network import EncoderOutput

_MOST_PAIRS = 2048**2  # beyond this, each picture is paired with only a sample of the sounds
_FEWEST_PARTNERS = 64
_NEARBY = np.arange(-32, 33)  # the seconds, either side of a picture, whose sounds are its negatives within a recording
_NO_NEGATIVES = {
    False: "There is only one video, and correspondence compares several. Give more.",
    True: "Every video has only one second, and a model of timing compares the seconds of one video. Give longer ones.",
}


def avc(context: EvalContext) -> Result:
    """Score each picture with its own sound and with other sounds, and return the accuracy and the AUC.

    Raises:
        SoundsightError: If there are no other sounds, or given arrays cannot compare pictures with sounds.
    """
    encoded = context.encode_sounds()
    items, rng = context.items, np.random.default_rng(context.seed)
    numbers = {item.picture: number for number, item in enumerate(items)}
    videos = np.unique([item.group for item in items], return_inverse=True)[1]
    is_within = {name: model.inputs.task.compares_timing for name, model in context.models.items()}
    is_within |= dict.fromkeys(context.arrays, False)

    def score(name: str, outputs: dict[str, EncoderOutput], own: Indices, heard: Indices) -> Floats:
        pictures, sounds = ([items[row] for row in rows] for rows in (own, heard))
        if name in context.arrays:
            return _given_scores(context.arrays[name], pictures, sounds)
        with torch.no_grad():
            sound_output = encoded.outputs[name].take([encoded.rows[item.sound] for item in sounds])
            return context.models[name].scorer(outputs[name], sound_output).cpu().numpy()

    scored, positives, negatives = [], defaultdict(list), defaultdict(list)
    pairs: dict[bool, list[Indices]] = {within: [] for within in sorted(set(is_within.values()) or {False})}
    for cuts, outputs in context.encode_pictures(context.models):
        scored.append(own := np.array([numbers[cut] for cut in cuts]))
        for within, chosen in pairs.items():
            others, is_negative = _same_recording(items, own) if within else _other_videos(videos, own, rng)
            chosen.append(np.array([own[is_negative.nonzero()[0]], others[is_negative.nonzero()[1]]]))
            for name in (name for name in is_within if is_within[name] == within):
                block = score(name, outputs, own, np.append(own, others))
                positives[name].append(block.diagonal().copy())
                negatives[name].append(block[:, len(own) :][is_negative])

    rows = np.concatenate(scored)
    counts = {"videos": len(set(videos[rows])), "seconds": len(rows)}
    table = {"chance": dict.fromkeys(("accuracy", "AUC"), Metric(0.5, 0.5, 0.5))}
    table |= {name: {} for name in is_within}  # so that the rows keep the order in which they were given
    for within, chosen in pairs.items():
        both = np.concatenate(chosen, 1)
        kept = np.isin(both[1], rows)  # a sound whose picture could not be read is no item
        if not kept.any():
            raise SoundsightError(_NO_NEGATIVES[within])
        counts["pairs within a recording" if within else "other pairs"] = int(kept.sum())
        for name in (name for name in is_within if is_within[name] == within):
            scores = np.concatenate(positives[name]), np.concatenate(negatives[name])[kept]
            table[name] = _metrics(context, name, PairScores(*scores, videos[rows], videos[both[:, kept]]))
    note = "{} compares timing, so its wrong sounds are other seconds of the same recording, and not other videos."
    return context.result("avc", counts, table, [note.format(name) for name, within in is_within.items() if within])


def _other_videos(videos: Indices, own: Indices, rng: np.random.Generator) -> tuple[Indices, Mask]:
    """Draw items for the pictures of items `own` to hear, and mark the (pictures, sounds) pairs of two videos."""
    count = min(len(videos), max(_MOST_PAIRS // len(videos), _FEWEST_PARTNERS))
    others = rng.choice(len(videos), count, replace=False)
    return others, videos[own, None] != videos[others]


def _same_recording(items: list[Item], own: Indices) -> tuple[Indices, Mask]:
    """Return the items near `own`, and mark the (pictures, sounds) pairs that are two seconds of one recording."""
    others = np.unique((own[:, None] + _NEARBY).clip(0, len(items) - 1))
    sounds, other_sounds = ([items[row].sound for row in rows] for rows in (own, others))
    same = np.array([[one.source == other.source for other in other_sounds] for one in sounds])
    apart = np.abs(np.subtract.outer(*(np.array([cut.time for cut in cuts]) for cuts in (sounds, other_sounds))))
    # A manifest may cut one file twice, and so list one second twice.
    return others, same & (apart > 0.99) & (np.abs(own[:, None] - others) <= _NEARBY[-1])


def _metrics(context: EvalContext, name: str, pairs: PairScores) -> Metrics:
    given = context.arrays.get(name)
    threshold = given.threshold if given else context.models[name].card.calibration.threshold
    accuracy = Metric(reason="accuracy needs a `threshold`") if threshold is None else pairs.accuracy_metric(threshold)
    return {"accuracy": accuracy, "AUC": pairs.auc_metric()}


def _given_scores(arrays: ExternalOutputs, pictures: list[Item], sounds: list[Item]) -> Floats:
    """Return (pictures, sounds) scores from given arrays: their `scores`, or else the cosines of their embeddings."""
    if "scores" in arrays:
        return arrays.take("scores", pictures, sounds)
    if "pictures" in arrays and "sounds" in arrays:
        queries, gallery = unit_rows(arrays.take("pictures", pictures)), unit_rows(arrays.take("sounds", sounds))
        if queries.shape[1] == gallery.shape[1]:
            return queries @ gallery.T
    raise SoundsightError(f"{arrays.name} cannot be compared. Give `pictures` and `sounds` of one size, or `scores`.")
