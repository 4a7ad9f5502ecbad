"""`Inputs.fit` in tensors, to the byte.

ONNX's own antialiased Resize rounds differently from Pillow, and a difference of one in the pixels of a smooth picture
can turn DINOv2's embedding by more than the export allows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_REDUCING_GAP = 3
_WEIGHT_ONE, _MEAN_ONE = 2.0**22, 2.0**24  # Pillow's fixed-point units


def fit(planes: Tensor, size: int) -> Tensor:
    """uint8 (planes, height, width) to (planes, size, size)."""
    height, width = planes.shape[1:]
    down, across = (torch.sym_max(length // (size * _REDUCING_GAP), 1) for length in (height, width))
    values = _block_means(planes, down, across)
    rows, columns = values.shape[1:]
    left, right = _triangles(rows, height, down, size).mT, _triangles(columns, width, across, size)
    # Pillow rounds after each pass, and begins with the height where that shrinks over twice as much as the width.
    is_tall = torch.full((1,), rows - size) > torch.full((1,), 2 * (columns - size)).clamp(min=0)
    height_first, width_first = _rounded(left @ values) @ right, left @ _rounded(values @ right)
    return torch.where(is_tall, _rounded(height_first).float(), _rounded(width_first).float()).to(torch.uint8)


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(max=255)


def _block_means(planes: Tensor, down: int, across: int) -> Tensor:
    """`Image.reduce`. Blocks at the far edges may be smaller."""
    (rows, heights), (columns, widths) = _blocks(planes.shape[1], down), _blocks(planes.shape[2], across)
    sums = F.pad(planes, (0, 1, 0, 1))[:, rows].float().sum(1).mT[:, columns].sum(1).mT
    areas = (heights[:, None] * widths).float()
    shares = (torch.full_like(areas, _MEAN_ONE) / areas).floor() / _MEAN_ONE
    return ((sums + (areas / 2).floor()).double() * shares.double()).floor()


def _blocks(length: int, factor: int) -> tuple[Tensor, Tensor]:
    """The places (factor, blocks) in each block, with `length` for those past the end, and each block's size."""
    places = torch.arange(factor)[:, None] + torch.arange((length + factor - 1) // factor) * factor
    end = torch.full_like(places, length)
    return torch.minimum(places, end), (places < end).long().sum(0)


def _triangles(blocks: int, length: int, factor: int, size: int) -> Tensor:
    """(blocks, size): the weight of each block in each pixel of the result."""
    extent = torch.full((1,), length).float() / torch.full((1,), factor).float()
    scale = extent.double() / size
    distances = (torch.arange(blocks).double()[:, None] + 0.5) - (torch.arange(size).double() + 0.5) * scale
    weights = (1 - distances.abs() / scale.clamp(min=1)).clamp(min=0)
    return (weights / weights.sum(0) * _WEIGHT_ONE + 0.5).floor() / _WEIGHT_ONE
