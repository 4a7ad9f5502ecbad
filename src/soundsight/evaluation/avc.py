"""The audio-visual correspondence (AVC) task: telling a picture's own sound from the sounds of other videos."""

from collections import defaultdict

import numpy as np
import torch

from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import ExternalOutputs, unit_rows
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Item
from soundsight.evaluation.results import Result
from soundsight.metrics import Floats, Metric, PairScores

_MOST_PAIRS = 2048**2  # beyond this, each picture is paired with only a sample of the sounds
_FEWEST_PARTNERS = 64


def avc(context: EvalContext) -> Result:
    """Score each picture with its own sound and with other videos' sounds, and return the accuracy and the AUC.

    Raises:
        SoundsightError: If there is only one video, or given arrays cannot compare pictures with sounds.
    """
    encoded = context.encode_sounds()
    items, rng = context.items, np.random.default_rng(context.seed)
    numbers = {item.picture: number for number, item in enumerate(items)}
    partner_count = min(len(items), max(_MOST_PAIRS // len(items), _FEWEST_PARTNERS))
    scored_rows, partner_rows, scores = [], [], defaultdict(list)
    for cuts, outputs in context.encode_pictures(context.models):
        own, others = [numbers[cut] for cut in cuts], rng.choice(len(items), partner_count, replace=False)
        pictures, sounds = [items[row] for row in own], [items[row] for row in (*own, *others)]
        scored_rows += own
        partner_rows += [others] * len(own)
        blocks = {name: _given_scores(arrays, pictures, sounds) for name, arrays in context.arrays.items()}
        for name, picture_output in outputs.items():
            with torch.no_grad():
                sound_output = encoded.outputs[name].take([encoded.rows[item.sound] for item in sounds])
                blocks[name] = context.models[name].scorer(picture_output, sound_output).cpu().numpy()
        for name, block in blocks.items():
            scores[name].append(np.column_stack([block.diagonal(), block[:, len(own) :]]))

    videos = np.unique([item.group for item in items], return_inverse=True)[1]
    rows, partners = np.array(scored_rows), np.array(partner_rows)
    is_negative = (videos[rows, None] != videos[partners]) & np.isin(partners, rows)
    if not is_negative.any():
        raise SoundsightError("There is only one video, and correspondence compares several. Give more.")
    groups = videos[rows], videos[np.array([rows[is_negative.nonzero()[0]], partners[is_negative]])]
    thresholds = {name: model.card.calibration.threshold for name, model in context.models.items()}
    table = {"chance": dict.fromkeys(("accuracy", "AUC"), Metric(0.5, 0.5, 0.5))}
    for name, threshold in (thresholds | {name: one.threshold for name, one in context.arrays.items()}).items():
        block = np.concatenate(scores[name])  # column 0 is each picture's own sound, and the rest are its partners
        pairs = PairScores(block[:, 0], block[:, 1:][is_negative], *groups)
        table[name] = {"accuracy": Metric(reason="accuracy needs a `threshold`"), "AUC": pairs.auc_metric()}
        if threshold is not None:
            table[name]["accuracy"] = pairs.accuracy_metric(threshold)
    counts = {"videos": len(set(videos[rows])), "seconds": len(rows), "other pairs": int(is_negative.sum())}
    return context.result("avc", counts, table)


def _given_scores(arrays: ExternalOutputs, pictures: list[Item], sounds: list[Item]) -> Floats:
    """Return (pictures, sounds) scores from given arrays: their `scores`, or else the cosines of their embeddings."""
    if "scores" in arrays:
        return arrays.take("scores", pictures, sounds)
    if "pictures" in arrays and "sounds" in arrays:
        queries, gallery = unit_rows(arrays.take("pictures", pictures)), unit_rows(arrays.take("sounds", sounds))
        if queries.shape[1] == gallery.shape[1]:
            return queries @ gallery.T
    raise SoundsightError(f"{arrays.name} cannot be compared. Give `pictures` and `sounds` of one size, or `scores`.")
