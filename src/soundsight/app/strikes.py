"""Synthetic contact footage: two identical balls bounce in uneven rhythms, and only one of them is heard."""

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


class Strikes:
    """A random episode of `seconds`. The balls have the same colour and size, so only timing tells which is heard.

    Attributes:
        heard: The ball whose strikes make the sound.
        silent: The other ball.
        times: The times of the strikes that are heard.
        pitches: The pitch of each of those strikes, in hertz.
        sound: The soundtrack, at `SAMPLE_RATE`.
    """

    def __init__(self, rng: np.random.Generator, seconds: float = 6.0) -> None:
        self.seconds = seconds
        radius, sides = rng.uniform(12, 18), rng.permutation([0.27, 0.73]) + rng.uniform(-0.1, 0.1, 2)
        self.heard, self.silent = (
            Ball(side * SIZE[0], rng.uniform(100, 138), radius, rng.uniform(30, 60), _rhythm(rng, seconds))
            for side in sides
        )
        self.times = self.heard.strikes[(self.heard.strikes > 0) & (self.heard.strikes < seconds - _RING)]
        self.pitches = rng.choice(PITCHES, len(self.times))
        self.sound = self._clicks(rng)
        self._colour = tuple(rng.integers(170, 255, 3).tolist())
        shades = rng.integers(40, 120, (3, 4, 3)).astype(np.uint8)
        self._background = Image.fromarray(shades).resize((SIZE[0] * SUPERSAMPLING, SIZE[1] * SUPERSAMPLING))

    def picture(self, time: float) -> Pixels:
        """Draw the episode at `time` as uint8 RGB of shape (height, width, 3)."""
        canvas = self._background.copy()
        for ball in (self.heard, self.silent):
            ImageDraw.Draw(canvas).ellipse((ball.outline(time) * SUPERSAMPLING).tolist(), self._colour)
        return np.asarray(canvas.reduce(SUPERSAMPLING))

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


def write_episodes(folder: PathLike, count: int, seed: int = 0, seconds: float = 6.0) -> None:
    """Write `count` episodes as `episode_N/raw_video.mp4`, as a robot's logger would. Existing files are kept."""
    for number in range(count):
        if not (path := Path(folder, f"episode_{number}", "raw_video.mp4")).exists():
            Strikes(np.random.default_rng([seed, number]), seconds).write(path)


def _rhythm(rng: np.random.Generator, seconds: float) -> NDArray[np.float64]:
    return np.cumsum(rng.uniform(0.35, 0.95, round(seconds / 0.35) + 6)) - 1
