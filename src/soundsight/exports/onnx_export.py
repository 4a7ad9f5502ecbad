"""Exports a model as ONNX, after checking on synthetic inputs that ONNX Runtime gives the same results as torch.

It also writes the self-contained copy of a model, which needs no ONNX.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from soundsight import folders, progress
from soundsight.app import scenes, strikes
from soundsight.errors import SoundsightError, requires_extra
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, to_mono
from soundsight.media.types import Pixels, Samples
from soundsight.models import saved
from soundsight.models.model import Model, load
from soundsight.models.network import EncoderOutput
from soundsight.models.paper import Paper
from soundsight.models.readme import write_readme
from soundsight.models.trunks.base import Trunk

if TYPE_CHECKING:
    from onnxruntime import InferenceSession  # type: ignore[import-untyped]

_MIN_COSINE = 0.999
_MAX_DIFFERENCE = 0.01
_PICTURE_SIZES = ((160, 120), (360, 640), (1280, 720))
_SOUND_LENGTHS = (0.4, 1, 2.7)  # in windows


@dataclass(frozen=True)
class Agreement:
    """The worst agreement between ONNX Runtime and torch over the test inputs.

    Attributes:
        pictures: The lowest cosine between the two runtimes' embeddings of a picture.
        sounds: The same for sounds.
        match: The largest difference between their match probabilities.
    """

    pictures: float
    sounds: float
    match: float

    @property
    def is_close_enough(self) -> bool:
        """Whether the differences are small enough for the export to be accepted."""
        return self.pictures >= _MIN_COSINE and self.sounds >= _MIN_COSINE and self.match <= _MAX_DIFFERENCE

    def __str__(self) -> str:
        cosines = f"cosine {self.pictures:.5f} for pictures and {self.sounds:.5f} for sounds"
        return f"{cosines}; probabilities within {self.match:.4f}"


@dataclass(frozen=True)
class Exported:
    """The result of `export`.

    Attributes:
        folder: The folder that was written.
        agreement: How ONNX Runtime agrees with torch in float32. None for a self-contained copy, which has no graphs.
        agreement_by_default: How it agrees with torch as that runs on this machine's CPU, which may be in bfloat16.
    """

    folder: Path
    agreement: Agreement | None = None
    agreement_by_default: Agreement | None = None

    def summary(self) -> str:
        """Return the text that the `export` command prints."""
        if self.agreement is None:
            return f"{self.folder}: the model with all of its trunks. It needs no network and no cache."
        lines = [
            f"{self.folder}: {', '.join(saved.GRAPHS.values())}, the model and its README.md.",
            f"ONNX Runtime against torch in float32, at worst: {self.agreement}.",
        ]
        if self.agreement_by_default != self.agreement:
            lines.append(f"Against torch in bfloat16, as it runs on this CPU: {self.agreement_by_default}.")
        return "\n".join(lines)

    def as_json(self) -> dict[str, object]:
        """Return the value that `export --json` prints."""
        return asdict(self) | {"folder": str(self.folder)}


def export(model: PathLike | Model, out: PathLike, *, self_contained: bool = False) -> Exported:
    """Write a model's folder with ONNX files that run without soundsight or torch, or else a self-contained copy.

    The files are `picture.onnx`, `sound.onnx` and `match.onnx`. They include the preprocessing, and the folder's
    README.md describes their inputs and outputs.

    Args:
        model: A model, its folder, the output folder of `run`, or a Hugging Face id.
        out: The folder to write. It may be the model's own.
        self_contained: Write no ONNX files, and copy in the trunks that the model only names, so that soundsight can
            use it with no network and an empty cache.

    Returns:
        The folder, and how closely ONNX Runtime agrees with torch.

    Raises:
        SoundsightError: The `onnx` extra is missing, ONNX cannot compute this model, the results differ too much, a
            trunk cannot be had, or `out` holds another model.
    """
    source, folder = load(model, "cpu").folder, Path(out)
    if self_contained:
        with _claim(folder, source):
            if folder.resolve() != source.resolve():
                saved.copy_model(source, folder)
            saved.copy_trunks(folder)
        return Exported(folder)

    exact = Float32Model(source, "cpu")
    _refuse_what_cannot_be_exported(exact)
    with requires_extra("onnx", "Export"):
        from onnxruntime import InferenceSession

        from soundsight.exports.onnx_graphs import trace

    with _claim(folder, source):
        progress.note("Exporting, and checking the result.")
        graphs = trace(exact)
        sessions = {part: InferenceSession(graph, providers=["CPUExecutionProvider"]) for part, graph in graphs.items()}
        if not (agreement := compare(exact, sessions)).is_close_enough:
            remedy = "Upgrade torch, onnxscript and onnxruntime, and repeat the command."
            raise SoundsightError(f"{source} does not give the same results as ONNX ({agreement}). {remedy}")
        if folder.resolve() != source.resolve():
            saved.copy_model(source, folder)
        for part, graph in graphs.items():
            with folders.atomic(folder / saved.GRAPHS[part]) as partial:
                partial.write_bytes(graph)
        write_readme(folder, exact.card, _instructions(exact, agreement))
    del graphs, exact  # with large trunks, each takes hundreds of megabytes
    return Exported(folder, agreement, compare(Model(source, "cpu"), sessions))


@contextmanager
def _claim(folder: Path, source: Path) -> Iterator[None]:
    """Lock `folder` for writing, unless it holds a model other than the one in `source`."""
    with folders.claim(folder, "model"):
        fingerprint = saved.read_card(source).fingerprint
        if folders.has_header(folder, "model") and saved.read_card(folder).fingerprint != fingerprint:
            remedy = "Delete it, or use another --out."
            raise SoundsightError(f"{folder} holds another model, which would be lost. {remedy}")
        yield


class Float32Model(Model):
    """A model that keeps to float32, as ONNX does, even on hardware where bfloat16 is quicker."""

    def _run(
        self, encoder: Callable[[torch.Tensor], EncoderOutput], arrays: list[Pixels] | list[Samples]
    ) -> EncoderOutput:
        with torch.no_grad():
            return encoder(torch.from_numpy(np.stack(arrays)).to(self.device))


def _refuse_what_cannot_be_exported(model: Model) -> None:
    if isinstance(model.architecture, Paper) and model.architecture.network == "ave-of":
        problem = f"{model.folder} takes optical flow from OpenCV, which ONNX cannot compute."
        raise SoundsightError(f"{problem} For a network that sees motion, train --network ave-mf.")
    saved.require_intact(model.folder)
    for module in model.sound_encoder.modules():
        if isinstance(module, Trunk) and not module.is_exportable:
            problem = f"The trunk {module.spec.source} prepares its input with NumPy, which ONNX cannot compute."
            raise SoundsightError(f"{problem} Train with another --sound-model.")


def compare(model: Model, sessions: dict[str, "InferenceSession"]) -> Agreement:
    """Run `model` and its "picture", "sound" and "match" sessions on synthetic inputs of several sizes."""
    rng, inputs = np.random.default_rng(0), model.inputs
    # Where nothing strikes, a `contact` embedding is nearly zero, and rounding in the resize decides its direction.
    make_scene = strikes.Strikes if inputs.task.compares_timing else scenes.Scene
    stacks = [_stack(make_scene(rng), inputs.frame_times(1.5).tolist(), size) for size in _PICTURE_SIZES]
    pictures = [stack[0] if inputs.frames == 1 else stack for stack in stacks]
    voices = (scenes.voice(scenes.KINDS[at], rng, length * inputs.window) for at, length in enumerate(_SOUND_LENGTHS))
    sounds = [to_mono(voice, scenes.SAMPLE_RATE, SAMPLE_RATE) for voice in voices]
    sounds.append(np.zeros(SAMPLE_RATE, np.float32))

    picture_embeddings, cells = _run_each(sessions["picture"], "pictures", pictures)
    sound_embeddings, code, audible = _run_each(sessions["sound"], "samples", sounds)
    (probability,) = sessions["match"].run(["probability"], {"cells": cells, "code": code, "audible": audible})
    return Agreement(
        float((picture_embeddings * model.embed_images(pictures)).sum(1).min()),
        float((sound_embeddings * model.embed_sounds(sounds))[:-1].sum(1).min()),  # silence may have no direction
        float(np.abs(probability - model.match(pictures, sounds)).max()),
    )


def _stack(scene: scenes.Scene | strikes.Strikes, times: list[float], size: tuple[int, int]) -> Pixels:
    return np.array([Image.fromarray(scene.picture(time)).resize(size) for time in times])


def _run_each(session: "InferenceSession", name: str, arrays: list[Pixels] | list[Samples]) -> list[np.ndarray]:
    outputs = [session.run(None, {name: array[None]}) for array in arrays]
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def _instructions(model: Model, agreement: Agreement) -> str:
    inputs = model.inputs
    stack = f"{inputs.frames} frames at {inputs.frame_rate:g} a second, " if inputs.frames > 1 else ""
    template = files("soundsight.exports").joinpath("onnx.md").read_text("utf-8")
    return template.format(stack=stack, agreement=agreement).strip()
