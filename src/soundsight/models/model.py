"""`Model`, the public interface to a trained model, and `load`, which opens one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from soundsight import folders
from soundsight.data.recording import Recording
from soundsight.data.split import Segment, Split
from soundsight.data.store import Store
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE
from soundsight.media.types import Pixels, Samples
from soundsight.models import hub, preview, saved
from soundsight.models.card import CANNOT_PAIR, TEXT_CALIBRATION
from soundsight.models.contact_point import find_contact
from soundsight.models.devices import choose_device, fast_precision, taking_turns
from soundsight.models.embedders import PictureEmbedder, SoundEmbedder
from soundsight.models.encode import MomentInputs, batched, encode_moments
from soundsight.models.found import Found, Map
from soundsight.models.general import TextEncoder
from soundsight.models.inputs import is_silent
from soundsight.models.network import EMBEDDING_SIZE, Encoder, EncoderOutput, Scorer, join, weighted_mean
from soundsight.models.queries import ImageLike, SoundLike, as_stack, as_windows, require_list
from soundsight.models.stream import Stream, TaughtIndex
from soundsight.models.trunks.audioset import Tag, describe_tags
from soundsight.progress import note

_MIN_FRAME_RATE_SHARE = 0.8  # footage below this share of the expected frame rate gets a warning
_SOUNDS_PER_SCORING = 1024
_PAIRS_AT_ONCE = 16


def load(folder_or_hub_id: "PathLike | Model", device: str = "auto") -> "Model":
    """Open a trained model.

    Args:
        folder_or_hub_id: A model's folder, the output folder of `soundsight run`, or a Hugging Face id such as
            "owner/name", which is downloaded if need be. A `Model` is returned as it is.
        device: "auto", or a torch device such as "cpu", "cuda:1" or "mps".

    Returns:
        The model, ready to embed, match and locate.

    Raises:
        SoundsightError: If the model is missing, damaged or of a newer format, or the device does not exist.
    """
    if isinstance(folder_or_hub_id, Model):
        return folder_or_hub_id
    if hub_id := hub.parse_hub_id(folder_or_hub_id):
        return Model(saved.fetch_model(hub_id), device)
    model = Model(folders.part_of_run(folder_or_hub_id, "model"), device)
    saved.require_intact(model.folder)
    return model


class Model:
    """A trained model that embeds images and sounds, matches them, and locates a sound in an image.

    Open one with `soundsight.load`. Each encoder is built when it is first used, so a query loads only what it needs.
    Threads may share it.

    An image may be a path, a PIL image, an array or a `Clip`, and a video gives its middle frame. A model that takes
    several frames needs a video or a sequence of frames. A sound may be a path, an array of samples or a `Clip`.
    A tensor serves wherever an array does.

    Args:
        folder: The folder that holds `model.json` and `model.safetensors`.
        device: "auto", or a torch device such as "cpu", "cuda:1" or "mps".

    Attributes:
        folder: The folder that the model was read from.
        card: The contents of `model.json`, which include the calibration and the record of training.
        architecture: The settings from which the network is built.
        inputs: The sizes of the pictures and sound windows that the network takes.
        device: The torch device that it runs on.
        batch_size: How many moments are encoded at once.
        weights: The saved tensors by name, on the CPU.
    """

    def __init__(self, folder: Path, device: str = "auto") -> None:
        self.folder = folder
        self.card = saved.read_card(folder)
        self.architecture = saved.locate_trunks(self.card.architecture, folder)
        self.inputs = self.architecture.inputs
        self.device = choose_device(device)
        self.batch_size = self.inputs.task.batch_size(self.device.type)
        self.weights = saved.read_weights(folder)
        self._fold_models: dict[int, Model] = {}

    def __repr__(self) -> str:
        return f"Model({str(self.folder)!r})"

    @cached_property
    @taking_turns()
    def picture_encoder(self) -> Encoder:
        """The picture encoder, with its weights and on the model's device."""
        return saved.build_part(self.architecture.picture_encoder, "picture", self.weights, self.folder).to(self.device)

    @cached_property
    @taking_turns()
    def sound_encoder(self) -> Encoder:
        """The sound encoder, with its weights and on the model's device."""
        return saved.build_part(self.architecture.sound_encoder, "sound", self.weights, self.folder).to(self.device)

    @cached_property
    @taking_turns()
    def scorer(self) -> Scorer:
        """The module that compares the outputs of the two encoders, on the model's device."""
        return saved.build_part(self.architecture.scorer, "scorer", self.weights, self.folder).to(self.device)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        """What turns typed words into vectors. It loads the text tower and neither encoder.

        Raises:
            SoundsightError: If the model's picture trunk has no text tower.
        """
        if (spec := self.architecture.text_trunk) is None:
            remedy = "Use a model of the default recipe, or leave --model out."
            raise SoundsightError(f"{self.folder} knows no words, since it has no text tower. {remedy}")
        vocabulary = saved.under("picture.vocabulary", self.weights)
        return TextEncoder(spec, vocabulary["mean"], vocabulary["tags"], self.device)

    @cached_property
    def tags(self) -> list[Tag]:
        """The sound model's tags, in the order of a sound's features. There are none without a general part."""
        return describe_tags(self.architecture.tag_names)

    @cached_property
    def trained_on(self) -> saved.TrainedOn:
        """The record by which the model recognises the videos that it trained on."""
        return saved.TrainedOn(self.weights)

    @property
    def is_reliable(self) -> bool:
        """Whether the model can tell what is in view, by learning or by general knowledge."""
        return self.card.is_reliable

    @taking_turns()
    def encoders(self) -> tuple[PictureEmbedder, SoundEmbedder]:
        """Return new copies of the two encoders, as differentiable modules on the model's device.

        Each turns a batch from a `Dataset` into (batch, 128) unit embeddings. The parameters that the model learned
        take gradients, and those of pretrained trunks do not. Training the copies leaves this model as it is.
        """
        weights = {name: value.clone() for name, value in self.weights.items()}
        pictures = saved.build_part(self.architecture.picture_encoder, "picture", weights, self.folder)
        sounds = saved.build_part(self.architecture.sound_encoder, "sound", weights, self.folder)
        return PictureEmbedder(pictures, self.inputs).to(self.device), SoundEmbedder(sounds, self.inputs).to(
            self.device
        )

    @taking_turns()
    def embed_images(self, images: Iterable[ImageLike]) -> NDArray[np.float32]:
        """Compute an embedding for each image.

        Args:
            images: N images, in any of the forms that `Model` lists.

        Returns:
            An (N, 128) array whose rows have unit length.

        Raises:
            SoundsightError: If an image cannot be read or has the wrong number of frames, or `images` is a single
                image.
        """
        return _unit_rows([output.embedding for output in self._encode_images(images)])

    @taking_turns()
    def embed_sounds(self, sounds: Iterable[SoundLike], sample_rate: int = SAMPLE_RATE) -> NDArray[np.float32]:
        """Compute an embedding for each sound.

        A sound that is longer than the model's window gives the mean over its loudest windows. An event model takes the
        middle window instead.

        Args:
            sounds: N sounds, in any of the forms that `Model` lists.
            sample_rate: The sample rate in Hz of the sounds that are given as arrays.

        Returns:
            An (N, 128) array whose rows have unit length.

        Raises:
            SoundsightError: If a sound cannot be read or is empty, or `sounds` is a single sound.
        """
        return _unit_rows([output.embedding for output, _ in self._encode_sounds(sounds, sample_rate)])

    @taking_turns()
    def match(
        self, images: Iterable[ImageLike], sounds: Iterable[SoundLike], sample_rate: int = SAMPLE_RATE
    ) -> NDArray[np.float32]:
        """Score how well each image goes with each sound.

        Args:
            images: N images.
            sounds: M sounds.
            sample_rate: The sample rate in Hz of the sounds that are given as arrays.

        Returns:
            An (N, M) array of scores from 0 to 1, of which 0.5 or more is a match. A silent sound gets 0.

        Raises:
            SoundsightError: In the same cases as `embed_images` and `embed_sounds`.
        """
        self.require_pairing()
        encoded = list(self._encode_sounds(sounds, sample_rate))
        audible = torch.tensor([flag for _, flags in encoded for flag in flags])
        groups = [join([out for out, _ in some]) for some in batched(encoded, _SOUNDS_PER_SCORING // self.batch_size)]
        rows = [
            torch.cat([torch.empty(len(seen.embedding), 0), *(self.scorer(seen, group).cpu() for group in groups)], 1)
            for seen in self._encode_images(images)
        ]
        return (self.card.calibration(torch.cat([torch.empty(0, len(audible)), *rows])) * audible).numpy()

    @taking_turns()
    def locate(
        self,
        image: ImageLike,
        sound: SoundLike | None = None,
        sample_rate: int = SAMPLE_RATE,
        *,
        text: str | None = None,
    ) -> Found:
        """Find where in an image a sound comes from, or where the thing that some words describe is.

        Args:
            image: One image.
            sound: One sound.
            sample_rate: The sample rate in Hz of a sound that is given as an array.
            text: The words to look for, such as "dog", in place of a sound.

        Returns:
            The heatmap, its peak, a box around the source, and how sure the model is that the source is in view.

        Raises:
            SoundsightError: If the model makes no heatmaps or knows no words, or the image or the sound cannot be used.
        """
        if (sound is None) == (text is None):
            raise SoundsightError("`locate` looks for one thing. Give either a sound or a text.")
        stack = as_stack(image, self.inputs)
        if sound is not None:
            return self.locate_windows(stack, as_windows(sound, self.inputs, sample_rate))
        model, query = self.for_text(str(text))
        return model.locate_encoded(stack, query)

    @taking_turns()
    def stream(
        self,
        fps: float | None = None,
        sample_rate: int | None = None,
        *,
        rate: float | None = None,
        index: TaughtIndex | None = None,
    ) -> Stream:
        """Begin a live recording, which gives what `soundsight.embed` would as its frames and samples arrive.

        Args:
            fps: The camera's frames a second, or None for sound alone.
            sample_rate: The microphone's rate in Hz, or None for pictures alone.
            rate: Steps per second. The default is one for each frame, or ten without frames.
            index: An opened index that this model made. Steps and events get a probability for each of its kinds.

        Returns:
            The stream to `push` to. Its memory does not grow with the recording.

        Raises:
            SoundsightError: If a rate is invalid, or the index has no kinds or is another model's.
        """
        return Stream(self, fps, sample_rate, rate, index)

    @taking_turns()
    def locate_windows(self, stack: Pixels, windows: Samples) -> Found:
        """Do what `locate` does, for a (frames, height, width, 3) stack and a sound as `encode_sounds` takes it."""
        return self.locate_encoded(stack, self.encode_sounds([windows]), not is_silent(windows[0]))

    @taking_turns()
    def locate_encoded(self, stack: Pixels, query: EncoderOutput, audible: bool = True) -> Found:
        """Do what `locate` does, for a (frames, height, width, 3) stack and one encoded sound or text."""
        self.require_maps()
        (cells,), (score,) = self.map_pairs(self.encode_stacks([self.inputs.fit(stack, keep_shape=True)]), query)
        found = self.found(cells, float(score), audible, (stack.shape[2], stack.shape[1]))
        contact = find_contact(stack, found.relief) if self.inputs.task.compares_timing else None
        return replace(found, picture=preview.small_copy(stack[len(stack) // 2]), contact=contact)

    @taking_turns()
    def for_text(self, text: str) -> tuple["Model", EncoderOutput]:
        """Return a view of this model whose pictures are encoded to be compared with words, and `text` encoded.

        Raises:
            SoundsightError: If the model knows no words, or the text is empty.
        """
        query = EncoderOutput(self.text_encoder.for_pictures(text)[None].to(self.device))
        return _TextView(self), query

    @torch.no_grad()
    @taking_turns()
    def map_pairs(self, pictures: EncoderOutput, sounds: EncoderOutput) -> tuple[Map, Map]:
        """Compute the raw heatmap and score of each picture, paired with the sound in the same row.

        Args:
            pictures: The picture encoder's output for N pictures.
            sounds: The sound encoder's output for N sounds.

        Returns:
            The maps (N, rows, columns) and the scores (N,). Neither is calibrated.
        """
        maps, scores = [], []
        for rows in batched(range(len(sounds.embedding)), _PAIRS_AT_ONCE):  # the scorer pairs each with every other
            pair = pictures.take(rows), sounds.take(rows)
            maps.append(self.scorer.maps(*pair).diagonal().movedim(-1, 0))
            scores.append(self.scorer(*pair).diagonal())
        return torch.cat(maps).cpu().numpy(), torch.cat(scores).cpu().numpy()

    def found(self, cells: Map, score: float, audible: bool, size: tuple[int, int]) -> Found:
        """Calibrate one map and score from `map_pairs`.

        Args:
            cells: The raw map, (rows, columns).
            score: The raw score.
            audible: False if the sound is digital silence, which has no source.
            size: The image's width and height in pixels.

        Returns:
            The result. Its source counts as present only if the model `is_reliable`.
        """
        calibrated = float(self.card.calibration(torch.tensor(score))) if audible else 0.0
        return Found(size, calibrated, self.is_reliable, cells)

    def unseen(self, store: Store, split: Split, segments: list[Segment]) -> list[Segment]:
        """Return those of a split's `segments` whose videos this model never trained on."""
        videos = {part.video: split.videos[part.video] for part in segments}
        folds = {number: self.trained_on.fold_of(video, store.open(video)) for number, video in videos.items()}
        return [part for part in segments if folds[part.video] is None]

    def held_out_of(self, store: Store, split: Split) -> list[Segment]:
        """Return the held-out segments of the footage that this model was trained on.

        The model may have trained on some of the split's, as when the footage has changed since, or it was adapted.
        """
        return self.unseen(store, split, split.held_out) if self.card.training.split == "video" else split.held_out

    def model_without(self, video: Video, recording: Recording) -> "Model | None":
        """Return a model that was not trained on a video, so that its scores for that video are unbiased.

        Args:
            video: The video to score.
            recording: Its decoded picture and sound, by which it is recognised.

        Returns:
            This model if it never trained on the video. Otherwise a copy with the cross-validation heads that were
            fitted without the video, or None if the model has no such heads.
        """
        fold = self.trained_on.fold_of(video, recording)
        if fold is None or not self.card.folds:
            return self if fold is None else None
        if fold not in self._fold_models:
            fold_model = self._fold_models[fold] = Model(self.folder, str(self.device))
            fold_model.weights = self.weights | saved.under(f"fold{fold}", self.weights)
            fold_model.card = self.card.model_copy(update={"calibration": self.card.folds[fold]})
        return self._fold_models[fold]

    def check_weights(self) -> None:
        """Build both encoders and the scorer now, to check that the weights fit the architecture.

        Raises:
            SoundsightError: If they do not.
        """
        _ = self.picture_encoder, self.sound_encoder, self.scorer

    def warn_unless_reliable(self, consequence: str, frame_rate: float | None = None) -> bool:
        """Print a warning unless the model `is_reliable`, or if the footage has too few frames a second for it.

        Args:
            consequence: What that means for the user. The warning ends with "so <consequence>."
            frame_rate: The frame rate of the footage, if it is known.

        Returns:
            True if there was nothing to warn about.
        """
        record = self.card.training
        expected = self.inputs.task.lowest_frame_rate(record.frame_rate)
        if not self.is_reliable:
            note(f"{self.folder} ended its training with the verdict '{record.verdict}', so {consequence}.")
        elif frame_rate and frame_rate < _MIN_FRAME_RATE_SHARE * expected:
            note(f"{self.folder} expects {expected:.0f} frames a second, not {frame_rate:.3g}, so {consequence}.")
        else:
            return True
        return False

    def require_maps(self) -> None:
        """Check that the network can make heatmaps.

        Raises:
            SoundsightError: If it cannot.
        """
        if not self.architecture.locates:
            problem = f"{self.folder} cannot locate: its network pools the picture before it meets the sound."
            raise SoundsightError(f"{problem} Use --network avol, or another recipe.")
        self.require_pairing()

    def require_pairing(self) -> None:
        """Check that the model has some means of pairing pictures with sounds.

        Raises:
            SoundsightError: If it has neither training nor a sound model.
        """
        if self.card.training.verdict == "untrained" and not self.is_reliable:
            raise SoundsightError(CANNOT_PAIR)

    def encode_stacks(self, stacks: list[Pixels]) -> EncoderOutput:
        """Run the picture encoder on one batch.

        Args:
            stacks: uint8 (frames, 3, height, width) arrays of one size, from `Inputs.fit`.

        Returns:
            The encoder output, in float32 on the model's device.
        """
        return self._run(self.picture_encoder, stacks)

    def encode_windows(self, windows: list[Samples]) -> EncoderOutput:
        """Run the sound encoder on one batch.

        Args:
            windows: float32 (samples,) arrays, each one window long and at the model's sample rate.

        Returns:
            The encoder output, with a row for each window, in float32 on the model's device.
        """
        return self._run(self.sound_encoder, windows)

    @taking_turns()
    def encode_sounds(self, sounds: list[Samples]) -> EncoderOutput:
        """Encode sounds that may each have several windows.

        Args:
            sounds: For each sound, float32 (windows, samples), or one moment with its context from
                `Inputs.cut_windows`.

        Returns:
            The encoder output, with a row for each sound. Several windows give their mean, weighted by loudness.
        """
        flat = [sound.reshape(-1, sound.shape[-1]) for sound in sounds]
        windows = [window for own in flat for window in own]
        output = join([self.encode_windows(some) for some in batched(windows, 4 * self.batch_size)])
        if len(windows) == len(sounds):
            return output
        ends = np.cumsum([len(own) for own in flat])
        outputs = (output.take(slice(end - len(own), end)) for own, end in zip(flat, ends, strict=True))
        return join(list(map(self._mean_of_windows, outputs, sounds)))

    def _mean_of_windows(self, output: EncoderOutput, sound: Samples) -> EncoderOutput:
        levels = torch.from_numpy(sound.std(-1))
        if sound.ndim == 2:
            return weighted_mean(output, levels)
        # Quiet context counts less. Loud context counts no more, or it would drown a moment for seconds after it ends.
        weights = torch.tensor(self.inputs.context_weights) * levels[0].clamp(max=levels[0, 0])
        return weighted_mean(output, weights)._replace(features=output.take([0]).features)

    @taking_turns()
    def _run(self, encoder: Callable[[Tensor], EncoderOutput], arrays: list[Pixels] | list[Samples]) -> EncoderOutput:
        with torch.no_grad(), fast_precision(self.device):
            output = encoder(torch.from_numpy(np.stack(arrays)).to(self.device))
        return output.map(Tensor.float)

    def _encode_images(self, images: Iterable[ImageLike]) -> Iterator[EncoderOutput]:
        images = require_list(images, "image", self.inputs.frames)
        moments = (MomentInputs(self.inputs.fit(as_stack(image, self.inputs))) for image in images)
        return (batch.pictures for batch in encode_moments(self, moments) if batch.pictures)

    def _encode_sounds(
        self, sounds: Iterable[SoundLike], sample_rate: int
    ) -> Iterator[tuple[EncoderOutput, list[bool]]]:
        """Yield the sounds' outputs in batches, with whether each sound is audible."""
        windows = (as_windows(sound, self.inputs, sample_rate) for sound in require_list(sounds, "sound"))
        batches = encode_moments(self, (MomentInputs(windows=each) for each in windows))
        return ((batch.sounds, [moment.is_audible for moment in batch.moments]) for batch in batches if batch.sounds)


class _TextView(Model):
    """A model whose pictures are encoded in the space of its text tower. It shares the picture encoder's weights."""

    def __init__(self, model: Model) -> None:
        vars(self).update(vars(model), picture_encoder=model.picture_encoder, scorer=model.scorer)
        self.card = model.card.model_copy(update={"calibration": TEXT_CALIBRATION})

    @property
    def is_reliable(self) -> bool:
        """Words need neither training nor a sound model."""
        return True

    def encode_stacks(self, stacks: list[Pixels]) -> EncoderOutput:
        return self._run(partial(self.picture_encoder, for_text=True), stacks)


def _unit_rows(batches: list[Tensor]) -> NDArray[np.float32]:
    return F.normalize(torch.cat(batches)).cpu().numpy() if batches else np.empty((0, EMBEDDING_SIZE), np.float32)
