"""Small networks that ask "the same moment?" of motion and of sound. Neither side sees what stays the same."""

from itertools import pairwise
from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from soundsight.models.compact import Layers, convolutions
from soundsight.models.heads import PictureHead, SoundHead, Standardise, TwoHeaded
from soundsight.models.network import Code, Side
from soundsight.models.spectrograms import LogMel

_CHANGES_AT_ONCE = 3  # the first convolution sees this many successive differences, and so direction and its reversal
_STEPS_AT_ONCE = 3
_FRAMES_PER_STEP = _CHANGES_AT_ONCE + _STEPS_AT_ONCE  # that one step of the temporal convolution draws on
_SOFTNESS = 4.0  # of 255: larger changes count nearly alike, so a faint stick weighs as much as a bright sleeve
_HOP = 0.01  # seconds
_TIMBRE_EDGES = (0, 3, 7, 14)  # in hops from the window's middle: a hit's attack, body and ring


class Contact(TwoHeaded):
    kind: Literal["contact"]
    picture_layers: Layers
    step_channels: PositiveInt = 48
    sound_channels: PositiveInt = 32
    bands: PositiveInt = 32

    @model_validator(mode="after")
    def _inputs_show_motion(self) -> Self:
        inputs = self.inputs
        if not inputs.events or inputs.frames < _FRAMES_PER_STEP or inputs.window < 2 * _TIMBRE_EDGES[-1] * _HOP:
            raise ValueError(f"contact needs inputs.events, {_FRAMES_PER_STEP} frames or more, and 0.28 s or more")
        return self

    def picture_side(self) -> Side:
        return _Picture(self)

    def sound_side(self) -> Side:
        return _Sound(self)


class _Picture(Side):
    """A stack that is longer than the model's gives a code for each stack within it, at the cost of one frame each."""

    def __init__(self, spec: Contact) -> None:
        super().__init__()
        self.steps = spec.inputs.frames - _FRAMES_PER_STEP + 1
        self.trunk = convolutions(_CHANGES_AT_ONCE, spec.picture_layers)
        over_time = nn.Conv2d(spec.picture_layers[-1][0], spec.step_channels, (_STEPS_AT_ONCE, 1), bias=False)
        self.timing = nn.Sequential(over_time, nn.BatchNorm2d(spec.step_channels), nn.ReLU(inplace=True))
        self.head = PictureHead(spec.step_channels * self.steps, spec.picture_head)

    def extract(self, raw: Tensor) -> Tensor:
        """uint8 (batch, frames, 1, height, width): grey."""
        return raw.float().mean(2, keepdim=True).round().to(torch.uint8)

    def encode(self, extracted: Tensor) -> Code:
        grey = extracted[:, :, 0].float()
        changes = grey[:, 1:] - grey[:, :-1]
        changes = changes / (changes.abs() + _SOFTNESS)
        planes = torch.stack(_shifted(changes, _CHANGES_AT_ONCE), -1).flatten(0, 1).permute(0, 3, 1, 2)
        grid = self.trunk(planes).permute(0, 2, 3, 1)
        _, rows, columns, channels = grid.shape
        by_time = grid.reshape(grey.shape[0], -1, rows * columns, channels).permute(0, 3, 1, 2)
        steps = self.timing(by_time).permute(0, 2, 3, 1)  # (batch, steps, cells, channels)
        return self.head(torch.cat(_shifted(steps, self.steps), -1).flatten(0, 1).unflatten(1, (rows, columns)))


def _shifted(values: Tensor, count: int) -> list[Tensor]:
    """Views of (batch, time, ...) that begin at each of the first `count` times, all of one length."""
    return [values[:, first : values.shape[1] - count + 1 + first] for first in range(count)]


class _Sound(Side):
    def __init__(self, spec: Contact) -> None:
        super().__init__()
        self.log_mel = LogMel(spec.inputs.sample_rate, spec.bands, window=0.016, hop=_HOP)
        self.standardise = Standardise(spec.bands * (len(_TIMBRE_EDGES) - 1))
        layers, channels, steps = list[nn.Module](), spec.bands, spec.inputs.window_samples // self.log_mel.hop
        for _ in range(2):
            convolution = nn.Conv2d(channels, spec.sound_channels, (1, 5), (1, 2), (0, 2), bias=False)
            layers += [convolution, nn.BatchNorm2d(spec.sound_channels), nn.ReLU(inplace=True)]
            channels, steps = spec.sound_channels, (steps + 1) // 2
        self.trunk = nn.Sequential(*layers)
        self.head = SoundHead(channels * steps, spec.sound_head)

    def extract(self, raw: Tensor) -> Tensor:
        return self.log_mel(raw)

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(_timbre(extracted))

    def encode(self, extracted: Tensor) -> Code:
        # Each band less its mean: a rig's hum and a microphone's colour say which episode it is, not which moment.
        changes = extracted - extracted.mean(2, keepdim=True)
        code = self.head(self.trunk(changes[:, :, None]).flatten(1))
        return code._replace(features=self.standardise(_timbre(extracted)))


def _timbre(log_mel: Tensor) -> Tensor:
    """(batch, 3 * bands): what a hit that begins in the middle of the window sounds like, at any level."""
    middle = log_mel.shape[2] // 2
    parts = [log_mel[..., middle + a : middle + b].amax(2) for a, b in pairwise(_TIMBRE_EDGES)]
    levels = torch.cat(parts, 1)
    return levels - levels.mean(1, keepdim=True)
