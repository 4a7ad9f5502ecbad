"""Follows the events of a recording as it arrives, and tells which taught kind each is."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from soundsight.data.onsets import SHORTEST_GAP, EventDetector, SoundEvent
from soundsight.media.mono import Resampler
from soundsight.models.network import EncoderOutput
from soundsight.models.recent import RESAMPLER_REACH, RecentFrames, RecentSound

if TYPE_CHECKING:
    from soundsight.models.model import Model

Probabilities = NDArray[np.float32]

CONTACT = "contact"  # the label of an event that is of no taught kind
_HOLD = SHORTEST_GAP  # seconds for which a kind outlasts its event, so that no step of a slow policy misses a tap


class Kinds(Protocol):
    """The kinds of sound that an index was taught."""

    labels: list[str]
    use_pictures: bool

    def probabilities(self, sounds: EncoderOutput, pictures: EncoderOutput | None) -> Probabilities:
        """Return the (moments, kinds) probabilities of some encoded moments."""


class HeardEvent(NamedTuple):
    """A hit, a scrape, a pour or the like from `start` to `end` seconds, with the probability of each taught kind."""

    start: float
    end: float
    kinds: dict[str, float]

    @property
    def label(self) -> str:
        """The likeliest taught kind, or "contact" if none reaches 0.5."""
        likely = (label for label, own in self.kinds.items() if own >= 0.5)
        return max(likely, key=self.kinds.__getitem__, default=CONTACT)


@dataclass
class _Followed:
    """An event, the number of its rows that have been scored, and their latest and highest probabilities."""

    event: SoundEvent
    latest: Probabilities
    highest: Probabilities
    rows: int = 0


class EventFollower:
    """Finds the events in `sound`, and scores the same moments of them that an index would hold.

    Its state depends only on the time that it has been advanced to, and not on the stops along the way.

    Attributes:
        delay: The seconds that must follow a moment before it can be scored.
        look_back: The seconds of picture and sound that it needs from before the time that it has reached.
    """

    def __init__(
        self, model: "Model", frames: RecentFrames | None, sound: RecentSound, kinds: Kinds | None, start: float
    ) -> None:
        self._model, self._sound, self._kinds, inputs = model, sound, kinds, model.inputs
        self._frames = frames if kinds and kinds.use_pictures else None
        self._detector, self._resampler = EventDetector(start), Resampler(inputs.sample_rate, EventDetector.SAMPLE_RATE)
        EventDetector().finish()  # loads its filters now, which would hold up the first steps of a stream
        self._heard, self._time = sound.end, start
        self._ended: list[_Followed] = []
        self._ongoing: _Followed | None = None
        self._labels = kinds.labels if kinds else []
        self._nothing = np.zeros(len(self._labels), np.float32)
        reach = max(EventDetector.LOOK_AHEAD, inputs.window / 2) + RESAMPLER_REACH
        self.delay = reach if self._frames is None else max(reach, float(inputs.frame_times(0)[-1]))
        self.look_back = EventDetector.END_DELAY + inputs.span

    @property
    def ongoing(self) -> HeardEvent | None:
        """The latest event that has begun and has not been returned yet, with its end and its kinds so far."""
        return self._described(self._followed[-1]) if self._followed else None

    @property
    def probabilities(self) -> Probabilities:
        """The (kinds,) probabilities of what was heard `delay` seconds ago. They are 0 between events."""
        then = self._time - self.delay
        begun = [own for own in self._followed if own.event.start <= then]
        return begun[-1].latest if begun and then < begun[-1].event.end + _HOLD else self._nothing

    def advance(self, time: float) -> list[HeardEvent]:
        """Take in the recording up to `time`, and return the events that are over. Infinity ends the recording."""
        if time <= self._time:
            return []
        last = self._sound.end if math.isinf(time) else min(self._sound.heard_by(time), self._sound.end)
        pieces = self._resampler.push(self._sound.read(self._heard, last - self._heard)) if last > self._heard else []
        self._heard, self._time = max(last, self._heard), time
        ended = [event for piece in pieces for event in self._detector.push(piece).events]
        if math.isinf(time):
            ended += [event for piece in self._resampler.finish() for event in self._detector.push(piece).events]
            ended += self._detector.finish().events
        self._ended += map(self._follow, ended)
        self._ongoing = self._follow(event) if (event := self._detector.ongoing) else None
        for own in self._followed:
            self._score(own)
        over = [own for own in self._ended if own.event.end + _HOLD <= time - self.delay]
        del self._ended[: len(over)]
        return list(map(self._described, over))

    @property
    def _followed(self) -> list[_Followed]:
        return [*self._ended, self._ongoing] if self._ongoing else self._ended

    def _follow(self, event: SoundEvent) -> _Followed:
        if (own := self._ongoing) and own.event.start == event.start:
            return _Followed(event, own.latest, own.highest, own.rows)
        return _Followed(event, self._nothing, self._nothing)

    def _score(self, own: _Followed) -> None:
        """Score the rows of an event that have become complete."""
        if self._kinds is None:
            return
        inputs, frames = self._model.inputs, self._frames
        for time in own.event.moments[own.rows :].tolist():
            if time > self._time - self.delay:
                break
            window = self._sound.read(round((time - inputs.window / 2) * inputs.sample_rate), inputs.window_samples)
            pictures = None
            if frames:
                stack = np.stack([frames.fitted(number) for number in frames.numbers_at(inputs.frame_times(time))])
                pictures = self._model.encode_stacks([stack])
            (own.latest,) = self._kinds.probabilities(self._model.encode_windows([window]), pictures)
            own.highest, own.rows = np.maximum(own.highest, own.latest), own.rows + 1

    def _described(self, own: _Followed) -> HeardEvent:
        kinds = dict(zip(self._labels, own.highest.tolist(), strict=True))
        return HeardEvent(float(own.event.start), float(own.event.end), kinds)
