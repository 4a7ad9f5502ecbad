"""Localisation: does the map land on what makes the sound, and stay dark when that is not in view?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import Arrays
from soundsight.evaluation.figures import Bootstrap, Figure, Figures, Result
from soundsight.evaluation.items import Box, Cut, Item, labels_in_view
from soundsight.evaluation.maps import (
    GOOD_IOU,
    SIDE,
    Detections,
    Guess,
    Outcome,
    centred_disc,
    judge,
    roc_auc,
    success_area,
)
from soundsight.evaluation.trial import Trial
from soundsight.models.found import PRESENT, Found, resize_map

_BY_THRESHOLD = ("cIoU own", "AUC own")
_BY_BOX = ("box", "present boxed", "absent unboxed")
_TRIES = 50  # to draw a sound of another class


def localisation(trial: Trial, in_pixels: bool) -> Result:
    if not any(item.boxes for item in trial.items):
        raise SoundsightError("Localisation needs boxes. Give VGG-SS's JSON, or a CSV of image,sound,x0,y0,x1,y1.")
    if in_pixels:
        trial.keep(replace(i, boxes=tuple(_share(box, i.picture.size) for box in i.boxes or ())) for i in trial.items)
    judged: dict[str, dict[Item, Outcome]] = defaultdict(dict)
    for name, item, guess in _guesses(trial):
        judged[name][item] = judge(guess, item.boxes or ())

    sheet = Sheet(trial.items, trial.seed)
    table = {name: sheet.figures([outcomes[item] for item in trial.items]) for name, outcomes in judged.items()}
    centre = {measure: figure for measure, figure in table["centred disc"].items() if measure in ("pointing", "both")}
    for name, arrays in trial.arrays.items():
        for key, measures in (("threshold", _BY_THRESHOLD), ("boxes", _BY_BOX)):
            lacking = [measure for measure in measures if measure in table[name] and key not in arrays]
            table[name] |= dict.fromkeys(lacking, Figure(reason=f"it gives no `{key}`"))
    present = int(sheet.present.sum())
    counts = {"scenes": len({i.group for i in trial.items}), "present": present, "absent": len(trial.items) - present}
    notes = [] if counts["absent"] else ["AP, max-F1 and the like need sounds whose source is absent: see --negatives."]
    return trial.result("localisation", counts, {"image centre": centre} | table, notes)


class Sheet:
    """Turns the outcomes of a set of items into figures. Measures that the items cannot support are left out."""

    def __init__(self, items: Sequence[Item], seed: int) -> None:
        self.present = np.array([bool(item.boxes) for item in items])
        self._bootstrap = Bootstrap([item.group for item in items], seed)
        sources = defaultdict(list)
        for row in np.flatnonzero(self.present).tolist():
            sources[items[row].picture].append(row)
        self._duets = [rows for rows in sources.values() if len({items[row].sound for row in rows}) > 1]

    def figures(self, outcomes: Sequence[Outcome]) -> Figures:
        hit, iou, own_iou, box_iou, has_box, confidence, presence = np.array(outcomes, float).T
        of_sources = {
            "pointing": hit,
            "cIoU": iou >= GOOD_IOU,
            "AUC": success_area(iou),
            "box": box_iou >= GOOD_IOU,
            "cIoU own": own_iou >= GOOD_IOU,
            "AUC own": success_area(own_iou),
            "present boxed": has_box,
        }
        mean, of, present = self._bootstrap.mean, self._bootstrap.of, self.present
        figures = {measure: mean(np.where(present, values, np.nan)) for measure, values in of_sources.items()}
        if not present.all():
            detections = Detections(confidence, present, iou >= GOOD_IOU)
            figures["absent unboxed"] = mean(np.where(present, np.nan, 1 - has_box))
            figures["present/absent AUC"] = of(roc_auc(presence, present))
            figures |= {"AP": of(detections.average_precision), "max-F1": of(detections.max_f1)}
        if self._duets:
            both = np.full(len(hit), np.nan)
            both[[rows[0] for rows in self._duets]] = [hit[rows].all() for rows in self._duets]
            figures["both"] = mean(both)
        return figures


def _guesses(trial: Trial) -> Iterator[tuple[str, Item, Guess]]:
    heard, disc = trial.hear(), centred_disc()
    wrong = _wrong_sounds(trial.items, trial.seed)
    by_picture = defaultdict(list)
    for item in trial.items:
        by_picture[item.picture].append(item)
    for cuts, codes in trial.see(trial.models, keep_shape=True):
        for row, item in ((row, item) for row, cut in enumerate(cuts) for item in by_picture[cut]):
            yield "centred disc", item, disc
            for name, model in trial.models.items():
                for title, sound in ((name, item.sound), (f"{name}, wrong sound", wrong.get(item))):
                    if sound and item.picture.size:
                        pair = codes[name].take([row]), heard.codes[name].take([heard.rows[sound]])
                        with torch.no_grad():
                            cells, score = model.scorer.maps(*pair)[0, 0].cpu().numpy(), float(model.scorer(*pair))
                        audible = heard.audible[name][heard.rows[sound]]
                        yield title, item, _found_guess(model.found(cells, score, audible, item.picture.size))
            yield from ((name, item, _given_guess(arrays, item)) for name, arrays in trial.arrays.items())


def _wrong_sounds(items: list[Item], seed: int) -> dict[Item, Cut]:
    """For each item the sound of another scene, and where one turns up, of a class that is not in view."""
    rng, in_view, wrong = np.random.default_rng(seed), labels_in_view(items), {}
    for item in items if len(in_view) > 1 else ():
        others: list[Item] = []
        while not others:
            others = [items[row] for row in rng.integers(len(items), size=_TRIES) if items[row].group != item.group]
        unlike = (other for other in others if other.labels and in_view[item.group].isdisjoint(other.labels))
        wrong[item] = next(unlike, others[0]).sound
    return wrong


def _found_guess(found: Found) -> Guess:
    (x, y), (width, height) = found.peak, found.size
    box = found.box and _share(found.box, found.size)
    return Guess(replace(found, size=(SIDE, SIDE)).heatmap, (x / width, y / height), PRESENT, box, found.score)


def _given_guess(arrays: Arrays, item: Item) -> Guess:
    heatmap = arrays.take("heatmaps", [item])[0]
    row, column = divmod(int(heatmap.argmax()), heatmap.shape[1])
    box = arrays.take("boxes", [item])[0] if "boxes" in arrays else None
    return Guess(
        resize_map(heatmap.astype(np.float32), (SIDE, SIDE)),
        ((column + 0.5) / heatmap.shape[1], (row + 0.5) / heatmap.shape[0]),
        arrays.threshold,
        None if box is None or np.isnan(box).any() else tuple(box),
        float(arrays.take("presence", [item])[0]) if "presence" in arrays else None,
    )


def _share(box: Box, size: tuple[int, int] | None) -> Box:
    """From pixels to 0..1."""
    assert size
    return box[0] / size[0], box[1] / size[1], box[2] / size[0], box[3] / size[1]
