"""The paper's trunks: four blocks of two convolutions. Shapes are those at full width and size."""

from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from soundsight.errors import needing_extra
from soundsight.models.frontends import standardise_pixels

_FLOW_SCALE = 1 / 4  # pixels a frame, to about the range of a standardised colour


FlowMethod = Literal["tv-l1", "dis"]  # DIS is far quicker


def block(
    channels: int, width: int, dimensions: int = 2, stride: int = 1, first_padding: int | tuple[int, int] = 1
) -> nn.Sequential:
    """Two 3x3 (or 3x3x3) convolutions, each with batch norm and ReLU."""
    convolution, norm = (nn.Conv2d, nn.BatchNorm2d) if dimensions == 2 else (nn.Conv3d, nn.BatchNorm3d)
    return nn.Sequential(
        convolution(channels, width, 3, stride, first_padding, bias=False),  # type: ignore[arg-type]
        norm(width),
        nn.ReLU(inplace=True),
        convolution(width, width, 3, 1, 1, bias=False),
        norm(width),
        nn.ReLU(inplace=True),
    )


def trunk(
    channels: int, width: int, dimensions: int = 2, first_padding: int | tuple[int, int] = 1, blocks: int = 4
) -> nn.Sequential:
    """Blocks of 64, 128, 256 and 512 channels. The first has stride 2, and a max pool follows the first three."""
    layers = OrderedDict[str, nn.Module](block1=block(channels, width, dimensions, 2, first_padding))
    for number in range(1, 4):
        layers[f"pool{number}"] = nn.MaxPool2d(2) if dimensions == 2 else nn.MaxPool3d(2)
        if number < blocks:
            layers[f"block{number + 1}"] = block(width << (number - 1), width << number, dimensions)
    return nn.Sequential(layers)


class FrameTrunk(nn.Module):
    """(batch, 1, 3, 224, 224) to (batch, 512, 14, 14)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = trunk(3, width)

    def forward(self, stacks: Tensor) -> Tensor:
        return self.layers(_channels_last(standardise_pixels(stacks[:, 0])))


class StackTrunk(nn.Module):
    """AVE+MF: (batch, 25, 3, 224, 224) to (batch, 512, 1, 14, 14). Time is treated as height and width are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = trunk(3, width, dimensions=3)

    def forward(self, stacks: Tensor) -> Tensor:
        return self.layers(standardise_pixels(stacks).transpose(1, 2).contiguous(memory_format=torch.channels_last_3d))


class FlowTrunk(nn.Module):
    """AVE+OF: a frame and ten flow fields, (batch, 3 + 20, 224, 224), to (batch, 512, 14, 14)."""

    def __init__(self, width: int, fields: int) -> None:
        super().__init__()
        self.frame = trunk(3, width, blocks=3)
        self.flow = trunk(2 * fields, width, blocks=3)
        self.block4 = block(8 * width, 8 * width)

    def forward(self, planes: Tensor) -> Tensor:
        frame = self.frame(_channels_last(standardise_pixels(planes[:, :3])))
        return self.block4(torch.cat([frame, self.flow(_channels_last(planes[:, 3:] * _FLOW_SCALE))], 1))


class SpectrogramTrunk(nn.Module):
    """(batch, 257, 200) to (batch, 512, 16, 12)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = trunk(1, width, first_padding=(0, 1))  # unpadded, 257 rows halve to the paper's 128

    def forward(self, spectrograms: Tensor) -> Tensor:
        return self.layers(_channels_last(spectrograms[:, None]))


def _channels_last(planes: Tensor) -> Tensor:
    return planes.contiguous(memory_format=torch.channels_last)


def optical_flow(stacks: Tensor, method: FlowMethod) -> Tensor:
    """(batch, frames, 3, height, width) to (batch, 2 * (frames - 1), height, width): each step's x and y."""
    with needing_extra("flow", "AVE+OF"):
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
