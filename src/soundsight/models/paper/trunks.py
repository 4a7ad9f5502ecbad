"""The paper's convolutional trunks, and the optical flow that AVE+OF takes as input.

A trunk is four blocks of two convolutions. The shapes given here are those at the paper's own width and input size.
"""

from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from soundsight.errors import requires_extra
from soundsight.models.compact import with_norm_and_relu
from soundsight.models.devices import convolution_layout
from soundsight.models.frontends import standardise_pixels

_FLOW_SCALE = 1 / 4  # brings flow, in pixels a frame, to about the range of a standardised colour

FlowMethod = Literal["tv-l1", "dis"]  # DIS is far quicker
Padding = int | tuple[int, int]


def _conv_block(channels: int, width: int, dimensions: int = 2, stride: int = 1, padding: Padding = 1) -> nn.Sequential:
    """Build two 3x3 (or 3x3x3) convolutions with batch norm and ReLU. `stride` and `padding` are the first one's."""
    convolution = nn.Conv2d if dimensions == 2 else nn.Conv3d
    first = convolution(channels, width, 3, stride, padding, bias=False)  # type: ignore[arg-type]
    second = convolution(width, width, 3, 1, 1, bias=False)
    return nn.Sequential(*with_norm_and_relu(first), *with_norm_and_relu(second))


def _conv_trunk(channels: int, width: int, dimensions: int = 2, padding: Padding = 1, blocks: int = 4) -> nn.Sequential:
    """Build blocks of 1, 2, 4 and 8 times `width` channels. The first has stride 2, and three end in a max pool."""
    layers = OrderedDict[str, nn.Module](block1=_conv_block(channels, width, dimensions, 2, padding))
    for number in range(1, 4):
        layers[f"pool{number}"] = nn.MaxPool2d(2) if dimensions == 2 else nn.MaxPool3d(2)
        if number < blocks:
            layers[f"block{number + 1}"] = _conv_block(width << (number - 1), width << number, dimensions)
    return nn.Sequential(layers)


class FrameTrunk(nn.Module):
    """The picture trunk. With several `frames` (AVE+MF) it is 3-D, and treats time as it does height and width."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__()
        self.dimensions = 2 if frames == 1 else 3
        self.layers = _conv_trunk(3, width, self.dimensions)

    def forward(self, stacks: Tensor) -> Tensor:
        """Turn (batch, frames, 3, 224, 224) into (batch, 512, 14, 14), with a time axis after the channels if 3-D."""
        if self.dimensions == 2:
            return self.layers(convolution_layout(standardise_pixels(stacks[:, 0])))
        return self.layers(convolution_layout(standardise_pixels(stacks).transpose(1, 2)))


class FlowTrunk(nn.Module):
    """AVE+OF's picture trunk. A frame and its flow `fields` have three blocks each, and share the fourth."""

    def __init__(self, width: int, fields: int) -> None:
        super().__init__()
        self.frame = _conv_trunk(3, width, blocks=3)
        self.flow = _conv_trunk(2 * fields, width, blocks=3)
        self.block4 = _conv_block(8 * width, 8 * width)

    def forward(self, planes: Tensor) -> Tensor:
        """Turn a frame and ten flow fields, (batch, 3 + 20, 224, 224), into (batch, 512, 14, 14)."""
        frame = self.frame(convolution_layout(standardise_pixels(planes[:, :3])))
        return self.block4(torch.cat([frame, self.flow(convolution_layout(planes[:, 3:] * _FLOW_SCALE))], 1))


class SpectrogramTrunk(nn.Module):
    """The sound trunk of all five networks."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = _conv_trunk(1, width, padding=(0, 1))  # unpadded, 257 rows halve to the paper's 128

    def forward(self, spectrograms: Tensor) -> Tensor:
        """Turn log spectrograms (batch, 257, 200) into (batch, 512, 16, 12)."""
        return self.layers(convolution_layout(spectrograms[:, None]))


def optical_flow(stacks: Tensor, method: FlowMethod) -> Tensor:
    """Compute the optical flow from each frame to the next with OpenCV.

    Args:
        stacks: uint8 (batch, frames, 3, height, width).
        method: The algorithm.

    Returns:
        (batch, 2 * (frames - 1), height, width): the x and y motion of each step, in pixels.

    Raises:
        SoundsightError: If the `flow` extra is not installed.
    """
    with requires_extra("flow", "AVE+OF"):
        import cv2
        from cv2 import optflow

    def flows(frames: NDArray[np.uint8]) -> NDArray[np.float32]:
        finder = optflow.DualTVL1OpticalFlow.create() if method == "tv-l1" else cv2.DISOpticalFlow.create()
        fields = [finder.calc(*frames[step : step + 2], None) for step in range(len(frames) - 1)]  # type: ignore[call-overload]
        return np.concatenate(fields, axis=2)

    luma = stacks.new_tensor([0.299, 0.587, 0.114], dtype=torch.float32)[:, None, None]
    grey = (stacks * luma).sum(2).round().to(torch.uint8).cpu().numpy()
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return torch.from_numpy(np.stack(list(threads.map(flows, grey)))).permute(0, 3, 1, 2).to(stacks.device)
