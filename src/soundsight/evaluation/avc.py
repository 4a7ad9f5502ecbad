"""Audio-visual correspondence: a second's own sound against the sounds of other videos."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import Arrays, Floats, unit
from soundsight.evaluation.figures import Bootstrap, Figure, Figures, Result
from soundsight.evaluation.items import Item
from soundsight.evaluation.trial import Trial
from soundsight.training.held_out import share_below

_MOST_PAIRS = 2048**2  # beyond this, each picture meets a sample of the sounds
_FEWEST_PARTNERS = 64


def avc(trial: Trial) -> Result:
    heard = trial.hear()
    items, rng = trial.items, np.random.default_rng(trial.seed)
    numbers = {item.picture: number for number, item in enumerate(items)}
    width = min(len(items), max(_MOST_PAIRS // len(items), _FEWEST_PARTNERS))
    seen, partners, scores = [], [], defaultdict(list)
    for cuts, codes in trial.see(trial.models):
        rows, others = [numbers[cut] for cut in cuts], rng.choice(len(items), width, replace=False)
        pictures, sounds = [items[row] for row in rows], [items[row] for row in (*rows, *others)]
        seen += rows
        partners += [others] * len(rows)
        blocks = {name: _given_scores(arrays, pictures, sounds) for name, arrays in trial.arrays.items()}
        for name, code in codes.items():
            with torch.no_grad():
                sound_code = heard.codes[name].take([heard.rows[item.sound] for item in sounds])
                blocks[name] = trial.models[name].scorer(code, sound_code).cpu().numpy()
        for name, block in blocks.items():
            scores[name].append(np.column_stack([block.diagonal(), block[:, len(rows) :]]))

    pairs = Pairs([item.group for item in items], np.array(seen), np.array(partners), trial.seed)
    thresholds = {name: model.card.calibration.threshold for name, model in trial.models.items()}
    table = {"chance": dict.fromkeys(("accuracy", "AUC"), Figure(0.5, 0.5, 0.5))}
    for name, threshold in (thresholds | {name: one.threshold for name, one in trial.arrays.items()}).items():
        table[name] = pairs.figures(np.concatenate(scores[name]), threshold)
    counts = {"videos": len({items[row].group for row in seen}), "seconds": len(seen), "other pairs": pairs.others}
    return trial.result("avc", counts, table)


class Pairs:
    """The picture of item `rows[i]` meets its own sound, then those of the items `partners[i]`."""

    def __init__(self, groups: Sequence[str], rows: NDArray[np.intp], partners: NDArray[np.intp], seed: int) -> None:
        videos = np.unique(groups, return_inverse=True)[1]
        self._differ = (videos[rows, None] != videos[partners]) & np.isin(partners, rows)
        self.others = int(self._differ.sum())
        if not self.others:
            raise SoundsightError("There is only one video, and correspondence compares several. Give more.")
        self._ends = np.nonzero(self._differ)[0], np.searchsorted(rows, partners[self._differ])
        self._bootstrap = Bootstrap([groups[row] for row in rows], seed)

    def figures(self, scores: Floats, threshold: float | None) -> Figures:
        """`scores` is (rows, 1 + partners)."""
        own, others = scores[:, 0], scores[:, 1:][self._differ]
        wins, losses = share_below(np.sort(others), own), 1 - share_below(np.sort(own), others)
        auc = self._bootstrap.mean(wins + self._sway(losses, len(own)))
        if threshold is None:
            return {"accuracy": Figure(reason="accuracy needs a `threshold`"), "AUC": auc}
        rejected = others <= threshold
        accuracy = ((own > threshold) + rejected.mean() + self._sway(rejected, len(own))) / 2
        return {"accuracy": self._bootstrap.mean(accuracy), "AUC": auc}

    def _sway(self, values: NDArray[np.floating | np.bool_], rows: int) -> Floats:
        """How far each row, as a picture and as a sound, moves the mean over the other pairs. It sums to zero.

        Drawing a video again repeats its wrong pairs too. This carries that into the interval, to first order.
        """
        deviations = (values - values.mean()) * rows / len(values)
        return np.add(*(np.bincount(end, deviations, rows) for end in self._ends))


def _given_scores(arrays: Arrays, pictures: list[Item], sounds: list[Item]) -> Floats:
    if "scores" in arrays:
        return arrays.take("scores", pictures, sounds)
    if "pictures" in arrays and "sounds" in arrays:
        seen, heard = unit(arrays.take("pictures", pictures)), unit(arrays.take("sounds", sounds))
        if seen.shape[1] == heard.shape[1]:
            return seen @ heard.T
    raise SoundsightError(f"{arrays.name} cannot be compared. Give `pictures` and `sounds` of one size, or `scores`.")
