"""Scoring models and arrays on one task."""

import os
from collections.abc import Mapping, Sequence
from typing import Unpack

import numpy as np

from soundsight.data.store import Store, store_or_path
from soundsight.errors import SoundsightError
from soundsight.evaluation.arrays import Arrays, ArraysLike
from soundsight.evaluation.avc import avc
from soundsight.evaluation.benchmarks import every_second, open_benchmark
from soundsight.evaluation.embeddings import is_l3, table_rows
from soundsight.evaluation.figures import Result
from soundsight.evaluation.items import Item
from soundsight.evaluation.localisation import localisation
from soundsight.evaluation.opening import Choices, Opened, open_trial, task_named
from soundsight.evaluation.retrieval import retrieval
from soundsight.evaluation.trial import Trial
from soundsight.folders import PathLike
from soundsight.models.model import Model, load
from soundsight.progress import count, note

ModelLike = PathLike | Model

_ARRAYS = {"avc": ("scores", "pictures"), "retrieval": ("scores", "pictures", "sounds"), "localisation": ("heatmaps",)}
_BASELINES = {"chance", "image centre", "centred disc"}
_MOST_CCA_PAIRS = 20_000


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
    with open_trial(task, data, needs_media=bool(loaded or vgg16) or task == "avc", **choices) as opened:
        trial = opened.trial
        trial.unable = {name: why for name, model in loaded.items() if (why := _why_not(model, task, opened))}
        trial.models = {name: model for name, model in loaded.items() if name not in trial.unable}
        trial.arrays = {name: Arrays(name, given, trial.items, _ARRAYS[task]) for name, given in arrays.items()}
        for name, given in trial.arrays.items():
            trial.missing |= {
                item.id: f"not among the ids of {name}" for item in trial.items if item.id not in given.rows
            }
            trial.keep(item for item in trial.items if item.id in given.rows)
        if task == "avc":
            return avc(trial)
        if task == "localisation":
            return localisation(trial, in_pixels=opened.queries)
        rows = table_rows(trial, _training_items(trial, fit_on) if fit_on else [], vgg16, device)
        return retrieval(trial, rows, sorted(set(k)), opened.ontology, opened.queries)


def _load(models: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike], device: str) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        several = [models] if isinstance(models, str | os.PathLike | Model) else models
        models = {str(model.folder if isinstance(model, Model) else model): model for model in several}
    return {name: load(model, device) for name, model in models.items()}


def _why_not(model: Model, task: str, opened: Opened) -> str | None:
    if task == "localisation" and not model.architecture.locates:
        return "its network makes no map"
    if model.inputs.frames > 1 and any(not item.picture.end for item in opened.trial.items):
        return "it needs motion, and there are still pictures"
    return _why_not_from(opened.store, model) if opened.store else None


def _why_not_from(store: Store, model: Model) -> str | None:
    if store.serves(model.inputs.sampling(), model.inputs.picture_size):
        return None
    return f"{store.folder} holds {store.sampling}, which is too little for it; give the footage"


def _training_items(trial: Trial, footage: PathLike | Store) -> list[Item]:
    """Seconds of `footage` on which to fit CCA, none of them from a video under test."""
    source = store_or_path(footage)
    for name, model in trial.models.items():
        if is_l3(model) and isinstance(source, Store) and (why := _why_not_from(source, model)):
            raise SoundsightError(f"Cannot fit CCA for {name}: {why}.")
    training = open_benchmark(trial.pool, source).items
    tested = set().union(*map(_identities, trial.items))
    apart = [item for item in training if tested.isdisjoint(_identities(item))]
    if len(apart) < 2:
        raise SoundsightError("--fit-on has fewer than two videos that are not under test. Give training footage.")
    if len(apart) < len(training):
        note(f"Not fitting CCA on {count(len(training) - len(apart), 'video')} under test.")
    rng = np.random.default_rng(trial.seed)
    seconds = every_second(apart[row] for row in rng.permutation(len(apart))[:_MOST_CCA_PAIRS])
    chosen = np.sort(rng.permutation(len(seconds))[:_MOST_CCA_PAIRS])
    return [seconds[row] for row in chosen]


def _identities(item: Item) -> set[str]:
    return {item.group, *([str(item.picture.source.path.resolve())] if item.picture.source else [])}
