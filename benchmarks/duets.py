"""Composing duets, plain or spoilt, with the data's own compose.py."""

import importlib.util
import itertools

import numpy as np
from PIL import ImageDraw, ImageFont

VARIANTS = ("duets", "captions", "swapped")
SWAPPED_SHARE = 0.3
WORDS = ["SUBSCRIBE", "part 2", "LIVE", "best of 2019", "watch till the end", "HD", "my holiday", "NEW VIDEO", "day 14"]


def compose(data, variant, job, split, out):
    """`job` is footage or queries. What is already in `out` is kept."""
    if out.exists():
        return out
    spec = importlib.util.spec_from_file_location("compose", data / "duets/compose.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    composer, partial = module.Composer(data / "duets" / split), out.with_suffix(".partial")
    rng = np.random.default_rng(len(split))  # not the composer's own, so that every variant has the same scenes
    partial.mkdir(parents=True, exist_ok=True)
    if variant == "captions":
        plain = composer.scene
        composer.scene = lambda classes: captioned(*plain(classes), rng)
    if job == "queries":
        module.write_queries(composer, partial)
    else:
        videos = list(
            itertools.islice(pictures_and_sounds(composer, module.SECONDS), 1200 if split == "train" else 200)
        )
        for number, source in enumerate(swaps(len(videos), rng) if variant == "swapped" else range(len(videos))):
            name = f"{number:04}{'' if source == number else '-swapped'}.mp4"
            module.write_video(partial / name, videos[number][0], videos[source][1])
    partial.rename(out)
    return out


def pictures_and_sounds(composer, seconds):
    while True:
        heard, silent = composer.pick_classes(2)
        yield composer.scene([heard, silent])[0], composer.sound(heard, seconds)


def swaps(count, rng):
    """For each video, the one whose sound it gets."""
    sources, chosen = np.arange(count), rng.choice(count, round(SWAPPED_SHARE * count), replace=False)
    sources[chosen] = np.roll(chosen, 1)
    return sources


def captioned(picture, boxes, rng):
    """Two captions anywhere in the picture, over the objects too."""
    draw = ImageDraw.Draw(picture)
    for text in rng.choice(WORDS, 2):
        font = ImageFont.load_default(int(rng.integers(16, 29)))
        place = rng.uniform(0, [picture.width - font.getlength(text), picture.height - font.size])
        draw.text(tuple(place), text, rng.choice(["white", "yellow"]), font, stroke_width=2, stroke_fill="black")
    return picture, boxes
