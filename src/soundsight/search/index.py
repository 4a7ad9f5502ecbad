"""An index, ready to search."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch.nn.functional as F

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.video import summarise
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip
from soundsight.models.devices import choose_device
from soundsight.models.inputs import is_silent
from soundsight.models.model import Model, load
from soundsight.models.network import Code
from soundsight.models.queries import ImageLike, SoundLike, as_stack, as_windows
from soundsight.progress import count, note
from soundsight.search.hits import Hit
from soundsight.search.scan import Query, Scanner
from soundsight.search.shards import read_contents
from soundsight.search.vectors import MODALITIES, Modality

FORMAT_VERSION = 1
MODEL = "model"


def open_index(folder: PathLike, model: PathLike | Model | None = None, device: str = "auto") -> "Index":
    """Open an index by its folder or the output folder of `run`. A `model` must be the one that made it."""
    return Index(folders.part_of_run(folder, "index"), None if model is None else load(model, device), device)


def read_fingerprint(folder: Path) -> str:
    """The fingerprint of the model that made the index."""
    fingerprint = folders.read_header(folder, "index", FORMAT_VERSION).get("model")
    if not isinstance(fingerprint, str):
        raise folders.damaged(folder / "index.json", "index", "it names no model")
    return fingerprint


def another_model(folder: Path, model: Model) -> SoundsightError:
    return SoundsightError(
        f"{folder} was made with another model than {model.folder}, and their vectors cannot be compared. "
        f"Use its own model, {folder / MODEL}, or run `soundsight index` with a new --out."
    )


class Index:
    """An index as it was when opened. Open it again to see later updates."""

    def __init__(self, folder: Path, model: Model | None = None, device: str = "auto") -> None:
        self.folder = folder
        fingerprint = read_fingerprint(folder)
        catalogue = Catalogue(folder, "index")
        contents = read_contents(catalogue)
        self.videos = contents.videos  # every file of the footage, with those that were skipped
        self.unfinished = max(catalogue.expected - len(self.videos), 0)
        self._scanner = cache(partial(Scanner, contents))
        self.model = model or _own_model(folder, fingerprint, device)
        if self.model.card.fingerprint != fingerprint:
            raise another_model(folder, self.model)

    def __repr__(self) -> str:
        return f"Index({str(self.folder)!r})"

    def search(
        self,
        *,
        sound: SoundLike | None = None,
        image: ImageLike | None = None,
        at: float | None = None,
        find: Modality = "frames",
        k: int = 10,
        sample_rate: int = SAMPLE_RATE,
    ) -> list[Hit]:
        """The `k` moments whose frames or sounds go best with one `sound` or `image`, best first.

        `at` is a time within the query. `sample_rate` is that of a sound given as an array.
        """
        if find not in MODALITIES:
            raise SoundsightError(f"--find is {find!r}. Give frames or sounds.")
        if k < 1:
            raise SoundsightError(f"-k is {k}. Give 1 or more.")
        if sound is not None and image is None:
            given, code = "sounds", self._hear(sound, at, sample_rate)
        elif image is not None and sound is None:
            given, code = "frames", self._see(image, at)
        else:
            raise SoundsightError("A search takes one query. Give either --sound or --image.")
        code = code._replace(cells=None).map(lambda part: F.normalize(part)[0].cpu())
        hits = self._scanner(find).search(self._within(code) if given == find else self._across(code), k)
        if hits and not hits[0].video.exists():
            note(f"{hits[0].video} is not there now. If the footage has moved, index it again from its new place.")
        return hits

    def summary(self) -> str:
        frames, sounds = (self._scanner(side).rows for side in MODALITIES)
        lines = [summarise(self.videos), f"Searchable: {count(frames, 'second')} of picture and {sounds:,} of sound."]
        if self.unfinished:
            lines.append(f"Not finished: repeat `soundsight index` to add {count(self.unfinished, 'more file')}.")
        return "\n".join(lines)

    def _hear(self, sound: SoundLike, at: float | None, sample_rate: int) -> Code:
        windows = as_windows(sound, self.model.inputs, sample_rate, at)
        if is_silent(windows[0]):  # the loudest comes first
            name = sound.source.path if isinstance(sound, Clip) else sound
            name = name if isinstance(name, str | Path) else "The sound"
            when, remedy = ("", "another sound") if at is None else (f" at {at:g} s", "another --at")
            raise SoundsightError(f"{name} is silent{when}, so there is nothing to search for. Give {remedy}.")
        return self.model.encode_sound(windows)

    def _see(self, image: ImageLike, at: float | None) -> Code:
        inputs = self.model.inputs
        return self.model.encode_stacks([inputs.fit(as_stack(image, inputs, at))])

    def _within(self, code: Code) -> Query:
        share = self.model.card.embedding_share
        if code.features is None or share == 1:
            return Query(code.embedding)
        return Query(share * code.embedding if share else None, (1 - share) * code.features)

    def _across(self, code: Code) -> Query:
        remedy = "Search sounds by sound, or frames by picture."
        if not self.model.architecture.shares_space:
            raise SoundsightError(f"The model of {self.folder} gives pictures and sounds no common space. {remedy}")
        if (verdict := self.model.card.training.verdict) != "learned":
            note(f"The model's training ended with '{verdict}', so these hits may be no better than chance. {remedy}")
        return Query(code.embedding)


def _own_model(folder: Path, fingerprint: str, device: str) -> Model:
    choose_device(device)  # so that a wrong device is not taken for damage
    with suppress(SoundsightError):
        if (model := Model(folder / MODEL, device)).card.fingerprint == fingerprint:
            return model
    remedy = "Repeat `soundsight index` to copy the model again, or upgrade soundsight."
    raise SoundsightError(f"{folder / MODEL} is missing, damaged or of a newer format. {remedy}")
