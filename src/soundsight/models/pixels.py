"""Bytes of colour to the numbers that networks take."""

from torch import Tensor

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_SPREAD = (58.395, 57.12, 57.375)


def imagenet_scale(pixels: Tensor) -> Tensor:
    """(..., 3, height, width) in 0..255, standardised as published vision networks expect."""
    pixels = pixels.float()
    mean, spread = pixels.new_tensor([_IMAGENET_MEAN, _IMAGENET_SPREAD])[..., None, None]
    return (pixels - mean) / spread
