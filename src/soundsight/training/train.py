"""From a store to a saved model."""

import math
import shutil
from pathlib import Path

import torch

from soundsight import folders
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models.card import Calibration, Card
from soundsight.models.devices import choose_device
from soundsight.models.model import Model
from soundsight.models.network import Network
from soundsight.models.saved import save_model
from soundsight.progress import count, note, spell_duration
from soundsight.training import job
from soundsight.training.batch import differ
from soundsight.training.budget import Budget
from soundsight.training.checkpoint import Checkpoint
from soundsight.training.extraction import Extraction, fill
from soundsight.training.feeds import CachedFeed, Feed
from soundsight.training.held_out import HeldOutSet, calibrate, judge
from soundsight.training.loop import Loop, make_optimiser
from soundsight.training.moments import Moments
from soundsight.training.outcome import make_card
from soundsight.training.recipe import Recipe, load_recipe
from soundsight.training.recipe_files import DEFAULT_RECIPE
from soundsight.training.split import Split, seconds_of, split_footage, videos_to_train_on
from soundsight.training.store_feed import StoreFeed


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
    request = job.make_request(recipe, network=network, minutes=minutes, steps=steps, batch_size=batch_size, seed=seed)
    store, folder = store if isinstance(store, Store) else Store(store), Path(out)
    store.require_finished()
    store.refuse_output(folder)
    videos, place = videos_to_train_on(store), choose_device(device)
    if copies := sum(video.trainable for video in store.videos) - len(videos):
        note(f"Left out of training as copies of others: {count(copies, 'video')}.")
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
            feed.adapt()
            position.seconds = position.first_step_at = budget.spent
            checkpoint.save()
        Loop(checkpoint, recipe, feed, held_out, budget, request.seed).run()

    calibration, scores = Calibration(), None
    if position.step and held_out.usable:
        pairs = held_out.score(network)
        scores = judge(pairs, calibration := calibrate(pairs))
    position.seconds = budget.spent
    return make_card(recipe, request, split, position, calibration, scores), network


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
    sampler, rate = recipe.sampler, recipe.sampler.moments_per_second
    moments = Moments(store, split, split.train, rate, sampler.quiet)
    unseen = Moments(store, split, split.held_out, max(rate, 1) if sampler.cached else 1, sampler.quiet)
    parts = [Extraction(unseen, work / "held-out", recipe, seed, held_out=True)]
    if sampler.cached:
        parts.append(Extraction(moments, work / "train", recipe, seed, held_out=False))
    held, *cached = fill(parts, network, device, deadline, work)
    feed: Feed | None = None
    if not cached:
        if len({segment.file for segment in split.train}) > 1 or seconds_of(split.train) > 3 * sampler.apart:
            feed = StoreFeed(moments, recipe, network, device, seed)
    elif differ(first := cached[0].rows[: 2 * sampler.batch_size], first, sampler.apart).any():
        feed = CachedFeed(cached[0], recipe, network, device, seed)
        if (share := parts[1].share_done) < 1:
            note(f"There was time and disk to extract {share:.0%} of the footage, spread over all of it.")
    return feed, HeldOutSet(held, recipe, device)


def _announce(recipe: Recipe, split: Split, budget: Budget, device: torch.device) -> None:
    if not split.train:
        return
    limit = count(budget.steps, "step") if budget.steps else f"{recipe.schedule.epochs:g} epochs"
    limit = limit if math.isinf(budget.seconds) else f"{spell_duration(budget.seconds)} at most"
    held = f"{spell_duration(seconds_of(split.held_out))} held out by {split.by}" if split.held_out else "none held out"
    length = spell_duration(seconds_of(split.train))
    note(f"Training `{recipe.name}` on {length} of footage, {held}: {limit} on {device}.")
