"""The parts that every network has: a picture encoder, a sound encoder, and a scorer that compares their outputs."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from soundsight.errors import SoundsightError
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Spec
from soundsight.models.trunks.base import Trunk, TrunkSpec

EMBEDDING_SIZE = 128

Stack = tuple[int, ...]  # the numbers of some frames
Kept = dict[str, dict[Stack, Tensor]]  # what each stage of an encoder has computed from them


class EncoderOutput(NamedTuple):
    """What a picture encoder or a sound encoder returns for a batch."""

    embedding: Tensor  # (batch, 128)
    features: Tensor | None = None  # (batch, any): fixed features, which training does not change
    cells: Tensor | None = None  # (batch, rows, columns, 128): an embedding for each part of a picture

    def map(self, change: Callable[[Tensor], Tensor]) -> "EncoderOutput":
        """Return a copy with `change` applied to each tensor that is not None."""
        return EncoderOutput._make(None if part is None else change(part) for part in self)

    def take(self, rows: slice | list[int]) -> "EncoderOutput":
        """Return the given rows of the batch."""
        return self.map(lambda part: part[rows])


def weighted_mean(output: EncoderOutput, weights: Tensor) -> EncoderOutput:
    """Average a batch without cells into one row, which is as long as its rows are on average."""
    weights = F.normalize(weights.to(output.embedding) + 1e-12, p=1, dim=0, eps=0)[None]
    return output.map(lambda part: F.normalize(weights @ part) * (weights @ part.norm(dim=1)))


def average(examples: Sequence[EncoderOutput]) -> EncoderOutput:
    """Average several examples of one query, each one row, into one row without cells. All count alike."""
    return weighted_mean(join([example._replace(cells=None) for example in examples]), torch.ones(len(examples)))


def join(outputs: Sequence[EncoderOutput]) -> EncoderOutput:
    """Concatenate one or more encoder outputs along the batch axis."""
    return EncoderOutput._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*outputs, strict=True))


class Encoder(nn.Module):
    """The base of the picture and sound encoders, which have a fixed stage, `extract`, and a learned one, `encode`.

    Raw pictures are uint8 (batch, frames, 3, height, width). Raw sounds are float32 (batch, samples).
    """

    def extract(self, raw: Tensor) -> Tensor:
        """Run the fixed stage on raw inputs. It has nothing to learn, so training may cache its result."""
        return raw

    @abstractmethod
    def encode(self, extracted: Tensor) -> EncoderOutput:
        """Run the learned stage on the result of `extract`."""

    def forward(self, raw: Tensor) -> EncoderOutput:
        """Run both stages on raw inputs."""
        return self.encode(self.extract(raw))

    def forward_at_end(self, raw: Tensor) -> EncoderOutput:
        """Encode the windows of sound that end at some steps. Features of one instant are taken at the window's end."""
        return self(raw)

    def forward_overlapping(self, frames: Mapping[int, Tensor], stacks: Sequence[Stack], kept: Kept) -> EncoderOutput:
        """Encode stacks that share frames, as those of successive steps do. The output need not have cells.

        Args:
            frames: Raw (3, height, width) frames, by their numbers.
            stacks: The numbers of each stack's frames. They never go back from one stack or call to the next.
            kept: Where the encoder may keep work for the next call on the same recording. It is empty at first.
        """
        return self(
            torch.stack([frames[number] for stack in stacks for number in stack]).unflatten(0, (len(stacks), -1))
        )

    def adapt(self, extracted: Tensor) -> None:
        """Set normalisation statistics from a sample of extracted training footage, before the first step."""


class Scorer(nn.Module):
    """The base of the modules that compare every picture of a batch with every sound of another."""

    @abstractmethod
    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the scores (pictures, sounds), which are higher where a pair is likelier to correspond."""

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the maps (pictures, sounds, rows, columns), on the scale of the scores.

        Raises:
            NotImplementedError: If the network cannot locate.
        """
        raise NotImplementedError


class BaseArchitecture(Spec):
    """The settings from which a network is built. Each part is built alone, so a query loads only what it needs."""

    inputs: Inputs = Inputs()

    @property
    def shares_space(self) -> bool:
        """Whether picture and sound embeddings can be compared with each other."""
        return True

    @property
    def locates(self) -> bool:
        """Whether the network can make heatmaps."""
        return True

    @property
    def has_general_part(self) -> bool:
        """Whether the network pairs pictures with sounds before any training."""
        return False

    @property
    def tag_names(self) -> tuple[str, ...]:
        """The names of the tags that the general part takes to the picture, if there is one."""
        return ()

    @property
    def text_trunk(self) -> TrunkSpec | None:
        """The trunk whose text tower serves typed queries, if there is one."""
        return None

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

    def add_general_knowledge(self, network: "Network", device: torch.device) -> None:
        """Set the parts of a new `network` that follow from its trunks alone. Any work on them is done on `device`."""

    def fit_closed_form(self, network: "Network", batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Fit the parts of `network` that need no gradient steps, after `Encoder.adapt`.

        Each batch holds extracted pictures, the extracted sounds that go with them, and each pair's video number.
        """

    def set_learned_share(self, network: "Network", share: float, is_fitted: bool = True) -> None:
        """Set how much the learned parts of `network` count, from 0 to 1, if it has a general part beside them."""

    @abstractmethod
    def picture_encoder(self) -> Encoder:
        """Build an untrained picture encoder."""

    @abstractmethod
    def sound_encoder(self) -> Encoder:
        """Build an untrained sound encoder."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """Build an untrained scorer."""


class Network(nn.Module):
    """Both encoders and the scorer of an architecture in one module, as training needs them."""

    def __init__(self, architecture: BaseArchitecture) -> None:
        super().__init__()
        self.picture = architecture.picture_encoder()
        self.sound = architecture.sound_encoder()
        self.scorer = architecture.scorer()

    @property
    def trunks(self) -> list[Trunk]:
        """The frozen, published trunks within both encoders."""
        return [module for module in self.modules() if isinstance(module, Trunk)]

    def load_published_trunks(self, only_unstored: bool = False) -> None:
        """Load the trunks' published weights, or only those that a saved model does not hold."""
        for trunk in self.trunks:
            if not (only_unstored and trunk.is_stored):
                trunk.load_published()

    def learned_state(self) -> dict[str, Tensor]:
        """Return a copy, on the CPU, of the state dict without its frozen parameters."""
        frozen = {name for name, parameter in self.named_parameters() if not parameter.requires_grad}
        state = self.state_dict().items()
        return {name: value.to("cpu", copy=True).contiguous() for name, value in state if name not in frozen}
