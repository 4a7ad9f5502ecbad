"""A decoded frame as a player shows it: RGB, upright, with square pixels."""

from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from soundsight.media import hdr, planes
from soundsight.media.errors import MediaError
from soundsight.media.images import flatten_alpha
from soundsight.media.types import Pixels

_MOST_STRETCH = 8.0  # a pixel aspect beyond this is a damaged header
_KNOWN_MATRICES = {1, 4, 5, 6, 7, 9}  # the values of AVColorSpace that swscale converts
_HD_HEIGHT = 720


def fit(size: tuple[int, int], short_side: int | None) -> tuple[int, int]:
    """`size` scaled down, never up, so that its shorter side is at most `short_side`."""
    scale = 1.0 if short_side is None else min(1.0, short_side / min(size))
    return round(size[0] * scale), round(size[1] * scale)


class Display:
    """Converts the frames of one track, whose first frame says which way is up."""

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
        width, height = max(1, round(frame.width * self._pixel_aspect)), frame.height
        return (height, width) if self._is_sideways else (width, height)

    def pixels(self, frame: av.VideoFrame, size: tuple[int, int]) -> Pixels:
        """`frame` as `(size[1], size[0], 3)`."""
        width, height = size[::-1] if self._is_sideways else size
        if frame.color_trc in hdr.TRANSFERS:
            pixels = hdr.tone_map(self._scale(frame, width, height, "rgb48le"), frame.color_trc)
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
        """`frame` as planes, if it needs nothing but scaling."""
        is_plain = not (self._is_sideways or self._flips or frame.interlaced_frame or frame.color_trc in hdr.TRANSFERS)
        is_bt709 = (_guess_matrix(frame) or frame.colorspace) == Colorspace.ITU709
        is_alike = is_bt709 and frame.format.name == planes.FORMAT and frame.color_range != ColorRange.JPEG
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
    """The YUV matrix that players assume for a frame that names none."""
    if frame.colorspace in _KNOWN_MATRICES or frame.format.is_rgb:
        return None
    if frame.color_trc in hdr.TRANSFERS:
        return Colorspace.BT2020
    return Colorspace.ITU709 if min(frame.width, frame.height) >= _HD_HEIGHT else Colorspace.ITU601


def _blend_fields(pixels: Pixels) -> Pixels:
    """Remove the combing of moving edges, which the scaler keeps at any size."""
    rows = np.pad(pixels, ((1, 1), (0, 0), (0, 0)), mode="reflect").astype(np.uint16)
    return ((rows[:-2] + 2 * rows[1:-1] + rows[2:] + 2) // 4).astype(np.uint8)
