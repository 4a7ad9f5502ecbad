"""Pictures as video holds them, so that a frame can go from one file to another without becoming RGB.

Planes are `(3 * H / 2, W)` bytes of limited-range BT.709 in 4:2:0: all of Y, then U, then V.
"""

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from soundsight.media.types import Pixels

FORMAT = "yuv420p"


def to_planes(pixels: Pixels, scaler: VideoReformatter) -> Pixels:
    """From `(H, W, 3)`. An odd width or height grows by one repeated pixel, since 4:2:0 needs even sizes."""
    height, width, _ = pixels.shape
    if width % 2 or height % 2:
        pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    return np.asarray(_convert(scaler, av.VideoFrame.from_ndarray(pixels, "rgb24"), FORMAT).to_ndarray(), np.uint8)


def to_pixels(planes: Pixels) -> Pixels:
    frame = av.VideoFrame.from_ndarray(planes, FORMAT)
    return np.asarray(frame.to_ndarray(format="rgb24", src_colorspace=Colorspace.ITU709, threads=1), np.uint8)


def lay_over(planes: Pixels, overlay: Pixels, scaler: VideoReformatter) -> None:
    """Stretch RGBA of any size over the whole picture, and blend it in, in place."""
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
