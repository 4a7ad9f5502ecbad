"""Frozen, published networks that the `pretrained` recipe builds on. `base.py` describes their interface."""

from collections.abc import Sequence
from typing import TypeVar

from soundsight.models.inputs import Inputs
from soundsight.models.trunks.base import PictureTrunk, SoundTrunk, Trunk, TrunkSpec, read_config, reading
from soundsight.models.trunks.dinov2 import Dinov2
from soundsight.models.trunks.huggingface import AnyPictureModel, AnySoundModel
from soundsight.models.trunks.whisper import Whisper

AnyTrunk = TypeVar("AnyTrunk", bound=Trunk)

# The first class that reads a model's config runs it. The adapters over `transformers` read any, so they come last.
PICTURE_TRUNKS: list[type[PictureTrunk]] = [
    Dinov2,
    AnyPictureModel,
]
SOUND_TRUNKS: list[type[SoundTrunk]] = [
    Whisper,
    AnySoundModel,
]


def resolve(spec: TrunkSpec, classes: Sequence[type[Trunk]]) -> TrunkSpec:
    """Return `spec` with its `kind` and `config` read from its source, unless it has them already.

    Raises:
        SoundsightError: If the source cannot be read.
    """
    if spec.kind:
        return spec
    with reading(spec.source):
        config = read_config(spec.source)
        chosen = next(trunk for trunk in classes if trunk.reads(config))
        settings = chosen.Settings.model_validate(config).model_dump(mode="json")
    return spec.model_copy(update={"kind": chosen.kind, "config": settings})


def build(spec: TrunkSpec, classes: Sequence[type[AnyTrunk]], inputs: Inputs) -> AnyTrunk:
    """Return the frozen trunk that a resolved `spec` describes, not yet with its weights."""
    return {trunk.kind: trunk for trunk in classes}[str(spec.kind)](spec, inputs).requires_grad_(False)
