"""What each ONNX file computes: a part of a model, with all that `Model` does around it."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from soundsight.app.takeaway.resizing import fit
from soundsight.media import SAMPLE_RATE, to_mono
from soundsight.models.inputs import SILENCE
from soundsight.models.model import Model
from soundsight.models.network import Code
from soundsight.models.queries import MOST_WINDOWS

_FILTER_REACH = 32  # samples at the lower rate that are sure to cover half of the resampler's filter


class PictureGraph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.side, self.inputs = model.picture_side, model.inputs

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 (batch, [frames,] height, width, 3) to unit embeddings and cells. A side without cells has one."""
        frames, size = self.inputs.frames, self.inputs.picture_size
        planes = pictures.movedim(-1, -3).flatten(0, -3)
        code = self.side(fit(planes, size).reshape(-1, frames, 3, size, size))
        return F.normalize(code.embedding), code.embedding[:, None, None] if code.cells is None else code.cells


class SoundGraph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.side, self.inputs = model.sound_side, model.inputs
        self.resample = nn.Identity() if model.inputs.sample_rate == SAMPLE_RATE else Resample(model.inputs.sample_rate)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, any) at 48 kHz to unit embeddings, the same at the length that the scorer takes, and audibility."""
        windows = self._windows(self.resample(samples))
        spreads = (windows - windows.mean(2, keepdim=True)).square().mean(2).sqrt()
        spreads, loudest = spreads.topk(torch.sym_min(windows.shape[1], MOST_WINDOWS))
        windows = windows[torch.arange(windows.shape[0])[:, None], loudest]
        codes = self.side(windows.flatten(0, 1)).embedding.unflatten(0, windows.shape[:2])
        weights = spreads.clamp(min=1e-12)  # the exporter would drop "+ 1e-12" as doing nothing
        weights = weights / weights.sum(1, keepdim=True)
        embedding = F.normalize((weights[..., None] * codes).sum(1))
        return embedding, embedding * (weights * codes.norm(dim=2)).sum(1, keepdim=True), spreads[:, 0] >= SILENCE

    def _windows(self, samples: Tensor) -> Tensor:
        """(batch, windows, samples), as `as_windows` cuts them but without a branch on the length."""
        length, size = samples.shape[1], self.inputs.window_samples
        if self.inputs.events:  # the middle alone
            return F.pad(samples, (size, size))[:, torch.arange(size)[None] + (length + size) // 2]
        spare = torch.sym_max(length - size, 0)
        steps = (2 * spare + size - 1) // size
        starts = (torch.arange(steps + 1).double() * spare / torch.sym_max(steps, 1)).round().long()
        places = starts[:, None] + torch.arange(size)
        if self.inputs.frames == 1:  # a short sound is repeated
            return samples[:, places - places // length * length]
        return F.pad(samples, (size, size))[:, places + (size - torch.sym_max(size - length, 0) // 2)]


class MatchGraph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.scorer, self.calibration, self.locates = model.scorer, model.card.calibration, model.architecture.locates

    def forward(self, cells: Tensor, code: Tensor, audible: Tensor) -> tuple[Tensor, ...]:
        """Probabilities (pictures, sounds), and maps (pictures, sounds, rows, columns) if the network locates."""
        seen, heard = Code(cells.mean((1, 2)), cells=cells), Code(code)
        probability = self.calibration(self.scorer(seen, heard)) * audible.float()
        return (probability, self.scorer.maps(seen, heard)) if self.locates else (probability,)


class Resample(nn.Module):
    """From 48 kHz, as a convolution with the very filter that `to_mono` uses, found by giving it impulses."""

    def __init__(self, rate: int) -> None:
        super().__init__()
        common = math.gcd(rate, SAMPLE_RATE)
        self.up, self.down = rate // common, SAMPLE_RATE // common  # a block of `down` samples becomes one of `up`
        blocks = math.ceil(_FILTER_REACH / min(self.up, self.down))
        self.reach, taps = blocks * self.down, (2 * blocks + 1) * self.down
        impulses = np.pad(np.eye(taps, dtype=np.float32), ((0, 0), (self.reach, self.reach)))
        middle = slice(2 * blocks * self.up, (2 * blocks + 1) * self.up)
        responses = np.stack([to_mono(impulse, SAMPLE_RATE, rate)[middle] for impulse in impulses], 1)
        self.filters = nn.Buffer(torch.from_numpy(responses)[:, None])

    def forward(self, samples: Tensor) -> Tensor:
        ended = F.pad(samples, (0, self.reach + self.down))
        padded = torch.cat([ended[:, 1 : self.reach + 1].flip(1), ended], 1)  # FFmpeg mirrors the start
        resampled = F.conv1d(padded[:, None], self.filters, stride=self.down).mT.flatten(1)
        return resampled[:, torch.arange((2 * samples.shape[1] * self.up + self.down) // (2 * self.down))]
