"""The `pretrained` architecture: small learned heads on frozen trunks, which are DINOv2 and Whisper by default."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from soundsight.models import trunks
from soundsight.models.heads import PictureHead, ProjectionArchitecture, SoundHead, Standardise
from soundsight.models.network import Encoder, EncoderOutput
from soundsight.models.trunks.base import TrunkSpec


class Pretrained(ProjectionArchitecture):
    """The settings of a network that has a frozen, published trunk in each encoder."""

    kind: Literal["pretrained"]
    picture_trunk: TrunkSpec = TrunkSpec(source="facebook/dinov2-small")  # what --picture-model replaces
    sound_trunk: TrunkSpec = TrunkSpec(source="openai/whisper-tiny")  # what --sound-model replaces
    # How much a cell counts by the attention that the trunk pays it. On little footage a room predicts its sounds as
    # well as the things in it do, and without this the map highlights the walls.
    objectness: float = Field(default=0.0, ge=0, le=1)

    def with_trunks(self, picture_model: str | None = None, sound_model: str | None = None) -> Self:
        """Read the trunks' configs. The picture size becomes the picture trunk's own, unless the recipe sets one."""
        picture = TrunkSpec(source=picture_model) if picture_model else self.picture_trunk
        sound = TrunkSpec(source=sound_model) if sound_model else self.sound_trunk
        picture, sound = trunks.resolve(picture, trunks.PICTURE_TRUNKS), trunks.resolve(sound, trunks.SOUND_TRUNKS)
        inputs = self.inputs
        if "picture_size" not in inputs.model_fields_set:
            inputs = inputs.model_copy(update={"picture_size": picture.config["picture_size"]})
        return self.model_copy(update={"inputs": inputs, "picture_trunk": picture, "sound_trunk": sound})

    def picture_encoder(self) -> Encoder:
        """Build the picture trunk and its head. The trunk's weights are loaded separately."""
        return _PretrainedPictureEncoder(self)

    def sound_encoder(self) -> Encoder:
        """Build the sound trunk and its head. The trunk's weights are loaded separately."""
        return _PretrainedSoundEncoder(self)


class _PretrainedPictureEncoder(Encoder):
    def __init__(self, spec: Pretrained) -> None:
        super().__init__()
        self.trunk = trunks.build(spec.picture_trunk, trunks.PICTURE_TRUNKS, spec.inputs)
        self.standardise = Standardise(self.trunk.width)
        self.objectness = spec.objectness
        self.head = PictureHead(self.trunk.width, spec.picture_head)

    def extract(self, raw: Tensor) -> Tensor:
        """Return every other row and column of the grid. The head sees each cell alone, so these teach it enough."""
        return self._run_trunk(raw)[1][:, ::2, ::2]

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(extracted[..., :-1])

    def encode(self, extracted: Tensor) -> EncoderOutput:
        weights = 1 - self.objectness * (1 - extracted[..., -1:])
        return self.head(self.standardise(extracted[..., :-1]), weights)

    def forward(self, raw: Tensor) -> EncoderOutput:
        summary, grid = self._run_trunk(raw)
        return self.encode(grid)._replace(features=summary)

    def _run_trunk(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summary, and the grid (batch, rows, columns, width + 1) with the attention, 0 to 1, last."""
        summary, grid, attention = self.trunk(raw[:, 0])
        attention = torch.ones_like(grid[:, :1]) if attention is None else attention
        grid = torch.cat([grid, attention.sqrt().mean(1, keepdim=True)], 1)  # the root softens each head's peak
        # Two 2x2 means make a centred 3x3 blur, which takes out the speckle of single patches.
        grid = F.avg_pool2d(F.avg_pool2d(F.pad(grid, (1, 1, 1, 1), mode="replicate"), 2, 1), 2, 1)
        attention = grid[:, -1:] / grid[:, -1:].amax((2, 3), keepdim=True)
        return summary, torch.cat([grid[:, :-1], attention], 1).permute(0, 2, 3, 1)


class _PretrainedSoundEncoder(Encoder):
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
