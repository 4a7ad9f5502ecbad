"""Any image or audio model that `transformers` can load, as a trunk.

The library renames weights between its versions, so a saved model names such a trunk and does not hold its weights.
No code from the source is run, and only safetensors are read.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import BaseModel, Field, model_validator
from torch import Tensor, nn

from soundsight.errors import requires_extra
from soundsight.media import to_mono
from soundsight.models.frontends import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Colour,
    mean_and_spread,
    normalise_level,
    standardise_pixels,
)
from soundsight.models.inputs import Inputs
from soundsight.models.trunks.audioset import audioset_names
from soundsight.models.trunks.base import (
    SINGLE_FILE,
    WEIGHTS_FILE,
    Config,
    PictureFeatures,
    PictureTrunk,
    SoundFeatures,
    SoundTrunk,
    Trunk,
    TrunkSpec,
    reading,
)

_UNUSED_WEIGHTS = ("pooler.", "masked_spec_embed", "mask_token")  # a checkpoint may lack these


class _Adapter(Trunk):
    """Loads its network as it is built, since only the network itself can tell how wide its outputs are."""

    kind = "transformers"
    files: ClassVar[tuple[str, ...]] = ("config.json", WEIGHTS_FILE)

    @property
    def is_stored(self) -> bool:
        return False

    @classmethod
    def reads(cls, config: Config) -> bool:
        return config["model_type"] != SINGLE_FILE

    @classmethod
    def is_referenced(cls, source: str) -> bool:
        return True

    def load_published(self) -> None:
        """Do nothing, as the weights are loaded already."""

    def train(self, mode: bool = True) -> Any:
        """Stay in evaluation mode, so that dropout and masking never start."""
        return super().train(False)

    @contextmanager
    def _loading(self) -> Iterator[Any]:
        """Yield the `transformers` module, silenced, and report any failure as one of this trunk."""
        with requires_extra("transformers", f"The trunk {self.spec.source}"):
            import transformers
        logging = transformers.logging
        verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        try:
            with reading(self.spec.source), torch.device("cpu"), torch.no_grad():
                for name in self.files:  # the library finds them by their folder, so fetch and check them all first
                    self.spec.file(name)
                logging.set_verbosity_error()
                logging.disable_progress_bar()
                yield transformers
        finally:
            logging.set_verbosity(verbosity)
            if has_bars:
                logging.enable_progress_bar()

    def _load(self, auto_class: Any, tower: str = "") -> Any:
        """Return the network, or only its `tower` if it has one for each modality."""
        options = {"trust_remote_code": False, "use_safetensors": True, "attn_implementation": "eager"}
        folder = self.spec.file("config.json").parent
        network, report = auto_class.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
        if missing := [name for name in report["missing_keys"] if not any(part in name for part in _UNUSED_WEIGHTS)]:
            raise ValueError(f"it has no weights for {min(missing)}")
        return getattr(network, tower, network).eval()


class _PictureSettings(BaseModel):
    picture_size: int = Field(gt=0, le=2048)
    image_mean: Colour = IMAGENET_MEAN
    image_std: Colour = IMAGENET_STD


class AnyPictureModel(_Adapter, PictureTrunk):
    """A vision transformer, a convolutional network, or the picture tower of a model such as CLIP."""

    Settings = _PictureSettings

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__(spec, inputs)
        self.settings, self.square = _PictureSettings.model_validate(spec.config), inputs.picture_size
        with self._loading() as transformers:
            self.network: nn.Module = self._load(transformers.AutoModel, "vision_model")
            ramp = (torch.arange(3 * self.square**2) % 251).view(1, 3, self.square, self.square)
            first, second = self(ramp).grid, self(ramp).grid
            if not torch.allclose(first, second, atol=1e-3):
                raise ValueError("it hides or shuffles parts of each picture")
        self.width = first.shape[1]

    def forward(self, pixels: Tensor) -> PictureFeatures:
        """Most networks take one size only, so a panorama goes through one square at a time."""
        rows = [[self._encode(square) for square in row.split(self.square, 3)] for row in pixels.split(self.square, 2)]
        summary = torch.stack([square.summary for row in rows for square in row]).mean(0)
        return PictureFeatures(summary, torch.cat([torch.cat([square.grid for square in row], 3) for row in rows], 2))

    def _encode(self, pixels: Tensor) -> PictureFeatures:
        values = standardise_pixels(pixels, self.settings.image_mean, self.settings.image_std)
        if self.square != self.settings.picture_size:
            values = F.interpolate(values, self.settings.picture_size, mode="bilinear")
        states = self.network(pixel_values=values).last_hidden_state
        if states.dim() == 4:
            return PictureFeatures(states.mean((2, 3)), states)
        side = math.isqrt(states.shape[1])  # any tokens beyond the square come first, and the first sums up the rest
        grid = states[:, -side * side :].mT.unflatten(2, (side, side))
        return PictureFeatures(states[:, 0] if states.shape[1] > side * side else states.mean(1), grid)


class _SoundSettings(BaseModel):
    sampling_rate: int = Field(gt=0, le=192_000)
    tag_names: tuple[str, ...] = ()
    is_multi_label: bool = False  # whether several tags may be true at once

    @model_validator(mode="before")
    @classmethod
    def _with_tags(cls, config: Config) -> Config:
        """Read the tags from the published config of a classifier."""
        heads = ("ForAudioClassification", "ForSequenceClassification")
        labels = config.get("id2label") or {}
        names = [labels[number] for number in sorted(labels, key=int)]
        is_classifier = any(name.endswith(heads) for name in config.get("architectures") or ())
        if not is_classifier or all(re.fullmatch(r"LABEL_\d+", name) for name in names):
            return config
        # Models trained on AudioSet seldom state their problem type, but their labels give them away.
        is_audioset = len(set(names) & set(audioset_names())) > len(names) / 2
        stated = config.get("problem_type")
        is_multi_label = stated == "multi_label_classification" if stated else is_audioset
        return config | {"tag_names": names, "is_multi_label": is_multi_label or len(names) == 1}


class AnySoundModel(_Adapter, SoundTrunk):
    """A speech model, an audio classifier, or the audio tower of a model such as CLAP.

    The features are the mean and the spread over time of the last layer. A network whose layers are all alike gives
    those of an early layer too, since the last layers of a speech model know little but speech. A classifier
    gives its tags as well.
    """

    Settings, is_exportable = _SoundSettings, False  # the library's feature extractors are NumPy code
    files = (*_Adapter.files, "preprocessor_config.json")

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__(spec, inputs)
        self.settings = _SoundSettings.model_validate(spec.config)
        self.given_rate, self.own_rate = inputs.sample_rate, self.settings.sampling_rate
        with self._loading() as transformers:
            folder = spec.file("preprocessor_config.json").parent
            self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
            if self.settings.tag_names:
                self.network: nn.Module = self._load(transformers.AutoModelForAudioClassification)
            else:
                network = self._load(transformers.AutoModel, "audio_model")
                self.network = network.get_encoder() if network.config.is_encoder_decoder else network
            statistics = _statistics(self._run(torch.zeros(1, inputs.window_samples)))
        self.width, self.summary_width = sum(part.shape[1] for part in statistics), statistics[-1].shape[1]

    @classmethod
    def tag_names(cls, spec: TrunkSpec) -> tuple[str, ...]:
        """Return the labels of a classifier, unless they are only placeholders such as LABEL_0."""
        return _SoundSettings.model_validate(spec.config).tag_names

    def forward(self, samples: Tensor) -> SoundFeatures:
        """Return the features of windows (batch, samples), and a classifier's tags from the same pass."""
        outputs, tags = self._run(samples), None
        if self.settings.tag_names:
            logits = outputs.logits.float()
            tags = logits.sigmoid() if self.settings.is_multi_label else logits.softmax(1)
        return SoundFeatures(torch.cat(_statistics(outputs), 1), tags)

    def _run(self, samples: Tensor) -> Any:
        windows = [to_mono(window, self.given_rate, self.own_rate) for window in normalise_level(samples).cpu().numpy()]
        given = self.extractor(windows, sampling_rate=self.own_rate, return_tensors="pt").to(samples.device)
        return self.network(**given, output_hidden_states=True)


def _statistics(outputs: Any) -> list[Tensor]:
    """Return the spreads and means over time, each (batch, channels), from the outputs of a sound model."""
    layers = outputs.hidden_states
    last = outputs.last_hidden_state if "last_hidden_state" in outputs else layers[-1]  # a classifier has only layers
    if last.dim() == 4:  # (batch, channels, frequencies, time)
        return [*mean_and_spread(last.flatten(2).float(), 2)][::-1]
    return [part for layer in (last, layers[len(layers) // 4]) for part in mean_and_spread(layer.float(), 1)[::-1]]
