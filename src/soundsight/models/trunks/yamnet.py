"""YAMNet (Google, 2019): a MobileNet that was trained on labelled sound to tag 0.96 s with 521 AudioSet classes."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor, nn

from soundsight.errors import SoundsightError
from soundsight.models.devices import full_precision
from soundsight.models.frontends import normalise_level
from soundsight.models.inputs import Inputs
from soundsight.models.trunks.audioset import audioset_names
from soundsight.models.trunks.base import SINGLE_FILE, Config, SoundFeatures, SoundTrunk, TrunkSpec, Weights

URL = "https://storage.googleapis.com/audioset/yamnet.h5"

_SAMPLE_RATE = 16_000
_WINDOW, _HOP, _FFT = 400, 160, 512  # samples
_FRAMES, _BANDS = 96, 64
_PATCH = _WINDOW + (_FRAMES - 1) * _HOP  # the samples that the network hears at once
_LOWEST, _HIGHEST = 125.0, 7500.0  # Hz
_LOG_FLOOR = 1e-3
_NORM_EPSILON = 1e-4
_CHANNELS = (32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024)  # after layers 1 to 14
_STRIDED = (1, 3, 5, 7, 13)
_CPU_BATCH_SIZE = 16  # the planes of more windows would not stay in the processor's cache


class _YamnetSettings(BaseModel):
    """There is only one YAMNet."""


class Yamnet(SoundTrunk):
    """YAMNet as a sound trunk, read from Google's Keras file. Its features are the square roots of the last layer's."""

    kind, Settings = "yamnet", _YamnetSettings
    width = summary_width = _CHANNELS[-1]

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__(spec, inputs)
        if inputs.sample_rate != _SAMPLE_RATE:
            problem = f"YAMNet hears sound at {_SAMPLE_RATE:,} Hz, not {inputs.sample_rate:,}."
            raise SoundsightError(f"{problem} Set inputs.sample_rate = {_SAMPLE_RATE} in the recipe's architecture.")
        self.taper = nn.Buffer(F.pad(torch.hann_window(_WINDOW, device="cpu"), (0, _FFT - _WINDOW)), persistent=False)
        self.filters = nn.Buffer(_mel_filters(), persistent=False)
        self.convolutions = nn.ModuleList([nn.Conv2d(1, _CHANNELS[0], 3, 2)])
        for layer, (before, after) in enumerate(pairwise(_CHANNELS), 2):
            stride, padding = (2, 0) if layer in _STRIDED else (1, 1)
            self.convolutions.append(nn.Conv2d(before, before, 3, stride, padding, groups=before))
            self.convolutions.append(nn.Conv2d(before, after, 1))
        self.classifier = nn.Linear(self.width, len(audioset_names()))

    @classmethod
    def reads(cls, config: Config) -> bool:
        """Return whether the source is a single file, under any name. `check` looks at what it holds."""
        return config["model_type"] == SINGLE_FILE

    @classmethod
    def check(cls, source: str) -> None:
        """Raise `SoundsightError` unless the file `source` holds YAMNet's weights."""
        with torch.device("meta"):
            trunk = cls(TrunkSpec(source=source), Inputs(sample_rate=_SAMPLE_RATE))
        trunk.load_published()

    @classmethod
    def tag_names(cls, spec: TrunkSpec) -> tuple[str, ...]:
        """Return the names of the 521 classes."""
        return audioset_names()

    def forward(self, samples: Tensor) -> SoundFeatures:
        """Return the features (batch, 1024) and the tags (batch, 521) of windows (batch, samples), in float32.

        A window of over a second gives the mean over patches that cover it, and a short one is repeated.
        """
        with full_precision(samples):  # depthwise convolutions gain little from bfloat16
            patches = _patches(normalise_level(samples))
            rows = patches.flatten(0, 1)
            batches = rows.split(_CPU_BATCH_SIZE) if rows.is_cpu and not torch.compiler.is_exporting() else [rows]
            features = torch.cat([self._encode(batch) for batch in batches]).unflatten(0, patches.shape[:2])
            return SoundFeatures(features.mean(1).sqrt(), self.classifier(features).sigmoid().mean(1))

    def _encode(self, patches: Tensor) -> Tensor:
        """Turn (batch, `_PATCH` samples) into the last layer's means, (batch, 1024)."""
        padded = F.pad(patches, (0, _FFT - _WINDOW))
        parts = torch.view_as_real(torch.stft(padded, _FFT, _HOP, window=self.taper, center=False, return_complex=True))
        magnitudes = (parts[..., 0].square() + parts[..., 1].square()).sqrt()
        planes = (magnitudes.mT @ self.filters + _LOG_FLOOR).log()[:, None]
        for convolution in self.convolutions:
            if convolution.stride == (2, 2):  # TensorFlow pads an even size at its end only
                planes = F.pad(planes, (0, 1, 0, 1))
            planes = convolution(planes).relu_()
        return planes.mean((2, 3))

    def load_published(self) -> None:
        """Load the weights from the file that the spec names.

        Raises:
            SoundsightError: If it is missing, cut short, or not YAMNet's.
        """
        path = Path(self.spec.source)
        try:
            self.load_state_dict(_read_keras_file(path), assign=True)
        except (OSError, LookupError, RuntimeError, ValueError, TypeError):
            problem = "is not YAMNet's file, or not all of it" if path.exists() else "does not exist"
            remedy = f"A sound model is a Hugging Face id, a folder, or YAMNet's file (15 MB): curl -O {URL}"
            raise SoundsightError(f"{path} {problem}. {remedy}") from None


def _patches(samples: Tensor) -> Tensor:
    """Cut (batch, samples) into (batch, patches, `_PATCH`), with a patch for each second or part of one."""
    if samples.shape[1] < _PATCH:
        samples = samples.repeat(1, math.ceil(_PATCH / samples.shape[1]))[:, :_PATCH]
    spare, count = samples.shape[1] - _PATCH, math.ceil(samples.shape[1] / _SAMPLE_RATE)
    starts = [spare * number // (count - 1) for number in range(count)] if count > 1 else [spare // 2]
    return torch.stack([samples[:, start : start + _PATCH] for start in starts], 1)


def _read_keras_file(path: Path) -> Weights:
    """Return the weights under `Yamnet`'s names, with each batch norm folded into the convolution before it."""
    import h5py

    halves = ("depthwise", "pointwise")
    layers = ["layer1/conv", *(f"layer{n}/{half}_conv" for n in range(2, len(_CHANNELS) + 1) for half in halves)]
    with path.open("rb") as stream, h5py.File(stream) as file:  # given a path, HDF5 would need to lock the file

        def read(layer: str, name: str) -> Tensor:
            return torch.from_numpy(np.asarray(file[f"{layer}/{layer}/{name}:0"], np.float32))

        weights = {"classifier.weight": read("logits", "kernel").T, "classifier.bias": read("logits", "bias")}
        for number, layer in enumerate(layers):
            if "depthwise" in layer:
                kernel = read(layer, "depthwise_kernel").permute(2, 3, 0, 1)
            else:
                kernel = read(layer, "kernel").permute(3, 2, 0, 1)
            shift, mean, variance = (read(f"{layer}/bn", name) for name in ("beta", "moving_mean", "moving_variance"))
            gain = (variance + _NORM_EPSILON).rsqrt()
            weights[f"convolutions.{number}.weight"] = kernel * gain[:, None, None, None]
            weights[f"convolutions.{number}.bias"] = shift - mean * gain
    return {name: value.contiguous() for name, value in weights.items()}


def _mel_filters() -> Tensor:
    """Return (257 frequencies, 64 bands): triangles of height 1 whose sides are straight on the HTK mel scale."""

    def mels(hertz: np.ndarray) -> np.ndarray:
        return 1127 * np.log1p(hertz / 700)

    lowest, highest = mels(np.array([_LOWEST, _HIGHEST]))
    edges, step = np.linspace(lowest, highest, _BANDS + 2, retstep=True)
    bins = mels(np.fft.rfftfreq(_FFT, 1 / _SAMPLE_RATE))[:, None]
    return torch.from_numpy((1 - np.abs(bins - edges[1:-1]) / step).clip(min=0)).float()
