"""The localisation task: does a heatmap land on what makes the sound, and stay low when that is not in view?

The metrics are those that EZ-VSL and SLAVC define. Positions and boxes are in 0..1 of the picture's width and height.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import ExternalOutputs
from soundsight.evaluation.context import EncodedSounds, EvalContext
from soundsight.evaluation.items import Cut, Item, labels_in_view
from soundsight.evaluation.results import Metrics, Result
from soundsight.metrics import (
    GOOD_IOU,
    Bootstrap,
    Box,
    Detections,
    Floats,
    Metric,
    PairScores,
    box_iou,
    mask_iou,
    success_area,
)
from soundsight.models.found import PRESENCE_THRESHOLD, Found, resize_map
from soundsight.models.network import EncoderOutput

MAP_SIZE = 224  # heatmaps are compared with boxes at this width and height

# The metrics that given arrays can have only if they include each of these keys.
_METRICS_NEEDING = {"threshold": ("cIoU own", "AUC own"), "boxes": ("box", "present boxed", "absent unboxed")}
_TRIES = 50  # random draws in which to find a sound of another class
_PAIR_SIZE = (4096, 1024)  # for a peak in two frames; any size that is finer than the maps would do


@dataclass(frozen=True)
class MapPrediction:
    """Where a model places the source of one sound in one picture.

    Attributes:
        heatmap: (MAP_SIZE, MAP_SIZE) values, which are highest at the source.
        peak: The x and y of the highest value.
        threshold: The value from which the model takes a pixel to be part of the source, if it has one.
        box: The model's box around the source, if it gives one.
        presence: How sure the model is that the source is in view, if it says.
    """

    heatmap: Floats
    peak: tuple[float, float]
    threshold: float | None = None
    box: Box | None = None
    presence: float | None = None


class MapScores(NamedTuple):
    """How well one prediction agrees with the true boxes.

    Attributes:
        hit: 1 if the peak is in a true box, and otherwise 0.
        iou: The IoU of the highest half of the pixels with the true boxes.
        own_iou: The same for the pixels that reach the model's own threshold.
        box_iou: The best IoU of the predicted box with a true box.
        has_box: 1 if a box was predicted, and otherwise 0.
        confidence: The mean of the highest quarter of the pixels.
        presence: The model's own presence score, or else `confidence`.
    """

    hit: float
    iou: float
    own_iou: float
    box_iou: float
    has_box: float
    confidence: float
    presence: float


class _Listener(NamedTuple):
    """Asks every model where an item's own sound is, and where a wrong one is."""

    context: EvalContext
    sounds: EncodedSounds
    wrong: dict[Item, Cut]

    def locate(
        self, item: Item, pictures: dict[str, EncoderOutput], row: int, size: tuple[int, int]
    ) -> Iterator[tuple[str, Found]]:
        """Yield the name of each model's rows of the table, with what it finds in one `row` of a batch of pictures."""
        for name, model in self.context.models.items():
            for title, sound in ((name, item.sound), (f"{name}, wrong sound", self.wrong.get(item))):
                if sound:
                    heard = self.sounds.rows[sound]
                    pair = pictures[name].take([row]), self.sounds.outputs[name].take([heard])
                    (cells,), (score,) = model.map_pairs(*pair)
                    yield title, model.found(cells, float(score), self.sounds.audible[name][heard], size)


def score_prediction(prediction: MapPrediction, boxes: Sequence[Box]) -> MapScores:
    """Compare a prediction with the true `boxes`, of which there are none if the source is not in view."""
    truth = np.zeros((MAP_SIZE, MAP_SIZE), bool)
    for x0, y0, x1, y1 in (np.clip(boxes, 0, 1) * MAP_SIZE).astype(int):
        truth[y0:y1, x0:x1] = True
    ordered = np.sort(prediction.heatmap, axis=None)
    confidence = float(ordered[-len(ordered) // 4 :].mean())
    return MapScores(
        hit=_is_inside(*prediction.peak, boxes),
        iou=mask_iou(prediction.heatmap >= ordered[len(ordered) // 2], truth),
        own_iou=0.0 if prediction.threshold is None else mask_iou(prediction.heatmap >= prediction.threshold, truth),
        box_iou=max((box_iou(prediction.box, box) for box in boxes if prediction.box), default=0.0),
        has_box=prediction.box is not None,
        confidence=confidence,
        presence=confidence if prediction.presence is None else prediction.presence,
    )


def centred_disc() -> MapPrediction:
    """Return the baseline that always predicts a disc in the middle, covering half the picture."""
    offsets = (np.arange(MAP_SIZE) + 0.5) / MAP_SIZE - 0.5
    radius = float(np.sqrt(0.5 / np.pi))
    box = (0.5 - radius, 0.5 - radius, 0.5 + radius, 0.5 + radius)
    return MapPrediction(-np.hypot(offsets, offsets[:, None]), (0.5, 0.5), -radius, box)


def localisation(context: EvalContext) -> Result:
    """Score the heatmaps of each model and of each set of given arrays against the items' boxes.

    The baselines are the image's centre, a centred disc, and each model given the sound of another scene.

    Raises:
        SoundsightError: If no item has a box.
    """
    if not any(item.boxes for item in context.items):
        raise SoundsightError("Localisation needs boxes. Give VGG-SS's JSON, or a CSV of image,sound,x0,y0,x1,y1.")
    if context.is_query_table:
        context.keep(map(_with_relative_boxes, context.items))
    scores: dict[str, dict[Item, MapScores]] = defaultdict(dict)
    sounds = context.encode_sounds()
    listener = _Listener(context, sounds, _wrong_sounds(context.items, context.seed))
    for name, item, prediction in _predictions(context, listener):
        scores[name][item] = score_prediction(prediction, item.boxes or ())

    items = context.items
    bootstrap = Bootstrap([item.group for item in items], context.seed)
    table = {name: _metrics(items, [own[item] for item in items], bootstrap) for name, own in scores.items()}
    for name, metric in _side_by_side(context, listener, list(table)).items():
        table[name] = {"pointing": table[name]["pointing"], "side by side": metric} | table[name]
    of_peaks = "pointing", "side by side", "both"
    centre = {measure: metric for measure, metric in table["centred disc"].items() if measure in of_peaks}
    for name, arrays in context.arrays.items():
        for key, measures in _METRICS_NEEDING.items():
            lacking = [measure for measure in measures if measure in table[name] and key not in arrays]
            table[name] |= dict.fromkeys(lacking, Metric(reason=f"it gives no `{key}`"))
    present = sum(bool(item.boxes) for item in items)
    counts = {"scenes": len({item.group for item in items}), "present": present, "absent": len(items) - present}
    notes = [] if counts["absent"] else ["AP, max-F1 and the like need sounds whose source is absent: see --negatives."]
    return context.result("localisation", counts, {"image centre": centre} | table, notes)


def _metrics(items: Sequence[Item], scores: Sequence[MapScores], bootstrap: Bootstrap) -> Metrics:
    """Turn one model's scores for `items` into a row of the table, without the metrics that the items cannot give."""
    hit, iou, own_iou, boxes_iou, has_box, confidence, presence = np.array(scores, float).T
    present = np.array([bool(item.boxes) for item in items])
    of_sources = {
        "pointing": hit,
        "cIoU": iou >= GOOD_IOU,
        "AUC": success_area(iou),
        "box": boxes_iou >= GOOD_IOU,
        "cIoU own": own_iou >= GOOD_IOU,
        "AUC own": success_area(own_iou),
        "present boxed": has_box,
    }
    metrics = {measure: bootstrap.mean(np.where(present, values, np.nan)) for measure, values in of_sources.items()}
    if not present.all():
        detections, groups = Detections(confidence, present, iou >= GOOD_IOU), bootstrap.groups
        metrics["absent unboxed"] = bootstrap.mean(np.where(present, np.nan, 1 - has_box))
        pairs = PairScores(presence[present], presence[~present], groups[present], groups[None, ~present])
        metrics["present/absent AUC"] = pairs.auc_metric()
        metrics["AP"] = bootstrap.of(detections.average_precision, present)
        metrics["max-F1"] = bootstrap.of(detections.max_f1, present)
    by_picture = defaultdict(list)
    for row in np.flatnonzero(present).tolist():
        by_picture[items[row].picture].append(row)
    # In a picture with several sources, "both" asks that each is found by its own sound.
    if duets := [rows for rows in by_picture.values() if len({items[row].sound for row in rows}) > 1]:
        both = np.full(len(hit), np.nan)
        both[[rows[0] for rows in duets]] = [hit[rows].all() for rows in duets]
        metrics["both"] = bootstrap.mean(both)
    return metrics


def _predictions(context: EvalContext, listener: _Listener) -> Iterator[tuple[str, Item, MapPrediction]]:
    """Yield the name of a row of the table, an item, and that row's prediction for it, for all rows and items."""
    disc, by_picture = centred_disc(), defaultdict(list)
    for item in context.items:
        by_picture[item.picture].append(item)
    for cuts, outputs in context.encode_pictures(context.models, keep_shape=True):
        for row, item in ((row, item) for row, cut in enumerate(cuts) for item in by_picture[cut]):
            yield "centred disc", item, disc
            if size := item.picture.size:
                yield from ((name, item, _from_model(one)) for name, one in listener.locate(item, outputs, row, size))
            yield from ((name, item, _from_arrays(arrays, item)) for name, arrays in context.arrays.items())


def _side_by_side(context: EvalContext, listener: _Listener, names: list[str]) -> Metrics:
    """Return, for each row in `names`, how often the peak is in the heard source when two scenes share the picture.

    Every picture is asked about both of its scenes. A peak that ignores the sound can be right for only one of them.
    """
    if not all(item.picture.size for item in context.items):
        return dict.fromkeys(names, Metric(reason="side by side needs the pictures; give --media"))
    shown: dict[Cut, list[tuple[Item, bool]]] = defaultdict(list)  # with whether each is on the right
    for pair in _unlike_pairs(context.items, context.seed):
        for left, right in (pair, pair[::-1]):
            cut = replace(left.picture, name=f"{left.picture.name} beside {right.picture.name}", beside=right.picture)
            shown[cut] += [(left, False), (right, True)]
    hits, groups = defaultdict(list), []
    by_shape = sorted(shown, key=lambda cut: sum(cut.aspects))  # only pictures of one shape can share a batch
    for cuts, outputs in context.encode_cuts(by_shape, context.models, keep_shape=True):
        for row, cut in enumerate(cuts):
            seam = cut.aspects[0] / sum(cut.aspects)
            for item, is_right in shown[cut]:
                groups.append(item.group)
                peaks = {name: _relative_peak(one) for name, one in listener.locate(item, outputs, row, _PAIR_SIZE)}
                for name, (x, y) in (peaks | {"centred disc": (0.5, 0.5)}).items():
                    across = (x - seam) / (1 - seam) if is_right else x / seam
                    # The side is checked too, since a box may reach the seam or stick out of its frame.
                    hits[name].append((x >= seam) == is_right and _is_inside(across, y, item.boxes or ()))
    if not groups:
        return dict.fromkeys(names, Metric(reason="side by side needs two scenes with different sources in view"))
    bootstrap = Bootstrap(groups, context.seed)
    of_arrays = Metric(reason="side by side needs maps of new pictures, which arrays cannot give")
    return {name: of_arrays if name in context.arrays else bootstrap.mean(hits[name]) for name in names}


def _unlike_pairs(items: list[Item], seed: int) -> Iterator[tuple[Item, Item]]:
    """Pair the items whose source is in view, each with one of another scene that has no label in view in common.

    An item is in several pairs only if another would otherwise be left over, and in none if no scene is unlike its own.
    """
    rng, in_view = np.random.default_rng(seed), labels_in_view(items)
    present = [items[row] for row in rng.permutation(len(items)) if items[row].boxes]

    def first_unlike(item: Item, others: Iterable[Item]) -> Item | None:
        labels = in_view[item.group]
        return next((one for one in others if one.group != item.group and labels.isdisjoint(in_view[one.group])), None)

    waiting: list[Item] = []
    for item in present:
        if partner := first_unlike(item, waiting):
            waiting.remove(partner)
            yield item, partner
        else:
            waiting.append(item)
    for item in waiting:
        start = rng.integers(len(present))
        if partner := first_unlike(item, present[start:] + present[:start]):
            yield item, partner


def _wrong_sounds(items: list[Item], seed: int) -> dict[Item, Cut]:
    """Draw for each item the sound of another scene, if possible of a class that is not in view."""
    rng, in_view, wrong = np.random.default_rng(seed), labels_in_view(items), {}
    for item in items if len(in_view) > 1 else ():
        others: list[Item] = []
        while not others:
            others = [items[row] for row in rng.integers(len(items), size=_TRIES) if items[row].group != item.group]
        unlike = (other for other in others if other.labels and in_view[item.group].isdisjoint(other.labels))
        wrong[item] = next(unlike, others[0]).sound
    return wrong


def _from_model(found: Found) -> MapPrediction:
    box = found.box and _relative_box(found.box, found.size)
    heatmap = replace(found, size=(MAP_SIZE, MAP_SIZE)).heatmap
    return MapPrediction(heatmap, _relative_peak(found), PRESENCE_THRESHOLD, box, found.score)


def _from_arrays(arrays: ExternalOutputs, item: Item) -> MapPrediction:
    heatmap = arrays.take("heatmaps", [item])[0]
    row, column = divmod(int(heatmap.argmax()), heatmap.shape[1])
    box = arrays.take("boxes", [item])[0] if "boxes" in arrays else None
    return MapPrediction(
        resize_map(heatmap.astype(np.float32), (MAP_SIZE, MAP_SIZE)),
        ((column + 0.5) / heatmap.shape[1], (row + 0.5) / heatmap.shape[0]),
        arrays.threshold,
        None if box is None or np.isnan(box).any() else tuple(box),
        float(arrays.take("presence", [item])[0]) if "presence" in arrays else None,
    )


def _is_inside(x: float, y: float, boxes: Iterable[Box]) -> bool:
    return any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in boxes)


def _relative_peak(found: Found) -> tuple[float, float]:
    return found.peak[0] / found.size[0], found.peak[1] / found.size[1]


def _with_relative_boxes(item: Item) -> Item:
    """Convert an item's boxes from pixels to 0..1. Raises `SoundsightError` if one is wholly outside the picture."""
    boxes = tuple(_relative_box(box, item.picture.size) for box in item.boxes or ())
    if not all(box_iou(box, (0, 0, 1, 1)) for box in boxes):
        size = "x".join(map(str, item.picture.size or ()))
        raise SoundsightError(f"A box of {item.id} lies outside the picture, which is {size}. Give it in those pixels.")
    return replace(item, boxes=boxes)


def _relative_box(box: Box, size: tuple[int, int] | None) -> Box:
    """Convert a box from pixels to 0..1, given the picture's width and height."""
    assert size
    return box[0] / size[0], box[1] / size[1], box[2] / size[0], box[3] / size[1]
