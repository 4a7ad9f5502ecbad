"""The paper's two kinds of picture: a query with its best hits, and one image under several sounds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from soundsight.analysis.paint import paint
from soundsight.app.panels import PANEL, captioned, contact_sheet
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip, read, refuse_foreign_file, to_mono, write_png
from soundsight.media.types import Pixels
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model, load
from soundsight.models.queries import ImageLike, SoundLike, as_stack, as_windows, moment_of
from soundsight.models.spectrograms import LogMel
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index
from soundsight.search.vectors import Modality


def draw_search(
    index: PathLike | Index,
    out: PathLike,
    *,
    sound: PathLike | None = None,
    image: PathLike | None = None,
    at: float | None = None,
    find: Modality = "frames",
    k: int = 5,
    device: str = "auto",
) -> list[Hit]:
    """Write a PNG of a query beside its `k` best hits. As in the paper, a sound is shown by its video's frame."""
    _check_output(Path(out), [sound, image])
    index = index if isinstance(index, Index) else open_index(index, device=device)
    hits = index.search(sound=sound, image=image, at=at, find=find, k=k)
    query = Path(sound or image or "")
    panels = [captioned(_portrait(read(query), at), f"query {'sound' if sound else 'picture'}: {query.name}")]
    for hit in hits:
        portrait = _portrait(Clip(index.video(hit.name).source), hit.time)
        panels.append(captioned(portrait, f"{hit.video.name} {hit.time:.0f} s: {hit.score:.2f}"))
    write_png(out, contact_sheet([panels]))
    return hits


def draw_sounds(
    image: ImageLike,
    sounds: Sequence[PathLike] | Mapping[str, SoundLike],
    model: PathLike | Model,
    out: PathLike,
    *,
    at: float | None = None,
    sample_rate: int = SAMPLE_RATE,
    device: str = "auto",
) -> None:
    """Write a PNG of one picture, or a video's at `at`, lit by each of some sound files, or of sounds by caption."""
    named = list(sounds.items()) if isinstance(sounds, Mapping) else [(Path(path).name, path) for path in sounds]
    if not named:
        raise SoundsightError("There is no sound to draw. Give --sound once for each.")
    _check_output(Path(out), [image])
    model = load(model, device)
    inputs = model.inputs
    if inputs.events and isinstance(image, str | Path):
        at = moment_of(read(image), inputs, at)
    stack, panels = as_stack(image, inputs, at), []
    for name, sound in named:
        if inputs.events:  # the video's own sound at that moment, or another's loudest hit
            is_own = isinstance(sound, str | Path) and isinstance(image, str | Path) and Path(sound) == Path(image)
            window = as_windows(sound, inputs, sample_rate, at if is_own else None, find_hit=not is_own)[0]
            sound = to_mono(window, inputs.sample_rate, sample_rate)
        found = model.locate(stack, sound, sample_rate)
        panels.append(captioned(paint(stack[len(stack) // 2], found), f"{name}: {found.score:.2f}"))
    write_png(out, contact_sheet([panels]))


def _check_output(out: Path, inputs: Sequence[object]) -> None:
    if out.suffix.lower() != ".png":
        raise SoundsightError(f"{out} would be a PNG. Give --out a name that ends in .png.")
    if any(isinstance(path, str | Path) and Path(path).resolve() == out.resolve() for path in inputs):
        raise SoundsightError(f"{out} is also an input. Give --out another name.")
    refuse_foreign_file(out)


def _portrait(clip: Clip, at: float | None) -> Pixels:
    """A frame, or the spectrogram of a sound that has none."""
    inputs = Inputs()
    if clip.has_picture:
        return as_stack(clip, inputs, at)[0]
    window = torch.from_numpy(as_windows(clip, inputs, inputs.sample_rate, at)[:1])
    log_mel = LogMel(inputs.sample_rate, bands=80, window=0.025, hop=0.01)(window)[0].flip(0).numpy()
    grey = Image.fromarray(np.interp(log_mel, (log_mel.min(), log_mel.max()), (0, 255)).astype(np.uint8))
    return np.asarray(ImageOps.colorize(grey.resize(PANEL), "black", "yellow", mid="purple"))
