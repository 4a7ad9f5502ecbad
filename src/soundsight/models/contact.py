"""Small networks that ask "the same moment?" of motion and of sound.

An embedding is a few numbers for each step of the window, so a score is a sum over time of how well motion and sound
agree at each step. Free to mix the steps, a network learns its few thousand hits by heart.
"""

import math
from itertools import pairwise
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from soundsight.models.compact import Layers, convolutions
from soundsight.models.devices import full_precision
from soundsight.models.frontends import LogMel
from soundsight.models.heads import MapScorer, Pooling, Standardise
from soundsight.models.network import EMBEDDING_SIZE, BaseArchitecture, Encoder, EncoderOutput, Scorer
from soundsight.models.spec import Bands

_STEPS = 16  # in a window, one a frame
_CHANGES_AT_ONCE = 3  # the first convolution sees this many successive differences, and so direction and its reversal
_SOFTNESS = 4.0  # of 255: larger changes count nearly alike, so a faint stick weighs as much as a bright sleeve
_GATHERING, _NEIGHBOURS = 1.75, 4  # cells
_FAINTEST_PRESENCE = 0.1
_HOPS_PER_STEP = 4
_TIMBRE_EDGES = (0, 3, 7, 14)  # in hops from the window's middle: a hit's attack, body and ring


class Contact(BaseArchitecture):
    kind: Literal["contact"]
    picture_layers: Layers
    timing_channels: PositiveInt = 48
    sound_channels: PositiveInt = 32
    bands: Bands = 32
    dropout: float = Field(default=0.0, ge=0, lt=1)  # of the timing channels, and of the bands
    pooling: Pooling = Pooling()

    @model_validator(mode="after")
    def _steps_are_frames(self) -> Self:
        inputs, fewest = self.inputs, _STEPS + _CHANGES_AT_ONCE
        if not inputs.task.compares_timing or inputs.frames < fewest or inputs.frames % 2 == 0:
            raise ValueError(f"contact needs inputs.events, and an odd number of frames from {fewest}")
        if inputs.window_samples != _STEPS * _HOPS_PER_STEP * round(self.hop * inputs.sample_rate):
            raise ValueError(f"contact needs a window of {_STEPS} frames, and {_HOPS_PER_STEP} whole hops in a frame")
        return self

    @property
    def hop(self) -> float:
        return 1 / self.inputs.frame_rate / _HOPS_PER_STEP

    def picture_encoder(self) -> Encoder:
        return _MotionEncoder(self)

    def sound_encoder(self) -> Encoder:
        return _ContactSoundEncoder(self)

    def scorer(self) -> Scorer:
        return _ContactScorer(self.pooling)


class _StepHead(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, EMBEDDING_SIZE // _STEPS, bias=False)
        self.centre = nn.BatchNorm1d(EMBEDDING_SIZE // _STEPS, affine=False)

    def forward(self, steps: Tensor) -> Tensor:
        """(batch, steps, ..., channels) to (batch * windows, ..., 128), for each window that the steps hold."""
        projected = self.project(steps).float()
        centred = self.centre(projected.flatten(0, -2)).view(projected.shape)
        windows = torch.stack(_shifted(centred, _STEPS), -2).flatten(0, 1)
        # What holds for the whole window says which episode it is, and not which moment.
        return (windows - windows.mean(-2, keepdim=True)).flatten(-2)


class _MotionEncoder(Encoder):
    """A stack that is longer than the model's gives a code for each stack within it, at the cost of one frame each."""

    def __init__(self, spec: Contact) -> None:
        super().__init__()
        self.frames = spec.inputs.frames
        self.trunk = convolutions(_CHANGES_AT_ONCE, spec.picture_layers)
        width, _, self.last_stride = spec.picture_layers[-1]
        reach = spec.inputs.frames - _CHANGES_AT_ONCE - _STEPS + 1
        over_time = nn.Conv2d(width, spec.timing_channels, (reach, 1), bias=False)
        self.timing = nn.Sequential(
            over_time, nn.BatchNorm2d(spec.timing_channels), nn.ReLU(inplace=True), nn.Dropout2d(spec.dropout)
        )
        self.head = _StepHead(spec.timing_channels)

    def train(self, mode: bool = True) -> Self:
        """Outside training the last convolution skips no place, which makes the map finer with the same weights."""
        last = self.trunk[-3]
        assert isinstance(last, nn.Conv2d)
        last.stride = (self.last_stride if mode else 1,) * 2
        return super().train(mode)

    def extract(self, raw: Tensor) -> Tensor:
        """uint8 (batch, frames, 1, height, width): grey."""
        return raw.float().mean(2, keepdim=True).round().to(torch.uint8)

    def encode(self, extracted: Tensor) -> EncoderOutput:
        grey = extracted[:, :, 0].float()
        changes = grey[:, 1:] - grey[:, :-1]
        changes = changes / (changes.abs() + _SOFTNESS)
        planes = torch.stack(_shifted(changes, _CHANGES_AT_ONCE), -1).flatten(0, 1).permute(0, 3, 1, 2)
        grid = self.trunk(planes).permute(0, 2, 3, 1)
        _, rows, columns, channels = grid.shape
        by_time = grid.reshape(grey.shape[0], -1, rows * columns, channels).permute(0, 3, 1, 2)
        cells = self.head(self.timing(by_time).permute(0, 2, 3, 1)).unflatten(1, (rows, columns))
        # Short of unit length, so that a cell where little moves stays near zero.
        cells = cells * (cells.square().sum(-1, keepdim=True) + EMBEDDING_SIZE / 2).rsqrt()
        embedding = _unit(cells.mean((1, 2)))
        if not self.training:
            # A sound's embedding sums to zero, so a cell's sum is free to carry this to the map and changes no score.
            cells = cells + _presence(grey, self.frames, rows, columns)[..., None] / EMBEDDING_SIZE
        return EncoderOutput(embedding, cells=cells)


class _ContactSoundEncoder(Encoder):
    def __init__(self, spec: Contact) -> None:
        super().__init__()
        self.log_mel = LogMel(spec.inputs.sample_rate, spec.bands, window=0.016, hop=spec.hop)
        self.standardise = Standardise(spec.bands * (len(_TIMBRE_EDGES) - 1))
        self.trunk = nn.Sequential(nn.Dropout2d(spec.dropout))
        for channels in (spec.bands, spec.sound_channels):  # two strides of 2 make four hops a step
            convolution = nn.Conv2d(channels, spec.sound_channels, (1, 6), (1, 2), (0, 2), bias=False)
            self.trunk += nn.Sequential(convolution, nn.BatchNorm2d(spec.sound_channels), nn.ReLU(inplace=True))
        self.head = _StepHead(spec.sound_channels)

    def extract(self, raw: Tensor) -> Tensor:
        return self.log_mel(raw)

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(_timbre(extracted))

    def encode(self, extracted: Tensor) -> EncoderOutput:
        changes = extracted - extracted.mean(2, keepdim=True)  # which takes out a rig's hum and a microphone's colour
        steps = self.trunk(changes[:, :, None])[:, :, 0].transpose(1, 2)
        return EncoderOutput(_unit(self.head(steps)), self.standardise(_timbre(extracted)))


class _ContactScorer(MapScorer):
    """The evidence for a hit lies all along the swing, before it and after. The map gathers it from the neighbourhood,
    and puts it where the moving thing is now."""

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        return self.pooling(super().maps(pictures, sounds))

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        assert pictures.cells is not None
        evidence = super().maps(pictures, sounds)
        gathered = _blur(evidence.flatten(0, 1), _GATHERING).view(evidence.shape)
        return gathered * pictures.cells.sum(-1)[:, None]


def _presence(grey: Tensor, frames: int, rows: int, columns: int) -> Tensor:
    """(stacks, rows, columns) in 0..1: how unlike the other frames a stack's middle one is, beside its neighbours."""
    views = _shifted(F.avg_pool2d(grey, 2), frames)
    unlike = torch.zeros_like(views[0])
    for view in views[::2]:
        change = (view - views[frames // 2]).square()
        unlike = unlike + change / (change + 4 * _SOFTNESS**2)
    shares = F.interpolate(F.avg_pool2d(unlike.flatten(0, 1)[:, None], 4), (rows, columns), mode="bilinear")
    shares = _blur(shares[:, 0] / len(views[::2]), 0.6) + _FAINTEST_PRESENCE
    return shares / F.max_pool2d(shares[:, None], 2 * _NEIGHBOURS + 1, 1, _NEIGHBOURS)[:, 0]


def _blur(maps: Tensor, spread: float) -> Tensor:
    """A Gaussian blur of (batch, rows, columns)."""
    reach = math.ceil(3 * spread)
    bell = (torch.arange(-reach, reach + 1, device=maps.device) / spread).square().div(-2).softmax(0)
    with full_precision(maps):
        padded = F.pad(maps[:, None].float(), (reach,) * 4, mode="replicate")
        return F.conv2d(F.conv2d(padded, bell.view(1, 1, -1, 1)), bell.view(1, 1, 1, -1))[:, 0]


def _shifted(values: Tensor, count: int) -> list[Tensor]:
    """Views of (batch, time, ...) that begin at each of the first `count` times, all of one length."""
    return [values[:, first : values.shape[1] - count + 1 + first] for first in range(count)]


def _unit(embeddings: Tensor) -> Tensor:
    """A still picture comes to zero. It is given the one direction that agrees with no sound."""
    return F.normalize(embeddings + 1e-6, dim=-1)


def _timbre(log_mel: Tensor) -> Tensor:
    """(batch, 3 * bands): what a hit that begins in the middle of the window sounds like, at any level."""
    after = log_mel[..., log_mel.shape[2] // 2 :]
    levels = torch.cat([after[..., first:last].amax(2) for first, last in pairwise(_TIMBRE_EDGES)], 1)
    return levels - levels.mean(1, keepdim=True)
