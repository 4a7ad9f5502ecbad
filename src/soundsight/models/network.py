"""What every network is made of: a picture side, a sound side, and a scorer that compares them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from soundsight.errors import SoundsightError
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Spec
from soundsight.models.trunks.base import Trunk

EMBEDDING_SIZE = 128


class EncoderOutput(NamedTuple):
    """What one side makes of a batch."""

    embedding: Tensor  # (batch, 128)
    features: Tensor | None = None  # (batch, any): a frozen trunk's view, which owes nothing to training
    cells: Tensor | None = None  # (batch, rows, columns, 128): an embedding for each part of a picture

    def map(self, change: Callable[[Tensor], Tensor]) -> "EncoderOutput":
        return EncoderOutput._make(None if part is None else change(part) for part in self)

    def take(self, rows: slice | list[int]) -> "EncoderOutput":
        return self.map(lambda part: part[rows])


def join(codes: Sequence[EncoderOutput]) -> EncoderOutput:
    return EncoderOutput._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*codes, strict=True))


class Encoder(nn.Module):
    """Pictures are uint8 (batch, frames, 3, height, width); sounds are float32 (batch, samples)."""

    def extract(self, raw: Tensor) -> Tensor:
        """The part that has nothing to learn. Training computes it once and caches it."""
        return raw

    @abstractmethod
    def encode(self, extracted: Tensor) -> EncoderOutput:
        """The part that learns."""

    def forward(self, raw: Tensor) -> EncoderOutput:
        return self.encode(self.extract(raw))

    def adapt(self, extracted: Tensor) -> None:
        """Take the statistics of a sample of the training footage, before the first step."""


class Scorer(nn.Module):
    @abstractmethod
    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """(pictures, sounds): higher where a pair is likelier to correspond."""

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """(pictures, sounds, rows, columns), on the scale of the scores."""
        raise NotImplementedError


class BaseArchitecture(Spec):
    """The description from which a network is built. Each part is built alone, so a query loads only its own."""

    inputs: Inputs = Inputs()

    @property
    def shares_space(self) -> bool:
        """Whether picture and sound embeddings can be compared with each other."""
        return True

    @property
    def locates(self) -> bool:
        return True

    def with_trunks(self, picture_model: str | None = None, sound_model: str | None = None) -> Self:
        """Return this architecture ready to be built, with the sizes of its trunks read from their sources.

        Args:
            picture_model: A Hugging Face id or a folder to use in place of the recipe's picture trunk.
            sound_model: The same for its sound trunk.

        Raises:
            SoundsightError: If a source cannot be read, or one is given for a network that has no such trunks.
        """
        if picture_model or sound_model:
            remedy = "Leave --picture-model and --sound-model out, or use --recipe pretrained."
            raise SoundsightError(f"This recipe learns from random weights and uses no pretrained trunk. {remedy}")
        return self

    @abstractmethod
    def picture_encoder(self) -> Encoder: ...

    @abstractmethod
    def sound_encoder(self) -> Encoder: ...

    @abstractmethod
    def scorer(self) -> Scorer: ...


class Network(nn.Module):
    def __init__(self, architecture: BaseArchitecture) -> None:
        super().__init__()
        self.picture = architecture.picture_encoder()
        self.sound = architecture.sound_encoder()
        self.scorer = architecture.scorer()

    @property
    def trunks(self) -> list[Trunk]:
        """The frozen, published trunks within both encoders."""
        return [module for module in self.modules() if isinstance(module, Trunk)]

    def learned_state(self) -> dict[str, Tensor]:
        """A copy of the weights and statistics that training changes."""
        frozen = {name for name, parameter in self.named_parameters() if not parameter.requires_grad}
        state = self.state_dict().items()
        return {name: value.to("cpu", copy=True).contiguous() for name, value in state if name not in frozen}
