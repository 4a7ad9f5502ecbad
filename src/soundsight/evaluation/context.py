"""The state that all evaluation tasks share: the items, the models to score, and the means to encode the items."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

from soundsight.data.pool import Lost, Report, WorkerPool
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import ExternalOutputs
from soundsight.evaluation.decoding import NetworkInputs, decode_cuts, fingerprint_cut, map_in_order
from soundsight.evaluation.items import Cut, InputKind, Item, Missing
from soundsight.evaluation.ontology import Ontology
from soundsight.evaluation.results import Metrics, Result, describe_missing, metric_names
from soundsight.metrics import Metric
from soundsight.models.encode import Encoders, MomentInputs, batched, encode_moments
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput, join
from soundsight.models.queries import as_windows
from soundsight.progress import count

_Decode = Callable[[list[Cut], Report], list[NetworkInputs]]

_MOMENTS_PER_TASK = 10
_BATCH_WITHOUT_MODELS = 64
_MOST_FINGERPRINTS = 100
_PROBES, _FEWEST_NEIGHBOURS = 4096, 4  # how many nearby file sizes to try, in all and for each file
_DEVIATIONS_ABOVE_CHANCE = 4  # standard deviations


class EncodedSounds(NamedTuple):
    """Every model's encoding of the sounds of an evaluation.

    Attributes:
        rows: The row of each sound that could be read.
        outputs: The sound encoder's output, with one row for each sound, by the model's name.
        audible: Whether each sound is more than digital silence, by the model's name.
    """

    rows: dict[Cut, int]
    outputs: dict[str, EncoderOutput]
    audible: dict[str, list[bool]]


@dataclass
class EvalContext:
    """One evaluation in progress. Items that cannot be read move from `items` to `missing` as it runs.

    Attributes:
        pool: The workers that decode files.
        items: The items that are still to be scored.
        missing: The clips that were left out, with the reasons.
        is_query_table: As in `Benchmark`.
        ontology: The ontology of the labels, if one was given.
        store: The store that the items come from, if they come from one.
        seed: Decides every random choice.
        models: The models to score, by name.
        arrays: The outputs of other models to score, by name.
        skipped: The reason why each further model or baseline cannot be scored, by its name.
    """

    pool: WorkerPool
    items: list[Item]
    missing: Missing
    is_query_table: bool
    ontology: Ontology | None
    store: Store | None
    seed: int
    models: dict[str, Model] = field(default_factory=dict)
    arrays: dict[str, ExternalOutputs] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def encode_sounds(self) -> EncodedSounds:
        """Encode all the sounds with every model, and drop the items whose sound cannot be read.

        The outputs are small, so they stay in memory while the pictures are encoded a batch at a time.
        """
        rows: dict[Cut, int] = {}
        outputs: dict[str, list[EncoderOutput]] = {name: [] for name in self.models}
        audible: dict[str, list[bool]] = {name: [] for name in self.models}
        for batch in self._decode("sound", (item.sound for item in self.items), self.models):
            rows.update({cut: len(rows) + number for number, (cut, _) in enumerate(batch)})
            for name, model in self.models.items():
                inputs = model.inputs
                windows = (
                    as_windows(own[inputs], inputs, inputs.sample_rate) if cut.time is None else own[inputs]
                    for cut, own in batch
                )
                for moments, _, sounds in encode_moments(model, (MomentInputs(windows=own) for own in windows)):
                    outputs[name] += [sounds] if sounds else []
                    audible[name] += [moment.is_audible for moment in moments]
        self.keep(item for item in self.items if item.sound in rows)
        return EncodedSounds(rows, {name: join(own) for name, own in outputs.items()}, audible)

    def encode_pictures(
        self, encoders: Mapping[str, Encoders], keep_shape: bool = False
    ) -> Iterator[tuple[list[Cut], dict[str, EncoderOutput]]]:
        """Encode each distinct picture. After the last batch, drop the items whose picture could not be read.

        Args:
            encoders: The models or baselines to run, by name.
            keep_shape: As for `Inputs.fit`.

        Yields:
            The cuts of one batch, and each encoder's output for them by its name.
        """
        seen = set()
        for cuts, outputs in self.encode_cuts((item.picture for item in self.items), encoders, keep_shape):
            seen.update(cuts)
            yield cuts, outputs
        self.keep(item for item in self.items if item.picture in seen)

    def encode_cuts(
        self, cuts: Iterable[Cut], encoders: Mapping[str, Encoders], keep_shape: bool
    ) -> Iterator[tuple[list[Cut], dict[str, EncoderOutput]]]:
        """Encode the pictures of any `cuts`, as `encode_pictures` does those of the items. No item is dropped."""
        for batch in self._decode("picture", cuts, encoders, keep_shape):
            outputs = {}
            for name, encoder in encoders.items():
                moments = (MomentInputs(decoded[encoder.inputs]) for _, decoded in batch)
                outputs[name] = join([own.pictures for own in encode_moments(encoder, moments) if own.pictures])
            yield [cut for cut, _ in batch], outputs

    def keep(self, items: Iterable[Item]) -> None:
        """Replace the items to be scored. Raises `SoundsightError` if none is left."""
        self.items = list(items)
        if not self.items:
            remedy = "Check the paths, --media and the names of the files."
            raise SoundsightError("\n".join([f"There is nothing to score. {remedy}", *describe_missing(self.missing)]))

    def result(self, task: str, counts: dict[str, int], rows: dict[str, Metrics], notes: Iterable[str] = ()) -> Result:
        """Return a task's result, adding a row for each skipped model and any warning about training footage."""
        measures = metric_names(rows)
        skipped_rows = {name: dict.fromkeys(measures, Metric(reason=reason)) for name, reason in self.skipped.items()}
        warnings = training_overlap_warnings(self.pool, self.models, self.items)
        return Result(task, counts, rows | skipped_rows, self.missing, [*notes, *warnings])

    def _decode(
        self, modality: InputKind, cuts: Iterable[Cut], encoders: Mapping[str, Encoders], keep_shape: bool = False
    ) -> Iterator[list[tuple[Cut, NetworkInputs]]]:
        """Yield the distinct cuts with their decoded inputs, in batches that every encoder can take."""
        distinct = list(dict.fromkeys(cuts))
        if not encoders:
            yield from batched(((cut, NetworkInputs()) for cut in distinct), _BATCH_WITHOUT_MODELS)
            return
        kinds = {encoder.inputs for encoder in encoders.values()}
        decode = partial(decode_cuts, modality=modality, kinds=kinds, keep_shape=keep_shape)
        read = self._read(f"Encoding {modality}s", decode, distinct)
        # A panorama that keeps its shape cannot share a batch with other pictures.
        for _, alike in groupby(read, lambda one: keep_shape and {array.shape for array in one[1].values()}):
            yield from batched(alike, min(encoder.batch_size for encoder in encoders.values()))

    def _read(self, title: str, decode: _Decode, cuts: list[Cut]) -> Iterator[tuple[Cut, NetworkInputs]]:
        """Decode cuts in the workers, a few of one file at a time, and record those that fail as missing."""
        tasks = [some for _, own in groupby(cuts, lambda cut: cut.source) for some in batched(own, _MOMENTS_PER_TASK)]
        for some, results in map_in_order(self.pool, title, decode, tasks):
            if isinstance(results, Lost):
                self.missing.update({cut.name: results.reason for cut in some})
            else:
                yield from zip(some, results, strict=True)


def training_overlap_warnings(pool: WorkerPool, models: Mapping[str, Model], items: Iterable[Item]) -> Iterator[str]:
    """Yield a warning for each model that trained on the videos of `items`. Of many videos, a sample is checked."""
    cuts = list({(cut.source, cut.start): cut for item in items if (cut := item.picture).end}.values())
    sample = cuts[:: max(math.ceil(len(cuts) / _MOST_FINGERPRINTS), 1)]
    fingerprints = []
    if any(len(model.trained_on.rows) for model in models.values()):
        results = map_in_order(pool, "Looking for training videos", fingerprint_cut, sample)
        fingerprints = [rows for _, rows in results if not isinstance(rows, Lost)]
    sizes = {cut.file_size for cut in cuts}
    remedy = "so its scores are too high. Give footage that it has not seen."
    for name, model in models.items():
        if known := sum(model.trained_on.fold_of_fingerprint(rows) is not None for rows in fingerprints):
            yield f"Warning: {name} trained on {known:,} of {count(len(sample), 'video')} checked, {remedy}"
        elif known := _count_known_sizes(sizes, model.trained_on.sizes):
            files = count(len(sizes), "file")
            yield f"Warning: going by their sizes, {name} trained on {known:,} of these {files}, {remedy}"


def _count_known_sizes(sizes: set[int], trained: Container[int]) -> int:
    """Return how many `sizes` are those of `trained` files, or 0 if chance explains them.

    Among many files some sizes match by chance. Their number is estimated from sizes that are a few bytes larger.
    """
    neighbours = max(_PROBES // max(len(sizes), 1), _FEWEST_NEIGHBOURS)
    known, *nearby = (sum(size + step in trained for size in sizes) for step in range(1 + neighbours))
    chance = sum(nearby) / neighbours
    return known if known > chance + _DEVIATIONS_ABOVE_CHANCE * math.sqrt(chance) else 0
