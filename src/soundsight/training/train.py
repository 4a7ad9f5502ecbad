"""From a store to a saved model."""

import math
import shutil
from pathlib import Path

import torch
from pydantic import ValidationError

from soundsight import folders
from soundsight.data.entry import digest
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models.card import Calibration, Card, HeldOut, TrainingRecord, Verdict
from soundsight.models.devices import choose_device
from soundsight.models.model import Model
from soundsight.models.network import Network
from soundsight.models.saved import save_model
from soundsight.progress import count, note, spell_duration
from soundsight.training import job
from soundsight.training.batch import differ
from soundsight.training.budget import Budget
from soundsight.training.checkpoint import Checkpoint, Position
from soundsight.training.extraction import Extraction, fill
from soundsight.training.feeds import CachedFeed, Feed
from soundsight.training.held_out import HeldOutSet, calibrate, judge
from soundsight.training.loop import Loop, make_optimiser
from soundsight.training.moments import Moments
from soundsight.training.recipe import Recipe, load_recipe
from soundsight.training.recipe_files import DEFAULT_RECIPE, built_in_names, read_recipe
from soundsight.training.split import Split, seconds_of, split_footage

_FEWEST_SECONDS, _FEWEST_HELD_OUT_SEGMENTS = 120, 5  # with less, finding nothing says nothing about the footage
_LEAST_GAIN = 0.03  # over chance and the margin: the best of a dozen checkpoints is a little lucky


def train(
    store: PathLike | Store,
    out: PathLike,
    *,
    recipe: PathLike = DEFAULT_RECIPE,
    network: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    retrain: bool = False,
) -> Model:
    """Train a model on a store, without labels. Repeating the call resumes it, or finds it done."""
    request = make_request(recipe, network=network, minutes=minutes, steps=steps, batch_size=batch_size, seed=seed)
    store, folder = store if isinstance(store, Store) else Store(store), Path(out)
    store.require_finished()
    store.refuse_output(folder)
    videos, place = [video for video in store.videos if video.trainable], choose_device(device)
    with folders.claim(folder, "model"):
        if not retrain and job.is_finished(folder, request, videos):
            note(f"{folder} is already trained.")
        else:
            split = split_footage(job.begin_or_resume(folder, request, videos, retrain))
            chosen = _choose_recipe(recipe, request, store, split, place)
            with torch.random.fork_rng(devices=[]):  # the caller's own random numbers are not ours to reseed
                card, trained = _train(store, split, chosen, request, folder / job.WORK, place)
            save_model(folder, card, trained)
            shutil.rmtree(folder / job.WORK, ignore_errors=True)
    model = Model(folder, device)
    note(model.card.training.summary())
    return model


def make_request(recipe: PathLike, **options: object) -> job.Request:
    """Check the options, before any work is done."""
    settings = read_recipe(recipe)
    # A built-in recipe may improve with a release; that does not make a finished model the wrong one.
    contents = "" if str(recipe).lower() in built_in_names() else digest(repr(settings))
    try:
        request = job.Request.model_validate({"recipe": settings["name"], "recipe_digest": contents, **options})
    except ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("_", "-")
        raise SoundsightError(f"--{option} is {first['input']}. {first['msg']}.") from None
    if request.minutes and request.steps:
        raise SoundsightError("--minutes and --steps both say when to stop. Give one of them.")
    default = load_recipe(recipe, request.network).schedule.minutes
    return request if request.minutes or request.steps else request.model_copy(update={"minutes": default})


def _choose_recipe(name: PathLike, request: job.Request, store: Store, split: Split, device: torch.device) -> Recipe:
    recipe = load_recipe(name, request.network, seconds_of(split.train) / 3600, request.minutes, device.type != "cpu")
    have, need = store.sampling, recipe.sampling
    if not have.covers(need):
        raise SoundsightError(
            f"{store.folder} holds {have}, and this recipe needs {need}. Prepare a store with --recipe {name}."
        )
    sampler = recipe.sampler.model_copy(update={"batch_size": request.batch_size or recipe.sampler.batch_size})
    return recipe.model_copy(update={"sampler": sampler})


def _train(
    store: Store, split: Split, recipe: Recipe, request: job.Request, work: Path, device: torch.device
) -> tuple[Card, Network]:
    torch.manual_seed(request.seed)
    network = Network(recipe.architecture)
    network.picture.download()
    network.sound.download()
    budget = Budget(60 * request.minutes if request.minutes else math.inf, request.steps)
    _announce(recipe, split, budget, device)
    checkpoint = Checkpoint(work / job.CHECKPOINT, network.to(device), make_optimiser(network, recipe.schedule))
    if checkpoint.path.exists():
        checkpoint.restore()
    position = checkpoint.position
    budget.started -= position.seconds

    deadline = budget.extraction_deadline if position.first_step_at is None else -math.inf
    feed, held_out = _feed(store, split, recipe, request.seed, network, device, deadline, work)
    if feed:
        if position.first_step_at is None:
            feed.adapt(network)
            position.seconds = position.first_step_at = budget.spent
            checkpoint.save()
        Loop(checkpoint, recipe, feed, held_out, budget, request.seed).run()

    calibration, scores = Calibration(), None
    if position.step and held_out.usable:
        pairs = held_out.score(network)
        scores = judge(pairs, calibration := calibrate(pairs))
    position.seconds = budget.spent
    return _card(recipe, request, split, position, calibration, scores), network


def _feed(
    store: Store,
    split: Split,
    recipe: Recipe,
    seed: int,
    network: Network,
    device: torch.device,
    deadline: float,
    work: Path,
) -> tuple[Feed | None, HeldOutSet]:
    """The feed is None if the footage has no two moments that are known to differ."""
    sampler = recipe.sampler
    parts = [
        Extraction(Moments(store, split, segments, sampler.moments_per_second), work / name, recipe, seed, held_out)
        for name, segments, held_out in (("train", split.train, False), ("held-out", split.held_out, True))
    ]
    cached, held = fill(parts, network, device, deadline, work)
    if parts[0].share_done < 1:
        note(f"There was time and disk to extract {parts[0].share_done:.0%} of the footage, spread over all of it.")
    first = cached.rows[: 2 * sampler.batch_size]
    feed = CachedFeed(cached, recipe, network, device, seed) if differ(first, first, sampler.apart).any() else None
    return feed, HeldOutSet(held, sampler.apart, device)


def _announce(recipe: Recipe, split: Split, budget: Budget, device: torch.device) -> None:
    if not split.train:
        return
    limit = count(budget.steps, "step") if budget.steps else f"{recipe.schedule.epochs:g} epochs"
    limit = limit if math.isinf(budget.seconds) else f"{spell_duration(budget.seconds)} at most"
    held = f"{spell_duration(seconds_of(split.held_out))} held out by {split.by}" if split.held_out else "none held out"
    length = spell_duration(seconds_of(split.train))
    note(f"Training `{recipe.name}` on {length} of footage, {held}: {limit} on {device}.")


def _card(
    recipe: Recipe,
    request: job.Request,
    split: Split,
    position: Position,
    calibration: Calibration,
    scores: HeldOut | None,
) -> Card:
    verdict = _verdict(scores, seconds_of(split.train))
    record = TrainingRecord(
        settings={"request": request.model_dump(), "recipe": recipe.model_dump(mode="json", exclude={"architecture"})},
        footage=job.footage_digest(split.videos),
        verdict=verdict,
        split=split.by,
        trained_seconds=seconds_of(split.train),
        held_out_seconds=seconds_of(split.held_out),
        held_out=scores,
        steps=position.step,
        best_step=position.best_step,
        seconds=position.seconds,
        waiting=position.waiting / position.stepping if position.stepping else 0.0,
        history=tuple(position.history),
    )
    # The embedding counts for as much as it has shown that it knows, and never for all.
    share = min(2 * (scores.auc - scores.margin - 0.5), 0.75) if scores and verdict == "learned" else 0.0
    return Card(architecture=recipe.architecture, calibration=calibration, embedding_share=share, training=record)


def _verdict(scores: HeldOut | None, trained_seconds: float) -> Verdict:
    if scores and scores.segments > 2 and scores.auc - scores.margin > 0.5 + _LEAST_GAIN:
        return "learned"
    enough = scores and scores.segments >= _FEWEST_HELD_OUT_SEGMENTS and trained_seconds >= _FEWEST_SECONDS
    return "nothing learned" if enough else "too little footage"
