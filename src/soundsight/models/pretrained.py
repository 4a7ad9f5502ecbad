"""Small heads on frozen trunks: DINOv2 for pictures, Whisper's first layers for sound."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from soundsight.models import trunks
from soundsight.models.heads import PictureHead, SoundHead, Standardise, TwoHeaded
from soundsight.models.network import Encoder, EncoderOutput
from soundsight.models.trunks.base import TrunkSpec


class Pretrained(TwoHeaded):
    kind: Literal["pretrained"]
    picture_trunk: TrunkSpec = TrunkSpec(source="facebook/dinov2-small")
    sound_trunk: TrunkSpec = TrunkSpec(source="openai/whisper-tiny")
    # How much a cell counts by the attention that DINOv2 pays it. On little footage a room predicts its sounds as well
    # as the things in it do, and without this the map lights the walls.
    objectness: float = Field(default=0.0, ge=0, le=1)

    def with_trunks(self, picture_model: str | None = None, sound_model: str | None = None) -> Self:
        picture = TrunkSpec(source=picture_model) if picture_model else self.picture_trunk
        sound = TrunkSpec(source=sound_model) if sound_model else self.sound_trunk
        picture, sound = trunks.resolve(picture, trunks.PICTURE_TRUNKS), trunks.resolve(sound, trunks.SOUND_TRUNKS)
        inputs = self.inputs
        if "picture_size" not in inputs.model_fields_set:
            inputs = inputs.model_copy(update={"picture_size": picture.config["picture_size"]})
        return self.model_copy(update={"inputs": inputs, "picture_trunk": picture, "sound_trunk": sound})

    def picture_encoder(self) -> Encoder:
        return _Picture(self)

    def sound_encoder(self) -> Encoder:
        return _Sound(self)


class _Picture(Encoder):
    def __init__(self, spec: Pretrained) -> None:
        super().__init__()
        self.trunk = trunks.build(spec.picture_trunk, trunks.PICTURE_TRUNKS, spec.inputs)
        self.standardise = Standardise(self.trunk.width)
        self.objectness = spec.objectness
        self.head = PictureHead(self.trunk.width, spec.picture_head)

    def extract(self, raw: Tensor) -> Tensor:
        """(batch, 8, 8, width + 1). The head sees each cell alone, so a quarter of them teach it as well as all."""
        return self._look(raw)[1][:, ::2, ::2]

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(extracted[..., :-1])

    def encode(self, extracted: Tensor) -> EncoderOutput:
        weights = 1 - self.objectness * (1 - extracted[..., -1:])
        return self.head(self.standardise(extracted[..., :-1]), weights)

    def forward(self, raw: Tensor) -> EncoderOutput:
        summary, grid = self._look(raw)
        return self.encode(grid)._replace(features=summary)

    def _look(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """The summary, and a grid whose last channel is the attention, from 0 to 1."""
        summary, grid, attention = self.trunk(raw[:, 0])
        attention = torch.ones_like(grid[:, :1]) if attention is None else attention
        grid = torch.cat([grid, attention.sqrt().mean(1, keepdim=True)], 1)  # the root, as each head has one sharp spot
        # Two 2x2 means make a centred 3x3 blur, which takes out the speckle of single patches.
        grid = F.avg_pool2d(F.avg_pool2d(F.pad(grid, (1, 1, 1, 1), mode="replicate"), 2, 1), 2, 1)
        attention = grid[:, -1:] / grid[:, -1:].amax((2, 3), keepdim=True)
        return summary, torch.cat([grid[:, :-1], attention], 1).permute(0, 2, 3, 1)


class _Sound(Encoder):
    def __init__(self, spec: Pretrained) -> None:
        super().__init__()
        self.trunk = trunks.build(spec.sound_trunk, trunks.SOUND_TRUNKS, spec.inputs)
        self.standardise = Standardise(self.trunk.width)
        self.head = SoundHead(self.trunk.width, spec.sound_head)

    def extract(self, raw: Tensor) -> Tensor:
        return self.trunk(raw).features

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(extracted)

    def encode(self, extracted: Tensor) -> EncoderOutput:
        standard = self.standardise(extracted)
        return self.head(standard)._replace(features=standard[:, -self.trunk.summary_width :])
