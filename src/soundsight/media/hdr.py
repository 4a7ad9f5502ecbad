"""HLG and PQ pictures (ITU-R BT.2100) as they look on an ordinary screen."""

from functools import cache

import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

from soundsight.media.types import Pixels

TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)

_WHITE_NITS = 203  # a sheet of paper in HDR, which becomes white in SDR
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_SCREEN_GAMMA = 2.4
_KNEE = 0.75  # share of white up to which light is left as it is
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_map(signal: NDArray[np.uint16], transfer: int) -> Pixels:
    """`(H, W, 3)` of 16-bit BT.2020 RGB to 8-bit BT.709."""
    nits = (_pq_nits() if transfer == ColorTrc.SMPTE2084 else _hlg_nits())[signal]
    light = np.maximum(nits @ _BT2020_TO_BT709.T / _WHITE_NITS, 0)
    # One factor for all three colours keeps the hue of a highlight.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = peak - _KNEE
    light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak)[..., None]
    return (255 * light ** (1 / _SCREEN_GAMMA) + 0.5).astype(np.uint8)


@cache
def _hlg_nits() -> NDArray[np.float32]:
    """The system gamma goes on each colour rather than on luminance: exact for greys, and one table does it all."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    signal = np.linspace(0, 1, 1 << 16)
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return (_HLG_PEAK_NITS * scene**_HLG_SYSTEM_GAMMA).astype(np.float32)


@cache
def _pq_nits() -> NDArray[np.float32]:
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    root = np.linspace(0, 1, 1 << 16) ** (1 / m2)
    return (10_000 * (np.maximum(root - c1, 0) / (c2 - c3 * root)) ** (1 / m1)).astype(np.float32)
