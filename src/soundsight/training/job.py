"""The saved state of a training job, which lets a repeated command resume it or find it finished.

A `Request` records what was asked for. Until training ends, the model's folder has a work folder, which holds the
request, the list of videos, the feature caches and a `Checkpoint`.
"""

import json
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from soundsight import folders
from soundsight.data.entry import digest
from soundsight.data.video import Video
from soundsight.errors import SoundsightError, is_out_of_memory
from soundsight.folders import PathLike
from soundsight.models.card import Card, Point, TrainingRecord
from soundsight.models.network import Network
from soundsight.models.saved import read_card, require_intact
from soundsight.models.spec import Spec
from soundsight.progress import note
from soundsight.training.recipe import Recipe
from soundsight.training.recipe_files import built_in_names, read_recipe

SOUND_MODEL_VARIABLE = "SOUNDSIGHT_SOUND_MODEL"
WORK, CHECKPOINT = "unfinished", "checkpoint.safetensors"
_JOB = "job.json"
_CHECKSUM = "checksum"
_GROWTH_TO_TRAIN_AGAIN = 1.5  # a little more footage seldom changes a verdict, and a new model means a new index
_CHOOSE_THE_NETWORK = ("recipe", "recipe_digest", "network", "picture_model", "sound_model")


class Request(Spec):
    """The options of one call to `train`. Two calls with equal requests on the same footage are the same job."""

    recipe: str
    recipe_digest: str
    network: str | None = None
    picture_model: str | None = None
    sound_model: str | None = None
    start: str | None = None  # the fingerprint of the model that is adapted
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    batch_size: int | None = Field(default=None, ge=2)
    seed: int = Field(default=0, ge=0, lt=2**63)

    def differences(self, earlier: dict[str, Any]) -> list[str]:
        """Return the names of the options that have another value in an `earlier` request, as it was saved."""
        return [name for name, value in self if earlier.get(name) != value]

    def require_same(self, earlier: dict[str, Any], folder: Path, holding: str) -> None:
        """Raise a `SoundsightError` that names the first option to differ from the `earlier` request.

        The time limit may differ. `holding` describes what `folder` contains, for the message.
        """
        if fields := [name for name in self.differences(earlier) if name != "minutes"]:
            vague = {"recipe_digest": "another version of the recipe", "start": "another --from"}
            was = vague.get(fields[0], f"{fields[0]}={earlier.get(fields[0])}")
            remedy = "Use another --out, or add --retrain to replace it."
            raise SoundsightError(f"{folder} holds {holding} with {was}, which is not what you ask now. {remedy}")


class _Job(Spec):
    """The contents of job.json: the request of an unfinished job, and a digest of each of its videos."""

    request: dict[str, Any]
    videos: list[str]
    first_minutes: float | None = None  # the time limit that it began with, if that has changed since


def make_request(recipe: Recipe, given_as: PathLike | None, **options: object) -> Request:
    """Validate the options of `train` before any work is done, and return them as a `Request`.

    Args:
        recipe: The loaded recipe, which gives the default time limit.
        given_as: The recipe's name or path as the user gave it, if any.
        **options: The other fields of `Request`.

    Raises:
        SoundsightError: If an option is out of range, or both `minutes` and `steps` are given.
    """
    # A built-in recipe may improve with a release; that does not make a finished model the wrong one.
    contents = "" if not given_as or str(given_as).lower() in built_in_names() else digest(repr(read_recipe(given_as)))
    try:
        request = Request.model_validate({"recipe": recipe.name, "recipe_digest": contents, **options})
    except ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("_", "-")
        raise SoundsightError(f"--{option} is {first['input']}. {first['msg']}.") from None
    if request.minutes and request.steps:
        raise SoundsightError("--minutes and --steps both say when to stop. Give one of them.")
    default = recipe.schedule.minutes
    return request if request.minutes or request.steps else request.model_copy(update={"minutes": default})


def name_trunks(
    picture_model: PathLike | None, sound_model: PathLike | None, recipe: Recipe | None
) -> dict[str, str | None]:
    """Return the two options as text. A local path is made absolute, so that it holds from any working folder.

    If `recipe` builds on pretrained trunks, the variable SOUNDSIGHT_SOUND_MODEL is the default of `sound_model`.
    """
    if recipe and recipe.architecture.kind == "pretrained":
        sound_model = sound_model or os.environ.get(SOUND_MODEL_VARIABLE)
    paths = {"picture_model": picture_model, "sound_model": sound_model}
    return {key: str(Path(own).resolve() if Path(own).exists() else own) if own else None for key, own in paths.items()}


def footage_digest(videos: Sequence[Video]) -> str:
    """Return a digest that changes whenever one of `videos` is added, removed, renamed or modified."""
    return digest([_identity(video) for video in videos])


def is_finished(folder: Path, request: Request, videos: Sequence[Video]) -> bool:
    """Return whether `folder` already holds the model that `request` asks for.

    A model that has not learned is trained again for other options, or once the footage `has_outgrown` it.

    Raises:
        SoundsightError: If it holds a successful model from a request that differs in more than its time limit. That
            is never replaced unasked.
    """
    if not folders.has_header(folder, "model"):
        return False
    record = (card := read_card(folder)).training
    same_footage = record.footage == footage_digest(videos)
    differences = request.differences(record.settings["request"])
    # A model that rests on general knowledge may train again, but a forgotten --sound-model must not cost it that.
    if record.verdict != "learned" and not (card.is_reliable and set(differences) & set(_CHOOSE_THE_NETWORK)):
        if differences or same_footage:
            return not differences
        if has_outgrown(record, sum(video.duration for video in videos)):
            note(f"The footage has grown by over half since {folder} was trained, so it is trained again.")
            return False
        note(
            f"The footage has changed since {folder} was trained. The model is kept until the footage has grown by "
            "over half; --retrain trains it again now."
        )
        return True
    request.require_same(record.settings["request"], folder, "a model trained")
    if not same_footage:
        note(f"The footage has changed since {folder} was trained. The model is kept; --retrain learns from it all.")
    if differences:
        note(f"{folder} has learned already, so it is kept. Add --retrain to train again with these --minutes.")
    return True


def has_outgrown(record: TrainingRecord, seconds: float) -> bool:
    """Return whether `seconds` of footage are so much more than a model had that it is worth training again."""
    return seconds > _GROWTH_TO_TRAIN_AGAIN * (
        record.footage_seconds or record.trained_seconds + record.held_out_seconds
    )


def may_replace(folder: Path, new: Card) -> bool:
    """Return whether a model with the card `new` is good enough to take the place of whatever `folder` holds.

    A model that has learned gives way only to another that has, or to one of another recipe or other trunks whose
    general knowledge needs no learning. One with general knowledge never gives way to one that can tell nothing.
    """
    try:
        require_intact(folder)
        old = (card := read_card(folder)).training
    except (SoundsightError, FileNotFoundError):  # there is no model, or a damaged one
        return True
    if old.verdict != "learned":
        return new.is_reliable or not card.is_reliable
    if new.training.verdict == "learned" and (_shows_learning(new.training) or not _shows_learning(old)):
        return True
    before, now = old.settings["request"], new.training.settings["request"]
    return new.is_reliable and any(before.get(name) != now.get(name) for name in _CHOOSE_THE_NETWORK)


def _shows_learning(record: TrainingRecord) -> bool:
    """Return whether a verdict of "learned" rests on this training, and not on general knowledge or on `--from`."""
    return record.held_out is not None and record.learned_share != 0


def begin_or_resume(
    folder: Path, request: Request, videos: Sequence[Video], retrain: bool
) -> tuple[list[Video], float | None]:
    """Keep the work folder if its job can be resumed, or else make a new one. A job may resume with other minutes.

    Returns:
        The videos to train on, and the minutes to size the recipe for. A resumed job keeps those that it began with,
        even if there are more `videos` by now.

    Raises:
        SoundsightError: If there is a checkpoint from another request, and `retrain` is false.
    """
    work, now = folder / WORK, {_identity(video): video for video in videos}
    if earlier := _read_job(work):
        has_checkpoint, differences = (work / CHECKPOINT).exists(), request.differences(earlier.request)
        if differences and not (differences == ["minutes"] and has_checkpoint):
            if not retrain and has_checkpoint:
                request.require_same(earlier.request, folder, "unfinished training")
        elif all(identity in now for identity in earlier.videos):
            note(f"Resuming the training in {folder}.")
            folders.sweep(work)
            minutes = earlier.first_minutes or earlier.request.get("minutes")
            if differences:
                _write_job(work, _Job(request=request.model_dump(), videos=earlier.videos, first_minutes=minutes))
            return [now[identity] for identity in earlier.videos], minutes
        else:
            note(f"Videos that the unfinished training in {folder} used have changed or gone, so it starts again.")
    discard(work)
    work.mkdir(exist_ok=True)
    _write_job(work, _Job(request=request.model_dump(), videos=list(now)))
    return list(videos), request.minutes


def discard(work: Path) -> None:
    """Delete the work folder `work`."""
    folders.delete(work / _JOB)  # first, so that a half-deleted folder is never resumed
    shutil.rmtree(work, ignore_errors=True)


def discard_leftovers(folder: Path) -> None:
    """Delete the work folder of the finished model in `folder`, if a kill left it behind."""
    record, left = read_card(folder).training, _read_job(folder / WORK)
    if not left or (left.request, digest(left.videos)) == (record.settings["request"], record.footage):
        discard(folder / WORK)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn an error in reading `path`, a file in the work folder, into a `SoundsightError` with a remedy."""
    try:
        yield
    except (ValueError, LookupError, TypeError, RuntimeError, FileNotFoundError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        work = next((folder for folder in path.parents if folder.name == WORK), path.parent)
        remedy = f"Delete {work} and repeat the command, which then trains from the start."
        raise SoundsightError(f"{path} is damaged, or is of another version of soundsight. {remedy}") from None


def _read_job(work: Path) -> _Job | None:
    with reporting_damage(path := work / _JOB):
        return _Job.model_validate(json.loads(path.read_bytes())) if path.exists() else None


def _write_job(work: Path, job: _Job) -> None:
    with folders.atomic(work / _JOB) as partial:
        partial.write_text(json.dumps(job.model_dump(exclude_defaults=True)))


def _identity(video: Video) -> str:
    return digest(video.name, video.fingerprint)


class LoopState(BaseModel):
    """How far training has come.

    Attributes:
        step: The number of optimiser steps taken.
        seconds: The time spent on the whole job, summed over every attempt.
        first_step_at: The value of `seconds` when feature extraction ended, or None until then.
        stepping: The seconds spent in training steps.
        waiting: The part of `stepping` that was spent waiting for data.
        best_step: The step at which the best weights were found.
        history: The result of each evaluation.
    """

    step: int = 0
    seconds: float = 0.0
    first_step_at: float | None = None
    stepping: float = 0.0
    waiting: float = 0.0
    best_step: int = 0
    history: list[Point] = []


@dataclass
class Checkpoint:
    """Everything that the training loop needs to resume, saved as one safetensors file.

    Attributes:
        path: The file, or None if this checkpoint is never to be saved.
        network: The network with its latest weights.
        optimiser: Its optimiser.
        state: How far training has come.
        best: The best weights so far, without the frozen trunks.
    """

    path: Path | None
    network: Network
    optimiser: torch.optim.Optimizer
    state: LoopState = field(default_factory=LoopState)
    best: dict[str, Tensor] = field(default_factory=dict)

    def save(self) -> None:
        """Replace the file atomically. This does nothing if `path` is None."""
        if self.path is None:
            return
        parts = {"network": self.network.learned_state(), "best": self.best}
        parts |= {str(number): own for number, own in self.optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{key}": value.cpu().contiguous() for part in parts for key, value in parts[part].items()}
        as_json = bytearray(self.state.model_dump_json(), "utf-8")
        tensors["position/json"] = torch.frombuffer(as_json, dtype=torch.uint8)
        with folders.atomic(self.path) as partial:
            partial.write_bytes(save(tensors | {_CHECKSUM: torch.tensor(_checksum(tensors))}))

    def restore(self) -> None:
        """Load what was last saved, if anything was. A damaged file raises a `SoundsightError`."""
        if not (self.path and self.path.exists()):
            return
        with reporting_damage(self.path):
            tensors = load_file(self.path)
            if int(tensors.pop(_CHECKSUM)) != _checksum(tensors):
                raise ValueError("it is not what was saved")
            parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for name, value in tensors.items():
                part, _, key = name.partition("/")
                parts[part][key] = value.clone()
            self.state = LoopState.model_validate_json(parts.pop("position")["json"].numpy().tobytes())
            self.best = parts.pop("best", {})
            self.network.load_state_dict(parts.pop("network"), strict=False)  # the frozen trunks are not in it
            per_parameter = {int(number): own for number, own in parts.items()}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": per_parameter})


def _checksum(tensors: dict[str, Tensor]) -> int:
    return sum(zlib.crc32(value.numpy().tobytes(), zlib.crc32(name.encode())) for name, value in tensors.items())
