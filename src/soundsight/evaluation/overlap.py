"""Whether a model is being scored on videos that it trained on."""

import math
from collections.abc import Iterable, Iterator, Mapping

from soundsight.evaluation.items import Item
from soundsight.models.model import Model
from soundsight.models.saved import fold_of
from soundsight.progress import count

_PROBES, _FEWEST_NEIGHBOURS = 4096, 4
_SPREADS_ABOVE_CHANCE = 4


def warn_of_overlap(models: Mapping[str, Model], items: Iterable[Item]) -> Iterator[str]:
    """A model knows its training files by size alone. Among many, some agree by chance, as often as nearby sizes do."""
    sizes = {item.picture.file_size for item in items if item.picture.end}
    neighbours = max(_PROBES // max(len(sizes), 1), _FEWEST_NEIGHBOURS)
    for name, model in models.items():
        known, *nearby = (
            sum(fold_of(size + step, model.weights) is not None for size in sizes) for step in range(1 + neighbours)
        )
        chance = sum(nearby) / neighbours
        if known > chance + _SPREADS_ABOVE_CHANCE * math.sqrt(chance):
            yield (
                f"Warning: going by their sizes, {name} trained on {known:,} of these {count(len(sizes), 'file')}, "
                "so its scores are too high. Give footage that it has not seen."
            )
