"""A trained model, ready to use."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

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
from soundsight.models.encode import MomentInputs, batched, encode_moments
from soundsight.models.found import PRESENT, Found, Map
from soundsight.models.inputs import is_silent
from soundsight.models.network import EMBEDDING_SIZE, Encoder, EncoderOutput, Scorer, join
from soundsight.models.queries import ImageLike, SoundLike, as_stack, as_windows, several
from soundsight.progress import note

_LEAST_OF_FRAME_RATE = 0.8  # of the rate that the model expects
_SOUNDS_PER_SCORING = 1024
_PAIRS_AT_ONCE = 16


def load(folder_or_hub_id: "PathLike | Model", device: str = "auto") -> "Model":
    """Open a model by its folder, the output folder of `run`, or its Hugging Face id."""
    if isinstance(folder_or_hub_id, Model):
        return folder_or_hub_id
    if hub_id := hub.id_in(folder_or_hub_id):
        return Model(saved.fetch_model(hub_id), device)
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
        self.batch_size = self.inputs.task.batch_size(self.device.type)
        self.weights = saved.read_weights(folder)
        self._siblings: dict[int, Model] = {}

    def __repr__(self) -> str:
        return f"Model({str(self.folder)!r})"

    @cached_property
    def picture_encoder(self) -> Encoder:
        return saved.build_part(self.architecture.picture_encoder, "picture", self.weights, self.folder).to(self.device)

    @cached_property
    def sound_encoder(self) -> Encoder:
        return saved.build_part(self.architecture.sound_encoder, "sound", self.weights, self.folder).to(self.device)

    @cached_property
    def scorer(self) -> Scorer:
        return saved.build_part(self.architecture.scorer, "scorer", self.weights, self.folder).to(self.device)

    def embed_images(self, images: Iterable[ImageLike]) -> NDArray[np.float32]:
        """(N, 128), each of unit length."""
        return _unit_rows([output.embedding for output in self._encode_images(images)])

    def embed_sounds(self, sounds: Iterable[SoundLike], sample_rate: int = SAMPLE_RATE) -> NDArray[np.float32]:
        """(N, 128), each of unit length. A sound longer than the model's window is a mean over its loud parts."""
        return _unit_rows([output.embedding for output, _ in self._encode_sounds(sounds, sample_rate)])

    def match(
        self, images: Iterable[ImageLike], sounds: Iterable[SoundLike], sample_rate: int = SAMPLE_RATE
    ) -> NDArray[np.float32]:
        """(N, M): the probability that each image corresponds to each sound. Silence corresponds to nothing."""
        heard = list(self._encode_sounds(sounds, sample_rate))
        audible = torch.tensor([flag for _, flags in heard for flag in flags])
        groups = [join([own for own, _ in some]) for some in batched(heard, _SOUNDS_PER_SCORING // self.batch_size)]
        rows = [
            torch.cat([torch.empty(len(seen.embedding), 0), *(self.scorer(seen, group).cpu() for group in groups)], 1)
            for seen in self._encode_images(images)
        ]
        return (self.card.calibration(torch.cat([torch.empty(0, len(audible)), *rows])) * audible).numpy()

    def locate(self, image: ImageLike, sound: SoundLike, sample_rate: int = SAMPLE_RATE) -> Found:
        """Where in `image` the sound comes from."""
        self.require_maps()
        return self.locate_windows(as_stack(image, self.inputs), as_windows(sound, self.inputs, sample_rate))

    def locate_windows(self, stack: Pixels, windows: Samples) -> Found:
        """Do what `locate` does, for a (frames, height, width, 3) stack and the (windows, samples) of one sound."""
        self.require_maps()
        picture = self.encode_stacks([self.inputs.fit(stack, keep_shape=True)])
        (cells,), (score,) = self.map_pairs(picture, self.encode_sounds([windows]))
        return self.found(cells, float(score), not is_silent(windows[0]), (stack.shape[2], stack.shape[1]))

    @torch.no_grad()
    def map_pairs(self, pictures: EncoderOutput, sounds: EncoderOutput) -> tuple[Map, Map]:
        """Return the map (N, rows, columns) and the score (N,) of each of N pictures under the sound of its own row."""
        maps, scores = [], []
        for rows in batched(range(len(sounds.embedding)), _PAIRS_AT_ONCE):  # the scorer pairs each with every other
            pair = pictures.take(rows), sounds.take(rows)
            maps.append(self.scorer.maps(*pair).diagonal().movedim(-1, 0))
            scores.append(self.scorer(*pair).diagonal())
        return torch.cat(maps).cpu().numpy(), torch.cat(scores).cpu().numpy()

    def found(self, cells: Map, score: float, audible: bool, size: tuple[int, int]) -> Found:
        """The scorer's own map and score, as a result for an image of `size`."""
        if not audible:
            return Found(size, 0.0, False, cells, None)
        probability = float(self.card.calibration(torch.tensor(score)))
        present = probability >= PRESENT and self.card.training.verdict == "learned"
        return Found(size, probability, present, cells, self.card.calibration)

    def model_without(self, video: Video) -> "Model | None":
        """This model if it never trained on `video`; else one with heads fitted without it, if there are such."""
        fold = saved.fold_of(video.size, self.weights)
        if fold is None or not self.card.folds:
            return self if fold is None else None
        if fold not in self._siblings:
            sibling = self._siblings[fold] = Model(self.folder, str(self.device))
            sibling.weights = self.weights | saved.under(f"fold{fold}", self.weights)
            sibling.card = self.card.model_copy(update={"calibration": self.card.folds[fold]})
        return self._siblings[fold]

    def check_weights(self) -> None:
        """Raise unless the weights have the sizes that the architecture asks for."""
        _ = self.picture_encoder, self.sound_encoder, self.scorer

    def warn_unless_reliable(self, consequence: str, frame_rate: float | None = None) -> bool:
        """Whether it has learned, and from footage no smoother than this. If not, says so with the `consequence`."""
        record = self.card.training
        known = self.inputs.task.lowest_frame_rate(record.frame_rate)
        if record.verdict != "learned":
            note(f"{self.folder} ended its training with the verdict '{record.verdict}', so {consequence}.")
        elif frame_rate and frame_rate < _LEAST_OF_FRAME_RATE * known:
            note(f"{self.folder} knows motion at {known:.0f} frames a second, not {frame_rate:.3g}, so {consequence}.")
        else:
            return True
        return False

    def require_maps(self) -> None:
        if not self.architecture.locates:
            problem = f"{self.folder} cannot locate: its network pools the picture before it meets the sound."
            raise SoundsightError(f"{problem} Use --network avol, or another recipe.")

    def encode_stacks(self, stacks: list[Pixels]) -> EncoderOutput:
        """From stacks that `inputs.fit` has sized."""
        return self._run(self.picture_encoder, stacks)

    def encode_windows(self, windows: list[Samples]) -> EncoderOutput:
        return self._run(self.sound_encoder, windows)

    def encode_sounds(self, sounds: list[Samples]) -> EncoderOutput:
        """Encode sounds that are each given as (windows, samples). Each gives one row, the mean of its windows."""
        windows = [window for sound in sounds for window in sound]
        output = join([self.encode_windows(some) for some in batched(windows, 4 * self.batch_size)])
        if len(windows) == len(sounds):
            return output
        ends = np.cumsum([len(sound) for sound in sounds])
        return join(
            [_pool(output.take(slice(end - len(own), end)), own) for own, end in zip(sounds, ends, strict=True)]
        )

    def _run(self, encoder: Encoder, arrays: list[Pixels] | list[Samples]) -> EncoderOutput:
        with torch.no_grad(), fast_precision(self.device):
            output = encoder(torch.from_numpy(np.stack(arrays)).to(self.device))
        return output.map(Tensor.float)

    def _encode_images(self, images: Iterable[ImageLike]) -> Iterator[EncoderOutput]:
        inputs = self.inputs
        moments = (MomentInputs(inputs.fit(as_stack(one, inputs))) for one in several(images, "image", inputs.frames))
        return (batch.pictures for batch in encode_moments(self, moments) if batch.pictures)

    def _encode_sounds(
        self, sounds: Iterable[SoundLike], sample_rate: int
    ) -> Iterator[tuple[EncoderOutput, list[bool]]]:
        """Yield the sounds' outputs in batches, with whether each sound is audible."""
        moments = (MomentInputs(windows=as_windows(one, self.inputs, sample_rate)) for one in several(sounds, "sound"))
        for batch in encode_moments(self, moments):
            if batch.sounds:
                yield batch.sounds, [moment.is_audible for moment in batch.moments]


def _pool(output: EncoderOutput, windows: Samples) -> EncoderOutput:
    """The mean of a sound's windows, weighted by loudness and as long as they are."""
    weights = F.normalize(torch.from_numpy(windows.std(1)).to(output.embedding) + 1e-12, p=1, dim=0, eps=0)[None]
    return output.map(lambda part: F.normalize(weights @ part) * (weights @ part.norm(dim=1)))


def _unit_rows(batches: list[Tensor]) -> NDArray[np.float32]:
    return F.normalize(torch.cat(batches)).cpu().numpy() if batches else np.empty((0, EMBEDDING_SIZE), np.float32)
