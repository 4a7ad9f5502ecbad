"""Localisation: does the map land on what makes the sound, and stay dark when that is not in view?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import GivenArrays
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Cut, Item, labels_in_view
from soundsight.evaluation.results import Metrics, Result
from soundsight.metrics import (
    GOOD_IOU,
    Bootstrap,
    Box,
    Detections,
    Floats,
    Mask,
    Metric,
    PairScores,
    box_iou,
    mask_iou,
    success_area,
)
from soundsight.models.found import PRESENT, Found, resize_map

SIDE = 224  # maps are compared at SIDE x SIDE


_BY_THRESHOLD = ("cIoU own", "AUC own")
_BY_BOX = ("box", "present boxed", "absent unboxed")
_TRIES = 50  # to draw a sound of another class


@dataclass(frozen=True)
class Guess:
    heatmap: Floats  # (SIDE, SIDE)
    peak: tuple[float, float]
    threshold: float | None = None  # from which the model takes a pixel for the source
    box: Box | None = None
    presence: float | None = None  # how sure it is that the source is in view


class Outcome(NamedTuple):
    hit: float
    iou: float  # of the top half of the pixels
    own_iou: float  # of the pixels above the model's own threshold
    box_iou: float
    has_box: float
    confidence: float  # the mean of the top quarter of the pixels
    presence: float


def score_guess(guess: Guess, boxes: Sequence[Box]) -> Outcome:
    truth, ordered = _mask(boxes), np.sort(guess.heatmap, axis=None)
    x, y = guess.peak
    confidence = float(ordered[-len(ordered) // 4 :].mean())
    return Outcome(
        hit=any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in boxes),
        iou=mask_iou(guess.heatmap >= ordered[len(ordered) // 2], truth),
        own_iou=0.0 if guess.threshold is None else mask_iou(guess.heatmap >= guess.threshold, truth),
        box_iou=max((box_iou(guess.box, box) for box in boxes if guess.box), default=0.0),
        has_box=guess.box is not None,
        confidence=confidence,
        presence=confidence if guess.presence is None else guess.presence,
    )


def centred_disc() -> Guess:
    """It covers half the picture."""
    offsets = (np.arange(SIDE) + 0.5) / SIDE - 0.5
    radius = float(np.sqrt(0.5 / np.pi))
    return Guess(-np.hypot(offsets, offsets[:, None]), (0.5, 0.5), -radius, (0.5 - radius,) * 2 + (0.5 + radius,) * 2)


def _mask(boxes: Sequence[Box]) -> Mask:
    mask = np.zeros((SIDE, SIDE), bool)
    for x0, y0, x1, y1 in (np.clip(boxes, 0, 1) * SIDE).astype(int):
        mask[y0:y1, x0:x1] = True
    return mask


def localisation(context: EvalContext, in_pixels: bool) -> Result:
    if not any(item.boxes for item in context.items):
        raise SoundsightError("Localisation needs boxes. Give VGG-SS's JSON, or a CSV of image,sound,x0,y0,x1,y1.")
    if in_pixels:
        context.keep(
            replace(i, boxes=tuple(_share(box, i.picture.size) for box in i.boxes or ())) for i in context.items
        )
    judged: dict[str, dict[Item, Outcome]] = defaultdict(dict)
    for name, item, guess in _guesses(context):
        judged[name][item] = score_guess(guess, item.boxes or ())

    sheet = Sheet(context.items, context.seed)
    table = {name: sheet.figures([outcomes[item] for item in context.items]) for name, outcomes in judged.items()}
    centre = {measure: figure for measure, figure in table["centred disc"].items() if measure in ("pointing", "both")}
    for name, arrays in context.arrays.items():
        for key, measures in (("threshold", _BY_THRESHOLD), ("boxes", _BY_BOX)):
            lacking = [measure for measure in measures if measure in table[name] and key not in arrays]
            table[name] |= dict.fromkeys(lacking, Metric(reason=f"it gives no `{key}`"))
    present = int(sheet.present.sum())
    counts = {
        "scenes": len({i.group for i in context.items}),
        "present": present,
        "absent": len(context.items) - present,
    }
    notes = [] if counts["absent"] else ["AP, max-F1 and the like need sounds whose source is absent: see --negatives."]
    return context.result("localisation", counts, {"image centre": centre} | table, notes)


class Sheet:
    """Turns the outcomes of a set of items into figures. Measures that the items cannot support are left out."""

    def __init__(self, items: Sequence[Item], seed: int) -> None:
        self.present = np.array([bool(item.boxes) for item in items])
        self._bootstrap = Bootstrap([item.group for item in items], seed)
        sources = defaultdict(list)
        for row in np.flatnonzero(self.present).tolist():
            sources[items[row].picture].append(row)
        self._duets = [rows for rows in sources.values() if len({items[row].sound for row in rows}) > 1]

    def figures(self, outcomes: Sequence[Outcome]) -> Metrics:
        hit, iou, own_iou, boxes_iou, has_box, confidence, presence = np.array(outcomes, float).T
        of_sources = {
            "pointing": hit,
            "cIoU": iou >= GOOD_IOU,
            "AUC": success_area(iou),
            "box": boxes_iou >= GOOD_IOU,
            "cIoU own": own_iou >= GOOD_IOU,
            "AUC own": success_area(own_iou),
            "present boxed": has_box,
        }
        mean, of, present = self._bootstrap.mean, self._bootstrap.of, self.present
        figures = {measure: mean(np.where(present, values, np.nan)) for measure, values in of_sources.items()}
        if not present.all():
            detections = Detections(confidence, present, iou >= GOOD_IOU)
            figures["absent unboxed"] = mean(np.where(present, np.nan, 1 - has_box))
            groups = self._bootstrap.groups
            pairs = PairScores(presence[present], presence[~present], groups[present], groups[None, ~present])
            figures["present/absent AUC"] = Metric.around(*pairs.auc())
            figures |= {"AP": of(detections.average_precision), "max-F1": of(detections.max_f1)}
        if self._duets:
            both = np.full(len(hit), np.nan)
            both[[rows[0] for rows in self._duets]] = [hit[rows].all() for rows in self._duets]
            figures["both"] = mean(both)
        return figures


def _guesses(context: EvalContext) -> Iterator[tuple[str, Item, Guess]]:
    heard, disc = context.hear(), centred_disc()
    wrong = _wrong_sounds(context.items, context.seed)
    by_picture = defaultdict(list)
    for item in context.items:
        by_picture[item.picture].append(item)
    for cuts, codes in context.see(context.models, keep_shape=True):
        for row, item in ((row, item) for row, cut in enumerate(cuts) for item in by_picture[cut]):
            yield "centred disc", item, disc
            for name, model in context.models.items():
                for title, sound in ((name, item.sound), (f"{name}, wrong sound", wrong.get(item))):
                    if sound and item.picture.size:
                        pair = codes[name].take([row]), heard.codes[name].take([heard.rows[sound]])
                        (cells,), (score,) = model.map_pairs(*pair)
                        audible = heard.audible[name][heard.rows[sound]]
                        yield title, item, _found_guess(model.found(cells, float(score), audible, item.picture.size))
            yield from ((name, item, _given_guess(arrays, item)) for name, arrays in context.arrays.items())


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


def _given_guess(arrays: GivenArrays, item: Item) -> Guess:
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
