"""A trained model, ready to use."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from soundsight import folders
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE
from soundsight.media.types import Pixels, Samples
from soundsight.models import hub, saved
from soundsight.models.devices import choose_device, fast_precision
from soundsight.models.found import PRESENT, Found, Map
from soundsight.models.inputs import is_silent
from soundsight.models.network import EMBEDDING_SIZE, Code, Scorer, Side, join
from soundsight.models.queries import ImageLike, SoundLike, as_stack, as_windows, several
from soundsight.progress import note

Item = TypeVar("Item")

_LEAST_OF_FRAME_RATE = 0.8  # below it a stack is full of repeated frames, which look like things stopping
_SOUNDS_PER_SCORING = 1024


def load(folder_or_hub_id: "PathLike | Model", device: str = "auto") -> "Model":
    """Open a model by its folder, the output folder of `run`, or its Hugging Face id."""
    if isinstance(folder_or_hub_id, Model):
        return folder_or_hub_id
    if hub_id := hub.id_in(folder_or_hub_id):
        return Model(hub.fetch_model(hub_id), device)
    model = Model(folders.part_of_run(folder_or_hub_id, "model"), device)
    saved.require_intact(model.folder)
    return model


class Model:
    """Each side is loaded when it is first used."""

    def __init__(self, folder: Path, device: str = "auto") -> None:
        self.folder = folder
        self.card = saved.read_card(folder)
        self.architecture = self.card.architecture
        self.inputs = self.architecture.inputs
        self.device = choose_device(device)
        self.batch_size = self.inputs.batch_size(self.device.type)
        self.weights = saved.map_tensors(folder / saved.WEIGHTS, "model")
        self._siblings: dict[int, Model] = {}

    def __repr__(self) -> str:
        return f"Model({str(self.folder)!r})"

    @cached_property
    def picture_side(self) -> Side:
        return saved.build_part(self.architecture.picture_side, "picture", self.weights, self.folder).to(self.device)

    @cached_property
    def sound_side(self) -> Side:
        return saved.build_part(self.architecture.sound_side, "sound", self.weights, self.folder).to(self.device)

    @cached_property
    def scorer(self) -> Scorer:
        return saved.build_part(self.architecture.scorer, "scorer", self.weights, self.folder).to(self.device)

    def embed_images(self, images: Iterable[ImageLike]) -> NDArray[np.float32]:
        """(N, 128), each of unit length."""
        return _unit_rows([code.embedding for code in self._encode_images(images)])

    def embed_sounds(self, sounds: Iterable[SoundLike], sample_rate: int = SAMPLE_RATE) -> NDArray[np.float32]:
        """(N, 128), each of unit length. A sound longer than the model's window is a mean over its loud parts."""
        return _unit_rows([code.embedding for code, _ in self._encode_sounds(sounds, sample_rate)])

    def match(
        self, images: Iterable[ImageLike], sounds: Iterable[SoundLike], sample_rate: int = SAMPLE_RATE
    ) -> NDArray[np.float32]:
        """(N, M): the probability that each image corresponds to each sound. Silence corresponds to nothing."""
        heard = list(self._encode_sounds(sounds, sample_rate))
        audible = torch.tensor([flag for _, flags in heard for flag in flags])
        groups = [join([code for code, _ in some]) for some in batched(heard, _SOUNDS_PER_SCORING // self.batch_size)]
        rows = [
            torch.cat([torch.empty(len(seen.embedding), 0), *(self.scorer(seen, group).cpu() for group in groups)], 1)
            for seen in self._encode_images(images)
        ]
        return (self.card.calibration(torch.cat([torch.empty(0, len(audible)), *rows])) * audible).numpy()

    def locate(self, image: ImageLike, sound: SoundLike, sample_rate: int = SAMPLE_RATE) -> Found:
        """Where in `image` the sound comes from."""
        self.require_maps()
        stack = as_stack(image, self.inputs)
        picture = self.encode_stacks([self.inputs.fit(stack, keep_shape=True)])
        ((heard, (audible,)),) = self._encode_sounds([sound], sample_rate)
        cells, score = self.scorer.maps(picture, heard)[0, 0], self.scorer(picture, heard)[0, 0]
        return self.found(cells.cpu().numpy(), float(score), audible, (stack.shape[2], stack.shape[1]))

    def found(self, cells: Map, score: float, audible: bool, size: tuple[int, int]) -> Found:
        """The scorer's own map and score, as a result for an image of `size`."""
        if not audible:
            return Found(size, 0.0, False, cells, None)
        probability = float(self.card.calibration(torch.tensor(score)))
        present = probability >= PRESENT and self.card.training.verdict == "learned"
        return Found(size, probability, present, cells, self.card.calibration)

    def unacquainted_with(self, video: Video) -> "Model | None":
        """This model if it never trained on `video`; else one with heads fitted without it, if there are such."""
        fold = saved.fold_of(video.size, self.weights)
        if fold is None or not self.card.folds:
            return self if fold is None else None
        if fold not in self._siblings:
            sibling = self._siblings[fold] = Model(self.folder, str(self.device))
            sibling.weights = self.weights | saved.under(f"fold{fold}", self.weights)
            sibling.card = self.card.model_copy(update={"calibration": self.card.folds[fold]})
        return self._siblings[fold]

    def require_fit(self) -> None:
        """Raise unless the weights have the sizes that the architecture asks for."""
        _ = self.picture_side, self.sound_side, self.scorer

    def warn_unless_fit(self, consequence: str, frame_rate: float | None = None) -> bool:
        """Whether it has learned, and from footage no smoother than this. If not, says so with the `consequence`."""
        record = self.card.training
        known = min(record.frame_rate or math.inf, self.inputs.frame_rate)
        if record.verdict != "learned":
            note(f"{self.folder} ended its training with the verdict '{record.verdict}', so {consequence}.")
        elif self.inputs.events and frame_rate and frame_rate < _LEAST_OF_FRAME_RATE * known:
            note(f"{self.folder} knows motion at {known:.0f} frames a second, not {frame_rate:.3g}, so {consequence}.")
        else:
            return True
        return False

    def require_maps(self) -> None:
        if not self.architecture.locates:
            problem = f"{self.folder} cannot locate: its network pools the picture before it meets the sound."
            raise SoundsightError(f"{problem} Use --network avol, or another recipe.")

    def encode_stacks(self, stacks: list[Pixels]) -> Code:
        """From stacks that `inputs.fit` has sized."""
        return self._run(self.picture_side, stacks)

    def encode_windows(self, windows: list[Samples]) -> Code:
        return self._run(self.sound_side, windows)

    def encode_sound(self, windows: Samples) -> Code:
        """One code for the windows of one sound."""
        return _pool(self.encode_windows(list(windows)), windows)

    def _run(self, side: Side, arrays: list[Pixels] | list[Samples]) -> Code:
        with torch.no_grad(), fast_precision(self.device):
            code = side(torch.from_numpy(np.stack(arrays)).to(self.device))
        return code.map(Tensor.float)

    def _encode_images(self, images: Iterable[ImageLike]) -> Iterator[Code]:
        stacks = (
            self.inputs.fit(as_stack(image, self.inputs)) for image in several(images, "image", self.inputs.frames)
        )
        return map(self.encode_stacks, batched(stacks, self.batch_size))

    def _encode_sounds(self, sounds: Iterable[SoundLike], sample_rate: int) -> Iterator[tuple[Code, list[bool]]]:
        """Batches of codes, and whether each sound is audible."""
        windows = (as_windows(sound, self.inputs, sample_rate) for sound in several(sounds, "sound"))
        for some in batched(windows, self.batch_size):
            every = [window for own in some for window in own]
            code = join([self.encode_windows(part) for part in batched(every, 4 * self.batch_size)])
            ends = np.cumsum([len(own) for own in some])
            pooled = [_pool(code.take(slice(end - len(own), end)), own) for own, end in zip(some, ends, strict=True)]
            yield join(pooled), [not is_silent(own[0]) for own in some]


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def _pool(code: Code, windows: Samples) -> Code:
    """The mean of a sound's windows, weighted by loudness and as long as they are."""
    weights = F.normalize(torch.from_numpy(windows.std(1)).to(code.embedding) + 1e-12, p=1, dim=0, eps=0)[None]
    return code.map(lambda part: F.normalize(weights @ part) * (weights @ part.norm(dim=1)))


def _unit_rows(batches: list[Tensor]) -> NDArray[np.float32]:
    return F.normalize(torch.cat(batches)).cpu().numpy() if batches else np.empty((0, EMBEDDING_SIZE), np.float32)
