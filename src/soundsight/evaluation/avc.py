"""Audio-visual correspondence: a second's own sound against the sounds of other videos."""

from collections import defaultdict

import numpy as np
import torch

from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import GivenArrays, unit
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Item
from soundsight.evaluation.results import Result
from soundsight.metrics import Floats, Metric, PairScores

_MOST_PAIRS = 2048**2  # beyond this, each picture meets a sample of the sounds
_FEWEST_PARTNERS = 64


def avc(context: EvalContext) -> Result:
    heard = context.hear()
    items, rng = context.items, np.random.default_rng(context.seed)
    numbers = {item.picture: number for number, item in enumerate(items)}
    width = min(len(items), max(_MOST_PAIRS // len(items), _FEWEST_PARTNERS))
    seen, others_of, scores = [], [], defaultdict(list)
    for cuts, codes in context.see(context.models):
        own, others = [numbers[cut] for cut in cuts], rng.choice(len(items), width, replace=False)
        pictures, sounds = [items[row] for row in own], [items[row] for row in (*own, *others)]
        seen += own
        others_of += [others] * len(own)
        blocks = {name: _given_scores(arrays, pictures, sounds) for name, arrays in context.arrays.items()}
        for name, code in codes.items():
            with torch.no_grad():
                sound_code = heard.codes[name].take([heard.rows[item.sound] for item in sounds])
                blocks[name] = context.models[name].scorer(code, sound_code).cpu().numpy()
        for name, block in blocks.items():
            scores[name].append(np.column_stack([block.diagonal(), block[:, len(own) :]]))

    videos, rows, partners = (
        np.unique([item.group for item in items], return_inverse=True)[1],
        np.array(seen),
        np.array(others_of),
    )
    is_negative = (videos[rows, None] != videos[partners]) & np.isin(partners, rows)
    if not is_negative.any():
        raise SoundsightError("There is only one video, and correspondence compares several. Give more.")
    groups = videos[rows], videos[np.array([rows[is_negative.nonzero()[0]], partners[is_negative]])]
    thresholds = {name: model.card.calibration.threshold for name, model in context.models.items()}
    table = {"chance": dict.fromkeys(("accuracy", "AUC"), Metric(0.5, 0.5, 0.5))}
    for name, threshold in (thresholds | {name: one.threshold for name, one in context.arrays.items()}).items():
        block = np.concatenate(scores[name])  # a picture's own sound, then those of its partners
        pairs = PairScores(block[:, 0], block[:, 1:][is_negative], *groups)
        accuracy = (
            Metric(reason="accuracy needs a `threshold`")
            if threshold is None
            else Metric.around(*pairs.accuracy(threshold))
        )
        table[name] = {"accuracy": accuracy, "AUC": Metric.around(*pairs.auc())}
    counts = {
        "videos": len({items[row].group for row in seen}),
        "seconds": len(seen),
        "other pairs": int(is_negative.sum()),
    }
    return context.result("avc", counts, table)


def _given_scores(arrays: GivenArrays, pictures: list[Item], sounds: list[Item]) -> Floats:
    if "scores" in arrays:
        return arrays.take("scores", pictures, sounds)
    if "pictures" in arrays and "sounds" in arrays:
        seen, heard = unit(arrays.take("pictures", pictures)), unit(arrays.take("sounds", sounds))
        if seen.shape[1] == heard.shape[1]:
            return seen @ heard.T
    raise SoundsightError(f"{arrays.name} cannot be compared. Give `pictures` and `sounds` of one size, or `scores`.")
