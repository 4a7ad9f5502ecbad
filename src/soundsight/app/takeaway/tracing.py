"""From a model to ONNX, with the names and the free sizes of each graph's inputs and outputs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset18 as op
from torch import Tensor, nn

from soundsight.app.takeaway.graphs import MatchGraph, PictureGraph, SoundGraph
from soundsight.media import SAMPLE_RATE
from soundsight.models.model import Model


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
