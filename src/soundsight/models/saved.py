"""A model on disk: `model.safetensors` and `model.json`, neither of which can hold code, and a README.md."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from pydantic_core import to_json
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from soundsight import folders
from soundsight.errors import SoundsightError, is_out_of_memory
from soundsight.models.card import Card
from soundsight.models.hub import fetch
from soundsight.models.readme import write_readme
from soundsight.models.trunks.base import Trunk

FORMAT_VERSION = 2
WEIGHTS, HEADER = "model.safetensors", "model.json"
GRAPHS = {part: f"{part}.onnx" for part in ("picture", "sound", "match")}  # which `export` adds
_SIZES, _FOLDS = "trained_on.sizes", "trained_on.folds"

Part = TypeVar("Part", bound=nn.Module)


def unstored_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the weights within `module` that a saved model leaves out, because they come from a trunk's source."""
    trunks = {name: one for name, one in module.named_modules() if isinstance(one, Trunk) and not one.is_stored}
    return {key: value for name, one in trunks.items() for key, value in one.state_dict(prefix=f"{name}.").items()}


def save_model(folder: Path, card: Card, tensors: dict[str, Tensor]) -> None:
    weights = save({name: value.cpu().contiguous() for name, value in tensors.items()})
    fingerprint = hashlib.sha256(weights)
    fingerprint.update(card.architecture.model_dump_json().encode())
    card = card.model_copy(update={"fingerprint": fingerprint.hexdigest()})
    with folders.atomic(folder / WEIGHTS) as partial:
        partial.write_bytes(weights)
        folders.flush(partial)  # a full disk may show only now, and must not cost the model that is there
        (folder / HEADER).unlink(missing_ok=True)  # an old header must never describe new weights
        for graph in GRAPHS.values():
            (folder / graph).unlink(missing_ok=True)
    write_readme(folder, card)
    folders.write_header(folder, "model", FORMAT_VERSION, card.model_dump(mode="json"))


def pack_folds(folds: dict[int, int], heads: list[dict[str, Tensor]], earlier: dict[str, Tensor]) -> dict[str, Tensor]:
    """Which files a model has trained on, by size, and the spare heads. `earlier` is a model that it started from."""
    folds = dict.fromkeys(earlier[_SIZES].tolist() if earlier else [], 0) | folds
    sizes = sorted(folds)
    tensors = {_SIZES: torch.tensor(sizes, dtype=torch.int64), _FOLDS: torch.tensor([folds[s] for s in sizes]).byte()}
    return tensors | {f"fold{number}.{name}": value for number, own in enumerate(heads) for name, value in own.items()}


def fold_of(size: int, tensors: dict[str, Tensor]) -> int | None:
    """The fold of a file that the model trained on, and None for any other."""
    sizes = tensors[_SIZES]
    place = int(torch.searchsorted(sizes, size))
    return int(tensors[_FOLDS][place]) if place < len(sizes) and sizes[place] == size else None


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}."): value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def copy_model(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    (target / HEADER).unlink(missing_ok=True)
    write_readme(target, read_card(source))
    for name in (WEIGHTS, HEADER):
        with folders.atomic(target / name) as partial:
            shutil.copyfile(source / name, partial)


def fetch_model(hub_id: str) -> Path:
    """The model's folder in Hugging Face's cache."""
    try:
        fetch(hub_id, HEADER)  # first, so that the weights of some other kind of model are not downloaded
        folder = fetch(hub_id, WEIGHTS).parent
        fetch(hub_id, HEADER)  # again, as the weights may be of a later revision than a cached header
    except OSError as error:
        problem = f"{hub_id} is neither a folder nor a model that Hugging Face could give ({error})."
        raise SoundsightError(f"{problem} Check the name and the connection.") from None
    if not is_intact(folder):
        remedy = f"Upload both files again, or run: hf download {hub_id} --force-download"
        raise SoundsightError(f"The weights of {hub_id} are not those that its {HEADER} names. {remedy}")
    return folder


def read_card(folder: Path) -> Card:
    header = folders.read_header(folder, "model", FORMAT_VERSION)
    try:
        if header.pop("format_version") == 1 and header["architecture"]["kind"] == "pretrained":
            _describe_trunks_of_version_1(header["architecture"])
        return Card.model_validate(header)
    except (ValidationError, KeyError, TypeError) as error:
        raise folders.damaged(folder / HEADER, "model", error) from None


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Return a model's tensors, memory-mapped and under today's names."""
    weights = map_tensors(folder / WEIGHTS, "model")
    if "sound.trunk.positions" in weights and "sound.log_mel.filters" in weights:  # Whisper, in version 1
        weights["sound.trunk.log_mel.filters"] = weights.pop("sound.log_mel.filters")
    return weights


def _describe_trunks_of_version_1(architecture: dict[str, Any]) -> None:
    """Version 1 had only DINOv2 and Whisper, and stated their sizes beside their sources."""
    picture, sound = architecture["picture_trunk"], architecture["sound_trunk"]
    sizes = {"hidden_size": picture["width"], "num_attention_heads": picture["heads"]}
    picture |= {"kind": "dinov2", "config": sizes | {"num_hidden_layers": picture["layers"]}}
    sizes = {"d_model": sound["width"], "encoder_attention_heads": sound["heads"]}
    sound |= {"kind": "whisper", "config": sizes | {"encoder_ffn_dim": 4 * sound["width"]}}


def is_intact(folder: Path) -> bool:
    """Whether the weights are those that `model.json` names."""
    header = folders.read_header(folder, "model", FORMAT_VERSION)
    with (folder / WEIGHTS).open("rb") as file:
        fingerprint = hashlib.file_digest(file, "sha256")
    fingerprint.update(to_json(header.get("architecture")))  # as it was saved, without the settings added since
    return fingerprint.hexdigest() == header.get("fingerprint")


def require_intact(folder: Path) -> None:
    if not is_intact(folder):
        raise _misfit(folder)


def map_tensors(path: Path, kind: folders.Kind) -> dict[str, Tensor]:
    """The tensors of a safetensors file, memory-mapped: only what is used is read."""
    try:
        return load_file(path)
    except (OSError, SafetensorError, RuntimeError) as error:  # the last is torch's, if the file goes meanwhile
        if is_out_of_memory(error):
            raise
        raise folders.damaged(path, kind, error) from None


def build_part(build: Callable[[], Part], name: str, weights: dict[str, Tensor], folder: Path) -> Part:
    """The picture side, sound side or scorer, holding its saved weights."""
    try:
        with torch.device("meta"):  # takes no memory, and random weights would take longer than the rest of a query
            part = build()
        part.load_state_dict(under(name, weights) | unstored_weights(part), assign=True)
    except (RuntimeError, TypeError, KeyError, ValidationError):  # `model.json` describes no network of these weights
        raise _misfit(folder) from None
    return part.requires_grad_(False).eval()


def _misfit(folder: Path) -> Exception:
    return folders.damaged(folder / WEIGHTS, "model", f"it does not fit {HEADER}")
