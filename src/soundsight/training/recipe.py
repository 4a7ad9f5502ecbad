"""A recipe: everything that decides how a model is trained."""

import math
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from soundsight.data.recording import Sampling
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models.architectures import Architecture
from soundsight.models.model import Model
from soundsight.models.spec import Spec
from soundsight.training.augment import Augmentation
from soundsight.training.losses import Objective
from soundsight.training.recipe_files import Settings, merged, read_recipe, validated

_ADAPTING_RATE = 0.5


class Sampler(Spec):
    cached: bool = True  # or else each batch is read from the store
    batch_size: int = Field(default=128, ge=2)
    micro_batch: int | None = Field(default=None, ge=4)  # without a cache: the most pairs that a process takes at once
    moments_per_second: PositiveFloat = 1.0  # in an epoch
    quiet: NonNegativeFloat = 0.03  # seconds below this share of the loudest nearby are passed over
    negatives_on_grid: bool = True  # paired negatives are centred on frames, as positives are
    apart: PositiveFloat = 10.0  # seconds: closer moments of one video are not taken to differ
    run: PositiveInt = 1  # pairs that a moment gives, each a frame later than the last; for `contact` networks
    sounds_per_moment: PositiveInt = 1  # augmented versions in the cache
    decoys: NonNegativeInt = 0  # noises added to each batch, which correspond to no picture
    held_out_moments: PositiveInt = 1024  # at most


class StepDecay(Spec):
    factor: PositiveFloat
    epochs: PositiveFloat


class Schedule(Spec):
    minutes: PositiveFloat | None = None  # unless --minutes or --steps says otherwise
    epochs: PositiveFloat  # training ends here even if there is time left
    fewest_steps: PositiveInt = 1
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.0
    optimiser: Literal["adamw", "adam"] = "adamw"
    warm_up: float = Field(default=0.05, ge=0, lt=1)
    slack: float = Field(default=0.0, ge=0, lt=1)  # a later checkpoint is kept if this near the best in separation
    decay: StepDecay | None = None  # or else a cosine, which ends with the training

    def rate(self, progress: float, epoch: float) -> float:
        """The learning rate when a share `progress` of training is done."""
        left = (
            self.decay.factor ** (epoch // self.decay.epochs) if self.decay else math.cos(math.pi * progress / 2) ** 2
        )
        return self.learning_rate * min(left, progress / self.warm_up if self.warm_up else 1)


class Recipe(Spec):
    name: str
    sampling: Sampling = Sampling()
    architecture: Architecture
    objective: Objective
    sampler: Sampler = Sampler()
    augmentation: Augmentation = Augmentation()
    schedule: Schedule

    @model_validator(mode="after")
    def _pairs_come_from_the_store(self) -> Self:
        if self.objective.kind == "paired" and self.sampler.cached:
            raise ValueError("the paired objective needs sampler.cached = false")
        if self.sampler.run > 1 and not (self.sampler.cached and self.architecture.kind == "contact"):
            raise ValueError("sampler.run needs a contact architecture and sampler.cached = true")
        return self

    def with_trunks(self, picture_model: str | None, sound_model: str | None) -> Self:
        """Return this recipe with its architecture ready to be built. See `BaseArchitecture.with_trunks`."""
        return self.model_copy(update={"architecture": self.architecture.with_trunks(picture_model, sound_model)})


class _Size(Spec):
    """Settings that apply from this much footage and time up."""

    hours: NonNegativeFloat = 0.0
    minutes: NonNegativeFloat = 0.0  # on a GPU, any time is enough
    hurried: PositiveFloat | None = None  # and then only on a CPU that is given under so many minutes
    settings: Settings

    def applies(self, hours: float, minutes: float | None, gpu: bool) -> bool:
        if self.hurried and (gpu or (minutes or math.inf) >= self.hurried):
            return False
        return hours >= self.hours and (gpu or (minutes or 0) >= self.minutes)


class _Choices(Spec):
    sizes: tuple[_Size, ...] = ()
    networks: dict[str, Settings] = Field(default_factory=dict)  # each may be `like` another, with changes


def load_recipe(
    recipe: PathLike, network: str | None = None, hours: float = 0.0, minutes: float | None = None, gpu: bool = False
) -> Recipe:
    """A recipe by its name or file, with the chosen network, at the size that suits the footage and the time."""
    settings = read_recipe(recipe)
    choices = validated(_Choices, {key: settings.pop(key) for key in _Choices.model_fields if key in settings}, recipe)
    if not isinstance(architecture := settings.get("architecture"), dict) or "kind" not in architecture:
        raise SoundsightError(f'The recipe {recipe} names no network. Begin it with a line like: extends = "scratch"')
    if network is not None:
        if network.lower() not in choices.networks:
            names = ", ".join(choices.networks)
            remedy = f"Give one of {names}." if names else "Leave --network out, or add --recipe paper."
            raise SoundsightError(f"The recipe {recipe} has no network {network!r}. {remedy}")
        own = dict(choices.networks[network.lower()])
        settings = merged(merged(settings, choices.networks.get(own.pop("like", ""), {})), own)
    for size in choices.sizes:
        if size.applies(hours, minutes, gpu):
            settings = merged(settings, size.settings)
    return validated(Recipe, settings, recipe)


def recipe_to_adapt(model: Model, recipe: PathLike | None, network: str | None) -> Recipe:
    """The model's own recipe, or another one's settings for it, made gentle enough to keep what it knows."""
    architecture = model.architecture.model_dump()
    settings = load_recipe(recipe, network).model_dump() if recipe else model.card.training.settings["recipe"]
    asked = settings.get("architecture", architecture)
    if asked["kind"] != architecture["kind"] or (network and network.lower() != architecture.get("network")):
        raise SoundsightError(
            f"{model.folder} is another kind of network. With --from, leave --recipe and --network out."
        )
    adapted = validated(Recipe, settings | {"architecture": architecture}, model.folder)
    if not recipe and model.card.training.settings["request"].get("start"):
        return adapted  # it is gentle already
    schedule = adapted.schedule.model_copy(update={"learning_rate": adapted.schedule.learning_rate * _ADAPTING_RATE})
    objective = adapted.objective
    if objective.kind == "all-pairs":
        objective = objective.model_copy(update={"anchor_weight": 0.0})  # it would undo what the sound side learned
    return adapted.model_copy(update={"schedule": schedule, "objective": objective})
