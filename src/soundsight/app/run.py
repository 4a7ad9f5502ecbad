"""The whole pipeline in one call: prepare, train, index and report."""

import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soundsight import folders
from soundsight.app.disk_budget import DiskBudget
from soundsight.data.catalogue import Catalogue
from soundsight.data.changes import survey_of
from soundsight.data.footage import Footage, find_footage
from soundsight.data.store import Store
from soundsight.data.video import summarise
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models.card import SOUND_MODEL_REMEDY
from soundsight.models.devices import choose_device
from soundsight.models.model import Model, load
from soundsight.progress import format_command, note
from soundsight.report import write_report
from soundsight.search.build import index, needs_rebuilding
from soundsight.search.index import Index
from soundsight.training.job import Request, make_request, name_trunks
from soundsight.training.prepare import prepare
from soundsight.training.recipe import load_recipe
from soundsight.training.recipe_files import DEFAULT_RECIPE
from soundsight.training.train import train

_WHAT_A_SOUND_MODEL_ADDS = "A sound model knows 521 kinds of sound, which makes heatmaps and searches far better."


@dataclass(frozen=True)
class Run:
    """The result of `run`: its output folder, and the store, model and index in it."""

    folder: Path
    store: Store
    model: Model
    index: Index

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
        return self.folder / "report.html"

    @property
    def program(self) -> str:
        """The shell command that starts soundsight, which is not on PATH under `make demo`."""
        return "soundsight" if shutil.which("soundsight") else format_command([sys.executable, "-m", "soundsight"])

    def summary(self) -> str:
        """Return the text that the `run` command prints, with commands to try next."""
        lines = [summarise(self.index.videos), *([self.store.summary()] if self.store.is_sample else [])]
        lines += [self.model.card.training.summary(), f"Report: {self.report}"]
        if (architecture := self.model.architecture).text_trunk and not architecture.has_general_part:
            lines += ["", _WHAT_A_SOUND_MODEL_ADDS, SOUND_MODEL_REMEDY.removesuffix(".") + " --retrain."]
        if example := next((video for video in self.store.videos if video.trainable), None):
            lines += ["", "Try next:", self.serve_command, *self.next_commands(example.path, example.path)]
        return "\n".join(lines)

    @property
    def serve_command(self) -> str:
        """The command that serves this run. It is not in `next_commands` because it never ends by itself."""
        return f"  {self.program} {format_command(['serve', self.folder])}"

    def next_commands(self, video: Path, sound: Path) -> list[str]:
        """Return indented shell commands that try `search` and `locate` on the files `video` and `sound`."""
        commands: list[list[object]] = [
            *([["search", self.folder / "index", "a person"]] if self.model.architecture.text_trunk else []),
            *([["events", self.folder / "index"]] if self.model.tags else []),
            ["search", self.folder / "index", "--sound", sound],
            ["search", self.folder / "index", "--image", video, "--find", "sounds"],
            ["locate", video, "--model", self.folder / "model", "--out", self.folder / "located.mp4"],
        ]
        return [f"  {self.program} {format_command(words)}" for words in commands]

    def as_json(self) -> dict[str, object]:
        """Return the value that `run --json` prints."""
        training = self.model.card.training.model_dump(
            include={"verdict", "learned_share", "held_out", "steps", "seconds"}
        )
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
    allow_drop: bool = False,
    synthetic: bool = False,
) -> Run:
    """Decode footage, train a model on it, index it and write a report.

    Repeating the call carries on after an interruption and takes in changed footage. Of a large archive, the store
    holds only a sample for training, while the index holds all of it.

    Args:
        footage: A folder of videos, one file, or a manifest CSV.
        out: The folder for `store`, `model`, `index` and `report.html`.
        recipe: The name of a built-in recipe, or a TOML file.
        picture_model: The pretrained picture trunk, as a Hugging Face id or a folder. The default is the recipe's.
        sound_model: The same for the sound trunk, or YAMNet's file. The default is SOUNDSIGHT_SOUND_MODEL.
        minutes: The most time that training may take. The default is the recipe's.
        seed: The seed of every random choice in training.
        workers: The number of decoding processes. The default is one for each core.
        device: Where the model runs: "auto", "cpu", "cuda", "cuda:N" or "mps".
        retrain: Whether to train again. A model that has learned is kept unless the new one is good, as in `train`.
        allow_drop: Whether a large share of the store or the index may be dropped, as when the footage is another card.
        synthetic: Whether the report warns that the footage is synthetic.

    Returns:
        The store, the model and the index, all open.

    Raises:
        SoundsightError: An option is invalid, there is no footage, `out` cannot be used, the disk is too small, or
            too much would be dropped.
    """
    folder = Path(out)
    # Check the options first, so that a mistake is reported before the slow decoding.
    chosen = load_recipe(recipe)
    trunks = name_trunks(picture_model, sound_model, chosen)
    request = make_request(chosen, recipe, minutes=minutes, seed=seed, **trunks)
    gpu = choose_device(device).type != "cpu"
    found = find_footage(footage)
    found.refuse_output(folder)
    with folders.claim(folder, "run"):
        if not allow_drop:
            _refuse_large_loss(folder, found)
        retrain = retrain and not _only_indexing_is_left(folder, request)
        budget = DiskBudget(folder, recipe, trunks, request.minutes, retrain, gpu, workers, seed)
        store = prepare(budget.fit(found), folder / "store", recipe=recipe, workers=workers, allow_drop=True)
        options: dict[str, Any] = {"minutes": minutes, "seed": seed, "device": device, "retrain": retrain, **trunks}
        model = train(store, folder / "model", recipe=recipe, **options)
        made = index(
            store, model, folder / "index", workers=workers, device=device, replace=True, allow_drop=allow_drop
        )
        result = Run(folder, store, model, made)
        write_report(result.report, store, model, result.index, synthetic=synthetic)
    return result


def _refuse_large_loss(folder: Path, found: Footage) -> None:
    """Check both the index and the store of the run in `folder` before either is changed."""
    kinds: tuple[folders.Kind, ...] = ("index", "store")
    for kind in kinds:
        if folders.has_header(folder / kind, kind):
            Catalogue(folder / kind, kind).refuse_large_loss(survey_of(found))


def _only_indexing_is_left(folder: Path, request: Request) -> bool:
    """Return whether a run with this `request` saved a new model, and was stopped before its index was whole."""
    with suppress(SoundsightError):  # there is no model, or a damaged one
        card = load(folder / "model", "cpu").card
        is_same = not request.differences(card.training.settings["request"])
        if is_same and needs_rebuilding(folder / "index", card.fingerprint):
            note(f"{folder / 'model'} has been trained again already. Carrying on with its index.")
            return True
    return False
