"""The `compact` architecture: small convolutional networks that are trained from random weights."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from soundsight.models.devices import convolution_layout
from soundsight.models.frontends import LogMel, band_statistics, count_modulations, modulations, standardise_pixels
from soundsight.models.heads import PictureHead, ProjectionArchitecture, SoundHead, Standardise
from soundsight.models.network import Encoder, EncoderOutput
from soundsight.models.spec import Bands

Layers = tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...]  # each convolution's channels, kernel and stride

_AXES = 256  # how many principal components of the sound descriptors are kept as features


class Compact(ProjectionArchitecture):
    """The settings of a small picture network, and of a sound encoder that is built on fixed descriptors."""

    kind: Literal["compact"]
    picture_layers: Layers  # the convolutions of the picture encoder
    # The share of cells hidden in training. With none, one cell memorises each picture and the map is a dot.
    cell_dropout: float = Field(default=0.0, ge=0, lt=1)
    sound_layers: Layers = ()  # with none, the head sees the fixed descriptors alone
    bands: Bands = Field(default=80, ge=8)  # of the log-mel spectrogram

    def picture_encoder(self) -> Encoder:
        """Build the convolutional picture encoder, which looks at one frame."""
        return _CompactPictureEncoder(self)

    def sound_encoder(self) -> Encoder:
        """Build the sound encoder."""
        return _CompactSoundEncoder(self)


def with_norm_and_relu(convolution: nn.Conv2d | nn.Conv3d) -> list[nn.Module]:
    """Return `convolution`, followed by a batch norm of its output channels and a ReLU."""
    norm = nn.BatchNorm2d if isinstance(convolution, nn.Conv2d) else nn.BatchNorm3d
    return [convolution, norm(convolution.out_channels), nn.ReLU(inplace=True)]


def convolutions(channels: int, layers: Layers) -> nn.Sequential:
    """Build a 2-D convolution with batch norm and ReLU for each of `layers`. The first takes `channels` channels."""
    modules: list[nn.Module] = []
    for width, kernel, stride in layers:
        modules += with_norm_and_relu(nn.Conv2d(channels, width, kernel, stride, (kernel - 1) // 2, bias=False))
        channels = width
    return nn.Sequential(*modules)


class _CompactPictureEncoder(Encoder):
    def __init__(self, spec: Compact) -> None:
        super().__init__()
        self.trunk = convolutions(3, spec.picture_layers)
        self.cell_dropout = spec.cell_dropout
        self.head = PictureHead(spec.picture_layers[-1][0], spec.picture_head)

    def encode(self, extracted: Tensor) -> EncoderOutput:
        pixels = convolution_layout(standardise_pixels(extracted[:, 0]))
        grid = self.trunk(pixels)
        if self.training:
            shown = torch.rand(len(grid), *grid.shape[2:], 1, device=grid.device) >= self.cell_dropout
            return self.head(grid.permute(0, 2, 3, 1), shown)
        # Averaging with the mirror image reduces noise, and cancels any sideways bias of the map.
        return self.head((grid + self.trunk(pixels.flip(3)).flip(3)).permute(0, 2, 3, 1) / 2)


class _CompactSoundEncoder(Encoder):
    """Encodes a sound by fixed descriptors of its log-mel spectrogram, and optionally by convolutions too.

    The descriptors tell sounds apart from the first step, which gives the picture encoder something to learn from. On
    an hour of footage, learned convolutions add nothing to them.
    """

    def __init__(self, spec: Compact) -> None:
        super().__init__()
        self.bands, self.descriptors = spec.bands, 4 * spec.bands + count_modulations(spec.bands)
        self.log_mel = LogMel(spec.inputs.sample_rate, spec.bands, window=0.032, hop=0.016)
        self.standardise = Standardise(self.descriptors)
        # On the meta device, where a saved model is built, `eye` takes a second to import SymPy.
        self.principal_axes = nn.Buffer(torch.eye(self.descriptors, device="cpu")[:, :_AXES].clone())
        self.trunk = convolutions(1, spec.sound_layers)
        learned = spec.sound_layers[-1][0] if spec.sound_layers else 0
        self.head = SoundHead(self.descriptors + learned, spec.sound_head)

    def extract(self, raw: Tensor) -> Tensor:
        """Return (batch, values): the descriptors, followed by the log-mel if there are convolutions to read it."""
        log_mel = self.log_mel(raw)
        descriptors = torch.cat([band_statistics(log_mel), modulations(log_mel)], 1)
        return torch.cat([descriptors, log_mel.flatten(1)], 1) if self.trunk else descriptors

    def adapt(self, extracted: Tensor) -> None:
        descriptors = extracted[:, : self.descriptors]
        self.standardise.fit(descriptors)
        self.principal_axes.copy_(_whitening_axes(self.standardise(descriptors))[:, :_AXES])

    def encode(self, extracted: Tensor) -> EncoderOutput:
        features = descriptors = self.standardise(extracted[:, : self.descriptors])
        if self.trunk:
            log_mel = extracted[:, self.descriptors :].unflatten(1, (1, self.bands, -1))
            grid = self.trunk(convolution_layout(log_mel))
            features = torch.cat([descriptors, grid.amax(2).mean(2)], 1)
        return self.head(features)._replace(features=descriptors @ self.principal_axes)


def _whitening_axes(values: Tensor) -> Tensor:
    """Return the principal axes (channels, axes) of (samples, channels), largest first and partly whitened."""
    variances, axes = torch.linalg.eigh((values.T @ values / len(values)).cpu())
    return (axes * variances.clamp(min=1) ** -0.25).flip(1)
