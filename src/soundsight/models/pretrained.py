"""Small heads on frozen trunks: DINOv2 for pictures, Whisper's first layers for sound."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from soundsight.models import whisper
from soundsight.models.dinov2 import Dinov2, Dinov2Spec
from soundsight.models.heads import PictureHead, SoundHead, Standardise, TwoHeaded
from soundsight.models.network import Code, Side
from soundsight.models.spectrograms import LogMel, band_statistics


class Pretrained(TwoHeaded):
    kind: Literal["pretrained"]
    picture_trunk: Dinov2Spec = Dinov2Spec()
    sound_trunk: whisper.WhisperSpec = whisper.WhisperSpec()
    # How much a cell counts by the attention that DINOv2 pays it. On little footage a room predicts its sounds as well
    # as the things in it do, and without this the map lights the walls.
    objectness: float = Field(default=0.0, ge=0, le=1)

    def picture_side(self) -> Side:
        return _Picture(self)

    def sound_side(self) -> Side:
        return _Sound(self)


class _Picture(Side):
    def __init__(self, spec: Pretrained) -> None:
        super().__init__()
        self.trunk = Dinov2(spec.picture_trunk)
        self.standardise = Standardise(spec.picture_trunk.width)
        self.objectness = spec.objectness
        self.head = PictureHead(spec.picture_trunk.width, spec.picture_head)

    def download(self) -> None:
        self.trunk.download()

    def extract(self, raw: Tensor) -> Tensor:
        """(batch, 8, 8, width + 1). The head sees each cell alone, so a quarter of them teach it as well as all."""
        return self._look(raw)[1][:, ::2, ::2]

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(extracted[..., :-1])

    def encode(self, extracted: Tensor) -> Code:
        weights = 1 - self.objectness * (1 - extracted[..., -1:])
        return self.head(self.standardise(extracted[..., :-1]), weights)

    def forward(self, raw: Tensor) -> Code:
        summary, grid = self._look(raw)
        return self.encode(grid)._replace(features=summary)

    def _look(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """The summary, and a grid whose last channel is the attention, from 0 to 1."""
        summary, grid, attention = self.trunk(raw[:, 0])
        grid = torch.cat([grid, attention.sqrt().mean(1, keepdim=True)], 1)  # the root, as each head has one sharp spot
        # Two 2x2 means make a centred 3x3 blur, which takes out the speckle of single patches.
        grid = F.avg_pool2d(F.avg_pool2d(F.pad(grid, (1, 1, 1, 1), mode="replicate"), 2, 1), 2, 1)
        attention = grid[:, -1:] / grid[:, -1:].amax((2, 3), keepdim=True)
        return summary, torch.cat([grid[:, :-1], attention], 1).permute(0, 2, 3, 1)


class _Sound(Side):
    def __init__(self, spec: Pretrained) -> None:
        super().__init__()
        trunk = spec.sound_trunk
        self.width = trunk.width
        channels = 2 * trunk.layers * trunk.width + 4 * whisper.BANDS
        self.log_mel = LogMel(spec.inputs.sample_rate, whisper.BANDS, whisper.WINDOW, whisper.HOP)
        self.trunk = whisper.WhisperEncoder(trunk)
        self.standardise = Standardise(channels)
        self.head = SoundHead(channels, spec.sound_head)

    def download(self) -> None:
        self.trunk.download()

    def extract(self, raw: Tensor) -> Tensor:
        """(batch, channels): how each band and each of the trunk's channels behaves over the window."""
        log_mel = self.log_mel(raw)
        layers = self.trunk(log_mel)
        mean = layers.mean(2)
        spread = (layers - mean[:, :, None]).square().mean(2).sqrt()
        return torch.cat([band_statistics(log_mel), spread.flatten(1), mean.flatten(1)], 1)

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(extracted)

    def encode(self, extracted: Tensor) -> Code:
        standard = self.standardise(extracted)
        return self.head(standard)._replace(features=standard[:, -self.width :])
