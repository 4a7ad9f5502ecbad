"""Scoring models and arrays on one task."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from soundsight.data.decoding import decoding_pool
from soundsight.data.pool import usable_cores
from soundsight.data.store import Store, store_or_path
from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import ArraysLike, GivenArrays
from soundsight.evaluation.avc import avc
from soundsight.evaluation.baselines import is_l3, table_rows
from soundsight.evaluation.benchmarks import every_second, one_second, open_benchmark
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Item
from soundsight.evaluation.localisation import localisation
from soundsight.evaluation.ontology import INSTRUMENTS, Ontology
from soundsight.evaluation.results import Result
from soundsight.evaluation.retrieval import retrieval
from soundsight.folders import PathLike
from soundsight.models.model import Model, load
from soundsight.progress import count, note

_TASKS = ("avc", "retrieval", "localisation")


ModelLike = PathLike | Model

_ARRAYS = {"avc": ("scores", "pictures"), "retrieval": ("scores", "pictures", "sounds"), "localisation": ("heatmaps",)}
_BASELINES = {"chance", "image centre", "centred disc"}
_MOST_CCA_PAIRS = 20_000


class Choices(TypedDict, total=False):
    """What decides the items."""

    media: PathLike | None  # the folder of a list's files
    ontology: PathLike | None
    instruments: bool  # keep only AudioSet-Instruments
    negatives: PathLike | None  # SLAVC's list, to add to VGG-SS
    seed: int
    workers: int | None


class Opened(NamedTuple):
    context: EvalContext
    queries: bool
    ontology: Ontology | None
    store: Store | None


@contextmanager
def open_context(
    task: str | None,
    data: PathLike | Store,
    needs_media: bool,
    media: PathLike | None = None,
    ontology: PathLike | None = None,
    instruments: bool = False,
    negatives: PathLike | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Iterator[Opened]:
    if seed < 0:
        raise SoundsightError(f"--seed is {seed}. Give 0 or more.")
    if instruments and not ontology:
        raise SoundsightError("--instruments needs to know the classes. Give --ontology ontology.json.")
    if negatives and task != "localisation":
        raise SoundsightError("--negatives is for localisation. Leave it out.")
    tree, source = Ontology(ontology) if ontology else None, store_or_path(data)
    classes = tree.under(INSTRUMENTS) if tree and instruments else None
    with decoding_pool(workers, workers or usable_cores()) as pool:
        benchmark = open_benchmark(
            pool, source, Path(media) if media else None, Path(negatives) if negatives else None, classes
        )
        context = EvalContext(pool, [], benchmark.missing, {}, seed=seed)
        context.keep(benchmark.items)
        if needs_media and context.items[0].picture.source is None:
            raise SoundsightError(f"{data} lists clips and does not hold them. Give their folder as --media.")
        if task == "avc" and benchmark.queries:
            raise SoundsightError(f"{data} lists loose pictures and sounds, and avc takes videos. Give footage.")
        if task == "avc":
            context.keep(every_second({item.picture: item for item in context.items}.values()))
        elif task == "retrieval" and not benchmark.queries:
            context.keep(one_second(context.items, seed))
        yield Opened(context, benchmark.queries, tree, source if isinstance(source, Store) else None)


def task_named(name: str) -> str:
    if (task := name.replace("localization", "localisation")) not in _TASKS:
        raise SoundsightError(f"There is no task {name!r}. Give one of: {', '.join(_TASKS)}.")
    return task


def evaluate(
    task: str,
    data: PathLike | Store,
    models: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike] = (),
    *,
    arrays: Mapping[str, ArraysLike] | None = None,
    k: Sequence[int] = (1, 10),
    vgg16: bool = False,
    fit_on: PathLike | Store | None = None,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Result:
    """Score `models` and `arrays` on the same items of `data`, beside baselines.

    `task` is avc, retrieval or localisation. `k`, `vgg16` and `fit_on` are for retrieval.
    """
    task, loaded, arrays = task_named(task), _load(models, device), arrays or {}
    if clashes := loaded.keys() & arrays.keys() | _BASELINES & {*loaded, *arrays}:
        raise SoundsightError(f"Two rows of the table would be called {min(clashes)}. Rename one.")
    if min(k, default=0) < 1:
        raise SoundsightError("-k is a number of results. Give 1 or more.")
    with open_context(task, data, needs_media=bool(loaded or vgg16) or task == "avc", **choices) as opened:
        context = opened.context
        context.unable = {name: why for name, model in loaded.items() if (why := _why_not(model, task, opened))}
        context.models = {name: model for name, model in loaded.items() if name not in context.unable}
        context.arrays = {
            name: GivenArrays(name, given, context.items, _ARRAYS[task]) for name, given in arrays.items()
        }
        for name, given in context.arrays.items():
            context.missing |= {
                item.id: f"not among the ids of {name}" for item in context.items if item.id not in given.rows
            }
            context.keep(item for item in context.items if item.id in given.rows)
        if task == "avc":
            return avc(context)
        if task == "localisation":
            return localisation(context, in_pixels=opened.queries)
        rows = table_rows(context, _training_items(context, fit_on) if fit_on else [], vgg16, device)
        return retrieval(context, rows, sorted(set(k)), opened.ontology, opened.queries)


def _load(models: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike], device: str) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        several = [models] if isinstance(models, str | os.PathLike | Model) else models
        models = {str(model.folder if isinstance(model, Model) else model): model for model in several}
    return {name: load(model, device) for name, model in models.items()}


def _why_not(model: Model, task: str, opened: Opened) -> str | None:
    if task == "localisation" and not model.architecture.locates:
        return "its network makes no map"
    if model.inputs.frames > 1 and any(not item.picture.end for item in opened.context.items):
        return "it needs motion, and there are still pictures"
    return _why_not_from(opened.store, model) if opened.store else None


def _why_not_from(store: Store, model: Model) -> str | None:
    if store.serves(model.inputs.task.sampling(), model.inputs.picture_size):
        return None
    return f"{store.folder} holds {store.sampling}, which is too little for it; give the footage"


def _training_items(context: EvalContext, footage: PathLike | Store) -> list[Item]:
    """Seconds of `footage` on which to fit CCA, none of them from a video under test."""
    source = store_or_path(footage)
    for name, model in context.models.items():
        if is_l3(model) and isinstance(source, Store) and (why := _why_not_from(source, model)):
            raise SoundsightError(f"Cannot fit CCA for {name}: {why}.")
    training = open_benchmark(context.pool, source).items
    tested = set().union(*map(_identities, context.items))
    apart = [item for item in training if tested.isdisjoint(_identities(item))]
    if len(apart) < 2:
        raise SoundsightError("--fit-on has fewer than two videos that are not under test. Give training footage.")
    if len(apart) < len(training):
        note(f"Not fitting CCA on {count(len(training) - len(apart), 'video')} under test.")
    rng = np.random.default_rng(context.seed)
    seconds = every_second(apart[row] for row in rng.permutation(len(apart))[:_MOST_CCA_PAIRS])
    chosen = np.sort(rng.permutation(len(seconds))[:_MOST_CCA_PAIRS])
    return [seconds[row] for row in chosen]


def _identities(item: Item) -> set[str]:
    return {item.group, *([str(item.picture.source.path.resolve())] if item.picture.source else [])}
