"""Frozen, published networks that the `pretrained` recipe builds on. `base.py` describes their interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from soundsight.models import hub
from soundsight.models.inputs import Inputs
from soundsight.models.trunks.base import PictureTrunk, SoundTrunk, Trunk, TrunkSpec, read_config, reading
from soundsight.models.trunks.dinov2 import Dinov2
from soundsight.models.trunks.huggingface import AnyPictureModel, AnySoundModel
from soundsight.models.trunks.siglip import Siglip
from soundsight.models.trunks.whisper import Whisper
from soundsight.models.trunks.yamnet import Yamnet

AnyTrunk = TypeVar("AnyTrunk", bound=Trunk)

# The first class that reads a model's config runs it. The adapters over `transformers` read any, so they come last.
PICTURE_TRUNKS: list[type[PictureTrunk]] = [
    Dinov2,
    Siglip,
    AnyPictureModel,
]
SOUND_TRUNKS: list[type[SoundTrunk]] = [
    Whisper,
    Yamnet,
    AnySoundModel,
]


def resolve(spec: TrunkSpec, classes: Sequence[type[Trunk]]) -> TrunkSpec:
    """Return `spec` with everything else read from its source, unless it has its `kind` already.

    If a model is to name the trunk and not hold it, all of its files are downloaded now, for their checksums.

    Raises:
        SoundsightError: If the source cannot be read.
    """
    if spec.kind:
        return spec
    source = spec.source.removeprefix("hf://")
    with reading(source):
        # In the cache, a file's folder is named for its commit.
        revision = hub.fetch(source, "config.json", spec.revision).parent.name if hub.is_remote(source) else None
        config = read_config(source, revision)
        chosen = next((trunk for trunk in classes if trunk.reads(config)), None)
        if chosen is None:
            raise ValueError("it is not a model's folder")
        chosen.check(source)
        settings = chosen.Settings.model_validate(config).model_dump(mode="json")
        update = {"source": source, "revision": revision, "kind": chosen.kind, "config": settings}
        if chosen.is_referenced(source):
            update["checksums"] = {name: hub.checksum(hub.fetch(source, name, revision)) for name in chosen.files}
            update["source"] = source if revision else str(Path(source).absolute())
    return spec.model_copy(update=update)


def build(spec: TrunkSpec, classes: Sequence[type[AnyTrunk]], inputs: Inputs) -> AnyTrunk:
    """Return the frozen trunk that a resolved `spec` describes. Its weights are zero until they are loaded."""
    with torch.device("meta"):  # drawing random weights would take seconds
        trunk = _class_of(spec, classes)(spec, inputs).requires_grad_(False)
    if not torch.empty(0).is_meta:  # unless the caller wants no memory at all
        shapes = {name: value.shape for name, value in trunk.state_dict().items() if value.is_meta}
        # NumPy's zeros take neither time nor memory until they are written.
        zeros = {name: torch.from_numpy(np.zeros(shape, np.float32)) for name, shape in shapes.items()}
        trunk.load_state_dict(zeros, strict=False, assign=True)
    return trunk


def has_text(spec: TrunkSpec) -> bool:
    """Return whether the picture trunk of a resolved `spec` has a text tower."""
    return _class_of(spec, PICTURE_TRUNKS).has_text


def load_text_tower(spec: TrunkSpec) -> nn.Module:
    """Load the text tower of a resolved picture `spec`, on the CPU. See `PictureTrunk.load_text_tower`."""
    return _class_of(spec, PICTURE_TRUNKS).load_text_tower(spec)


def tag_names(spec: TrunkSpec) -> tuple[str, ...]:
    """Return the names of the tags that the sound trunk of a resolved `spec` gives, without building it."""
    return _class_of(spec, SOUND_TRUNKS).tag_names(spec)


def _class_of(spec: TrunkSpec, classes: Sequence[type[AnyTrunk]]) -> type[AnyTrunk]:
    return {trunk.kind: trunk for trunk in classes}[str(spec.kind)]
