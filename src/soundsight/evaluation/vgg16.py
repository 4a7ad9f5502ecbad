"""VGG16 trained on ImageNet's labels: the paper's supervised baseline."""

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from soundsight.media.types import Pixels
from soundsight.models.devices import choose_device
from soundsight.models.inputs import Inputs
from soundsight.models.network import Code
from soundsight.models.pixels import imagenet_scale
from soundsight.models.published import fetch

SOURCE = "timm/vgg16.tv_in1k"
_BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # the published numbers of the convolutions


class Vgg16:
    inputs = Inputs(picture_size=224)
    batch_size = 16

    def __init__(self, device: str = "auto") -> None:
        self._device = choose_device(device)
        self._weights = load_file(fetch(SOURCE, "model.safetensors"), str(self._device))

    def encode_stacks(self, stacks: list[Pixels]) -> Code:
        """The last hidden layer: (batch, 4096)."""
        values = imagenet_scale(torch.from_numpy(np.stack(stacks)[:, 0]).to(self._device))
        for block in _BLOCKS:
            for number in block:
                values = F.conv2d(values, *self._layer(f"features.{number}"), padding=1).relu_()
            values = F.max_pool2d(values, 2)
        for name in ("fc1", "fc2"):
            weight, bias = self._layer(f"pre_logits.{name}")
            values = F.linear(values.flatten(1), weight.flatten(1), bias).relu_()
        return Code(values)

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
