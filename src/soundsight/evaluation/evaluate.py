"""The entry point of evaluation: choosing the items of a task, and scoring models and given arrays on them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypedDict, Unpack

import numpy as np

from soundsight.data.decoding import decoding_pool
from soundsight.data.pool import usable_cores
from soundsight.data.store import Store, store_or_path
from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import ArraysLike, ExternalOutputs
from soundsight.evaluation.avc import avc
from soundsight.evaluation.baselines import embed_rows, is_l3
from soundsight.evaluation.benchmarks import every_second, one_random_second, open_benchmark
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Item
from soundsight.evaluation.localisation import localisation
from soundsight.evaluation.ontology import INSTRUMENTS, Ontology
from soundsight.evaluation.results import Result
from soundsight.evaluation.retrieval import retrieval
from soundsight.folders import PathLike
from soundsight.models.model import Model, load
from soundsight.progress import count, note

ModelLike = PathLike | Model

# The tasks, and for each the keys of which given arrays must have at least one.
_ARRAYS = {"avc": ("scores", "pictures"), "retrieval": ("scores", "pictures", "sounds"), "localisation": ("heatmaps",)}
_BASELINES = {"chance", "image centre", "centred disc"}
_MOST_CCA_PAIRS = 20_000


class Choices(TypedDict, total=False):
    """The keyword arguments that decide which items are evaluated.

    Attributes:
        media: The folder that holds the files of a list.
        ontology: AudioSet's `ontology.json`, which grades the relevance of classes in retrieval.
        instruments: Whether to keep only the paper's AudioSet-Instruments classes. It needs `ontology`.
        negatives: For localisation, SLAVC's list of pairs whose source is not in view, to be added to VGG-SS.
        seed: Decides every random choice. The default is 0.
        workers: The number of decoding processes. The default depends on the machine.
    """

    media: PathLike | None
    ontology: PathLike | None
    instruments: bool
    negatives: PathLike | None
    seed: int
    workers: int | None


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
) -> Iterator[EvalContext]:
    """Start the decoding workers, and yield a context that holds the items of `task` but no models yet.

    Args:
        task: A name from `canonical_task`, or None to keep each clip whole.
        data: Footage, a store, or a benchmark's list.
        needs_media: Whether to refuse a list whose files were not given. `Choices` describes the other arguments.

    Raises:
        SoundsightError: If the options do not suit the task or the data, or no item can be scored.
    """
    if seed < 0:
        raise SoundsightError(f"--seed is {seed}. Give 0 or more.")
    if instruments and not ontology:
        raise SoundsightError("--instruments needs to know the classes. Give --ontology ontology.json.")
    if negatives and task != "localisation":
        raise SoundsightError("--negatives is for localisation. Leave it out.")
    tree, source = Ontology(ontology) if ontology else None, store_or_path(data)
    store = source if isinstance(source, Store) else None
    classes = tree.under(INSTRUMENTS) if tree and instruments else None
    with decoding_pool(workers, workers or usable_cores()) as pool:
        benchmark = open_benchmark(pool, source, media, negatives, classes)
        context = EvalContext(pool, [], benchmark.missing, benchmark.is_query_table, tree, store, seed)
        context.keep(benchmark.items)
        if needs_media and context.items[0].picture.source is None:
            raise SoundsightError(f"{data} lists clips and does not hold them. Give their folder as --media.")
        if task == "avc" and benchmark.is_query_table:
            raise SoundsightError(f"{data} lists loose pictures and sounds, and avc takes videos. Give footage.")
        if task == "avc":
            context.keep(every_second({item.picture: item for item in context.items}.values()))
        elif task == "retrieval" and not benchmark.is_query_table:
            context.keep(one_random_second(context.items, seed))
        yield context


def canonical_task(name: str) -> str:
    """Return a task's name in its British spelling. Raises `SoundsightError` if there is no such task."""
    if (task := name.replace("localization", "localisation")) not in _ARRAYS:
        raise SoundsightError(f"There is no task {name!r}. Give one of: {', '.join(_ARRAYS)}.")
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
    """Score models on one task, beside baselines. Every row of the result is scored on the same items.

    Args:
        task: "avc", "retrieval" or "localisation".
        data: Footage, a store, or a benchmark's list.
        models: One model or several, as paths or already loaded. A mapping also names their rows.
        arrays: The outputs of other models, by the names of their rows. See `ExternalOutputs`.
        k: For retrieval, the depths of P@k and R@k.
        vgg16: For retrieval, whether to add the VGG16-ImageNet baselines, whose weights are downloaded.
        fit_on: For retrieval, training footage or a store on which to fit the CCA baselines of an L3-Net.
        device: Where the models run.
        choices: Which items to score. See `Choices`.

    Returns:
        The metrics with their 95% intervals. A model that cannot do the task gets a row that says why.

    Raises:
        SoundsightError: If an argument is invalid, or the data do not suit the task.
    """
    task, loaded, arrays = canonical_task(task), _load_models(models, device), arrays or {}
    if clashes := loaded.keys() & arrays.keys() | _BASELINES & {*loaded, *arrays}:
        raise SoundsightError(f"Two rows of the table would be called {min(clashes)}. Rename one.")
    if min(k, default=0) < 1:
        raise SoundsightError("-k is a number of results. Give 1 or more.")
    with open_context(task, data, needs_media=bool(loaded or vgg16) or task == "avc", **choices) as context:
        context.skipped = {name: why for name, model in loaded.items() if (why := _skip_reason(model, task, context))}
        context.models = {name: model for name, model in loaded.items() if name not in context.skipped}
        context.arrays = {
            name: ExternalOutputs(name, own, context.items, _ARRAYS[task]) for name, own in arrays.items()
        }
        for name, given in context.arrays.items():
            absent = [item.id for item in context.items if item.id not in given.rows]
            context.missing |= dict.fromkeys(absent, f"not among the ids of {name}")
            context.keep(item for item in context.items if item.id in given.rows)
        if task == "avc":
            return avc(context)
        if task == "localisation":
            return localisation(context)
        rows = embed_rows(context, _training_items(context, fit_on) if fit_on else [], vgg16, device)
        return retrieval(context, rows, sorted(set(k)))


def _load_models(models: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike], device: str) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        several = [models] if isinstance(models, str | os.PathLike | Model) else models
        models = {str(model.folder if isinstance(model, Model) else model): model for model in several}
    return {name: load(model, device) for name, model in models.items()}


def _skip_reason(model: Model, task: str, context: EvalContext) -> str | None:
    """Return why `model` cannot be scored on this task and these items, or None if it can."""
    if task == "localisation" and not model.architecture.locates:
        return "its network makes no map"
    if model.inputs.frames > 1 and any(not item.picture.end for item in context.items):
        return "it needs motion, and there are still pictures"
    return _store_problem(context.store, model) if context.store else None


def _store_problem(store: Store, model: Model) -> str | None:
    """Return a message if `store` was not decoded finely enough for `model`, and otherwise None."""
    if store.serves(model.inputs.task.sampling(), model.inputs.picture_size):
        return None
    return f"{store.folder} holds {store.sampling}, which is too little for this model; give the original footage"


def _training_items(context: EvalContext, footage: PathLike | Store) -> list[Item]:
    """Draw seconds of `footage` on which to fit CCA, leaving out the videos that are being evaluated."""
    source = store_or_path(footage)
    for name, model in context.models.items():
        if is_l3(model) and isinstance(source, Store) and (why := _store_problem(source, model)):
            raise SoundsightError(f"Cannot fit CCA for {name}: {why}.")
    training = open_benchmark(context.pool, source).items
    tested = set().union(*map(_identities, context.items))
    untested = [item for item in training if tested.isdisjoint(_identities(item))]
    if len(untested) < 2:
        raise SoundsightError("--fit-on has fewer than two videos that are not under test. Give training footage.")
    if len(untested) < len(training):
        note(f"Not fitting CCA on {count(len(training) - len(untested), 'video')} under test.")
    rng = np.random.default_rng(context.seed)
    seconds = every_second(untested[row] for row in rng.permutation(len(untested))[:_MOST_CCA_PAIRS])
    chosen = np.sort(rng.permutation(len(seconds))[:_MOST_CCA_PAIRS])
    return [seconds[row] for row in chosen]


def _identities(item: Item) -> set[str]:
    """Return the group and the path by which an item's video can be recognised in another dataset."""
    return {item.group, *([str(item.picture.source.path.resolve())] if item.picture.source else [])}
