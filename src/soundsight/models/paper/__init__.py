"""The `paper` architecture: the five networks of "Objects that Sound" (Arandjelovic and Zisserman, 2018).

They are AVE-Net, AVOL-Net, L3-Net, and AVE-Net with multiple frames (AVE+MF) or with optical flow (AVE+OF). This file
chooses the trunks, heads and scorer of each.
"""

from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from soundsight.models.devices import full_precision
from soundsight.models.frontends import power_spectrogram
from soundsight.models.heads import Pooling
from soundsight.models.inputs import Inputs
from soundsight.models.network import EMBEDDING_SIZE, BaseArchitecture, Encoder, EncoderOutput, Scorer
from soundsight.models.paper import heads, trunks
from soundsight.models.paper.trunks import FlowMethod, optical_flow
from soundsight.models.spec import Spec, Transform

FRAMES = {"ave-mf": 25, "ave-of": 11}  # frames in a stack; the other networks take one
_POWER_FLOOR = 1e-7


class Spectrogram(Spec):
    """The settings of the log spectrogram, in samples. With the defaults, one second at 48 kHz gives 257x200."""

    fft: Transform = 512
    window: Transform = 480
    hop: PositiveInt = 240


class Paper(BaseArchitecture):
    """The settings of one of the paper's networks. The defaults are the paper's own."""

    kind: Literal["paper"]
    network: Literal["ave", "avol", "l3", "ave-mf", "ave-of"] = "ave"
    inputs: Inputs = Inputs(frame_rate=25, sample_rate=48000)
    spectrogram: Spectrogram = Spectrogram()
    width: PositiveInt = 64  # the first block's channels
    pooling: Pooling = Pooling(kind="max")  # how AVOL-Net's map becomes a score
    flow: FlowMethod = "tv-l1"  # how AVE+OF computes its optical flow
    as_large_as_ave: bool = False  # widens L3-Net's head to AVE-Net's count of parameters

    @model_validator(mode="after")
    def _takes_its_frames(self) -> Self:
        if self.inputs.frames != (frames := FRAMES.get(self.network, 1)):
            raise ValueError(f"{self.network} needs inputs.frames = {frames}")
        return self

    @property
    def shares_space(self) -> bool:
        """Whether picture and sound embeddings can be compared, which is so only for the AVE networks."""
        return self.network.startswith("ave")

    @property
    def locates(self) -> bool:
        """Whether the network can make heatmaps, which only AVOL-Net can."""
        return self.network == "avol"

    @property
    def channels(self) -> int:
        """The number of channels that a trunk puts out."""
        return 8 * self.width

    def picture_encoder(self) -> Encoder:
        """Build the picture trunk and head of the chosen network."""
        head = heads.CellHead(self.channels) if self.network == "avol" else self._pooled_head()
        if self.network == "ave-of":
            return _FlowEncoder(self, trunks.FlowTrunk(self.width, self.inputs.frames - 1), head)
        return _PaperEncoder(self, trunks.FrameTrunk(self.width, self.inputs.frames), head)

    def sound_encoder(self) -> Encoder:
        """Build the spectrogram trunk and the sound head of the chosen network."""
        return _SpectrogramEncoder(self, trunks.SpectrogramTrunk(self.width), self._pooled_head())

    def scorer(self) -> Scorer:
        """Build the scorer of the chosen network."""
        if self.network == "l3":
            ave_heads = 2 * EMBEDDING_SIZE * (self.channels + EMBEDDING_SIZE + 2)
            hidden = round(ave_heads / (2 * self.channels + 3)) if self.as_large_as_ave else EMBEDDING_SIZE
            return heads.ConcatScorer(self.channels, hidden)
        return heads.CalibratedMapScorer(self.pooling) if self.network == "avol" else heads.DistanceScorer()

    def _pooled_head(self) -> heads.PooledHead:
        return heads.PooledHead(None if self.network == "l3" else heads.two_layers(self.channels), self.shares_space)


class _PaperEncoder(Encoder):
    def __init__(self, spec: Paper, trunk: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.spec, self.trunk, self.head = spec, trunk, head

    def encode(self, extracted: Tensor) -> EncoderOutput:
        return self.head(self.trunk(extracted))

    def adapt(self, extracted: Tensor) -> None:
        if not self.head.unit_length:
            heads.start_standardised(self.head, lambda: self.train().encode(extracted))


class _FlowEncoder(_PaperEncoder):
    def extract(self, raw: Tensor) -> Tensor:
        return torch.cat([raw[:, raw.shape[1] // 2].float(), optical_flow(raw, self.spec.flow)], 1)


class _SpectrogramEncoder(_PaperEncoder):
    def extract(self, raw: Tensor) -> Tensor:
        with full_precision(raw):
            return (power_spectrogram(raw, **dict(self.spec.spectrogram)) + _POWER_FLOOR).log()
