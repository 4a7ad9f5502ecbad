"""Writing and reading a model's folder.

The folder holds the weights in `model.safetensors`, the `Card` in `model.json`, and a README.md. None of these can hold
code, so it is safe to open a model from a stranger. Large trunks are only named in the card, unless the model is
self-contained: then their files are under `trunks/`.

No file system replaces two files in one step. So a new card waits in `.saving/` while the weights are replaced, and
readers take it from there if it is the one that fits them. Wherever saving stops, one model is whole.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from soundsight import folders
from soundsight.data.fingerprint import ROW_BYTES, Hashes, HashTable, fingerprint
from soundsight.data.recording import Recording
from soundsight.data.video import Video
from soundsight.errors import SoundsightError, is_out_of_memory
from soundsight.models.card import Card
from soundsight.models.hub import checksum, fetch
from soundsight.models.readme import write_readme
from soundsight.models.trunks.base import COPIES, Trunk, specs_of

FORMAT_VERSION = 2
WEIGHTS, HEADER = "model.safetensors", "model.json"
GRAPHS = {part: f"{part}.onnx" for part in ("picture", "sound", "match")}  # the ONNX files that `export` adds
_SAVING = ".saving"
_FINGERPRINTS, _FINGERPRINT_FOLDS = "trained_on.fingerprints", "trained_on.fingerprint_folds"
_SIZES, _SIZE_FOLDS = "trained_on.sizes", "trained_on.folds"  # all that format version 1 knew of its training files

Part = TypeVar("Part", bound=nn.Module)
AnyArchitecture = TypeVar("AnyArchitecture", bound=BaseModel)


def unstored_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the weights within `module` that a saved model leaves out, because they come from a trunk's source."""
    trunks = {name: one for name, one in module.named_modules() if isinstance(one, Trunk) and not one.is_stored}
    return {key: value for name, one in trunks.items() for key, value in one.state_dict(prefix=f"{name}.").items()}


def locate_trunks(architecture: AnyArchitecture, folder: Path) -> AnyArchitecture:
    """Return `architecture` with each trunk read from its copy in the model's `folder`, where there is one.

    The copies' paths are left out of `model_dump`, so a model that is saved from the result names the true sources.
    """
    specs = specs_of(architecture)
    if (folder / _SAVING).exists():  # the copies of the model before may still be there
        stale = {path.parent.name for path in _stale_trunk_files(folder, architecture)}
        specs = {field: spec for field, spec in specs.items() if field not in stale}
    located = {field: spec.with_copy(folder / COPIES / field) for field, spec in specs.items()}
    return architecture.model_copy(update=located)


def copy_trunks(folder: Path) -> None:
    """Make the model in `folder` self-contained, by copying in the files of the trunks that it only names.

    Raises:
        SoundsightError: If a file cannot be had, or has the wrong checksum.
    """
    card = read_card(folder)
    _delete_stale_trunks(folder, card)
    for field, spec in specs_of(card.architecture).items():
        for name in spec.checksums:
            if not (target := folder / COPIES / field / name).is_file():
                _copy_file(spec.file(name), target)  # not a link, which would change along with the source
    write_readme(folder, card)


def _stale_trunk_files(folder: Path, architecture: BaseModel) -> Iterator[Path]:
    """Yield each file of a trunk's copy in `folder` that is not one that `architecture` names."""
    specs = specs_of(architecture)
    for path in filter(Path.is_file, list((folder / COPIES).glob("*_trunk/*"))):
        wanted = specs[path.parent.name].checksums if path.parent.name in specs else {}
        if path.name not in wanted or checksum(path) != wanted[path.name]:
            yield path


def _delete_stale_trunks(folder: Path, card: Card) -> None:
    for path in _stale_trunk_files(folder, card.architecture):
        folders.delete(path)
    for copy in list((folder / COPIES).glob("*_trunk/")):
        with suppress(OSError):  # unless they are empty
            copy.rmdir()
            copy.parent.rmdir()


def _copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with folders.atomic(target) as partial:
        shutil.copyfile(source, partial)


def save_model(folder: Path, card: Card, tensors: dict[str, Tensor]) -> None:
    """Write a model's weights, card and README to `folder`, and delete what only an older model there needed.

    The saved card gets a new fingerprint, which is a digest of `tensors` and the architecture.
    """
    weights = save({name: value.cpu().contiguous() for name, value in tensors.items()})
    fingerprint = hashlib.sha256(weights)
    fingerprint.update(card.architecture.model_dump_json().encode())
    card = card.model_copy(update={"fingerprint": fingerprint.hexdigest()})
    with _replacing_model(folder, FORMAT_VERSION, card.model_dump(mode="json")) as partial:
        partial.write_bytes(weights)
        folders.flush(partial)  # a full disk may show only now, and must not cost the ONNX files
        for name in GRAPHS.values():  # these hold the old weights, and must not outlive them
            folders.delete(folder / name)


@contextmanager
def _replacing_model(folder: Path, version: int, header: dict[str, Any]) -> Iterator[Path]:
    """Yield a temporary path for the weights of the model with this `header`, and then put that model in `folder`."""
    finish_saving(folder)
    (folder / _SAVING).mkdir(exist_ok=True)
    folders.write_header(folder / _SAVING, "model", version, header)
    with folders.atomic(folder / WEIGHTS) as partial:
        yield partial
    _install_waiting_card(folder)


def finish_saving(folder: Path) -> None:
    """Complete or undo a save to `folder` that was cut short, if there was one. The caller must hold its lock."""
    if _waiting_header(folder):
        _install_waiting_card(folder)
    shutil.rmtree(folder / _SAVING, ignore_errors=True)


def _install_waiting_card(folder: Path) -> None:
    card = read_card(folder / _SAVING)
    _delete_stale_trunks(folder, card)
    write_readme(folder, card)
    folders.replace(folder / _SAVING / HEADER, folder / HEADER)
    shutil.rmtree(folder / _SAVING, ignore_errors=True)


def _waiting_header(folder: Path) -> dict[str, Any] | None:
    """Return the header of a model that is being saved to `folder`, if its weights are in place already."""
    with suppress(SoundsightError, FileNotFoundError):
        if _fits(header := folders.read_header(folder / _SAVING, "model", FORMAT_VERSION), folder / WEIGHTS):
            return header
    return None


def _read_header(folder: Path) -> dict[str, Any]:
    waiting = folders.has_header(folder, "model") and _waiting_header(folder)
    return waiting or folders.read_header(folder, "model", FORMAT_VERSION)


def pack_folds(
    folds: dict[bytes, int], heads: list[dict[str, Tensor]], earlier: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Return the tensors that record which videos a model trained on, along with its cross-validation heads.

    Args:
        folds: The fold of each training video, by rows of its `fingerprint`.
        heads: For each fold, the weights that were fitted without it.
        earlier: The tensors of the model that training started from, or an empty dict. Its other videos go in fold 0.
    """
    before = TrainedOn(earlier).rows
    rows = _as_rows(folds)
    repeated = HashTable(rows).matches(before)[:, 0]
    folds = dict.fromkeys(map(bytes, np.delete(before, repeated, axis=0)), 0) | folds
    in_order = sorted(folds)  # which hides the order of the videos, and which rows belong together
    sizes = earlier.get(_SIZES, torch.empty(0, dtype=torch.int64))
    tensors = {
        _FINGERPRINTS: torch.tensor(_as_rows(in_order)),
        _FINGERPRINT_FOLDS: torch.tensor([folds[row] for row in in_order]).byte(),
        _SIZES: sizes,
        _SIZE_FOLDS: torch.zeros_like(sizes).byte(),
    }
    return tensors | {f"fold{fold}.{name}": value for fold, head in enumerate(heads) for name, value in head.items()}


def _as_rows(rows: Iterable[bytes]) -> Hashes:
    return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, ROW_BYTES)


class TrainedOn:
    """What a model's `tensors` record of the videos that it trained on.

    Attributes:
        rows: Some rows of each video's `fingerprint`.
        sizes: The fold of each file by its size in bytes, if the model or its start is of format version 1.
    """

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.rows = tensors[_FINGERPRINTS].numpy() if _FINGERPRINTS in tensors else _as_rows([])
        self._tensors, self._table = tensors, HashTable(self.rows)
        self.sizes: dict[int, int] = {}
        if _SIZES in tensors:
            self.sizes = dict(zip(tensors[_SIZES].tolist(), tensors[_SIZE_FOLDS].tolist(), strict=True))

    def fold_of(self, video: Video, recording: Recording) -> int | None:
        """Return the fold of a video, or None if the model trained on no part of it."""
        fold = self.fold_of_fingerprint(fingerprint(recording)) if len(self.rows) and video.trainable else None
        return self.sizes.get(video.size) if fold is None else fold

    def fold_of_fingerprint(self, rows: Hashes) -> int | None:
        """Return the fold that most of a fingerprint's `rows` are in, or None if the model knows none of them."""
        found = self._table.matches(rows)[:, 1]
        return int(np.bincount(self._tensors[_FINGERPRINT_FOLDS].numpy()[found]).argmax()) if len(found) else None


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names begin with `prefix` and a dot, with that beginning removed."""
    return {name.removeprefix(f"{prefix}."): value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def copy_model(source: Path, target: Path) -> None:
    """Copy a model from the folder `source` to `target`, and write a README for it there.

    A self-contained model stays so. Its trunks are hard-linked where the file system allows, and so take no more room.
    """
    card = read_card(source)
    target.mkdir(exist_ok=True)
    finish_saving(target)
    _delete_stale_trunks(target, card)
    for field, spec in specs_of(locate_trunks(card.architecture, source)).items():
        for name in spec.checksums if spec.local_copy else ():
            if not (path := target / COPIES / field / name).is_file():
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    path.hardlink_to(spec.file(name).resolve())
                except OSError:
                    _copy_file(spec.file(name), path)
    header = _read_header(source)
    with _replacing_model(target, header.pop("format_version"), header) as partial:
        shutil.copyfile(source / WEIGHTS, partial)


def fetch_model(hub_id: str) -> Path:
    """Download a model from Hugging Face unless it is cached, and return its folder in the cache.

    Raises:
        SoundsightError: If it cannot be downloaded, or its weights do not match its fingerprint.
    """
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
    """Read a model's `model.json`, in the current format or an older one.

    Raises:
        SoundsightError: If it is missing, damaged or of a newer format.
    """
    header = _read_header(folder)
    try:
        if header.pop("format_version") == 1 and header["architecture"]["kind"] == "pretrained":
            _describe_trunks_of_version_1(header["architecture"])
        return Card.model_validate(header)
    except (ValidationError, KeyError, TypeError) as error:
        raise folders.damaged(folder / HEADER, "model", error) from None


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Return a model's tensors under the current format's names."""
    # They are copied into memory, since Windows could not replace the file for as long as it was mapped.
    weights = {name: value.clone() for name, value in mmap_tensors(folder / WEIGHTS, "model").items()}
    if "sound.trunk.positions" in weights and "sound.log_mel.filters" in weights:  # Whisper, in version 1
        weights["sound.trunk.log_mel.filters"] = weights.pop("sound.log_mel.filters")
    return weights


def _describe_trunks_of_version_1(architecture: dict[str, Any]) -> None:
    """Upgrade the trunks' settings in place. Format version 1 had only DINOv2 and Whisper, with sizes but no config."""
    picture, sound = architecture["picture_trunk"], architecture["sound_trunk"]
    sizes = {"hidden_size": picture["width"], "num_attention_heads": picture["heads"]}
    picture |= {"kind": "dinov2", "config": sizes | {"num_hidden_layers": picture["layers"]}}
    sizes = {"d_model": sound["width"], "encoder_attention_heads": sound["heads"]}
    sound |= {"kind": "whisper", "config": sizes | {"encoder_ffn_dim": 4 * sound["width"]}}


def is_intact(folder: Path) -> bool:
    """Return whether the weights and the architecture in `folder` match the fingerprint in its `model.json`."""
    return _fits(_read_header(folder), folder / WEIGHTS)


def _fits(header: dict[str, Any], weights: Path) -> bool:
    with weights.open("rb") as file:
        fingerprint = hashlib.file_digest(file, "sha256")
    fingerprint.update(to_json(header.get("architecture")))  # as it was saved, without the settings added since
    return fingerprint.hexdigest() == header.get("fingerprint")


def require_intact(folder: Path) -> None:
    """Raise `SoundsightError` unless the model in `folder` matches its fingerprint."""
    if not is_intact(folder):
        raise _mismatch_error(folder)


def mmap_tensors(path: Path, kind: folders.Kind) -> dict[str, Tensor]:
    """Memory-map a safetensors file, so that only the tensors that are used are read.

    Raises:
        SoundsightError: If the file is missing or damaged. The message says that it belongs to a `kind` of folder.
    """
    try:
        return load_file(path)
    except (OSError, SafetensorError, RuntimeError) as error:  # torch raises the last if the file vanishes
        if is_out_of_memory(error):
            raise
        raise folders.damaged(path, kind, error) from None


def build_part(build: Callable[[], Part], name: str, weights: dict[str, Tensor], folder: Path) -> Part:
    """Build an encoder or the scorer with its saved weights, frozen and in evaluation mode.

    Args:
        build: Makes the module.
        name: The prefix of its tensors' names: "picture", "sound" or "scorer".
        weights: All of the model's tensors.
        folder: The model's folder, to name in an error.

    Raises:
        SoundsightError: If the weights do not fit the module, or a trunk that the model names cannot be had.
    """
    try:
        with torch.device("meta"):  # drawing random weights would take longer than the rest of a query
            part = build()
        for trunk in part.modules():
            if isinstance(trunk, Trunk) and not trunk.is_stored:
                trunk.load_published()
        part.load_state_dict(under(name, weights) | unstored_weights(part), assign=True)
    except (RuntimeError, TypeError, KeyError, ValidationError):  # `model.json` describes no network of these weights
        raise _mismatch_error(folder) from None
    return part.requires_grad_(False).eval()


def _mismatch_error(folder: Path) -> Exception:
    return folders.damaged(folder / WEIGHTS, "model", f"it does not fit {HEADER}")
