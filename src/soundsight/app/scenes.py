"""Synthetic footage of drifting shapes. Each kind of shape has its own sound, and one shape in a video is heard."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from soundsight.media import VideoWriter
from soundsight.media.types import Pixels, Samples
from soundsight.models.found import Box

SIZE = (192, 144)
SECONDS, FRAME_RATE, SAMPLE_RATE = 3, 8, 16_000

Wave = NDArray[np.float64]
SUPERSAMPLING = 2  # shapes are drawn this many times larger, then reduced


def _tone(hertz: Wave, *overtones: float) -> Wave:
    phase = 2 * np.pi * np.cumsum(hertz) / SAMPLE_RATE
    return np.sum([level * np.sin(number * phase) for number, level in enumerate((1, *overtones), 1)], axis=0)


def _pulses(time: Wave, per_second: float, decay: float) -> Wave:
    return np.exp(-decay * (time * per_second % 1))


@dataclass(frozen=True)
class Kind:
    """A kind of shape and its sound.

    Attributes:
        dent: The share of the radius by which every second corner is drawn in, which makes a star.
        voice: Makes the waveform from the samples' times and a pitch factor near 1.
    """

    name: str
    colour: tuple[int, int, int]
    corners: int
    dent: float
    voice: Callable[[Wave, float], Wave]


KINDS = (
    Kind("red ball", (225, 50, 45), 32, 0.0, lambda t, p: _tone(70 * p + 90 * _pulses(t, 3, 9)) * _pulses(t, 3, 5)),
    Kind("yellow star", (245, 205, 40), 10, 0.5, lambda t, p: _tone(0 * t + 1500 * p, 0, 0.5) * _pulses(t, 2, 4)),
    Kind("blue square", (45, 95, 230), 4, 0.0, lambda t, p: _tone(0 * t + 190 * p, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)),
    Kind("green triangle", (40, 185, 80), 3, 0.0, lambda t, p: _tone(p * (2600 + 1400 * (t * 5 % 1)))),
    Kind("purple hexagon", (165, 65, 205), 6, 0.0, lambda t, p: _tone(p * (750 + 170 * np.sin(13 * t)), 0.3)),
    Kind("white burst", (240, 240, 240), 16, 0.4, lambda t, p: _tone(0 * t + 5800 * p) * _pulses(t, 12, 6)),
)


@dataclass(frozen=True)
class Thing:
    """One shape, which drifts from `start` to `end` in pixels, and turns from `angle` at `spin` radians a second."""

    kind: Kind
    radius: float
    start: tuple[float, float]
    end: tuple[float, float]
    angle: float
    spin: float

    def centre(self, time: float) -> tuple[float, float]:
        """Return the (x, y) of the shape's centre at `time`."""
        x, y = np.add(self.start, np.subtract(self.end, self.start) * time / SECONDS)
        return float(x), float(y)

    def box(self, time: float) -> Box:
        """Return the (left, top, right, bottom) of the shape at `time`."""
        corners = self.outline(time)
        (x0, y0), (x1, y1) = np.floor(corners.min(0)), np.ceil(corners.max(0))
        return int(x0), int(y0), int(x1), int(y1)

    def outline(self, time: float) -> NDArray[np.float64]:
        """Return the (x, y) of the shape's corners at `time`, with shape (corners, 2)."""
        numbers = np.arange(self.kind.corners)
        angles = self.angle + self.spin * time + 2 * np.pi * numbers / self.kind.corners
        radii = self.radius * (1 - self.kind.dent * (numbers % 2))
        return self.centre(time) + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)


class Scene:
    """A random scene of `count` shapes of different kinds, which drift over a soft background and never touch."""

    def __init__(self, rng: np.random.Generator, count: int = 2) -> None:
        kinds = [KINDS[number] for number in rng.choice(len(KINDS), count, replace=False)]
        self.things = _place(kinds, rng)
        shades = rng.integers(50, 130, (3, 4, 1)) + rng.integers(-20, 20, (3, 4, 3))
        large = (SIZE[0] * SUPERSAMPLING, SIZE[1] * SUPERSAMPLING)
        self._background = Image.fromarray(shades.astype(np.uint8)).resize(large, Image.Resampling.BICUBIC)

    def picture(self, time: float) -> Pixels:
        """Draw the scene at `time` as uint8 RGB of shape (height, width, 3)."""
        canvas = self._background.copy()
        for thing in self.things:
            ImageDraw.Draw(canvas).polygon((thing.outline(time) * SUPERSAMPLING).ravel().tolist(), thing.kind.colour)
        return np.asarray(canvas.reduce(SUPERSAMPLING))

    def write(self, path: Path, sound: Samples) -> None:
        """Write the scene as a video whose soundtrack is `sound`, at `SAMPLE_RATE`."""
        frames = (self.picture(number / FRAME_RATE) for number in range(SECONDS * FRAME_RATE))
        write_video(path, frames, FRAME_RATE, sound)


def write_video(path: Path, frames: Iterable[Pixels], frame_rate: int, sound: Samples) -> None:
    """Write frames of `SIZE` and a sound at `SAMPLE_RATE` as a video."""
    with VideoWriter(path, SIZE, frame_rate, SAMPLE_RATE) as video:
        video.add_sound(sound)
        for number, frame in enumerate(frames):
            video.add_frame(number / frame_rate, frame)


def voice(kind: Kind, rng: np.random.Generator, seconds: float = SECONDS) -> Samples:
    """Return the sound of `kind` at `SAMPLE_RATE`, with a random pitch, phase and level, over faint noise."""
    time = rng.uniform(0, 10) + np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    wave = kind.voice(time, math.exp(rng.uniform(-0.1, 0.1)))
    noise = rng.normal(0, 10 ** rng.uniform(-3.3, -2.3), len(wave))
    return (wave / np.abs(wave).max() * rng.uniform(0.2, 0.7) + noise).astype(np.float32)


def write_footage(folder: Path, count: int, seed: int = 0) -> None:
    """Write `count` videos of two or three shapes, of which the first is heard. Existing files are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        if not (path := folder / f"scene-{number:03}.mp4").exists():
            rng = np.random.default_rng([seed, number])
            scene = Scene(rng, 3 if number % 4 == 3 else 2)
            scene.write(path, voice(scene.things[0].kind, rng))


def _place(kinds: list[Kind], rng: np.random.Generator) -> list[Thing]:
    things: list[Thing] = []
    while len(things) < len(kinds):
        radius = rng.uniform(19, 29)
        start = rng.uniform(radius, np.subtract(SIZE, radius))
        end = (start + rng.uniform(-45, 45, 2)).clip(radius, np.subtract(SIZE, radius))
        new = Thing(kinds[len(things)], radius, tuple(start), tuple(end), rng.uniform(0, 7), rng.uniform(-1, 1))
        gaps = (
            math.dist(new.centre(time), old.centre(time)) - radius - old.radius
            for old in things
            for time in np.linspace(0, SECONDS, 7)
        )
        things = [*things, new] if all(gap > 4 for gap in gaps) else []
    return things
