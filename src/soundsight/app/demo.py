"""Runs the real pipeline on synthetic footage, and tests the model on scenes that it has never seen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from soundsight import folders
from soundsight.app import scenes
from soundsight.app.run import Run, run
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import write_png, write_wav
from soundsight.models.found import contains
from soundsight.models.model import Model
from soundsight.progress import note
from soundsight.report.figures import draw_sounds

_VIDEOS, _MINUTES = 240, 0.4
_NEW_SCENES = 100
_UNSEEN_SEED = 1  # a seed that the footage does not use


@dataclass(frozen=True)
class Demo:
    """The result of `demo`.

    Attributes:
        folder: The folder that holds the footage and the results.
        run: The result of `run` on that footage.
        pointing: The share of sounds in new scenes whose heatmap peaks on the object that makes them.
        centre: The same share for a baseline that always points at the centre of the picture.
    """

    folder: Path
    run: Run
    pointing: float
    centre: float

    def summary(self) -> str:
        """Return the text that the `demo` command prints, with commands to try next."""
        examples = self.folder / "examples"
        return "\n".join([
            "This footage is synthetic, and far easier than real video.",
            f"In {_NEW_SCENES} new scenes of two objects, the model points at the heard one {self.pointing:.0%} "
            f"of the time (the picture's centre: {self.centre:.0%}; ignoring the sound: 50% at most).",
            f"Picture: {self.folder / 'demo.png'}",
            f"Report: {self.run.report}",
            "",
            "Try next:",
            self.run.serve_command,
            *self.run.next_commands(examples / "scene.mp4", examples / "other-sound.wav"),
            f"  {self.run.program} run YOUR_VIDEOS --out out",
        ])  # fmt: skip

    def as_json(self) -> dict[str, object]:
        """Return the value that `demo --json` prints."""
        return {"synthetic": True, "pointing": self.pointing, "centre": self.centre, **self.run.as_json()}


def demo(out: PathLike = "soundsight-demo", *, device: str = "auto") -> Demo:
    """Generate synthetic footage, train on it and test the model. It takes about a minute and downloads nothing.

    Args:
        out: The folder for `footage`, `examples` and `demo.png`, and for everything that `run` writes.
        device: Where the model runs: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The run, and how often its model points at the right object in new scenes.

    Raises:
        SoundsightError: `out` holds the results of other footage, or `run` fails.
    """
    folder = Path(out)
    with folders.claim(folder, "run"):
        if (folder / "store").exists() and not (folder / "footage" / "scene-000.mp4").exists():
            raise SoundsightError(f"{folder} holds the results of other footage. Give the demo another --out.")
        note(f"Drawing {_VIDEOS} synthetic videos of shapes that each make their own sound. Expect about a minute.")
        scenes.write_footage(folder / "footage", _VIDEOS)
        _write_examples(folder / "examples")
    result = run(folder / "footage", folder, recipe="scratch", minutes=_MINUTES, device=device, synthetic=True)
    _write_picture(folder / "demo.png", result.model)
    return Demo(folder, result, *pointing(result.model, _NEW_SCENES, np.random.default_rng(_UNSEEN_SEED)))


def pointing(model: Model, count: int, rng: np.random.Generator) -> tuple[float, float]:
    """Test localisation on `count` new scenes of two objects, with the sound of each object in turn.

    Returns how often the heatmap's peak is in that object's box, and how often the picture's centre is.
    """
    hits = []
    for _ in range(count):
        scene, time = scenes.Scene(rng), rng.uniform(0, scenes.SECONDS)
        for thing in scene.things:
            found = model.locate(scene.picture(time), scenes.voice(thing.kind, rng, 1), scenes.SAMPLE_RATE)
            centre = (found.size[0] // 2, found.size[1] // 2)
            hits.append([contains(thing.box(time), point) for point in (found.peak, centre)])
    by_model, by_centre = np.mean(hits, axis=0).tolist()
    return by_model, by_centre


def _write_examples(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(_UNSEEN_SEED)
    scene = scenes.Scene(rng)
    heard, other = (scenes.voice(thing.kind, rng) for thing in scene.things)
    scene.write(folder / "scene.mp4", heard)
    write_png(folder / "scene.png", scene.picture(0))
    write_wav(folder / "other-sound.wav", other, scenes.SAMPLE_RATE)


def _write_picture(path: Path, model: Model) -> None:
    """Draw a new scene with the heatmap for each object's sound, and for the sound of an absent object."""
    rng = np.random.default_rng(_UNSEEN_SEED)
    scene = scenes.Scene(rng, 3)
    picture, shown = scene.picture(0), [thing.kind for thing in scene.things]
    kinds = [*shown, next(kind for kind in scenes.KINDS if kind not in shown)]
    sounds = {f"{kind.name}'s sound": scenes.voice(kind, rng, 1) for kind in kinds}
    draw_sounds(picture, sounds, model, path, sample_rate=scenes.SAMPLE_RATE)
