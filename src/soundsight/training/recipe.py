"""The `Recipe`, which holds every setting of training, and how one is chosen for a run."""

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

_ADAPTING_RATE = 0.5  # multiplies the learning rate when a trained model is adapted


class Sampler(Spec):
    """The `[sampler]` table of a recipe: which moments are drawn, and how they are batched."""

    cached: bool = True  # draw batches from the feature cache, and not straight from the store
    batch_size: int = Field(default=128, ge=2)  # moments in one step
    micro_batch: int | None = Field(default=None, ge=4)  # without a cache: the most pairs that a process takes at once
    moments_per_second: PositiveFloat = 1.0  # how densely an epoch samples the footage
    quiet: NonNegativeFloat = 0.03  # skip seconds below this fraction of the loudest one nearby
    negatives_on_grid: bool = True  # paired negatives are centred on frames, as positives are
    apart: PositiveFloat = 10.0  # seconds: closer moments of one video are not used as negatives
    run: PositiveInt = 1  # pairs that a moment gives, each a frame later than the last; for `contact` networks
    sounds_per_moment: PositiveInt = 1  # augmented versions in the cache
    decoys: NonNegativeInt = 0  # noise negatives added to each batch
    held_out_moments: PositiveInt = 1024  # the most moments to evaluate on


class StepDecay(Spec):
    """A learning rate that falls by a fixed factor at regular intervals."""

    factor: PositiveFloat  # multiplies the learning rate
    epochs: PositiveFloat  # between one multiplication and the next


class Schedule(Spec):
    """The `[schedule]` table of a recipe: the optimiser, its learning rate, and when training ends."""

    minutes: PositiveFloat | None = None  # the time limit, unless --minutes or --steps says otherwise
    extraction: float = Field(default=0.5, gt=0, lt=0.9)  # the most of that time that may go on caching features
    epochs: PositiveFloat  # training ends here even if there is time left
    fewest_steps: PositiveInt = 1  # taken even if the epochs need fewer
    learning_rate: PositiveFloat  # at its peak
    weight_decay: NonNegativeFloat = 0.0
    optimiser: Literal["adamw", "adam"] = "adamw"
    warm_up: float = Field(default=0.05, ge=0, lt=1)  # the fraction of training over which the rate rises
    slack: float = Field(default=0.0, ge=0, lt=1)  # later weights win if their separation is this near the best
    decay: StepDecay | None = None  # None gives a cosine decay that ends with the training

    def rate(self, progress: float, epoch: float) -> float:
        """Return the learning rate when the fraction `progress` of training, and `epoch` epochs, are done."""
        cosine = math.cos(math.pi * progress / 2) ** 2
        left = self.decay.factor ** (epoch // self.decay.epochs) if self.decay else cosine
        return self.learning_rate * min(left, progress / self.warm_up if self.warm_up else 1)


class Recipe(Spec):
    """The validated settings of training. Each field but `name` is one table of the recipe's TOML file."""

    name: str
    sampling: Sampling = Sampling()
    architecture: Architecture
    objective: Objective
    sampler: Sampler = Sampler()
    augmentation: Augmentation = Augmentation()
    schedule: Schedule

    @model_validator(mode="after")
    def _check_sampler(self) -> Self:
        if self.objective.kind == "paired" and self.sampler.cached:
            raise ValueError("the paired objective needs sampler.cached = false")
        if self.sampler.run > 1 and not (self.sampler.cached and self.architecture.kind == "contact"):
            raise ValueError("sampler.run needs a contact architecture and sampler.cached = true")
        return self

    def with_trunks(self, picture_model: str | None = None, sound_model: str | None = None) -> Self:
        """Return this recipe with its architecture ready to be built. See `BaseArchitecture.with_trunks`."""
        return self.model_copy(update={"architecture": self.architecture.with_trunks(picture_model, sound_model)})


class _Size(Spec):
    """One `[[sizes]]` entry: settings that apply only with enough footage and training time."""

    hours: NonNegativeFloat = 0.0  # the least footage
    minutes: NonNegativeFloat = 0.0  # the least training time; on a GPU, any time is enough
    hurried: PositiveFloat | None = None  # if set, they apply only on a CPU with less than this many minutes
    settings: Settings

    def applies(self, hours: float, minutes: float | None, gpu: bool) -> bool:
        if self.hurried and (gpu or (minutes or math.inf) >= self.hurried):
            return False
        return hours >= self.hours and (gpu or (minutes or 0) >= self.minutes)


class _Choices(Spec):
    """The parts of a recipe file that `load_recipe` chooses between."""

    sizes: tuple[_Size, ...] = ()
    networks: dict[str, Settings] = Field(default_factory=dict)  # each may be `like` another, with changes


def load_recipe(
    recipe: PathLike, network: str | None = None, hours: float = 0.0, minutes: float | None = None, gpu: bool = False
) -> Recipe:
    """Load a recipe, with the settings that suit the footage and the time allowed.

    Args:
        recipe: A built-in recipe's name, or the path of a TOML file.
        network: A name from the recipe's `[networks]` table.
        hours: The length of the training footage. With the next two, it decides which `[[sizes]]` apply.
        minutes: The time limit, if there is one.
        gpu: Whether training runs on a GPU.

    Raises:
        SoundsightError: If the recipe or the network does not exist, or a setting is invalid.
    """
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
    """Return the recipe for fine-tuning `model`, with a lower learning rate so that it keeps what it knows.

    The settings are those of `recipe` if it is given, or else the model's own. The architecture is always the model's.

    Raises:
        SoundsightError: If `recipe` or `network` asks for another kind of network.
    """
    architecture = model.architecture.model_dump()
    settings = load_recipe(recipe, network).model_dump() if recipe else model.card.training.settings["recipe"]
    asked = settings.get("architecture", architecture)
    if asked["kind"] != architecture["kind"] or (network and network.lower() != architecture.get("network")):
        remedy = "With --from, leave --recipe and --network out."
        raise SoundsightError(f"{model.folder} is another kind of network. {remedy}")
    adapted = validated(Recipe, settings | {"architecture": architecture}, model.folder)
    if not recipe and model.card.training.settings["request"].get("start"):
        return adapted  # the model was itself adapted, so its learning rate is already lowered
    schedule = adapted.schedule.model_copy(update={"learning_rate": adapted.schedule.learning_rate * _ADAPTING_RATE})
    objective = adapted.objective
    if objective.kind == "all-pairs":
        objective = objective.model_copy(update={"anchor_weight": 0.0})  # it would undo what the sound encoder learned
    return adapted.model_copy(update={"schedule": schedule, "objective": objective})
