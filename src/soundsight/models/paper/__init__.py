"""Which trunk, head and scorer make each of the five networks."""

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

FRAMES = {"ave-mf": 25, "ave-of": 11}  # the others take one
_POWER_FLOOR = 1e-7


class Spectrogram(Spec):
    """In samples. One second at 48 kHz gives 257x200."""

    fft: Transform = 512
    window: Transform = 480
    hop: PositiveInt = 240


class Paper(BaseArchitecture):
    kind: Literal["paper"]
    network: Literal["ave", "avol", "l3", "ave-mf", "ave-of"] = "ave"
    inputs: Inputs = Inputs(frame_rate=25, sample_rate=48000)
    spectrogram: Spectrogram = Spectrogram()
    width: PositiveInt = 64  # the first block's channels
    pooling: Pooling = Pooling(kind="max")  # of AVOL-Net's map
    flow: FlowMethod = "tv-l1"
    as_large_as_ave: bool = False  # widens L3-Net's head to AVE-Net's count of parameters

    @model_validator(mode="after")
    def _takes_its_frames(self) -> Self:
        if self.inputs.frames != (frames := FRAMES.get(self.network, 1)):
            raise ValueError(f"{self.network} needs inputs.frames = {frames}")
        return self

    @property
    def shares_space(self) -> bool:
        return self.network.startswith("ave")

    @property
    def locates(self) -> bool:
        return self.network == "avol"

    @property
    def channels(self) -> int:
        return 8 * self.width

    def picture_encoder(self) -> Encoder:
        head = heads.Cells(self.channels) if self.network == "avol" else self._pooled()
        if self.network == "ave-of":
            return _FlowEncoder(trunks.FlowTrunk(self.width, self.inputs.frames - 1), head, self.flow)
        return _Encoder((trunks.StackTrunk if self.network == "ave-mf" else trunks.FrameTrunk)(self.width), head)

    def sound_encoder(self) -> Encoder:
        return _SoundEncoder(trunks.SpectrogramTrunk(self.width), self._pooled(), self.spectrogram)

    def scorer(self) -> Scorer:
        if self.network == "l3":
            ave_heads = 2 * EMBEDDING_SIZE * (self.channels + EMBEDDING_SIZE + 2)
            hidden = round(ave_heads / (2 * self.channels + 3)) if self.as_large_as_ave else EMBEDDING_SIZE
            return heads.JoinedScorer(self.channels, hidden)
        return heads.CalibratedMapScorer(self.pooling) if self.network == "avol" else heads.DistanceScorer()

    def _pooled(self) -> heads.Pooled:
        return heads.Pooled(None if self.network == "l3" else heads.two_layers(self.channels), self.shares_space)


class _Encoder(Encoder):
    def __init__(self, trunk: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head

    def encode(self, extracted: Tensor) -> EncoderOutput:
        return self.head(self.trunk(extracted))

    def adapt(self, extracted: Tensor) -> None:
        if not self.head.unit_length:
            heads.start_standardised(self.head, lambda: self.train().encode(extracted))


class _FlowEncoder(_Encoder):
    def __init__(self, trunk: nn.Module, head: nn.Module, method: FlowMethod) -> None:
        super().__init__(trunk, head)
        self.method = method

    def extract(self, raw: Tensor) -> Tensor:
        return torch.cat([raw[:, raw.shape[1] // 2].float(), optical_flow(raw, self.method)], 1)


class _SoundEncoder(_Encoder):
    def __init__(self, trunk: nn.Module, head: nn.Module, spectrogram: Spectrogram) -> None:
        super().__init__(trunk, head)
        self.spectrogram = spectrogram

    def extract(self, raw: Tensor) -> Tensor:
        with full_precision(raw):
            return (power_spectrogram(raw, **dict(self.spectrogram)) + _POWER_FLOOR).log()
