"""Loads image files, PIL images and arrays as upright 8-bit RGB."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media.containers import read_head
from soundsight.media.errors import MAX_IMAGE_PIXELS, MediaError, check_pixels, too_many_pixels
from soundsight.media.tensors import from_tensor
from soundsight.media.types import Pixels
from soundsight.spelling import on_disk

pillow_heif.register_heif_opener()

_BACKDROP = 128  # behind transparent pixels: both black and white drawings show against it
# Naming the formats keeps Pillow from handing a PostScript file to Ghostscript.
_SIGNATURES = {
    "JPEG": (b"\xff\xd8\xff",),
    "PNG": (b"\x89PNG",),
    "GIF": (b"GIF8",),
    "BMP": (b"BM",),
    "TIFF": (b"II*\0", b"MM\0*"),
    "JPEG2000": (b"\0\0\0\x0cjP  ",),
    "PPM": (b"P5", b"P6"),
}
_FORMATS_BY_BRAND = {  # bytes 8 to 12 of RIFF and ISO files
    b"WEBP": ("WEBP",),
    b"avif": ("AVIF",),
    b"avis": ("AVIF",),
    **dict.fromkeys((b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"), ("HEIF",)),
    **dict.fromkeys((b"mif1", b"msf1"), ("AVIF", "HEIF")),
}
# What Pillow's readers raise on damaged files.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError, TypeError)


def load_image(image: PathLike | Image.Image | np.ndarray) -> Pixels:
    """Return an image as a viewer shows it, as 8-bit RGB of shape (height, width, 3).

    Args:
        image: A path, a PIL image, an array or a tensor. An array may be grey, RGB or RGBA, with its channels last or
            first, and its type may be uint8, uint16, or float from 0 to 1.

    Raises:
        SoundsightError: The file cannot be read, or the array has another shape, type or range.
    """
    if isinstance(image := from_tensor(image), np.ndarray):
        return _from_array(image)
    if isinstance(image, Image.Image):
        return _from_pil(image)
    if isinstance(image, str | os.PathLike):
        with open_image(on_disk(Path(image))) as opened:
            return _from_pil(opened)
    raise SoundsightError(f"An image must be a path, a PIL image or an array, not {type(image).__name__}.")


def image_formats(head: bytes) -> tuple[str, ...]:
    """Return Pillow's names for the formats that a file beginning with `head` may have. Other files give ()."""
    by_signature = tuple(name for name, signatures in _SIGNATURES.items() if head.startswith(signatures))
    return by_signature or _FORMATS_BY_BRAND.get(head[8:12], ())


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image file without decoding it.

    Raises:
        MediaError: It is not an image, is too large, or is damaged, even if that shows only inside the block.
    """
    formats = image_formats(read_head(path))
    if not formats:
        raise MediaError(path, "it is not an image file", "Give a JPEG, PNG, WebP or HEIC file.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as image:
            check_pixels(path, *image.size, MAX_IMAGE_PIXELS)
            yield image
    except Image.DecompressionBombError:
        raise too_many_pixels(path, MAX_IMAGE_PIXELS) from None
    except _DAMAGE:
        raise MediaError(path, "the image is damaged", "Check that it opens in a viewer, or copy it again.") from None


def flatten_alpha(rgba: Pixels) -> Pixels:
    """Blend RGBA of shape (H, W, 4) over a grey background, and return RGB."""
    alpha = rgba[..., 3:].astype(np.uint16)
    return ((rgba[..., :3] * alpha + _BACKDROP * (255 - alpha) + 127) // 255).astype(np.uint8)


def _from_pil(image: Image.Image) -> Pixels:
    image = ImageOps.exif_transpose(image)
    # Pillow's own conversion of these modes clips at 255 rather than scaling.
    if image.mode.startswith("I"):
        return _from_array(np.array(image).clip(0, 65535).astype(np.uint16))
    if image.mode == "F" and (values := np.nan_to_num(np.array(image))).max() <= 1:
        return _from_array(values.clip(0, 1))
    return _from_array(np.array(image.convert("RGBA" if image.has_transparency_data else "RGB")))


def _from_array(array: np.ndarray) -> Pixels:
    layers = array[..., None] if array.ndim == 2 else array
    if layers.ndim == 3 and layers.shape[0] in (1, 3, 4) and layers.shape[2] > 4:  # as PyTorch orders them
        layers = layers.transpose(1, 2, 0)
    if layers.ndim != 3 or layers.shape[2] not in (1, 3, 4) or layers.size == 0:
        raise SoundsightError(f"An image array has the shape {array.shape}. Give (H, W), (H, W, 3) or (H, W, 4).")
    pixels = _to_8_bits(layers)
    if pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2)
    return flatten_alpha(pixels) if pixels.shape[2] == 4 else np.ascontiguousarray(pixels)


def _to_8_bits(array: np.ndarray) -> Pixels:
    if array.dtype == np.uint8:
        return array
    if array.dtype == np.uint16:
        return (array >> 8).astype(np.uint8)
    if array.dtype.kind != "f":
        raise SoundsightError(f"An image array has the type {array.dtype}. Give uint8, uint16, or float in 0..1.")
    low, high = array.min(), array.max()
    if not -0.01 <= low <= high <= 1.01:  # the slack is for rounding in the caller's arithmetic
        raise SoundsightError(f"A float image array runs from {low:g} to {high:g}. Scale it to 0..1, or give uint8.")
    return (array.clip(0, 1) * 255 + 0.5).astype(np.uint8)
