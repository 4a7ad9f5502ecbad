"""`Dataset`: the moments of a store as a PyTorch data set, for training loops other than soundsight's own."""

import math
from typing import Literal, TypedDict

import numpy as np
import torch
from torch import Tensor

from soundsight.data.moments import moment_times
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media.types import Times
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model, load
from soundsight.training.recipe import load_recipe
from soundsight.training.recipe_files import DEFAULT_RECIPE, built_in_names, read_sampling

Part = Literal["all", "train", "held-out"]


class Item(TypedDict):
    """One moment of a `Dataset`."""

    pictures: Tensor  # uint8 (frames, 3, picture_size, picture_size)
    sounds: Tensor  # float32 (samples,)
    video: int  # its place in `Dataset.videos`
    time: float  # of the middle frame and of the middle of the window, in seconds


class Dataset(torch.utils.data.Dataset[Item]):
    """The moments of a store, each with the frames and the window of sound that a model's encoders take.

    It holds only the moments' times, so it is cheap to send to a `DataLoader`'s workers. Nothing is augmented.

    Args:
        store: A store from `prepare`, its folder, or the output folder of `run`.
        model: The model whose input sizes to use, or its folder.
        recipe: The recipe whose sizes to use instead. The default is the built-in one that the store was prepared for.
        part: "all", or the "train" or "held-out" part of the split that `train` makes.
        rate: Moments in each second. The default is those of an index: one a second, or for `contact` its impacts too.

    Attributes:
        store: The decoded footage.
        inputs: The sizes of the frames and of the window.
        videos: The videos that have both picture and sound, without copies.

    Raises:
        SoundsightError: If the store is unfinished, has nothing to train on or is too sparse for the sizes, or an
            argument is invalid.
    """

    def __init__(
        self,
        store: PathLike | Store,
        model: PathLike | Model | None = None,
        *,
        recipe: PathLike | None = None,
        part: Part = "all",
        rate: float | None = None,
    ) -> None:
        if part not in ("all", "train", "held-out"):
            raise SoundsightError(f'The part is {part!r}. Give "all", "train" or "held-out".')
        if rate is not None and not 0 < rate < math.inf:
            raise SoundsightError(f"The rate is {rate}. Give a number of moments a second above 0.")
        self.store = store if isinstance(store, Store) else Store(store)
        self.inputs = _inputs_for(self.store, model, recipe)
        self.videos = videos_to_train_on(self.store)
        if not self.videos:
            raise SoundsightError(f"No video of {self.store.folder} has both picture and sound. Prepare some that do.")
        times = [self._times_of(number, rate) for number in range(len(self.videos))]
        if part != "all":
            times = self._within(part, times)
        self._times, self._numbers = np.concatenate(times), np.arange(len(times)).repeat(list(map(len, times)))

    def __len__(self) -> int:
        return len(self._times)

    def __getitem__(self, index: int) -> Item:
        number, time = int(self._numbers[index]), float(self._times[index])
        recording, inputs = self.store.open(self.videos[number]), self.inputs
        pictures = torch.from_numpy(inputs.fit(inputs.stack_at(recording, time))).contiguous()
        return Item(pictures=pictures, sounds=torch.tensor(inputs.window_at(recording, time)), video=number, time=time)

    def _times_of(self, number: int, rate: float | None) -> Times:
        video = self.videos[number]
        if rate is None:
            return self.inputs.task.index_schedule(self.store.open(video)).times
        return moment_times(video.start, video.end, rate)

    def _within(self, part: Part, times: list[Times]) -> list[Times]:
        split, inside = split_footage(self.videos, self.inputs.span), [np.zeros(len(own), bool) for own in times]
        for segment in split.train if part == "train" else split.held_out:
            inside[segment.video][slice(*times[segment.video].searchsorted([segment.start, segment.end]))] = True
        return [own[wanted] for own, wanted in zip(times, inside, strict=True)]


def _inputs_for(store: Store, model: PathLike | Model | None, recipe: PathLike | None) -> Inputs:
    if model is not None and recipe is not None:
        raise SoundsightError("A model has its own sizes. Give either a model or a recipe.")
    store.require_finished()
    if model is not None:
        inputs = load(model, "cpu").inputs
    else:
        own = (name for name in (DEFAULT_RECIPE, *built_in_names()) if read_sampling(name) == store.sampling)
        inputs = load_recipe(recipe or next(own, DEFAULT_RECIPE)).architecture.inputs
    if not store.serves(need := inputs.task.sampling(), inputs.picture_size):
        problem = f"{store.folder} holds {store.sampling}, and these sizes need {need}."
        raise SoundsightError(f"{problem} Give the recipe that it was prepared with, or prepare another store.")
    return inputs
