"""The paper's two kinds of picture: a query with its best hits, and one image under several sounds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from soundsight.analysis.paint import paint
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip, read, refuse_foreign_file, write_png
from soundsight.media.types import Modality, Pixels
from soundsight.models.frontends import LogMel
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model, load
from soundsight.models.queries import ImageLike, SoundLike, as_stack, as_windows, moment_of
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index

PANEL, _CAPTION, _GAP = (256, 192), 26, 6
_PAPER, _INK = (24, 26, 31), (236, 236, 236)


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
    video = Path(image) if isinstance(image, str | Path) else None
    at = moment_of(read(video), inputs, at) if video else at
    stack, panels = as_stack(image, inputs, at), []
    for name, sound in named:
        # Where timing counts, the video's own sound is taken at that moment, and any other at its loudest hit.
        is_own = inputs.task.compares_timing and isinstance(sound, str | Path) and Path(sound) == video
        found = model.locate_windows(stack, as_windows(sound, inputs, sample_rate, at if is_own else None, not is_own))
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


def captioned(pixels: Pixels, caption: str) -> Pixels:
    """A panel of a fixed size that holds the whole picture."""
    width, height = PANEL
    panel = Image.new("RGB", (width, height + _CAPTION), _PAPER)
    panel.paste(ImageOps.pad(Image.fromarray(pixels), PANEL, color=_PAPER))
    font = ImageFont.load_default(15)
    while font.getlength(caption) > width - _GAP:
        caption = "..." + caption[4:]  # the end of a file's name says the most
    ImageDraw.Draw(panel).text((width / 2, height + _CAPTION / 2), caption, _INK, font, anchor="mm")
    return np.asarray(panel)


def contact_sheet(rows: list[list[Pixels]]) -> Pixels:
    """Rows of panels from `captioned`."""
    across, down = PANEL[0] + _GAP, PANEL[1] + _CAPTION + _GAP
    sheet = Image.new("RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP), _PAPER)
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            sheet.paste(Image.fromarray(panel), (column * across + _GAP, row * down + _GAP))
    return np.asarray(sheet)
