"""The `contact` architecture: small networks that tell whether a motion and a sound happen at the same moment.

An embedding holds a few numbers for each time step of the window, so a score is a sum over time of how well motion and
sound agree at each step. A network that was free to mix the steps would memorise its few thousand training hits.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from soundsight.models.compact import Layers, convolutions, with_norm_and_relu
from soundsight.models.devices import convolution_layout, full_precision
from soundsight.models.frontends import LogMel
from soundsight.models.heads import MapScorer, Pooling, Standardise
from soundsight.models.network import EMBEDDING_SIZE, BaseArchitecture, Encoder, EncoderOutput, Kept, Scorer, Stack
from soundsight.models.spec import Bands

_STEPS = 16  # time steps in a window, one for each frame
_CHANGES_AT_ONCE = 3  # the first convolution sees this many frame differences, enough to show a change of direction
_SOFTNESS = 4.0  # grey levels; larger changes saturate, so a faint stick counts as much as a bright sleeve
_MAP_BLUR, _PRESENCE_RADIUS = 1.75, 4  # in cells of the map
_FAINTEST_PRESENCE = 0.1
_HOPS_PER_STEP = 4
_TIMBRE_EDGES = (0, 3, 7, 14)  # in hops from the window's middle: a hit's attack, body and ring


class Contact(BaseArchitecture):
    """The settings of a network that matches the changes between frames with the changes in a sound."""

    kind: Literal["contact"]
    picture_layers: Layers  # the convolutions over the frame differences
    timing_channels: PositiveInt = 48  # of the convolution over time that follows them
    sound_channels: PositiveInt = 32  # of the convolutions over the spectrogram
    bands: Bands = 32  # of the log-mel spectrogram
    dropout: float = Field(default=0.0, ge=0, lt=1)  # of the timing channels, and of the bands
    pooling: Pooling = Pooling()  # how the map becomes a score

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
        """The hop of the log-mel spectrogram, in seconds."""
        return 1 / self.inputs.frame_rate / _HOPS_PER_STEP

    def picture_encoder(self) -> Encoder:
        """Build the encoder of motion, which looks at the differences between grey frames."""
        return _MotionEncoder(self)

    def sound_encoder(self) -> Encoder:
        """Build the encoder of changes in the log-mel spectrogram."""
        return _ContactSoundEncoder(self)

    def scorer(self) -> Scorer:
        """Build the scorer, which has no weights."""
        return _ContactScorer(self.pooling)


class _StepHead(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, EMBEDDING_SIZE // _STEPS, bias=False)
        self.centre = nn.BatchNorm1d(EMBEDDING_SIZE // _STEPS, affine=False)

    def forward(self, steps: Tensor) -> Tensor:
        """Embed each run of `_STEPS` steps in (batch, steps, ..., channels), giving (batch * runs, ..., 128)."""
        projected = self.project(steps).float()
        centred = self.centre(projected.flatten(0, -2)).view(projected.shape)
        windows = torch.stack(_shifted(centred, _STEPS), -2).flatten(0, 1)
        # The mean over the window identifies the recording and not the moment, so it is removed.
        return (windows - windows.mean(-2, keepdim=True)).flatten(-2)


class _MotionEncoder(Encoder):
    """Encodes frame differences. A stack longer than the model's gives a row for each stack within it, cheaply."""

    def __init__(self, spec: Contact) -> None:
        super().__init__()
        self.frames = spec.inputs.frames
        self.trunk = convolutions(_CHANGES_AT_ONCE, spec.picture_layers)
        width, _, self.last_stride = spec.picture_layers[-1]
        reach = spec.inputs.frames - _CHANGES_AT_ONCE - _STEPS + 1
        over_time = nn.Conv2d(width, spec.timing_channels, (reach, 1), bias=False)
        self.timing = nn.Sequential(*with_norm_and_relu(over_time), nn.Dropout2d(spec.dropout))
        self.head = _StepHead(spec.timing_channels)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. In evaluation the last convolution has stride 1, for a finer map from the same weights."""
        last = self.trunk[-3]
        assert isinstance(last, nn.Conv2d)
        last.stride = (self.last_stride if mode else 1,) * 2
        return super().train(mode)

    def extract(self, raw: Tensor) -> Tensor:
        """Return the frames in grey, as uint8 (batch, frames, 1, height, width). Floats keep their gradients."""
        grey = raw.float().mean(2, keepdim=True)
        return grey + (grey.round() - grey).detach() if grey.requires_grad else grey.round().to(torch.uint8)

    def encode(self, extracted: Tensor) -> EncoderOutput:
        grey = extracted[:, :, 0].float()
        embedding, cells = self._pool(self._steps(self._grids(_changes(grey))))
        if not self.training:
            # The presence reaches the scorer as each cell's sum. No score changes, as a sound's embedding sums to 0.
            cells = cells + _presence(grey, self.frames, *cells.shape[1:3])[..., None] / EMBEDDING_SIZE
        return EncoderOutput(embedding, cells=cells)

    @torch.inference_mode()
    def forward_overlapping(self, frames: Mapping[int, Tensor], stacks: Sequence[Stack], kept: Kept) -> EncoderOutput:
        """A stack's grids and time steps each depend on a few frames alone, so most were computed for earlier ones."""
        kept.update({stage: {run: own[run] for run in own if run[0] >= stacks[0][0]} for stage, own in kept.items()})

        def parts_of(wholes: Sequence[Stack], size: int, compute: Callable[[list[Stack]], Tensor]) -> Tensor:
            """Return (wholes, parts, ...): what `compute` gives for every run of `size` frames within each whole."""
            parts = [whole[first : first + size] for whole in wholes for first in range(len(whole) - size + 1)]
            known = kept.setdefault(compute.__name__, {})
            if new := [part for part in dict.fromkeys(parts) if part not in known]:
                known.update(zip(new, compute(new)[:, 0], strict=True))
            return torch.stack([known[part] for part in parts]).unflatten(0, (len(wholes), -1))

        def changes(pairs: list[Stack]) -> Tensor:
            raw = torch.stack([frames[number] for pair in pairs for number in pair]).unflatten(0, (-1, 2))
            return _changes(self.extract(raw)[:, :, 0].float())

        def grids(runs: list[Stack]) -> Tensor:
            return self._grids(parts_of(runs, 2, changes))

        def steps(runs: list[Stack]) -> Tensor:
            return self._steps(parts_of(runs, _CHANGES_AT_ONCE + 1, grids))

        with full_precision(frames[stacks[0][0]]):  # bfloat16 is no quicker here, and rounds each batch differently
            return EncoderOutput(self._pool(parts_of(stacks, self.frames - _STEPS + 1, steps))[0])

    def _grids(self, changes: Tensor) -> Tensor:
        """Turn (batch, time, height, width) into (batch, time, rows, columns, channels), from a few changes each."""
        planes = torch.stack(_shifted(changes, _CHANGES_AT_ONCE), -1).flatten(0, 1).permute(0, 3, 1, 2)
        return self.trunk(convolution_layout(planes)).permute(0, 2, 3, 1).unflatten(0, (changes.shape[0], -1))

    def _steps(self, grids: Tensor) -> Tensor:
        """Convolve the result of `_grids` over time, which gives (batch, steps, rows, columns, channels)."""
        steps = self.timing(convolution_layout(grids.flatten(2, 3).permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
        return steps.unflatten(2, grids.shape[2:4])

    def _pool(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embedding and the cells of each window in the result of `_steps`."""
        cells = self.head(steps)
        # Short of unit length, so that a cell where little moves stays near zero.
        cells = cells * (cells.square().sum(-1, keepdim=True) + EMBEDDING_SIZE / 2).rsqrt()
        return _unit_length(cells.mean((1, 2))), cells


class _ContactSoundEncoder(Encoder):
    def __init__(self, spec: Contact) -> None:
        super().__init__()
        self.log_mel = LogMel(spec.inputs.sample_rate, spec.bands, window=0.016, hop=spec.hop)
        self.standardise = Standardise(spec.bands * (len(_TIMBRE_EDGES) - 1))
        self.trunk = nn.Sequential(nn.Dropout2d(spec.dropout))
        for channels in (spec.bands, spec.sound_channels):  # two strides of 2 make four hops a step
            convolution = nn.Conv2d(channels, spec.sound_channels, (1, 6), (1, 2), (0, 2), bias=False)
            self.trunk += nn.Sequential(*with_norm_and_relu(convolution))
        self.head = _StepHead(spec.sound_channels)

    def extract(self, raw: Tensor) -> Tensor:
        return self.log_mel(raw)

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(_timbre(extracted))

    def encode(self, extracted: Tensor) -> EncoderOutput:
        changes = extracted - extracted.mean(2, keepdim=True)  # removes steady hum and the microphone's response
        steps = self.trunk(changes[:, :, None])[:, :, 0].transpose(1, 2)
        return EncoderOutput(_unit_length(self.head(steps)), self.standardise(_timbre(extracted)))

    @torch.inference_mode()
    def forward_at_end(self, raw: Tensor) -> EncoderOutput:
        """The features are the timbre of the window's last 0.14 s, so that a hit shows at once."""
        with full_precision(raw):
            log_mel = self.extract(raw)
            latest = _timbre(log_mel[..., -2 * _TIMBRE_EDGES[-1] :])
            return self.encode(log_mel)._replace(features=self.standardise(latest))


class _ContactScorer(MapScorer):
    """A scorer whose maps point at the moving object.

    The evidence for a hit lies along the whole swing. So a map is blurred to gather that evidence, and then weighted by
    where the object is in the middle frame.
    """

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        return self.pooling(super().maps(pictures, sounds))

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        assert pictures.cells is not None
        evidence = super().maps(pictures, sounds)
        gathered = _blur(evidence.flatten(0, 1), _MAP_BLUR).view(evidence.shape)
        return gathered * pictures.cells.sum(-1)[:, None]


def _changes(grey: Tensor) -> Tensor:
    """Return the softened differences between successive frames of (batch, frames, height, width)."""
    changes = grey[:, 1:] - grey[:, :-1]
    return changes / (changes.abs() + _SOFTNESS)


def _presence(grey: Tensor, frames: int, rows: int, columns: int) -> Tensor:
    """Estimate where the moving object is in each stack's middle frame, as (stacks, rows, columns) from 0 to 1.

    A cell's value is how much that frame differs from the others there, relative to the largest value nearby.
    """
    views = _shifted(F.avg_pool2d(grey, 2), frames)
    difference = torch.zeros_like(views[0])
    for view in views[::2]:
        change = (view - views[frames // 2]).square()
        difference = difference + change / (change + 4 * _SOFTNESS**2)
    shares = F.interpolate(F.avg_pool2d(difference.flatten(0, 1)[:, None], 4), (rows, columns), mode="bilinear")
    shares = _blur(shares[:, 0] / len(views[::2]), 0.6) + _FAINTEST_PRESENCE
    return shares / F.max_pool2d(shares[:, None], 2 * _PRESENCE_RADIUS + 1, 1, _PRESENCE_RADIUS)[:, 0]


def _blur(maps: Tensor, spread: float) -> Tensor:
    """Blur (batch, rows, columns) with a Gaussian whose standard deviation is `spread` cells."""
    reach = math.ceil(3 * spread)
    kernel = (torch.arange(-reach, reach + 1, device=maps.device) / spread).square().div(-2).softmax(0)
    with full_precision(maps):
        padded = F.pad(maps[:, None].float(), (reach,) * 4, mode="replicate")
        return F.conv2d(F.conv2d(padded, kernel.view(1, 1, -1, 1)), kernel.view(1, 1, 1, -1))[:, 0]


def _shifted(values: Tensor, count: int) -> list[Tensor]:
    """Return `count` equally long views of (batch, time, ...), each beginning one step after the last."""
    return [values[:, first : values.shape[1] - count + 1 + first] for first in range(count)]


def _unit_length(embeddings: Tensor) -> Tensor:
    """Normalise embeddings. A still picture's is zero, and gets the one direction that agrees with no sound."""
    return F.normalize(embeddings + 1e-6, dim=-1)


def _timbre(log_mel: Tensor) -> Tensor:
    """Describe the hit that begins in the middle of each window, regardless of its level, as (batch, 3 * bands)."""
    after = log_mel[..., log_mel.shape[2] // 2 :]
    levels = torch.cat([after[..., first:last].amax(2) for first, last in pairwise(_TIMBRE_EDGES)], 1)
    return levels - levels.mean(1, keepdim=True)
