"""The modules that are traced into the ONNX files.

Each is one part of a model, together with the preprocessing and postprocessing that `Model` does around that part.
"""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir
import torch
import torch.nn.functional as F
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset18 as op
from torch import Tensor, nn

from soundsight.media import SAMPLE_RATE, to_mono
from soundsight.models.heads import MapScorer
from soundsight.models.inputs import SILENCE
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput
from soundsight.models.queries import MAX_WINDOWS

_FILTER_REACH = 32  # samples at the lower rate that are sure to cover half of the resampler's filter


def trace(model: Model) -> dict[str, bytes]:
    """Return the serialised ONNX graphs of `model`, under the keys "picture", "sound" and "match"."""
    frames = () if model.inputs.frames == 1 else (model.inputs.frames,)
    side = 7 * model.inputs.picture_size  # so that no size is 1, which torch would take to be fixed
    pictures = torch.zeros(2, *frames, side, side + 5, 3, dtype=torch.uint8)
    samples = torch.zeros(3, round(2.7 * model.inputs.window * SAMPLE_RATE))
    picture, sound = PictureGraph(model), SoundGraph(model)
    with torch.no_grad():
        (_, cells), (_, code, audible) = picture(pictures), sound(samples)
    picture_sizes = {0: "pictures", len(frames) + 1: "height", len(frames) + 2: "width"}
    scored = {"cells": (cells, {0: "pictures"}), "code": (code, {0: "sounds"}), "audible": (audible, {0: "sounds"})}
    return {
        "picture": _graph(picture, {"pictures": (pictures, picture_sizes)}, ["embedding", "cells"]),
        "sound": _graph(sound, {"samples": (samples, {0: "sounds", 1: "samples"})}, ["embedding", "code", "audible"]),
        "match": _graph(MatchGraph(model), scored, ["probability", "maps"][: 1 + model.architecture.locates]),
    }


class PictureGraph(nn.Module):
    """The contents of `picture.onnx`: resizing and the picture encoder."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.encoder, self.inputs = model.picture_encoder, model.inputs
        self.scores_whole = isinstance(model.scorer, MapScorer) and model.scorer.whole_weight > 0

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Encode pictures of shape (batch, [frames,] height, width, 3), in uint8.

        Returns:
            Unit embeddings (batch, dimensions) and cells (batch, rows, columns, dimensions). An encoder without a grid
                gives its embedding as the only cell. If the scorer needs the embedding too, it follows each cell's own.
        """
        frames, size = self.inputs.frames, self.inputs.picture_size
        planes = pictures.movedim(-1, -3).reshape(-1, 3, *pictures.shape[-3:-1]).float()
        for shape in ((planes.shape[2], size), (size, size)):  # like Pillow, one axis at a time, rounding after each
            planes = (F.interpolate(planes, shape, mode="bilinear", antialias=True) + 0.501).floor()  # ties go up
        output = self.encoder(planes.reshape(-1, frames, 3, size, size))
        whole = output.embedding[:, None, None]
        cells = whole if output.cells is None else output.cells
        return F.normalize(output.embedding), torch.cat(
            [cells, whole.expand_as(cells)], 3
        ) if self.scores_whole else cells


class SoundGraph(nn.Module):
    """The contents of `sound.onnx`: resampling, cutting into windows, the sound encoder, and pooling by loudness."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.encoder, self.inputs = model.sound_encoder, model.inputs
        self.resample = nn.Identity() if model.inputs.sample_rate == SAMPLE_RATE else Resample(model.inputs.sample_rate)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode mono sounds at 48 kHz, of shape (batch, samples) with any length.

        Returns:
            Unit embeddings (batch, dimensions), the same with the norm that the scorer expects, and whether each sound
                is audible (batch,).
        """
        windows = self._windows(self.resample(samples))
        levels = (windows - windows.mean(2, keepdim=True)).square().mean(2).sqrt()
        levels, loudest = levels.topk(torch.sym_min(windows.shape[1], MAX_WINDOWS))
        windows = windows[torch.arange(windows.shape[0])[:, None], loudest]
        embeddings = self.encoder(windows.flatten(0, 1)).embedding.unflatten(0, windows.shape[:2])
        weights = levels.clamp(min=1e-12)  # the exporter would drop "+ 1e-12" as doing nothing
        weights = weights / weights.sum(1, keepdim=True)
        embedding = F.normalize((weights[..., None] * embeddings).sum(1))
        return embedding, embedding * (weights * embeddings.norm(dim=2)).sum(1, keepdim=True), levels[:, 0] >= SILENCE

    def _windows(self, samples: Tensor) -> Tensor:
        """Cut (batch, windows, samples) as `as_windows` does, but with no branch on the length, for tracing."""
        length, size = samples.shape[1], self.inputs.window_samples
        if self.inputs.task.compares_timing:  # the middle alone
            return F.pad(samples, (size, size))[:, torch.arange(size)[None] + (length + size) // 2]
        spare = torch.sym_max(length - size, 0)
        steps = (2 * spare + size - 1) // size
        starts = (torch.arange(steps + 1).double() * spare / torch.sym_max(steps, 1)).round().long()
        places = starts[:, None] + torch.arange(size)
        if self.inputs.frames == 1:  # a short sound is repeated
            return samples[:, places - places // length * length]
        return F.pad(samples, (size, size))[:, places + (size - torch.sym_max(size - length, 0) // 2)]


class MatchGraph(nn.Module):
    """The contents of `match.onnx`: the scorer and its calibration."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.scorer, self.calibration, self.locates = model.scorer, model.card.calibration, model.architecture.locates

    def forward(self, cells: Tensor, code: Tensor, audible: Tensor) -> tuple[Tensor, ...]:
        """Score every picture against every sound, from the outputs of the other two graphs.

        Returns:
            Probabilities (pictures, sounds), and also maps (pictures, sounds, rows, columns) if the network locates.
        """
        size = code.shape[1]
        pictures, sounds = EncoderOutput(cells[..., -size:].mean((1, 2)), cells=cells[..., :size]), EncoderOutput(code)
        probability = self.calibration(self.scorer(pictures, sounds)) * audible.float()
        return (probability, self.scorer.maps(pictures, sounds)) if self.locates else (probability,)


class Resample(nn.Module):
    """Resamples from 48 kHz to `rate` by a convolution.

    Its filter is the impulse response of `to_mono`, so that the two give the same samples.
    """

    def __init__(self, rate: int) -> None:
        super().__init__()
        common = math.gcd(rate, SAMPLE_RATE)
        self.up, self.down = rate // common, SAMPLE_RATE // common  # a block of `down` samples becomes one of `up`
        blocks = math.ceil(_FILTER_REACH / min(self.up, self.down))
        self.reach, taps = blocks * self.down, (2 * blocks + 1) * self.down
        impulses = np.pad(np.eye(taps, dtype=np.float32), ((0, 0), (self.reach, self.reach)))
        middle = slice(2 * blocks * self.up, (2 * blocks + 1) * self.up)
        responses = np.stack([to_mono(impulse, SAMPLE_RATE, rate)[middle] for impulse in impulses], 1)
        self.filters = nn.Buffer(torch.from_numpy(responses)[:, None])

    def forward(self, samples: Tensor) -> Tensor:
        """Resample (batch, samples) to (batch, samples at the new rate)."""
        ended = F.pad(samples, (0, self.reach + self.down))
        padded = torch.cat([ended[:, 1 : self.reach + 1].flip(1), ended], 1)  # FFmpeg mirrors the start
        resampled = F.conv1d(padded[:, None], self.filters, stride=self.down).mT.flatten(1)
        return resampled[:, torch.arange((2 * samples.shape[1] * self.up + self.down) // (2 * self.down))]


def _graph(module: nn.Module, inputs: dict[str, tuple[Tensor, dict[int, str]]], outputs: list[str]) -> bytes:
    """Export one module. `inputs` gives an example of each input, and names the axes that may have any size."""
    examples, dynamic_axes = zip(*inputs.values(), strict=True)
    with _quiet():
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=dynamic_axes,
            custom_translation_table={torch.ops.aten._cdist_forward.default: _distances},
            opset_version=op.version,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # each node holds a stack trace, with this machine's paths
    return onnx_ir.to_proto(program.model).SerializeToString()


def _distances(these: Any, those: Any, *_: object) -> Any:
    """Compute `torch.cdist` in ONNX. AVE-Net's scorer uses it, and the exporter has no translation for it."""
    second: Any = [1]  # onnxscript makes a tensor of a list, though its types do not say so
    third: Any = [2]
    return op.ReduceL2(op.Sub(op.Unsqueeze(these, second), those), third, keepdims=0)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's warnings about its own deprecations and about torchvision being missing."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
