"""A model's two encoders as ordinary PyTorch modules, to build into other networks and to fine-tune."""

from typing import Self

import torch.nn.functional as F
from torch import Tensor, nn

from soundsight.errors import SoundsightError
from soundsight.models.inputs import Inputs
from soundsight.models.network import Encoder
from soundsight.models.trunks.base import Trunk


class _Embedder(nn.Module):
    """An encoder that gives the model's embeddings in either mode, and whose learned parameters take gradients."""

    def __init__(self, encoder: Encoder, inputs: Inputs) -> None:
        super().__init__()
        self.encoder, self.inputs = encoder.requires_grad_(), inputs
        for module in encoder.modules():
            if isinstance(module, Trunk):
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Set the mode of this module alone. In training mode an encoder would give only part of an embedding."""
        self.training = mode
        return self


class PictureEmbedder(_Embedder):
    """Turns pictures into embeddings. `Model.encoders` makes one."""

    def forward(self, pictures: Tensor) -> Tensor:
        """Turn RGB (batch, frames, 3, height, width), in uint8 or from 0 to 1, into unit vectors (batch, 128).

        Any size is resized to the model's. For a model that takes one frame, the axis of frames may be left out.
        """
        frames, size = self.inputs.frames, (self.inputs.picture_size,) * 2
        stacks = pictures[:, None] if pictures.ndim == 4 else pictures
        if stacks.ndim != 5 or stacks.shape[1:3] != (frames, 3):
            wanted = f"(batch, {frames}, 3, height, width)"
            raise SoundsightError(f"The pictures have the shape {tuple(pictures.shape)}. Give {wanted}.")
        stacks = stacks.float() * 255 if stacks.is_floating_point() else stacks
        if stacks.shape[3:] != size:
            resized = F.interpolate(stacks.flatten(0, 1).float(), size, mode="bilinear", antialias=True)
            stacks = resized.unflatten(0, (-1, frames))
        return F.normalize(self.encoder(stacks).embedding.float())


class SoundEmbedder(_Embedder):
    """Turns windows of sound into embeddings. `Model.encoders` makes one."""

    def forward(self, sounds: Tensor) -> Tensor:
        """Turn mono (batch, `inputs.window_samples`), at `inputs.sample_rate`, into unit vectors (batch, 128)."""
        if sounds.shape[1:] != (self.inputs.window_samples,):
            wanted = f"(batch, {self.inputs.window_samples}), at {self.inputs.sample_rate} Hz"
            raise SoundsightError(f"The sounds have the shape {tuple(sounds.shape)}. Give {wanted}.")
        return F.normalize(self.encoder(sounds.float()).embedding.float())
