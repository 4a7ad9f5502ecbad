"""Pixel conversions: decoded frames to what a player shows, HDR to SDR, and RGB to and from YUV planes.

Planes let a frame go from one video file to another without becoming RGB. They are bytes of shape (3 * height / 2,
width) in limited-range BT.709 4:2:0: all of Y, then U, then V.
"""

from functools import cache
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, ColorTrc, VideoReformatter
from numpy.typing import NDArray

from soundsight.media.errors import MediaError
from soundsight.media.images import flatten_alpha
from soundsight.media.types import Pixels

_MOST_STRETCH = 8.0  # a pixel aspect beyond this is a damaged header
_KNOWN_MATRICES = {1, 4, 5, 6, 7, 9}  # the values of AVColorSpace that swscale converts
_HD_HEIGHT = 720
_UNNOTICED_STRETCH = 1.15  # a change of shape up to this, such as from 4:3 to 3:2, gets no bars
FORMAT = "yuv420p"  # the pixel format of planes

_HDR_TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)

_WHITE_NITS = 203  # a sheet of paper in HDR, which becomes white in SDR
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_SCREEN_GAMMA = 2.4
_KNEE = 0.75  # share of white up to which light is left as it is
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def fit(size: tuple[int, int], short_side: int | None) -> tuple[int, int]:
    """Return `size` (width, height) scaled down, never up, so that its shorter side is at most `short_side`."""
    scale = 1.0 if short_side is None else min(1.0, short_side / min(size))
    return round(size[0] * scale), round(size[1] * scale)


def fit_inside(shape: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Return the largest size within `size` that has about the proportions of `shape`. Both are (width, height)."""
    stretch = shape[0] * size[1] / (shape[1] * size[0])
    if 1 / _UNNOTICED_STRETCH <= stretch <= _UNNOTICED_STRETCH:
        return size
    return max(round(size[0] * min(stretch, 1)), 1), max(round(size[1] / max(stretch, 1)), 1)


def add_bars(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Centre a picture between black bars, so that it has `size` (width, height)."""
    down, across = size[1] - pixels.shape[0], size[0] - pixels.shape[1]
    if not down and not across:
        return pixels
    return np.pad(pixels, ((down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0)))


class Display:
    """Converts alike frames to upright RGB with square pixels. The `first` frame gives the rotation."""

    def __init__(self, path: Path, first: av.VideoFrame, pixel_aspect: float):
        self._path = path
        self._pixel_aspect = pixel_aspect if 1 / _MOST_STRETCH <= pixel_aspect <= _MOST_STRETCH else 1.0
        self._scaler = VideoReformatter()
        # The matrix shows the pixel (x, y) at (ax + cy, bx + dy).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        self._is_sideways = abs(b) > abs(a)
        across, down = (c, b) if self._is_sideways else (a, d)
        self._flips = tuple(axis for axis, direction in enumerate((down, across)) if direction < 0)

    def size_of(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the width and height of `frame` as displayed."""
        width, height = max(1, round(frame.width * self._pixel_aspect)), frame.height
        return (height, width) if self._is_sideways else (width, height)

    def pixels(self, frame: av.VideoFrame, size: tuple[int, int]) -> Pixels:
        """Return `frame` scaled to `size` (width, height), as RGB of shape (height, width, 3)."""
        width, height = size[::-1] if self._is_sideways else size
        if frame.color_trc in _HDR_TRANSFERS:
            pixels = tone_map(self._scale(frame, width, height, "rgb48le"), frame.color_trc)
        elif frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
            pixels = flatten_alpha(self._scale(frame, width, height, "rgba"))
        else:
            pixels = self._scale(frame, width, height, "rgb24")
        if frame.interlaced_frame:
            pixels = _blend_fields(pixels)
        if self._is_sideways:
            pixels = pixels.swapaxes(0, 1)
        return np.flip(pixels, self._flips).copy()

    def ready_planes(self, frame: av.VideoFrame, size: tuple[int, int]) -> Pixels | None:
        """Return `frame` as YUV planes of `size`, or None if it needs any conversion besides scaling."""
        is_plain = not (self._is_sideways or self._flips or frame.interlaced_frame or frame.color_trc in _HDR_TRANSFERS)
        is_bt709 = (_guess_matrix(frame) or frame.colorspace) == Colorspace.ITU709
        is_alike = is_bt709 and frame.format.name == FORMAT and frame.color_range != ColorRange.JPEG
        if not (is_plain and is_alike) or size[0] % 2 or size[1] % 2:
            return None
        scaled = self._scaler.reformat(frame, *size, threads=1)
        return np.array(scaled.to_ndarray(), np.uint8)  # a copy, as the decoder still predicts from its own

    def _scale(self, frame: av.VideoFrame, width: int, height: int, pixel_format: str) -> np.ndarray:
        try:
            scaled = self._scaler.reformat(frame, width, height, pixel_format, _guess_matrix(frame), threads=1)
        except av.FFmpegError:
            reason = f"its {frame.width}x{frame.height} {frame.format.name} pictures cannot be converted"
            raise MediaError(self._path, reason, "Export it as H.264.") from None
        return scaled.to_ndarray()


def _guess_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Return the YUV matrix that players assume for a frame that declares none, or None if no guess is needed."""
    if frame.colorspace in _KNOWN_MATRICES or frame.format.is_rgb:
        return None
    if frame.color_trc in _HDR_TRANSFERS:
        return Colorspace.BT2020
    return Colorspace.ITU709 if min(frame.width, frame.height) >= _HD_HEIGHT else Colorspace.ITU601


def _blend_fields(pixels: Pixels) -> Pixels:
    """Deinterlace a frame. Scaling alone would keep the combing of moving edges."""
    rows = np.pad(pixels, ((1, 1), (0, 0), (0, 0)), mode="reflect").astype(np.uint16)
    return ((rows[:-2] + 2 * rows[1:-1] + rows[2:] + 2) // 4).astype(np.uint8)


def tone_map(signal: NDArray[np.uint16], transfer: int) -> Pixels:
    """Convert an HLG or PQ picture (ITU-R BT.2100) of shape (H, W, 3) from 16-bit BT.2020 RGB to 8-bit BT.709."""
    nits = (_pq_nits() if transfer == ColorTrc.SMPTE2084 else _hlg_nits())[signal]
    light = np.maximum(nits @ _BT2020_TO_BT709.T / _WHITE_NITS, 0)
    # One factor for all three colours keeps the hue of a highlight.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = peak - _KNEE
    light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak)[..., None]
    return (255 * light ** (1 / _SCREEN_GAMMA) + 0.5).astype(np.uint8)


@cache
def _hlg_nits() -> NDArray[np.float32]:
    """Return the table from 16-bit HLG values to nits.

    The system gamma is applied to each colour and not to luminance. That is exact for greys, and needs only one table.
    """
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    signal = np.linspace(0, 1, 1 << 16)
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return (_HLG_PEAK_NITS * scene**_HLG_SYSTEM_GAMMA).astype(np.float32)


@cache
def _pq_nits() -> NDArray[np.float32]:
    """Return the table from 16-bit PQ values to nits."""
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    root = np.linspace(0, 1, 1 << 16) ** (1 / m2)
    return (10_000 * (np.maximum(root - c1, 0) / (c2 - c3 * root)) ** (1 / m1)).astype(np.float32)


def to_planes(pixels: Pixels, scaler: VideoReformatter) -> Pixels:
    """Convert RGB of shape (H, W, 3) to YUV planes. An odd width or height grows by one repeated pixel."""
    height, width, _ = pixels.shape
    if width % 2 or height % 2:
        pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    return np.asarray(_convert(scaler, av.VideoFrame.from_ndarray(pixels, "rgb24"), FORMAT).to_ndarray(), np.uint8)


def to_pixels(planes: Pixels) -> Pixels:
    """Convert YUV planes to RGB of shape (H, W, 3)."""
    frame = av.VideoFrame.from_ndarray(planes, FORMAT)
    return np.asarray(frame.to_ndarray(format="rgb24", src_colorspace=Colorspace.ITU709, threads=1), np.uint8)


def blend_overlay(planes: Pixels, overlay: Pixels, scaler: VideoReformatter) -> None:
    """Stretch an RGBA `overlay` of any size over the whole of `planes`, and blend it in, in place."""
    width, height = planes.shape[1], len(planes) * 2 // 3
    stretched = _convert(scaler, av.VideoFrame.from_ndarray(overlay, "rgba"), "yuva420p", width, height)
    *colours, opacity = (
        np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
        for plane in stretched.planes
    )
    coarse = np.ascontiguousarray(opacity[::2, ::2])
    own = planes[:height], *planes[height:].reshape(2, height // 2, width // 2)
    for under, over, share in zip(own, colours, (opacity, coarse, coarse), strict=True):
        # under + (over - under) * share / 256, rounded. A difference below 0 wraps around, and the sum wraps back.
        mixed = np.subtract(over, under, dtype=np.uint16)
        mixed *= share
        mixed += 128
        mixed >>= 8
        under += mixed.astype(np.uint8)


def _convert(
    scaler: VideoReformatter, frame: av.VideoFrame, to: str, width: int | None = None, height: int | None = None
) -> av.VideoFrame:
    return scaler.reformat(
        frame, width, height, to, dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG, threads=1
    )
