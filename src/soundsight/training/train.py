"""From a recipe to a saved model: `train` starts, resumes or skips training, and `pretrained` needs none."""

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch
from filelock import FileLock

from soundsight import folders
from soundsight.data.entry import digest, stamps_of
from soundsight.data.split import Split, seconds_of, split_footage, videos_to_train_on
from soundsight.data.store import Store
from soundsight.errors import SoundsightError, out_of_memory
from soundsight.folders import PathLike
from soundsight.models import hub
from soundsight.models.card import CANNOT_PAIR, GENERAL_CALIBRATION, Card, TrainingRecord
from soundsight.models.devices import choose_device, keeping_generators, seed_generators, taking_turns
from soundsight.models.model import Model, load
from soundsight.models.network import Network
from soundsight.models.saved import finish_saving, pack_folds, read_card, require_intact, save_model
from soundsight.progress import count, note
from soundsight.training import job
from soundsight.training.distributed import Distributed, join
from soundsight.training.held_out import describe_settings
from soundsight.training.recipe import Recipe, load_recipe, recipe_to_adapt
from soundsight.training.recipe_files import DEFAULT_RECIPE
from soundsight.training.trainer import Trainer, stored_weights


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
        sound_model: The same for the sound trunk, or YAMNet's file. The default is SOUNDSIGHT_SOUND_MODEL.
        minutes: The time limit. The default is the recipe's.
        steps: The exact number of steps to take, in place of a time limit.
        batch_size: Overrides the recipe's batch size.
        seed: Seeds the initial weights, the batches and the augmentation.
        from_model: A model to adapt. Its network is kept, and so is its recipe unless another is given.
        device: A torch device such as "cpu" or "cuda", or "auto".
        retrain: Whether to train again although `out` holds a model or an unfinished job. A model that has learned is
            kept unless the new one has too, or has general knowledge and another recipe or other trunks.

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
            adapted = recipe_to_adapt(start, recipe, network)
            return adapted.model_copy(update={"architecture": start.architecture})  # with any local copies of trunks
        return load_recipe(recipe or DEFAULT_RECIPE, network, hours, minutes, gpu=torch_device.type != "cpu")

    trunks = job.name_trunks(picture_model, sound_model, None if start else recipe_for(0, None))
    if start and any(trunks.values()):
        raise SoundsightError("--from keeps that model's trunks. Leave --picture-model and --sound-model out.")

    options = {"network": network, "minutes": minutes, "steps": steps, "batch_size": batch_size, "seed": seed}
    request = job.make_request(recipe_for(0, None), recipe, start=start and start.card.fingerprint, **options, **trunks)
    opened = store if isinstance(store, Store) else Store(store)
    opened.require_finished()
    opened.refuse_output(folder)

    def plan() -> tuple[Split, float | None] | None:
        """Lock the folder, and return the split and the minutes to size the recipe for, or None if it is trained."""
        locks.enter_context(folders.claim(folder, "model"))
        finish_saving(folder)
        videos = videos_to_train_on(opened)
        if copies := sum(video.trainable for video in opened.videos) - len(videos):
            note(f"Left out of training as copies of others: {count(copies, 'video')}.")
        if not retrain and job.is_finished(folder, request, videos):
            require_intact(folder)
            job.discard_leftovers(folder)
            note(f"{folder} is already trained.")
            return None
        videos, sized_for = job.begin_or_resume(folder, request, videos, retrain)
        span = recipe_for(0, None).architecture.inputs.span
        split = split_footage(videos, span)
        if start:  # videos that the original model trained on cannot serve as held-out ones
            split = replace(split, held_out=start.unseen(opened, split, split.held_out))
        return split, sized_for

    rejected = None
    with join(torch_device) as (distributed, torch_device), ExitStack() as locks:
        if planned := distributed.from_main(plan):
            split, sized_for = planned
            sized = recipe_for(seconds_of(split.train) / 3600, sized_for).with_trunks(**trunks)
            chosen = _with_batch_size(sized, opened, batch_size, distributed)
            trainer = Trainer(opened, split, chosen, request, folder / job.WORK, torch_device, start, distributed)
            rejected = _run_and_save(trainer, folder)
        note(distributed.from_main(lambda: _outcome(folder, rejected)))
    return Model(folder, device)


@taking_turns()
def pretrained(
    sound_model: PathLike | None = None, *, picture_model: PathLike | None = None, device: str = "auto"
) -> Model:
    """Return a model that needs no footage and no training. It is made once, and then kept in Hugging Face's cache.

    With a sound model that has tags, it can do all that a trained model can. Without one, it serves typed search for
    frames and search within one modality.

    Args:
        sound_model: YAMNet's file, or the Hugging Face id or folder of an audio classifier. The default is the variable
            SOUNDSIGHT_SOUND_MODEL, or else Whisper, which has no tags.
        picture_model: The id or folder of a picture trunk, in place of SigLIP 2.
        device: A torch device such as "cpu" or "cuda", or "auto".

    Raises:
        SoundsightError: If a trunk cannot be downloaded or read, or the device does not exist.
    """
    torch_device, recipe = choose_device(device), load_recipe(DEFAULT_RECIPE)
    recipe = recipe.with_trunks(**(trunks := job.name_trunks(picture_model, sound_model, recipe)))
    # A file is known by its size and date too, since the model holds a copy of its weights.
    stamps = [stamps_of(Path(source)) for source in trunks.values() if source and Path(source).is_file()]
    key = digest(version("soundsight"), recipe.architecture.model_dump_json(), stamps)
    folder = hub.cache_folder() / f"untrained-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):  # another command may be making the same model
        with suppress(SoundsightError):  # one that is missing or damaged is made again
            return load(folder, device)
        save_model(folder, *_untrained(recipe, torch_device))
    return Model(folder, device)


def _untrained(recipe: Recipe, device: torch.device) -> tuple[Card, dict[str, torch.Tensor]]:
    """Return the card and the weights of the recipe's network with its general knowledge alone."""
    architecture = recipe.architecture
    with keeping_generators(device):
        seed_generators(0, device)
        network = Network(architecture)
    network.load_published_trunks()
    architecture.add_general_knowledge(network, device)
    architecture.set_learned_share(network, 0)
    record = TrainingRecord(
        settings=describe_settings(recipe, job.make_request(recipe, None)),
        footage="",
        verdict="untrained",
        split="none",
        trained_seconds=0,
        held_out_seconds=0,
        learned_share=0 if architecture.has_general_part else None,
    )
    card = Card(architecture=architecture, calibration=GENERAL_CALIBRATION, training=record)
    return card, stored_weights(network) | pack_folds({}, [], {})


def load_or_pretrained(
    model: PathLike | Model | None, sound_model: PathLike | None, device: str, must_pair: bool = False
) -> Model:
    """Return `model` loaded, or if it is None the untrained model with `sound_model`.

    `must_pair` says that the caller pairs pictures with sounds, which then takes a sound model or a trained one.

    Raises:
        SoundsightError: If both are given, neither is given though one is needed, or the model cannot be had.
    """
    if model is not None and sound_model is not None:
        raise SoundsightError("A model has its own sound model. Give either --model or --sound-model.")
    if must_pair and model is None and not (sound_model or os.environ.get(job.SOUND_MODEL_VARIABLE)):
        raise SoundsightError(CANNOT_PAIR)  # before the download of a picture trunk that would not help
    return pretrained(sound_model, device=device) if model is None else load(model, device)


def _run_and_save(trainer: Trainer, folder: Path) -> Card | None:
    """Train and save a model. If the one that is in `folder` is kept instead, return the new one's card."""
    remedy = "Lower the --batch-size of `train`, or sampler.batch_size or sampler.micro_batch in the recipe."
    # Training reseeds torch, so the caller's random state is saved and restored.
    with keeping_generators(trainer.device), out_of_memory(remedy):
        if not trainer.distributed.is_main:
            trainer.run_worker()
            return None
        card, weights = trainer.run()
        if is_saved := job.may_replace(folder, card):
            save_model(folder, card, weights)
        job.discard(trainer.work)
    return None if is_saved else card


def _outcome(folder: Path, rejected: Card | None) -> str:
    """Return what to tell the user of the model in `folder`, and of a new one that did not take its place."""
    summary = read_card(folder).training.summary()
    if rejected is None:
        return summary
    record = rejected.training
    why = "training showed no gain" if record.verdict == "learned" else record.verdict
    return (
        f"The new model has not learned ({why}, after {count(record.steps, 'step')}), so the old one in {folder} is "
        f"kept. Give more --minutes or footage, or to have the new one all the same, use another --out.\n{summary}"
    )


def _with_batch_size(recipe: Recipe, store: Store, batch_size: int | None, distributed: Distributed) -> Recipe:
    """Apply the user's batch size to `recipe`, and check that the store and the processes suit it."""
    if not store.sampling.covers(recipe.sampling):
        problem = f"{store.folder} holds {store.sampling}, and this recipe needs {recipe.sampling}."
        raise SoundsightError(f"{problem} Prepare a store with --recipe {recipe.name}.")
    sampler = recipe.sampler.model_copy(update={"batch_size": batch_size or recipe.sampler.batch_size})
    distributed.require_batch(sampler.batch_size)
    return recipe.model_copy(update={"sampler": sampler})
