"""The interface of a trunk: a frozen network that someone else has trained and published."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, Field, model_validator
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from soundsight.errors import SoundsightError, is_out_of_memory
from soundsight.models.hub import fetch
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Depth, Spec

Config = dict[str, Any]
Weights = dict[str, Tensor]


class TrunkSpec(Spec):
    """Which trunk a model uses. A recipe gives `source`, and `trunks.resolve` reads the rest from there."""

    source: str  # a Hugging Face id or a folder
    layers: Depth | None = None  # use only the first so many; for DINOv2 and Whisper
    kind: str | None = None  # the `Trunk.kind` of the class that runs it
    config: Config = Field(default_factory=dict)  # that class's `Trunk.Settings`

    @model_validator(mode="before")
    @classmethod
    def _without_sizes(cls, given: Any) -> Any:
        """Drop `width` and `heads`. Older recipes state them, but the published config's values are the ones used."""
        return {key: given[key] for key in given if key not in ("width", "heads")} if isinstance(given, dict) else given


class PictureFeatures(NamedTuple):
    """What a picture trunk makes of a batch."""

    summary: Tensor  # (batch, width): the whole picture
    grid: Tensor  # (batch, width, rows, columns): each part of it
    attention: Tensor | None = None  # (batch, heads, rows, columns): where the summary looks


class SoundFeatures(NamedTuple):
    """What a sound trunk makes of a batch of windows."""

    features: Tensor  # (batch, width); the last `summary_width` of them serve to compare one sound with another
    tags: Tensor | None = None  # (batch, tags): the probability of each of `tag_names`


class Trunk(nn.Module):
    """The base of all trunks. To add one, subclass `PictureTrunk` or `SoundTrunk`, and list it in `trunks`.

    A trunk is built from its spec alone, without weights. These then come from a saved model or from `load_published`.
    """

    kind: ClassVar[str]  # its name in model.json
    Settings: ClassVar[type[BaseModel]]  # the fields of the published config that are kept in the spec
    is_stored: ClassVar[bool] = True  # whether a saved model holds the weights; if not, they come from the source
    is_exportable: ClassVar[bool] = True  # to ONNX

    width: int

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__()
        self.spec = spec

    @classmethod
    @abstractmethod
    def reads(cls, config: Config) -> bool:
        """Return whether this class can run the model that has this config.json."""

    def convert(self, published: Weights) -> Weights:
        """Return the tensors of the published model.safetensors under this module's own names."""
        raise NotImplementedError

    def load_published(self) -> None:
        """Load the weights from the source, and download them first if need be.

        Raises:
            SoundsightError: If they cannot be had, or do not fit the config.
        """
        with reading(self.spec.source), safe_open(fetch(self.spec.source, "model.safetensors"), "pt") as file:
            weights = self.convert({name: file.get_tensor(name).float() for name in file.keys()})  # noqa: SIM118
            self.load_state_dict(self.state_dict() | weights)


class PictureTrunk(Trunk):
    """Turns uint8 (batch, 3, height, width) into `PictureFeatures`. Its `Settings` have a `picture_size`."""


class SoundTrunk(Trunk):
    """Turns float32 (batch, samples), at any level and at `inputs.sample_rate`, into `SoundFeatures`."""

    summary_width: int
    tag_names: tuple[str, ...] = ()


def read_config(source: str) -> Config:
    """Return the config.json of a folder or Hugging Face id, on top of its preprocessor_config.json."""
    is_bare = Path(source).is_dir() and not Path(source, "preprocessor_config.json").exists()
    names = ["config.json"] if is_bare else ["preprocessor_config.json", "config.json"]
    config = {key: value for name in names for key, value in json.loads(fetch(source, name).read_bytes()).items()}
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
        if isinstance(error, OSError) and not Path(source).exists():
            raise SoundsightError(
                f"Cannot download the pretrained trunk {source} ({cause}).\n"
                "Check the name and the connection to huggingface.co, or use --recipe scratch, which downloads nothing."
            ) from None
        remedy = "Give a model for this modality that `transformers` has saved, with its weights as safetensors."
        raise SoundsightError(f"{source} cannot be used as a trunk ({cause}). {remedy}") from None
