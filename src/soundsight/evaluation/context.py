"""What every task works with: the items, those who are scored on them, and their codes a batch at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

from soundsight.data.pool import Lost, WorkerPool
from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import GivenArrays
from soundsight.evaluation.decoding import Excerpt, excerpts, in_order
from soundsight.evaluation.items import Cut, Item, Missing, Modality
from soundsight.evaluation.results import Metrics, Result, describe_missing, measures_of
from soundsight.metrics import Metric
from soundsight.models.encode import Encoders, MomentInputs, batched, encode_moments
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput, join
from soundsight.models.queries import as_windows
from soundsight.models.saved import fold_of
from soundsight.progress import count

_MOMENTS_PER_TASK = 10
_BATCH_WITHOUT_MODELS = 64


_PROBES, _FEWEST_NEIGHBOURS = 4096, 4
_SPREADS_ABOVE_CHANCE = 4


class Heard(NamedTuple):
    rows: dict[Cut, int]  # of each sound that could be read
    codes: dict[str, EncoderOutput]
    audible: dict[str, list[bool]]


@dataclass
class EvalContext:
    pool: WorkerPool
    items: list[Item]
    missing: Missing
    models: dict[str, Model]
    arrays: dict[str, GivenArrays] = field(default_factory=dict)
    unable: dict[str, str] = field(default_factory=dict)  # why each of the other models cannot take part
    seed: int = 0

    def hear(self) -> Heard:
        """Every sound's code. They are small, so they are kept while the pictures go by."""
        rows: dict[Cut, int] = {}
        codes: dict[str, list[EncoderOutput]] = {name: [] for name in self.models}
        audible: dict[str, list[bool]] = {name: [] for name in self.models}
        for batch in self._decode("sound", (item.sound for item in self.items), self.models):
            rows.update({cut: len(rows) + number for number, (cut, _) in enumerate(batch)})
            for name, model in self.models.items():
                windows = (as_windows(own[model.inputs], model.inputs, model.inputs.sample_rate) for _, own in batch)
                for moments, _, sounds in encode_moments(model, (MomentInputs(windows=own) for own in windows)):
                    codes[name] += [sounds] if sounds else []
                    audible[name] += [moment.is_audible for moment in moments]
        self.keep(item for item in self.items if item.sound in rows)
        return Heard(rows, {name: join(own) for name, own in codes.items()}, audible)

    def see(
        self, encoders: Mapping[str, Encoders], keep_shape: bool = False
    ) -> Iterator[tuple[list[Cut], dict[str, EncoderOutput]]]:
        """Batches of the distinct pictures with their codes. Afterwards `items` holds only those that were read."""
        seen = set()
        for batch in self._decode("picture", (item.picture for item in self.items), encoders, keep_shape):
            cuts, outputs = [cut for cut, _ in batch], {}
            seen.update(cuts)
            for name, encoder in encoders.items():
                moments = (MomentInputs(excerpt[encoder.inputs]) for _, excerpt in batch)
                outputs[name] = join([own.pictures for own in encode_moments(encoder, moments) if own.pictures])
            yield cuts, outputs
        self.keep(item for item in self.items if item.picture in seen)

    def keep(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        if not self.items:
            remedy = "Check the paths, --media and the names of the files."
            raise SoundsightError("\n".join([f"There is nothing to score. {remedy}", *describe_missing(self.missing)]))

    def result(self, task: str, counts: dict[str, int], rows: dict[str, Metrics], notes: Iterable[str] = ()) -> Result:
        measures = measures_of(rows)
        dashes = {name: dict.fromkeys(measures, Metric(reason=reason)) for name, reason in self.unable.items()}
        return Result(task, counts, rows | dashes, self.missing, [*notes, *warn_of_overlap(self.models, self.items)])

    def _decode(
        self, modality: Modality, cuts: Iterable[Cut], encoders: Mapping[str, Encoders], keep_shape: bool = False
    ) -> Iterator[list[tuple[Cut, Excerpt]]]:
        distinct = list(dict.fromkeys(cuts))
        if not encoders:
            yield from batched(((cut, Excerpt()) for cut in distinct), _BATCH_WITHOUT_MODELS)
            return
        size = min(encoder.batch_size for encoder in encoders.values())
        read = self._read(modality, distinct, {encoder.inputs for encoder in encoders.values()}, keep_shape)
        # A panorama that keeps its shape cannot share a batch with other pictures.
        for _, alike in groupby(read, lambda one: keep_shape and {array.shape for array in one[1].values()}):
            yield from batched(alike, size)

    def _read(
        self, modality: Modality, cuts: list[Cut], kinds: set[Inputs], keep_shape: bool
    ) -> Iterator[tuple[Cut, Excerpt]]:
        tasks = [some for _, own in groupby(cuts, lambda cut: cut.source) for some in batched(own, _MOMENTS_PER_TASK)]
        function = partial(excerpts, modality=modality, kinds=kinds, keep_shape=keep_shape)
        for some, results in in_order(self.pool, f"Encoding {modality}s", function, tasks):
            if isinstance(results, Lost):
                self.missing.update({cut.name: results.reason for cut in some})
            else:
                yield from zip(some, results, strict=True)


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
