"""The fixed preprocessing at the start of a network: spectrograms and their statistics, and standardised pixels."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from soundsight.models.devices import full_precision

_LEVEL = 0.05  # the RMS that every window is brought to: that of ordinary speech
_DECADES = 8  # the dynamic range: powers of ten that are kept below the loudest bin
_RATE_EDGES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # of the modulation bands, as shares of the top rate
_FAINTEST_MODULATION = 0.01

Colour = tuple[float, float, float]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def power_spectrogram(samples: Tensor, fft: int, window: int, hop: int) -> Tensor:
    """Turn (batch, samples) into power spectra (batch, fft // 2 + 1, samples // hop).

    `fft`, `window` and `hop` are in samples. The Hann windows are centred on multiples of `hop`.
    """
    taper = torch.hann_window(window, device=samples.device)
    spectrum = torch.view_as_real(torch.stft(samples, fft, hop, window, taper, return_complex=True)[..., :-1])
    return spectrum[..., 0].square() + spectrum[..., 1].square()


def mel_filters(bands: int, fft: int, sample_rate: int) -> Tensor:
    """Return a mel filter bank, (bands, fft // 2 + 1).

    The filters are triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above.
    """
    knee, growth = 15.0, np.log(6.4) / 27  # 1 kHz in mels, and the step of a mel above it
    mels = np.linspace(0, knee + np.log(sample_rate / 2000) / growth, bands + 2)
    edges = np.where(mels < knee, mels / knee, np.exp((mels - knee) * growth))[:, None] * 1000
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(fft, 1 / sample_rate)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(min=0)
    return torch.from_numpy(triangles * 2 / (high - low)).float()


def normalise_level(samples: Tensor) -> Tensor:
    """Bring each row of (batch, samples) to zero mean and one fixed level, so that a recording's gain says nothing."""
    centred = samples - samples.mean(1, keepdim=True)
    return centred * _LEVEL / centred.square().mean(1, keepdim=True).sqrt().clamp(min=1e-8)


def mean_and_spread(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation along `axis`. On a CPU this is quicker than `torch.std_mean`."""
    mean = values.mean(axis, keepdim=True)
    return mean.squeeze(axis), (values - mean).square().mean(axis).sqrt()


class LogMel(nn.Module):
    """A log-mel spectrogram with Whisper's scaling. Inputs are brought to one level first, so gain does not matter.

    Args:
        sample_rate: The sound's sample rate in Hz.
        bands: The number of mel bands.
        window: The length of each Fourier transform, in seconds.
        hop: The time from one transform to the next, in seconds.
    """

    def __init__(self, sample_rate: int, bands: int, window: float, hop: float) -> None:
        super().__init__()
        self.window, self.hop = round(window * sample_rate), round(hop * sample_rate)
        self.filters = nn.Buffer(mel_filters(bands, self.window, sample_rate))

    def forward(self, samples: Tensor) -> Tensor:
        """Turn (batch, samples) into (batch, bands, time), with values roughly between -1 and 1."""
        with full_precision(samples):
            power = self.filters @ power_spectrogram(normalise_level(samples), self.window, self.window, self.hop)
            logs = power.clamp(min=1e-10).log10()
            return torch.maximum(logs, logs.amax((1, 2), keepdim=True) - _DECADES) / 4 + 1


def band_statistics(log_mel: Tensor) -> Tensor:
    """Summarise (batch, bands, time) as (batch, 4 * bands): each band's mean, deviation, maximum and mean change."""
    change = (log_mel[..., 1:] - log_mel[..., :-1]).abs().mean(2)
    return torch.cat([*mean_and_spread(log_mel, 2), log_mel.amax(2), change], 1)


def modulations(log_mel: Tensor) -> Tensor:
    """Turn (batch, bands, time) into a spectro-temporal modulation spectrum, (batch, `count_modulations(bands)`).

    For overlapping quarters of the bands, it measures how strongly they ripple across frequency and pulse at each
    octave of rates. That tells timbres and rhythms apart at any pitch.
    """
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
    """Return how many values `modulations` gives for a spectrogram with this many bands."""
    size = bands // 4
    return (3 * size // (size // 2) + 1) * (len(_RATE_EDGES) - 1) * (size // 2 + 1)


def standardise_pixels(pixels: Tensor, mean: Colour = IMAGENET_MEAN, std: Colour = IMAGENET_STD) -> Tensor:
    """Standardise each colour of (..., 3, height, width) in 0..255, by a `mean` and a `std` that are given in 0..1."""
    pixels = pixels.float()
    centre, spread = pixels.new_tensor([[255 * value for value in colour] for colour in (mean, std)])[..., None, None]
    return (pixels - centre) / spread
