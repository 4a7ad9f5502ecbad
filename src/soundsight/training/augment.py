"""Changes to pictures and sounds that leave what they show alone."""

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
    """Each amount is the most either way. The default changes nothing."""

    crop: float = Field(default=1.0, gt=0, le=1)  # the least share of each side that is kept
    flip: bool = False
    zoom: NonNegativeFloat = 0.0  # as a logarithm
    stretch: NonNegativeFloat = 0.0  # of width against height, as a logarithm
    shift: NonNegativeFloat = 0.0  # share of half the picture
    rotation: NonNegativeFloat = 0.0  # radians
    brightness: NonNegativeFloat = 0.0  # share of the full range
    contrast: NonNegativeFloat = 0.0
    invert: bool = False  # light for dark, half of the time
    saturation: NonNegativeFloat = 0.0
    tint: NonNegativeFloat = 0.0  # share of the full range, for each colour
    loudness: NonNegativeFloat = 0.0  # as a logarithm
    misalignment: NonNegativeFloat = 0.0  # seconds between the frame and the middle of its sound
    speed: float = Field(default=0.0, ge=0, le=1)  # of the sound, and so its pitch, as a logarithm

    def pictures(self, stacks: Tensor, size: int) -> Tensor:
        """(batch, frames, channels, height, width) in 0..255, to squares of `size`. A stack's frames change alike."""
        if self.crop < 1 or self.flip or self.zoom or self.stretch or self.shift or self.rotation:
            stacks = self._move(stacks, size)
        if self.brightness or self.contrast or self.saturation or self.tint or self.invert:
            stacks = self._recolour(stacks)
        return stacks

    def sound(self, inputs: Inputs, recording: Recording, time: float, rng: np.random.Generator) -> Samples:
        """A window near `time`."""
        edge = inputs.window / 2
        earliest, latest = min(time, recording.start + edge), max(time, recording.end - edge)
        time = rng.uniform(max(time - self.misalignment, earliest), min(time + self.misalignment, latest))
        gain, speed = (math.exp(amount * rng.uniform(-1, 1)) for amount in (self.loudness, self.speed))
        if not self.speed:
            return inputs.window_at(recording, time) * gain
        samples = recording.sound(time - edge * speed, time + edge * speed, inputs.sample_rate)
        # Cutting or padding the spectrum resamples without the dullness that interpolation would leave as a cue.
        return np.fft.irfft(np.fft.rfft(samples), inputs.window_samples).astype(np.float32) * (gain / speed)

    def _move(self, stacks: Tensor, size: int) -> Tensor:
        crop, zoom, stretch, angle, x, y, side = torch.rand(7, len(stacks), device=stacks.device) * 2 - 1
        cropped = crop.abs() * (1 - self.crop)
        down, shift = (zoom * self.zoom).exp() * (1 - cropped), self.shift + cropped
        across = down * (stretch * self.stretch).exp() * (torch.where(side < 0, -1, 1) if self.flip else 1)
        cos, sin = (angle * self.rotation).cos(), (angle * self.rotation).sin()
        affine = torch.stack([across * cos, -down * sin, x * shift, across * sin, down * cos, y * shift], 1)
        planes = stacks.flatten(1, 2).float()
        grid = F.affine_grid(affine.view(-1, 2, 3), [*planes.shape[:2], size, size], align_corners=False)
        return F.grid_sample(planes, grid, padding_mode="reflection", align_corners=False).unflatten(
            1, stacks.shape[1:3]
        )

    def _recolour(self, stacks: Tensor) -> Tensor:
        saturation, contrast, brightness = torch.rand(3, len(stacks), 1, 1, 1, 1, device=stacks.device) * 2 - 1
        tint = torch.rand(len(stacks), 1, stacks.shape[2], 1, 1, device=stacks.device) * 2 - 1
        stacks, gain = stacks.float(), 1 + contrast * self.contrast
        if self.invert:
            gain = gain * torch.randn_like(gain).sign()
        coloured = torch.lerp(stacks.mean(2, keepdim=True), stacks, 1 + saturation * self.saturation)
        lift = 128 * (1 - gain) + 255 * (brightness * self.brightness + tint * self.tint)
        return torch.addcmul(lift, coloured, gain).clamp_(0, 255)


def noises(count: int, inputs: Inputs) -> Samples:
    """(count, samples) of steady noise from blue to brown, which nothing in a picture makes."""
    rng = np.random.default_rng(0)
    spectra = np.fft.rfft(rng.standard_normal((count, inputs.window_samples)))
    frequencies = np.arange(spectra.shape[1]).clip(min=20 * inputs.window)
    slopes = np.linspace(0.25, -1, count)[:, None]
    shaped = np.fft.irfft(spectra * frequencies**slopes, inputs.window_samples)
    return (0.05 * shaped / shaped.std(1, keepdims=True)).astype(np.float32)
