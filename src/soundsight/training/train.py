"""`train`: it checks the options, decides whether to start, resume or do nothing, and saves the model."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from soundsight import folders
from soundsight.data.split import Split, seconds_of, split_footage, videos_to_train_on
from soundsight.data.store import Store
from soundsight.errors import SoundsightError, out_of_memory
from soundsight.folders import PathLike
from soundsight.models.devices import choose_device
from soundsight.models.model import Model, load
from soundsight.models.saved import fold_of, read_card, require_intact, save_model
from soundsight.progress import count, note
from soundsight.training import job
from soundsight.training.distributed import Distributed, join
from soundsight.training.recipe import Recipe, load_recipe, recipe_to_adapt
from soundsight.training.recipe_files import DEFAULT_RECIPE
from soundsight.training.trainer import Trainer


def train(
    store: PathLike | Store,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    network: str | None = None,
    picture_model: PathLike | None = None,
    sound_model: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    from_model: PathLike | Model | None = None,
    device: str = "auto",
    retrain: bool = False,
) -> Model:
    """Train a model on a store, without labels. Repeating the call resumes it, or finds it already done.

    Under torchrun, every process calls this, and together they train one model.

    Args:
        store: A store from `prepare`, or its folder.
        out: The folder to save the model in.
        recipe: A built-in recipe's name or a TOML file. The default is "pretrained".
        network: One of the recipe's networks, for a recipe that has several.
        picture_model: The Hugging Face id or folder of a picture trunk to use in place of the recipe's.
        sound_model: The same for the sound trunk.
        minutes: The time limit. The default is the recipe's.
        steps: The exact number of steps to take, in place of a time limit.
        batch_size: Overrides the recipe's batch size.
        seed: Seeds the initial weights, the batches and the augmentation.
        from_model: A model to adapt. Its network is kept, and so is its recipe unless another is given.
        device: A torch device such as "cpu" or "cuda", or "auto".
        retrain: Whether to replace a model or an unfinished job that is already in `out`.

    Returns:
        The saved model. `model.card.training.verdict` says whether it learned anything.

    Raises:
        SoundsightError: If the options conflict, the store does not suit the recipe, `out` holds a model that was
            trained with other options, or memory runs out.
    """
    folder, torch_device = Path(out), choose_device(device)
    start = None if from_model is None else load(from_model, device)
    if start and start.folder.resolve() == folder.resolve():
        raise SoundsightError(f"{folder} is the model to start from. Give --out another folder.")
    if start:
        start.check_weights()  # a damaged card could otherwise make us build a huge network

    def recipe_for(hours: float, minutes: float | None) -> Recipe:
        if start:
            return recipe_to_adapt(start, recipe, network)
        return load_recipe(recipe or DEFAULT_RECIPE, network, hours, minutes, gpu=torch_device.type != "cpu")

    trunks = job.name_trunks(picture_model, sound_model)
    if start and any(trunks.values()):
        raise SoundsightError("--from keeps that model's trunks. Leave --picture-model and --sound-model out.")

    options = {"network": network, "minutes": minutes, "steps": steps, "batch_size": batch_size, "seed": seed}
    request = job.make_request(recipe_for(0, None), recipe, start=start and start.card.fingerprint, **options, **trunks)
    opened = store if isinstance(store, Store) else Store(store)
    opened.require_finished()
    opened.refuse_output(folder)

    def plan() -> Split | None:
        """Lock the folder and return the split to train on, or None if the model is already trained."""
        locks.enter_context(folders.claim(folder, "model"))
        videos = videos_to_train_on(opened)
        if copies := sum(video.trainable for video in opened.videos) - len(videos):
            note(f"Left out of training as copies of others: {count(copies, 'video')}.")
        if not retrain and job.is_finished(folder, request, videos):
            require_intact(folder)
            job.discard_leftovers(folder)
            note(f"{folder} is already trained.")
            return None
        split = split_footage(job.begin_or_resume(folder, request, videos, retrain))
        if start:  # videos that the original model trained on cannot serve as held-out ones
            unseen = [s for s in split.held_out if fold_of(split.videos[s.video].size, start.weights) is None]
            return replace(split, held_out=unseen)
        return split

    with join(torch_device) as (distributed, torch_device), ExitStack() as locks:
        if split := distributed.from_main(plan):
            sized = recipe_for(seconds_of(split.train) / 3600, request.minutes).with_trunks(**trunks)
            chosen = _with_batch_size(sized, opened, batch_size, distributed)
            trainer = Trainer(opened, split, chosen, request, folder / job.WORK, torch_device, start, distributed)
            _run_and_save(trainer, folder)
        note(distributed.from_main(lambda: read_card(folder).training.summary()))
    return Model(folder, device)


def _run_and_save(trainer: Trainer, folder: Path) -> None:
    remedy = "Lower the --batch-size of `train`, or sampler.batch_size or sampler.micro_batch in the recipe."
    # Training reseeds torch, so the caller's random state is saved and restored.
    with torch.random.fork_rng(devices=[]), out_of_memory(remedy):
        if trainer.distributed.is_main:
            save_model(folder, *trainer.run())
            job.discard(trainer.work)
        else:
            trainer.run_worker()


def _with_batch_size(recipe: Recipe, store: Store, batch_size: int | None, distributed: Distributed) -> Recipe:
    """Apply the user's batch size to `recipe`, and check that the store and the processes suit it."""
    if not store.sampling.covers(recipe.sampling):
        problem = f"{store.folder} holds {store.sampling}, and this recipe needs {recipe.sampling}."
        raise SoundsightError(f"{problem} Prepare a store with --recipe {recipe.name}.")
    sampler = recipe.sampler.model_copy(update={"batch_size": batch_size or recipe.sampler.batch_size})
    distributed.require_batch(sampler.batch_size)
    return recipe.model_copy(update={"sampler": sampler})
