"""Whether ONNX Runtime gives what torch gives, on made-up pictures and sounds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from soundsight.app import scenes
from soundsight.media import SAMPLE_RATE, to_mono
from soundsight.media.types import Pixels, Samples
from soundsight.models.model import Model
from soundsight.models.network import Code, Side

if TYPE_CHECKING:
    from onnxruntime import InferenceSession  # type: ignore[import-untyped]

_LEAST_COSINE = 0.999
_MOST_DIFFERENCE = 0.01
_PICTURE_SIZES = ((160, 120), (360, 640), (1280, 720))
_SOUND_LENGTHS = (0.4, 1, 2.7)  # in windows


@dataclass(frozen=True)
class Agreement:
    """The worst of the trials."""

    pictures: float  # cosine between embeddings
    sounds: float
    match: float  # difference between probabilities

    @property
    def holds(self) -> bool:
        return self.pictures >= _LEAST_COSINE and self.sounds >= _LEAST_COSINE and self.match <= _MOST_DIFFERENCE

    def __str__(self) -> str:
        cosines = f"cosine {self.pictures:.5f} for pictures and {self.sounds:.5f} for sounds"
        return f"{cosines}; probabilities within {self.match:.4f}"


class Float32Model(Model):
    """A model that keeps to float32, as ONNX does, even on hardware where bfloat16 is quicker."""

    def _run(self, side: Side, arrays: list[Pixels] | list[Samples]) -> Code:
        with torch.no_grad():
            return side(torch.from_numpy(np.stack(arrays)).to(self.device))


def compare(model: Model, sessions: dict[str, "InferenceSession"]) -> Agreement:
    rng, inputs = np.random.default_rng(0), model.inputs
    stacks = [_stack(scenes.Scene(rng), inputs.frame_times(1.5).tolist(), size) for size in _PICTURE_SIZES]
    pictures = [stack[0] if inputs.frames == 1 else stack for stack in stacks]
    voices = (scenes.voice(scenes.KINDS[at], rng, length * inputs.window) for at, length in enumerate(_SOUND_LENGTHS))
    sounds = [to_mono(voice, scenes.SAMPLE_RATE, SAMPLE_RATE) for voice in voices]
    sounds.append(np.zeros(SAMPLE_RATE, np.float32))

    seen, cells = _run_each(sessions["picture"], "pictures", pictures)
    heard, code, audible = _run_each(sessions["sound"], "samples", sounds)
    (probability,) = sessions["match"].run(["probability"], {"cells": cells, "code": code, "audible": audible})
    return Agreement(
        float((seen * model.embed_images(pictures)).sum(1).min()),
        float((heard * model.embed_sounds(sounds))[:-1].sum(1).min()),  # silence may have no direction
        float(np.abs(probability - model.match(pictures, sounds)).max()),
    )


def _stack(scene: scenes.Scene, times: list[float], size: tuple[int, int]) -> Pixels:
    return np.array([Image.fromarray(scene.picture(time)).resize(size) for time in times])


def _run_each(session: "InferenceSession", name: str, arrays: list[Pixels] | list[Samples]) -> list[np.ndarray]:
    outputs = [session.run(None, {name: array[None]}) for array in arrays]
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]
