"""What every task works with: the items, those who are scored on them, and their codes a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple, Protocol

from soundsight.data.pool import Lost, WorkerPool
from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import Arrays
from soundsight.evaluation.decoding import Excerpt, excerpts, in_order
from soundsight.evaluation.figures import Figure, Figures, Result, describe_missing, measures_of
from soundsight.evaluation.items import Cut, Item, Missing, Modality
from soundsight.evaluation.overlap import warn_of_overlap
from soundsight.media.types import Pixels, Samples
from soundsight.models.inputs import Inputs, is_silent
from soundsight.models.model import Model, batched
from soundsight.models.network import Code, join
from soundsight.models.queries import as_windows

_MOMENTS_PER_TASK = 10
_BATCH_WITHOUT_MODELS = 64


class PictureEncoder(Protocol):
    inputs: Inputs
    batch_size: int

    def encode_stacks(self, stacks: list[Pixels]) -> Code: ...


class Heard(NamedTuple):
    rows: dict[Cut, int]  # of each sound that could be read
    codes: dict[str, Code]
    audible: dict[str, list[bool]]


@dataclass
class Trial:
    pool: WorkerPool
    items: list[Item]
    missing: Missing
    models: dict[str, Model]
    arrays: dict[str, Arrays] = field(default_factory=dict)
    unable: dict[str, str] = field(default_factory=dict)  # why each of the other models cannot take part
    seed: int = 0

    def hear(self) -> Heard:
        """Every sound's code. They are small, so they are kept while the pictures go by."""
        rows: dict[Cut, int] = {}
        codes: dict[str, list[Code]] = {name: [] for name in self.models}
        audible: dict[str, list[bool]] = {name: [] for name in self.models}
        for batch in self._decode("sound", (item.sound for item in self.items), self.models):
            rows.update({cut: len(rows) + number for number, (cut, _) in enumerate(batch)})
            for name, model in self.models.items():
                sounds = [
                    as_windows(excerpt[model.inputs], model.inputs, model.inputs.sample_rate) for _, excerpt in batch
                ]
                codes[name].append(_encode_sounds(model, sounds))
                audible[name] += [not is_silent(windows[0]) for windows in sounds]
        self.keep(item for item in self.items if item.sound in rows)
        return Heard(rows, {name: join(own) for name, own in codes.items()}, audible)

    def see(
        self, encoders: Mapping[str, PictureEncoder], keep_shape: bool = False
    ) -> Iterator[tuple[list[Cut], dict[str, Code]]]:
        """Batches of the distinct pictures with their codes. Afterwards `items` holds only those that were read."""
        seen = set()
        for batch in self._decode("picture", (item.picture for item in self.items), encoders, keep_shape):
            cuts, own = [cut for cut, _ in batch], [excerpt for _, excerpt in batch]
            seen.update(cuts)
            yield cuts, {name: one.encode_stacks([e[one.inputs] for e in own]) for name, one in encoders.items()}
        self.keep(item for item in self.items if item.picture in seen)

    def keep(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        if not self.items:
            remedy = "Check the paths, --media and the names of the files."
            raise SoundsightError("\n".join([f"There is nothing to score. {remedy}", *describe_missing(self.missing)]))

    def result(self, task: str, counts: dict[str, int], rows: dict[str, Figures], notes: Iterable[str] = ()) -> Result:
        measures = measures_of(rows)
        dashes = {name: dict.fromkeys(measures, Figure(reason=reason)) for name, reason in self.unable.items()}
        return Result(task, counts, rows | dashes, self.missing, [*notes, *warn_of_overlap(self.models, self.items)])

    def _decode(
        self, modality: Modality, cuts: Iterable[Cut], encoders: Mapping[str, PictureEncoder], keep_shape: bool = False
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


def _encode_sounds(model: Model, sounds: list[Samples]) -> Code:
    if all(len(windows) == 1 for windows in sounds):
        return model.encode_windows([windows[0] for windows in sounds])
    return join([model.encode_sound(windows) for windows in sounds])
