"""Synthetic contact footage with exact answers: balls that bounce, and a tool that taps on blocks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from soundsight.app.scenes import SAMPLE_RATE, SIZE, SUPERSAMPLING, write_video
from soundsight.folders import PathLike
from soundsight.media.types import Pixels, Samples
from soundsight.models.found import Box

FRAME_RATE = 25
PITCHES = (350, 1100, 3200)  # hertz: three things that may be struck
_RING = 0.25  # the seconds for which a strike rings


@dataclass(frozen=True)
class Ball:
    """A ball that bounces `height` pixels above the row `floor`, in the column `x`.

    Attributes:
        strikes: The times at which it hits the floor, from before the episode's start to after its end.
    """

    x: float
    floor: float
    radius: float
    height: float
    strikes: NDArray[np.float64]

    def box(self, time: float) -> Box:
        """Return the (left, top, right, bottom) of the ball at `time`, in whole pixels."""
        x0, y0, x1, y1 = (round(edge) for edge in self.outline(time))
        return x0, y0, x1, y1

    def outline(self, time: float) -> NDArray[np.float64]:
        """Return the same box without rounding, with shape (4,)."""
        flight = np.interp(time, self.strikes, np.arange(len(self.strikes))) % 1
        y = self.floor - self.radius - 4 * self.height * flight * (1 - flight)
        return np.array([self.x, y, self.x, y]) + self.radius * np.array([-1, -1, 1, 1])


class Episode(ABC):
    """`seconds` of footage, in which each strike at one of `times` rings at one of `pitches`, in hertz.

    Attributes:
        sound: The soundtrack, at `SAMPLE_RATE`.
    """

    def __init__(self, rng: np.random.Generator, seconds: float, strikes: NDArray[np.float64]) -> None:
        self.seconds, self.times = seconds, strikes[(strikes > 0) & (strikes < seconds - _RING)]
        self.pitches = rng.choice(PITCHES, len(self.times))
        self.sound = self._clicks(rng)
        self._colour = tuple(rng.integers(170, 255, 3).tolist())
        shades = rng.integers(40, 120, (3, 4, 3)).astype(np.uint8)
        self._background = Image.fromarray(shades).resize((SIZE[0] * SUPERSAMPLING, SIZE[1] * SUPERSAMPLING))

    @abstractmethod
    def picture(self, time: float) -> Pixels:
        """Draw the episode at `time` as uint8 RGB of shape (height, width, 3)."""

    def frames(self) -> list[Pixels]:
        """Draw every frame, each at the middle of its time on screen, as a camera's exposure would."""
        return [self.picture((number + 0.5) / FRAME_RATE) for number in range(round(self.seconds * FRAME_RATE))]

    def write(self, path: Path) -> None:
        """Write the episode as a video with its sound."""
        write_video(path, self.frames(), FRAME_RATE, self.sound)

    def _clicks(self, rng: np.random.Generator) -> Samples:
        """Synthesise the strikes over a hum that is the same in every episode, as it would be on one robot."""
        clock = np.arange(round(self.seconds * SAMPLE_RATE)) / SAMPLE_RATE
        sound = 0.004 * np.sin(2 * np.pi * 100 * clock) + rng.normal(0, 0.001, len(clock))
        after = clock[: round(_RING * SAMPLE_RATE) - 1]
        for time, pitch in zip(self.times, self.pitches, strict=True):
            ring = np.sin(2 * np.pi * pitch * rng.uniform(0.95, 1.05) * after) * np.exp(-35 * after)
            crack = rng.normal(0, 0.3, len(after)) * np.exp(-200 * after)
            first = round(time * SAMPLE_RATE)
            sound[first : first + len(after)] += rng.uniform(0.2, 0.5) * (ring + crack)
        return sound.astype(np.float32)


class Strikes(Episode):
    """A random episode of two balls. They have the same colour and size, so only timing tells which is heard.

    Attributes:
        heard: The ball whose strikes make the sound.
        silent: The other ball.
    """

    def __init__(self, rng: np.random.Generator, seconds: float = 6.0) -> None:
        radius, sides = rng.uniform(12, 18), rng.permutation([0.27, 0.73]) + rng.uniform(-0.1, 0.1, 2)
        self.heard, self.silent = (
            Ball(side * SIZE[0], rng.uniform(100, 138), radius, rng.uniform(30, 60), _rhythm(rng, seconds))
            for side in sides
        )
        super().__init__(rng, seconds, self.heard.strikes)

    def picture(self, time: float) -> Pixels:
        """Draw both balls at `time`."""
        canvas = self._background.copy()
        for ball in (self.heard, self.silent):
            ImageDraw.Draw(canvas).ellipse((ball.outline(time) * SUPERSAMPLING).tolist(), self._colour)
        return np.asarray(canvas.reduce(SUPERSAMPLING))


class Taps(Episode):
    """A random episode in which a tool reaches in from any side, and swings or pokes at two blocks. It casts a shadow.

    Attributes:
        points: (strikes, 2): the x and y of each contact at `times`, in pixels.
        boxes: (strikes, 4): the left, top, right and bottom of the block that is struck.
    """

    def __init__(self, rng: np.random.Generator, seconds: float = 6.0) -> None:
        self._strikes, size = _rhythm(rng, seconds), np.array(SIZE)
        super().__init__(rng, seconds, self._strikes)
        halves, middles = (
            rng.uniform(14, 26, (2, 2)),
            rng.uniform([[0.15, 0.2], [0.62, 0.2]], [[0.38, 0.8], [0.85, 0.8]]),
        )
        blocks, struck = (
            np.hstack([middles * size - halves, middles * size + halves]),
            rng.integers(0, 2, len(self._strikes)),
        )
        self._targets = middles[struck] * size + halves[struck] * rng.uniform(-0.6, 0.6, (len(struck), 2))
        is_heard = np.isin(self._strikes, self.times)
        self.points, self.boxes = self._targets[is_heard], blocks[struck[is_heard]]
        for block in blocks:
            colour = rng.permutation([rng.integers(150, 200), rng.integers(60, 140), rng.integers(0, 30)])
            ImageDraw.Draw(self._background).rectangle((block * SUPERSAMPLING).tolist(), tuple(colour.tolist()))
        side = rng.uniform(0, 2 * np.pi)
        self._base = size * (0.5 + 0.9 * _direction(side))
        self._lift = rng.uniform(25, 50) * _direction(side + rng.uniform(-np.pi / 2, np.pi / 2))
        self._light, self._width = _direction(rng.uniform(0, 2 * np.pi)), rng.uniform(4, 10)

    def picture(self, time: float) -> Pixels:
        """Draw the tool at `time`. Its shadow meets it at each contact."""
        strike, flight = divmod(float(np.interp(time, self._strikes, np.arange(len(self._strikes)))), 1)
        last, following = self._targets[int(strike) : int(strike) + 2]
        height = 4 * flight * (1 - flight)
        tip = last + (following - last) * flight**2 * (3 - 2 * flight) + height * self._lift
        canvas = self._background.copy()
        shadow = self._base + 40 * self._light, tip + 20 * height * self._light
        for ends, colour in ((shadow, (0, 0, 0, 70)), ((self._base, tip), self._colour)):
            line = (np.concatenate(ends) * SUPERSAMPLING).tolist()
            ImageDraw.Draw(canvas, "RGBA").line(line, colour, round(self._width * SUPERSAMPLING))
        return np.asarray(canvas.reduce(SUPERSAMPLING))


def write_episodes(folder: PathLike, count: int, seed: int = 0, seconds: float = 6.0) -> None:
    """Write `count` episodes as `episode_N/raw_video.mp4`, as a robot's logger would. Existing files are kept."""
    for number in range(count):
        if not (path := Path(folder, f"episode_{number}", "raw_video.mp4")).exists():
            Strikes(np.random.default_rng([seed, number]), seconds).write(path)


def _rhythm(rng: np.random.Generator, seconds: float) -> NDArray[np.float64]:
    return np.cumsum(rng.uniform(0.35, 0.95, round(seconds / 0.35) + 6)) - 1


def _direction(angle: float) -> NDArray[np.float64]:
    return np.array([np.cos(angle), np.sin(angle)])
