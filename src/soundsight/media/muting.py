"""Recognises muted sound, which is seldom zero: it may be a constant, or what a lossy codec makes of one.

The test is not one of level, since a real microphone can be far quieter than such a constant.
"""

import numpy as np

from soundsight.media.types import Samples

# The RMS noise that a codec gives for any constant, by the start of its name. AC-3 dithers, Opus cuts off
# what is fainter, and the rest round to 16 bits inside their filters.
_IDLE_NOISE = {("ac3", "eac3"): 1e-6, ("opus",): 2e-5, ("mp1", "mp2", "adpcm", "g72"): 1e-4}
_LEAST_NOISE = 2.0**-24

# A transform codec spills a constant into its lowest bands, by these shares of it at most. A microphone fills them all.
_LOW, _HIGH = 40, 400  # hertz
_LOW_RESIDUE, _HIGH_RESIDUE = 0.3, 3e-4
_ADPCM, _ADPCM_RESIDUE = ("adpcm", "g72"), 3e-3  # these codecs hunt about the constant at all frequencies
_WINDOW = 1 / 16  # seconds

# Where the constant begins and ends, filters ring.
_EXACT_EDGE, _LOSSY_EDGE = 0.01, 0.25  # seconds
_LOSSY_EDGE_SAMPLES = 3072  # the priming and overlap of AAC, which last longer than that at low rates
_OVERSHOOT = 3.0


class MuteDetector:
    """Judges consecutive stretches of one track. `codec` names its lossy codec, and is None if samples are exact."""

    def __init__(self, codec: str | None):
        self._is_exact = codec is None
        noises = (noise for names, noise in _IDLE_NOISE.items() if codec and codec.startswith(names))
        self._idle_noise = next(noises, _LEAST_NOISE)
        self._high_residue = _ADPCM_RESIDUE if codec and codec.startswith(_ADPCM) else _HIGH_RESIDUE
        self._seen = 0  # samples
        self._constant = 0.0  # the largest so far, since Opus lets it fade

    def is_muted(self, samples: Samples, rate: int, following: int) -> bool:
        """Return whether `samples`, of shape (channels, n), hold no sound. At least `following` more come after."""
        edge = round(_EXACT_EDGE * rate) if self._is_exact else max(round(_LOSSY_EDGE * rate), _LOSSY_EDGE_SAMPLES)
        count = samples.shape[1]
        first = min(max(edge - self._seen, 0), count)
        last = max(count - max(edge - following, 0), first)
        self._seen += count
        if not samples.any():
            return True
        window = min(max(round(_WINDOW * rate), 1), count)
        means = samples[:, : count - count % window].reshape(len(samples), -1, window).mean(2)
        self._constant = max(self._constant, float(np.abs(means).max()))
        edges = np.concatenate([samples[:, :first], samples[:, last:]], axis=1)
        if np.abs(edges).max(initial=0) > _OVERSHOOT * (self._constant + self._idle_noise):
            return False
        inner = samples[:, first:last]
        if self._is_exact:  # one change is a step to another constant, and the shortest click takes two
            return bool((np.count_nonzero(np.diff(inner), axis=1) <= 1).all())
        return all(self._is_residue(channel.astype(np.float64), rate, window) for channel in inner)

    def _is_residue(self, samples: np.ndarray, rate: int, window: int) -> bool:
        if len(samples) < window or window < _LOW:
            return not len(samples) or samples.std() <= _LOW_RESIDUE * self._constant + self._idle_noise
        last = len(samples) - window
        windows = np.lib.stride_tricks.sliding_window_view(samples, window)[[*range(0, last, window // 2), last]]
        constants, taper = windows.mean(1), np.hanning(window)
        spectra = np.fft.rfft((windows - constants[:, None]) * taper)
        powers = np.abs(spectra) ** 2 * 2 / (window * (taper**2).sum())
        low, high = (np.sqrt(powers[:, round(hertz * window / rate) :].sum(1)) for hertz in (_LOW, _HIGH))
        shares = ((low, _LOW_RESIDUE), (high, self._high_residue))
        return all((level <= share * np.abs(constants) + self._idle_noise).all() for level, share in shares)
