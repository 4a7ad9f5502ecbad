"""Sound as a picture of its frequencies over time."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from soundsight.models.devices import full_precision

_LEVEL = 0.05  # the RMS that every window is brought to: that of ordinary speech
_DECADES = 8  # of power, kept below the loudest bin
_RATE_EDGES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # as shares of the fastest
_FAINTEST_MODULATION = 0.01


def power_spectrogram(samples: Tensor, fft: int, window: int, hop: int) -> Tensor:
    """(batch, samples) to (batch, fft // 2 + 1, samples // hop), with Hann windows centred on multiples of `hop`."""
    taper = torch.hann_window(window, device=samples.device)
    spectrum = torch.view_as_real(torch.stft(samples, fft, hop, window, taper, return_complex=True)[..., :-1])
    return spectrum[..., 0].square() + spectrum[..., 1].square()


def mel_filters(bands: int, fft: int, sample_rate: int) -> Tensor:
    """(bands, fft // 2 + 1): triangles of equal area on Slaney's scale, linear up to 1 kHz and logarithmic above."""
    knee, growth = 15.0, np.log(6.4) / 27  # 1 kHz in mels, and the step of a mel above it
    mels = np.linspace(0, knee + np.log(sample_rate / 2000) / growth, bands + 2)
    edges = np.where(mels < knee, mels / knee, np.exp((mels - knee) * growth))[:, None] * 1000
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(fft, 1 / sample_rate)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(min=0)
    return torch.from_numpy(triangles * 2 / (high - low)).float()


class LogMel(nn.Module):
    """Whisper's log-mel scaling, after bringing each window to one level so that a recording's gain says nothing."""

    def __init__(self, sample_rate: int, bands: int, window: float, hop: float) -> None:
        super().__init__()
        self.window, self.hop = round(window * sample_rate), round(hop * sample_rate)
        self.filters = nn.Buffer(mel_filters(bands, self.window, sample_rate))

    def forward(self, samples: Tensor) -> Tensor:
        """(batch, samples) to (batch, bands, time), roughly within -1..1."""
        with full_precision(samples):
            centred = samples - samples.mean(1, keepdim=True)
            levelled = centred * _LEVEL / centred.square().mean(1, keepdim=True).sqrt().clamp(min=1e-8)
            power = self.filters @ power_spectrogram(levelled, self.window, self.window, self.hop)
            logs = power.clamp(min=1e-10).log10()
            return torch.maximum(logs, logs.amax((1, 2), keepdim=True) - _DECADES) / 4 + 1


def band_statistics(log_mel: Tensor) -> Tensor:
    """(batch, bands, time) to (batch, 4 * bands): each band's mean, spread, maximum and mean change."""
    mean = log_mel.mean(2, keepdim=True)
    spread = (log_mel - mean).square().mean(2).sqrt()
    change = (log_mel[..., 1:] - log_mel[..., :-1]).abs().mean(2)
    return torch.cat([mean[..., 0], spread, log_mel.amax(2), change], 1)


def modulations(log_mel: Tensor) -> Tensor:
    """(batch, bands, time) to (batch, `count_modulations(bands)`): how strongly overlapping quarters of the bands
    ripple across frequency, and pulse at each octave of rates. That tells timbre and rhythm apart at any pitch."""
    size = log_mel.shape[1] // 4
    regions = log_mel[:, : 4 * size].unfold(1, size, size // 2)  # (batch, regions, time, bands)
    taper = torch.hann_window(size + 2, periodic=False, device=log_mel.device)[1:-1]
    power = torch.fft.rfft2((regions - regions.mean((2, 3), keepdim=True)) * taper).abs().square()
    power = power + power.flip(2).roll(1, 2)  # rising and falling count alike
    fastest = log_mel.shape[2] // 2 + 1
    edges = [round(share * fastest) for share in _RATE_EDGES]
    by_rate = [power[:, :, low : max(high, low + 1)].mean(2) for low, high in pairwise(edges)]
    return (torch.stack(by_rate, 2) + _FAINTEST_MODULATION).log().flatten(1)


def count_modulations(bands: int) -> int:
    size = bands // 4
    return (3 * size // (size // 2) + 1) * (len(_RATE_EDGES) - 1) * (size // 2 + 1)
