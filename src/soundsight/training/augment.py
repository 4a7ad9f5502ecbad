"""Data augmentation: random changes to pictures and sounds, and noise to use as negatives."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from soundsight.data.recording import Recording
from soundsight.media.types import Samples
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Spec


class Augmentation(Spec):
    """The `[augmentation]` table of a recipe.

    Each amount is the largest change in either direction. The defaults change nothing.
    """

    crop: float = Field(default=1.0, gt=0, le=1)  # the smallest fraction of the width and height that a crop keeps
    flip: bool = False  # mirror half of the pictures
    zoom: NonNegativeFloat = 0.0  # log of the scale factor
    stretch: NonNegativeFloat = 0.0  # log of the change in aspect ratio
    shift: NonNegativeFloat = 0.0  # fraction of half the picture
    rotation: NonNegativeFloat = 0.0  # radians
    brightness: NonNegativeFloat = 0.0  # fraction of the full range
    contrast: NonNegativeFloat = 0.0  # relative change
    invert: bool = False  # swap light and dark in half of the pictures
    saturation: NonNegativeFloat = 0.0  # relative change
    tint: NonNegativeFloat = 0.0  # fraction of the full range, for each colour
    loudness: NonNegativeFloat = 0.0  # log of the gain
    misalignment: NonNegativeFloat = 0.0  # seconds between the frame and the middle of its sound
    speed: float = Field(default=0.0, ge=0, le=1)  # log of the sound's playback speed, which changes its pitch too

    def pictures(self, stacks: Tensor, size: int) -> Tensor:
        """Randomly warp and recolour frame stacks. All frames of a stack change in the same way.

        Args:
            stacks: (batch, frames, channels, height, width), with values in 0..255.
            size: The width and height of the result, if any geometric change is enabled.
        """
        if self.crop < 1 or self.flip or self.zoom or self.stretch or self.shift or self.rotation:
            stacks = self._warp(stacks, size)
        if self.brightness or self.contrast or self.saturation or self.tint or self.invert:
            stacks = self._recolour(stacks)
        return stacks

    def sound(self, inputs: Inputs, recording: Recording, time: float, rng: np.random.Generator) -> Samples:
        """Return the (samples,) window of `recording` near `time`, with a random shift, gain and speed."""
        edge = inputs.window / 2
        earliest, latest = min(time, recording.start + edge), max(time, recording.end - edge)
        time = rng.uniform(max(time - self.misalignment, earliest), min(time + self.misalignment, latest))
        gain, speed = (math.exp(amount * rng.uniform(-1, 1)) for amount in (self.loudness, self.speed))
        if not self.speed:
            return inputs.window_at(recording, time) * gain
        samples = recording.sound(time - edge * speed, time + edge * speed, inputs.sample_rate)
        return resample_to(samples, inputs.window_samples) * (gain / speed)

    def _warp(self, stacks: Tensor, size: int) -> Tensor:
        crop, zoom, stretch, angle, x, y, mirror = torch.rand(7, len(stacks), device=stacks.device) * 2 - 1
        cropped = crop.abs() * (1 - self.crop)
        down, shift = (zoom * self.zoom).exp() * (1 - cropped), self.shift + cropped
        across = down * (stretch * self.stretch).exp() * (torch.where(mirror < 0, -1, 1) if self.flip else 1)
        cos, sin = (angle * self.rotation).cos(), (angle * self.rotation).sin()
        affine = torch.stack([across * cos, -down * sin, x * shift, across * sin, down * cos, y * shift], 1)
        planes = stacks.flatten(1, 2).float()
        grid = F.affine_grid(affine.view(-1, 2, 3), [*planes.shape[:2], size, size], align_corners=False)
        warped = F.grid_sample(planes, grid, padding_mode="reflection", align_corners=False)
        return warped.unflatten(1, stacks.shape[1:3])

    def _recolour(self, stacks: Tensor) -> Tensor:
        saturation, contrast, brightness = torch.rand(3, len(stacks), 1, 1, 1, 1, device=stacks.device) * 2 - 1
        tint = torch.rand(len(stacks), 1, stacks.shape[2], 1, 1, device=stacks.device) * 2 - 1
        stacks, gain = stacks.float(), 1 + contrast * self.contrast
        if self.invert:
            gain = gain * torch.randn_like(gain).sign()
        coloured = torch.lerp(stacks.mean(2, keepdim=True), stacks, 1 + saturation * self.saturation)
        lift = 128 * (1 - gain) + 255 * (brightness * self.brightness + tint * self.tint)
        return torch.addcmul(lift, coloured, gain).clamp_(0, 255)


def resample_to(samples: Samples, length: int) -> Samples:
    """Stretch or squeeze `samples` to `length`, which changes their speed and their pitch."""
    # Cutting or padding the spectrum resamples without the dullness that interpolation would leave as a cue.
    return np.fft.irfft(np.fft.rfft(samples), length).astype(np.float32)


def noise_negatives(count: int, inputs: Inputs) -> Samples:
    """Return (count, samples) windows of steady noise, from blue to brown, which match no picture."""
    rng = np.random.default_rng(0)
    spectra = np.fft.rfft(rng.standard_normal((count, inputs.window_samples)))
    frequencies = np.arange(spectra.shape[1]).clip(min=20 * inputs.window)
    slopes = np.linspace(0.25, -1, count)[:, None]
    shaped = np.fft.irfft(spectra * frequencies**slopes, inputs.window_samples)
    return (0.05 * shaped / shaped.std(1, keepdims=True)).astype(np.float32)
