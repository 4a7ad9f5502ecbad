"""Draws the paper's two kinds of figure: a query with its best hits, and one picture under several sounds."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from soundsight.analysis.paint import paint
from soundsight.data.video import why_unavailable
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip, read, refuse_foreign_file, write_png
from soundsight.media.types import Modality, Pixels
from soundsight.models.devices import taking_turns
from soundsight.models.frontends import LogMel
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model, load
from soundsight.models.queries import ImageLike, SoundLike, aligned_time, as_stack, as_windows
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index

_PANEL, _CAPTION, _GAP = (256, 192), 26, 6
_BACKGROUND, _TEXT_COLOUR = (24, 26, 31), (236, 236, 236)


@taking_turns()
def draw_search(
    index: PathLike | Index,
    out: PathLike,
    *,
    sound: PathLike | Sequence[PathLike] | None = None,
    image: PathLike | Sequence[PathLike] | None = None,
    at: float | None = None,
    find: Modality = "frames",
    k: int = 5,
    device: str = "auto",
) -> list[Hit]:
    """Search an index, and write a PNG of the query beside its best hits.

    As in the paper, a sound is shown by its video's frame. A sound without a picture is shown as a spectrogram.

    Args:
        index: An index, its folder, or the output folder of `run`.
        out: The PNG file to write.
        sound: A sound file or a video whose sound is the query. Give either this or `image`. Several are averaged.
        image: An image or a video whose picture is the query.
        at: The moment of the query file to use, in seconds.
        find: Whether to find "frames" or "sounds".
        k: The number of hits.
        device: Where the model runs, if `index` is a folder.

    Returns:
        The hits, best first.

    Raises:
        SoundsightError: The search fails, or `out` is not a .png, is an input, or was not written by soundsight.
    """
    given = sound or image or []
    queries = [Path(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]
    _check_output(Path(out), queries)
    index = index if isinstance(index, Index) else open_index(index, device=device)
    hits = index.search(sound=sound, image=image, at=at, find=find, k=k)
    kind = "sound" if sound else "picture"
    panels = [(_frame_or_spectrogram(read(query), at), f"query {kind}: {query.name}") for query in queries]
    for hit in hits:
        if problem := why_unavailable(index.video(hit.name)):
            raise SoundsightError(problem)
        pixels = _frame_or_spectrogram(Clip(index.video(hit.name).source), hit.time)
        panels.append((pixels, f"{hit.video.name} {hit.time:.0f} s: {hit.score:.2f}"))
    write_png(out, _side_by_side(panels))
    return hits


@taking_turns()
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
    """Write a PNG that shows one picture with the heatmap of each of several sounds.

    Args:
        image: An image or a video, or uint8 RGB pixels of shape (height, width, 3).
        sounds: Sound files, or a mapping from captions to files or arrays of samples.
        model: A model, its folder, the output folder of `run`, or a Hugging Face id.
        out: The PNG file to write.
        at: The moment of a video to show, in seconds.
        sample_rate: The sample rate of the sounds that are arrays.
        device: Where the model runs: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Raises:
        SoundsightError: There is no sound, the model makes no heatmaps, or `out` is not a .png, is the image, or was
            not written by soundsight.
    """
    named = list(sounds.items()) if isinstance(sounds, Mapping) else [(Path(path).name, path) for path in sounds]
    if not named:
        raise SoundsightError("There is no sound to draw. Give --sound once for each.")
    _check_output(Path(out), [image])
    model = load(model, device)
    inputs = model.inputs
    video = Path(image) if isinstance(image, str | Path) else None
    at = aligned_time(read(video), inputs, at) if video else at
    stack, panels = as_stack(image, inputs, at), []
    for name, sound in named:
        # Where timing counts, the video's own sound is taken at that moment, and any other at its loudest hit.
        is_own = inputs.task.compares_timing and isinstance(sound, str | Path) and Path(sound) == video
        found = model.locate_windows(stack, as_windows(sound, inputs, sample_rate, at if is_own else None, not is_own))
        panels.append((paint(stack[len(stack) // 2], found), f"{name}: {found.score:.2f}"))
    write_png(out, _side_by_side(panels))


def _check_output(out: Path, inputs: Sequence[object]) -> None:
    if out.suffix.lower() != ".png":
        raise SoundsightError(f"{out} would be a PNG. Give --out a name that ends in .png.")
    if any(isinstance(path, str | Path) and Path(path).resolve() == out.resolve() for path in inputs):
        raise SoundsightError(f"{out} is also an input. Give --out another name.")
    refuse_foreign_file(out)


def _frame_or_spectrogram(clip: Clip, at: float | None) -> Pixels:
    """Return the clip's frame at `at`, or its spectrogram if it has no picture."""
    inputs = Inputs()
    if clip.has_picture:
        return as_stack(clip, inputs, at)[0]
    window = torch.from_numpy(as_windows(clip, inputs, inputs.sample_rate, at)[:1])
    log_mel = LogMel(inputs.sample_rate, bands=80, window=0.025, hop=0.01)(window)[0].flip(0).numpy()
    grey = Image.fromarray(np.interp(log_mel, (log_mel.min(), log_mel.max()), (0, 255)).astype(np.uint8))
    return np.asarray(ImageOps.colorize(grey.resize(_PANEL), "black", "yellow", mid="purple"))


def _side_by_side(panels: list[tuple[Pixels, str]]) -> Pixels:
    """Lay out pictures in one row, each fitted into a panel of a fixed size above its caption."""
    (width, height), font = _PANEL, ImageFont.load_default(15)
    sheet = Image.new("RGB", (len(panels) * (width + _GAP) + _GAP, height + _CAPTION + 2 * _GAP), _BACKGROUND)
    for number, (pixels, caption) in enumerate(panels):
        left = _GAP + number * (width + _GAP)
        sheet.paste(ImageOps.pad(Image.fromarray(pixels), _PANEL, color=_BACKGROUND), (left, _GAP))
        while font.getlength(caption) > width - _GAP:
            caption = "..." + caption[4:]  # the end of a file's name says the most
        centre = (left + width / 2, _GAP + height + _CAPTION / 2)
        ImageDraw.Draw(sheet).text(centre, caption, _TEXT_COLOUR, font, anchor="mm")
    return np.asarray(sheet)
