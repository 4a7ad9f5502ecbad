"""The interface of a trunk: a frozen network that someone else has trained and published."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import BaseModel, Field, model_validator
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from soundsight.errors import SoundsightError, is_out_of_memory
from soundsight.models import hub
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Depth, Spec

Config = dict[str, Any]
Weights = dict[str, Tensor]
_Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # it becomes part of a path, so it must not lead elsewhere

WEIGHTS_FILE = "model.safetensors"
COPIES = "trunks"  # the folder in which a self-contained model keeps the files of the trunks that it names
SINGLE_FILE = "file"  # the `model_type` that `read_config` gives a source that is neither a folder nor on the hub
_CPU_BATCH_SIZE = 4  # the memory of a larger batch is given back to the system and paged in again at each layer


class TrunkSpec(Spec):
    """Which trunk a model uses. A recipe gives `source`, and `trunks.resolve` reads the rest from there."""

    source: str  # a Hugging Face id, a folder, or YAMNet's file
    revision: _Name | None = None  # of a Hugging Face id; `resolve` makes it a commit
    layers: Depth | None = None  # use only the first so many; for DINOv2 and Whisper
    kind: str | None = None  # the `Trunk.kind` of the class that runs it
    config: Config = Field(default_factory=dict)  # that class's `Trunk.Settings`
    # The SHA-256 of each file that the trunk needs, if a saved model names it. Empty if the model holds its weights.
    checksums: dict[_Name, str] = Field(default_factory=dict)
    local_copy: Path | None = Field(default=None, exclude=True)  # a folder that stands in for `source`; never saved

    @model_validator(mode="before")
    @classmethod
    def _without_sizes(cls, given: Any) -> Any:
        """Drop `width` and `heads`. Older recipes state them, but the published config's values are the ones used."""
        return {key: given[key] for key in given if key not in ("width", "heads")} if isinstance(given, dict) else given

    def file(self, name: str) -> Path:
        """Return the path of one of the trunk's files, and download it first if need be.

        Raises:
            SoundsightError: If it cannot be had, or its checksum is not the one that this spec gives.
        """
        source = str(self.local_copy or self.source)
        with reading(source):
            path = hub.fetch(source, name, self.revision)
            if name not in self.checksums or hub.checksum(path) == self.checksums[name]:
                return path
        remedy = "Put the original back, or train again."
        if hub.is_remote(source):
            remedy = f"Run: hf download {source} {name} --revision {self.revision} --force-download"
        raise SoundsightError(f"{path} is not the file that the model was made with: its checksum differs. {remedy}")

    def with_copy(self, folder: Path) -> "TrunkSpec":
        """Return a spec that reads its files from `folder` if they are all there, and otherwise this one."""
        is_whole = self.checksums and all((folder / name).is_file() for name in self.checksums)
        return self.model_copy(update={"local_copy": folder.absolute()}) if is_whole else self


def specs_of(architecture: BaseModel) -> dict[str, TrunkSpec]:
    """Return the specs of an architecture's trunks, by the names of their fields."""
    return {field: value for field, value in architecture if isinstance(value, TrunkSpec)}


class PictureFeatures(NamedTuple):
    """What a picture trunk makes of a batch."""

    summary: Tensor  # (batch, width): the whole picture
    grid: Tensor  # (batch, width, rows, columns): each part of it
    attention: Tensor | None = None  # (batch, heads, rows, columns): where the summary looks


class SoundFeatures(NamedTuple):
    """What a sound trunk makes of a batch of windows."""

    features: Tensor  # (batch, width); the last `summary_width` of them serve to compare one sound with another
    tags: Tensor | None = None  # (batch, tags): the probability of each of the trunk's `tag_names`


class Trunk(nn.Module):
    """The base of all trunks. To add one, subclass `PictureTrunk` or `SoundTrunk`, and list it in `trunks`.

    A trunk is built from its spec alone, without weights. These then come from a saved model or from `load_published`.
    """

    kind: ClassVar[str]  # its name in model.json
    Settings: ClassVar[type[BaseModel]]  # the fields of the published config that are kept in the spec
    files: ClassVar[tuple[str, ...]] = (WEIGHTS_FILE,)  # what it reads from its source once it is resolved
    prefix: ClassVar[str] = ""  # of the published tensors that `convert` is given, without it
    is_exportable: ClassVar[bool] = True  # to ONNX

    width: int

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__()
        self.spec = spec

    @property
    def is_stored(self) -> bool:
        """Whether a saved model holds the weights. If not, they come from `load_published`."""
        return not self.spec.checksums

    @classmethod
    @abstractmethod
    def reads(cls, config: Config) -> bool:
        """Return whether this class can run the model that has this config.json."""

    @classmethod
    def check(cls, source: str) -> None:
        """Raise `SoundsightError` if `source` is of no use, in a way that its config does not show."""

    @classmethod
    def is_referenced(cls, source: str) -> bool:
        """Return whether a new model should only name the trunk at `source`, and leave its weights there."""
        return False

    def convert(self, published: Weights) -> Weights:
        """Return the tensors of the published model.safetensors under this module's own names."""
        raise NotImplementedError

    def load_published(self) -> None:
        """Load the weights from the source, and download them first if need be.

        Raises:
            SoundsightError: If they cannot be had, or do not fit the config.
        """
        with reading(self.spec.source):
            weights = self.convert(read_tensors(self.spec.file(WEIGHTS_FILE), self.prefix))
            # Weights that are never saved can stay memory-mapped, and so be shared between processes.
            self.load_state_dict(self.state_dict() | weights, assign=not self.is_stored)


class PictureTrunk(Trunk):
    """Turns uint8 (batch, 3, height, width) into `PictureFeatures`. Its `Settings` have a `picture_size`."""

    has_text: ClassVar[bool] = False  # whether it has a text tower

    @classmethod
    def load_text_tower(cls, spec: TrunkSpec) -> nn.Module:
        """Return a frozen module that turns N strings into float32 (N, width), to compare with summaries by cosine.

        Raises:
            SoundsightError: If the trunk has no text tower, or its files cannot be had.
        """
        raise SoundsightError(f"The trunk {spec.source} does not read text. Use a SigLIP as --picture-model.")


class SoundTrunk(Trunk):
    """Turns float32 (batch, samples), at any level and at `inputs.sample_rate`, into `SoundFeatures`."""

    summary_width: int

    @classmethod
    def tag_names(cls, spec: TrunkSpec) -> tuple[str, ...]:
        """Return the name of each column of `SoundFeatures.tags`. There are none unless the trunk is a classifier."""
        return ()


def in_small_batches(encode: Callable[[Tensor], PictureFeatures], pixels: Tensor) -> PictureFeatures:
    """Return `encode(pixels)`, computed for a few pictures at a time on a CPU, where that is quicker."""
    if not pixels.is_cpu or torch.compiler.is_exporting():
        return encode(pixels)
    fields = zip(*map(encode, pixels.split(_CPU_BATCH_SIZE)), strict=True)
    return PictureFeatures._make(None if parts[0] is None else torch.cat(parts) for parts in fields)


def read_tensors(path: Path, prefix: str = "", skip: str = "") -> Weights:
    """Return the tensors of a safetensors file whose names begin with `prefix`, without it, and all but `skip`.

    They are float32, and memory-mapped if they are so in the file.
    """
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(prefix) and name != skip]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name).float() for name in names}


def read_config(source: str, revision: str | None = None) -> Config:
    """Return the config.json of a folder or Hugging Face id, on top of its preprocessor_config.json."""
    if not (hub.is_remote(source) or Path(source).is_dir()):
        return {"model_type": SINGLE_FILE}
    is_bare = Path(source).is_dir() and not Path(source, "preprocessor_config.json").exists()
    names = ["config.json"] if is_bare else ["preprocessor_config.json", "config.json"]
    tables = [json.loads(hub.fetch(source, name, revision).read_bytes()) for name in names]
    config = {key: value for table in tables for key, value in table.items()}
    # The picture that the network sees is the crop, where there is one. Either may be a number, or a table of sides.
    size = config.get("crop_size") or config.get("size") or 224
    return config | {"picture_size": min(filter(None, size.values())) if isinstance(size, dict) else size}


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn a failure to fetch or understand the files of a trunk into a `SoundsightError` that names it."""
    try:
        yield
    except (OSError, SafetensorError, LookupError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, OSError) and hub.is_remote(source):
            raise SoundsightError(
                f"Cannot download the pretrained trunk {source} ({cause}).\n"
                "Check the name and the connection to huggingface.co. To work offline, bring a model that was exported "
                "with --self-contained, or train with --recipe scratch, which downloads nothing."
            ) from None
        if not (hub.is_remote(source) or Path(source).exists()):
            remedy = "Give a Hugging Face id or a folder. If a model names this trunk, put it back there."
            raise SoundsightError(f"The trunk {source} does not exist. {remedy}") from None
        remedy = "Give a model for this modality that `transformers` has saved, with its weights as safetensors."
        raise SoundsightError(f"{source} cannot be used as a trunk ({cause}). {remedy}") from None
