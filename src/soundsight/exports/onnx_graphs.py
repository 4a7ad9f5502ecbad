"""What each ONNX file computes: a part of a model, with all that `Model` does around it."""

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
from soundsight.models.inputs import SILENCE
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput
from soundsight.models.queries import MOST_WINDOWS

_FILTER_REACH = 32  # samples at the lower rate that are sure to cover half of the resampler's filter


class PictureGraph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.side, self.inputs = model.picture_encoder, model.inputs

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 (batch, [frames,] height, width, 3) to unit embeddings and cells. A side without cells has one."""
        frames, size = self.inputs.frames, self.inputs.picture_size
        planes = pictures.movedim(-1, -3).reshape(-1, 3, *pictures.shape[-3:-1]).float()
        resized = F.interpolate(planes, (size, size), mode="bilinear", antialias=True).round()
        code = self.side(resized.reshape(-1, frames, 3, size, size))
        return F.normalize(code.embedding), code.embedding[:, None, None] if code.cells is None else code.cells


class SoundGraph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.side, self.inputs = model.sound_encoder, model.inputs
        self.resample = nn.Identity() if model.inputs.sample_rate == SAMPLE_RATE else Resample(model.inputs.sample_rate)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, any) at 48 kHz to unit embeddings, the same at the length that the scorer takes, and audibility."""
        windows = self._windows(self.resample(samples))
        spreads = (windows - windows.mean(2, keepdim=True)).square().mean(2).sqrt()
        spreads, loudest = spreads.topk(torch.sym_min(windows.shape[1], MOST_WINDOWS))
        windows = windows[torch.arange(windows.shape[0])[:, None], loudest]
        codes = self.side(windows.flatten(0, 1)).embedding.unflatten(0, windows.shape[:2])
        weights = spreads.clamp(min=1e-12)  # the exporter would drop "+ 1e-12" as doing nothing
        weights = weights / weights.sum(1, keepdim=True)
        embedding = F.normalize((weights[..., None] * codes).sum(1))
        return embedding, embedding * (weights * codes.norm(dim=2)).sum(1, keepdim=True), spreads[:, 0] >= SILENCE

    def _windows(self, samples: Tensor) -> Tensor:
        """(batch, windows, samples), as `as_windows` cuts them but without a branch on the length."""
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
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.scorer, self.calibration, self.locates = model.scorer, model.card.calibration, model.architecture.locates

    def forward(self, cells: Tensor, code: Tensor, audible: Tensor) -> tuple[Tensor, ...]:
        """Probabilities (pictures, sounds), and maps (pictures, sounds, rows, columns) if the network locates."""
        seen, heard = EncoderOutput(cells.mean((1, 2)), cells=cells), EncoderOutput(code)
        probability = self.calibration(self.scorer(seen, heard)) * audible.float()
        return (probability, self.scorer.maps(seen, heard)) if self.locates else (probability,)


class Resample(nn.Module):
    """From 48 kHz, as a convolution with the very filter that `to_mono` uses, found by giving it impulses."""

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
        ended = F.pad(samples, (0, self.reach + self.down))
        padded = torch.cat([ended[:, 1 : self.reach + 1].flip(1), ended], 1)  # FFmpeg mirrors the start
        resampled = F.conv1d(padded[:, None], self.filters, stride=self.down).mT.flatten(1)
        return resampled[:, torch.arange((2 * samples.shape[1] * self.up + self.down) // (2 * self.down))]


def trace(model: Model) -> dict[str, bytes]:
    """The picture, sound and match graphs."""
    frames = () if model.inputs.frames == 1 else (model.inputs.frames,)
    side = 7 * model.inputs.picture_size  # so that no size is 1, which torch would take to be fixed
    pictures = torch.zeros(2, *frames, side, side + 5, 3, dtype=torch.uint8)
    samples = torch.zeros(3, round(2.7 * model.inputs.window * SAMPLE_RATE))
    see, hear = PictureGraph(model), SoundGraph(model)
    with torch.no_grad():
        (_, cells), (_, code, audible) = see(pictures), hear(samples)
    picture_sizes = {0: "pictures", len(frames) + 1: "height", len(frames) + 2: "width"}
    codes = {"cells": (cells, {0: "pictures"}), "code": (code, {0: "sounds"}), "audible": (audible, {0: "sounds"})}
    return {
        "picture": _graph(see, {"pictures": (pictures, picture_sizes)}, ["embedding", "cells"]),
        "sound": _graph(hear, {"samples": (samples, {0: "sounds", 1: "samples"})}, ["embedding", "code", "audible"]),
        "match": _graph(MatchGraph(model), codes, ["probability", "maps"][: 1 + model.architecture.locates]),
    }


def _graph(module: nn.Module, inputs: dict[str, tuple[Tensor, dict[int, str]]], outputs: list[str]) -> bytes:
    """`inputs` holds an example of each, and the axes that may have any size."""
    examples, free = zip(*inputs.values(), strict=True)
    with _quiet():
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=free,
            custom_translation_table={torch.ops.aten._cdist_forward.default: _distances},
            opset_version=op.version,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # each node holds a stack trace, with this machine's paths
    return onnx_ir.to_proto(program.model).SerializeToString()


def _distances(these: Any, those: Any, *_: object) -> Any:
    """`torch.cdist`, which AVE-Net's scorer uses and the exporter lacks."""
    second: Any = [1]  # onnxscript makes a tensor of a list, though its types do not say so
    third: Any = [2]
    return op.ReduceL2(op.Sub(op.Unsqueeze(these, second), those), third, keepdims=0)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own deprecations, and that torchvision is missing."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
