"""The whole job in one call."""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soundsight import folders
from soundsight.app.disk_budget import DiskBudget
from soundsight.data.footage import find_footage
from soundsight.data.store import Store
from soundsight.data.video import summarise
from soundsight.folders import PathLike
from soundsight.models.devices import choose_device
from soundsight.models.model import Model
from soundsight.report import write_report
from soundsight.search.build import index
from soundsight.search.index import Index
from soundsight.training.job import make_request, name_trunks
from soundsight.training.prepare import prepare
from soundsight.training.recipe import load_recipe
from soundsight.training.recipe_files import DEFAULT_RECIPE
from soundsight.training.train import train


@dataclass(frozen=True)
class Run:
    folder: Path
    store: Store
    model: Model
    index: Index

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def program(self) -> str:
        """How to call soundsight from this shell: `make demo` runs it from an environment that is not on PATH."""
        return "soundsight" if shutil.which("soundsight") else f"{shlex.quote(sys.executable)} -m soundsight"

    def summary(self) -> str:
        lines = [summarise(self.index.videos), *([self.store.summary()] if self.store.is_sample else [])]
        lines += [self.model.card.training.summary(), f"Report: {self.report}"]
        if example := next((video for video in self.store.videos if video.trainable), None):
            lines += ["", "Try next:", self.serve_command, *self.next_commands(example.path, example.path)]
        return "\n".join(lines)

    @property
    def serve_command(self) -> str:
        """Apart from `next_commands`, which all end by themselves."""
        return f"  {self.program} serve {shlex.quote(str(self.folder))}"

    def next_commands(self, video: Path, sound: Path) -> list[str]:
        commands = [
            ["search", self.folder / "index", "--sound", sound],
            ["search", self.folder / "index", "--image", video, "--find", "sounds"],
            ["locate", video, "--model", self.folder / "model", "--out", self.folder / "located.mp4"],
        ]
        return [f"  {self.program} {shlex.join(map(str, words))}" for words in commands]

    def as_json(self) -> dict[str, object]:
        training = self.model.card.training.model_dump(include={"verdict", "held_out", "steps", "seconds"})
        parts = {name: str(self.folder / name) for name in ("store", "model", "index")}
        sample = sum(video.duration for video in self.store.videos if video.trainable) if self.store.is_sample else None
        files = [row.as_json() for row in self.index.videos]
        return parts | {"report": str(self.report), **training, "sample_seconds": sample, "files": files}


def run(
    footage: PathLike,
    out: PathLike,
    *,
    recipe: PathLike = DEFAULT_RECIPE,
    picture_model: PathLike | None = None,
    sound_model: PathLike | None = None,
    minutes: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    device: str = "auto",
    retrain: bool = False,
    synthetic: bool = False,
) -> Run:
    """Write `store`, `model`, `index` and `report.html` under `out`. `synthetic` makes the report say so.

    Of a large archive the store holds a sample, for training. The index holds all of it.
    """
    folder = Path(out)
    # A mistake should not wait for the reading.
    trunks = name_trunks(picture_model, sound_model)
    request = make_request(load_recipe(recipe), recipe, minutes=minutes, seed=seed)
    budget = DiskBudget(folder, recipe, trunks, request.minutes, retrain, choose_device(device).type != "cpu", workers)
    found = find_footage(footage)
    found.refuse_output(folder)
    with folders.claim(folder, "run"):
        store = prepare(budget.fit(found), folder / "store", recipe=recipe, workers=workers)
        options: dict[str, Any] = {"minutes": minutes, "seed": seed, "device": device, "retrain": retrain, **trunks}
        model = train(store, folder / "model", recipe=recipe, **options)
        made = index(store, model, folder / "index", workers=workers, device=device, replace=True)
        result = Run(folder, store, model, made)
        write_report(result.report, store, model, result.index, synthetic=synthetic)
    return result
