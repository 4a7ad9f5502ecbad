"""From a user's choices to the items of a task."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypedDict

from soundsight.data.decoding import decoding_pool
from soundsight.data.pool import usable_cores
from soundsight.data.store import Store, store_or_path
from soundsight.errors import SoundsightError
from soundsight.evaluation.benchmarks import every_second, one_second, open_benchmark
from soundsight.evaluation.ontology import INSTRUMENTS, Ontology
from soundsight.evaluation.trial import Trial
from soundsight.folders import PathLike

_TASKS = ("avc", "retrieval", "localisation")


class Choices(TypedDict, total=False):
    """What decides the items."""

    media: PathLike | None  # the folder of a list's files
    ontology: PathLike | None
    instruments: bool  # keep only AudioSet-Instruments
    negatives: PathLike | None  # SLAVC's list, to add to VGG-SS
    seed: int
    workers: int | None


class Opened(NamedTuple):
    trial: Trial
    queries: bool
    ontology: Ontology | None
    store: Store | None


@contextmanager
def open_trial(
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
        trial = Trial(pool, [], benchmark.missing, {}, seed=seed)
        trial.keep(benchmark.items)
        if needs_media and trial.items[0].picture.source is None:
            raise SoundsightError(f"{data} lists clips and does not hold them. Give their folder as --media.")
        if task == "avc" and benchmark.queries:
            raise SoundsightError(f"{data} lists loose pictures and sounds, and avc takes videos. Give footage.")
        if task == "avc":
            trial.keep(every_second({item.picture: item for item in trial.items}.values()))
        elif task == "retrieval" and not benchmark.queries:
            trial.keep(one_second(trial.items, seed))
        yield Opened(trial, benchmark.queries, tree, source if isinstance(source, Store) else None)


def task_named(name: str) -> str:
    if (task := name.replace("localization", "localisation")) not in _TASKS:
        raise SoundsightError(f"There is no task {name!r}. Give one of: {', '.join(_TASKS)}.")
    return task
