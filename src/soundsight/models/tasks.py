"""The question that a model answers, and all that follows from it.

A scene model asks whether a sound belongs to what is in view. An event model, such as `contact`, asks whether a sound
happens at the same instant as a motion. The task decides which moments of a recording are used, how their frames and
windows are chosen, which pairs count as negatives, and how hits are merged. Other code calls `inputs.task` and does
not need to know which kind it has.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundsight.data.moments import EventMoments, Moments, middle_of_frame, moment_times
from soundsight.data.onsets import SHORTEST_GAP, EventDetector, Onsets, Reader, SoundEvent
from soundsight.data.recording import Recording, Sampling, nearest
from soundsight.data.shots import Shots, thumbnail
from soundsight.data.split import Segment, Split
from soundsight.data.store import Store
from soundsight.media.types import Modality, Pixels, Times
from soundsight.progress import note

if TYPE_CHECKING:
    from soundsight.models.inputs import Inputs

Mask = NDArray[np.bool_]

MAPS_PER_SECOND = 4
_MOST_MARKED, _LOUD_SHARE = 8, 0.2  # windows for one mark, and their least level as a share of the loudest
_BETWEEN_ROWS = 0.25  # seconds between the examples that are taken from a lasting event
_HIT_REACH = 0.3  # seconds by which a typed time may miss its hit


class IndexSchedule(NamedTuple):
    """The moments of a recording for which an index holds a row."""

    times: Times
    ends: Times | None = None  # for an event model: of the event that each row stands for, or else minus infinity


class MapSchedule(NamedTuple):
    """The moments of a recording for which `locate` makes heatmaps. Each array has one value for each moment."""

    times: Times  # of the pictures
    sound_times: Times  # of the middles of their windows
    sounding: Mask  # False in a pause
    shots: Shots
    events: list[SoundEvent] | None = None  # for an event model
    run: int = 1  # how many successive stacks are encoded as one longer stack


@dataclass(frozen=True)
class SceneTask:
    """Does this sound belong to this picture? Every second counts, and its exact timing does not matter."""

    inputs: "Inputs"

    # Whether picture and sound must line up to the frame. A sound is then one window, never a mean over several.
    compares_timing: ClassVar[bool] = False
    # Whether a picture that looks like the one before may reuse its encoding.
    skips_still_frames: ClassVar[bool] = True
    # With fewer held-out videos than this, negatives come from within a video. Two can be told apart by luck.
    videos_for_negatives_across: ClassVar[float] = 3
    # The most weight that the learned embedding gets in a search within one modality.
    max_embedding_share: ClassVar[float] = 0.75
    # The furthest, in seconds, that a row of an index may be from a moment that it stands for.
    row_reach: ClassVar[float] = 0.51
    # Rows of one name that are at most this many seconds apart are one event, so a pause of a second is bridged.
    event_gap: ClassVar[float] = 2.01

    @property
    def row_span(self) -> float:
        """The seconds of footage that one row of an index covers. Rows that touch are merged into one hit."""
        return min(self.inputs.window, 1.0)

    def batch_size(self, device_type: str) -> int:
        """Return how many moments to encode at once on a device of this type."""
        return max(_frames_per_batch(device_type) // self.inputs.frames, 1)

    def sampling(self, moments_per_second: float = 1.0) -> Sampling:
        """Return how densely footage must be decoded to give this many moments a second."""
        frame_rate = max(moments_per_second, self.inputs.frame_rate if self.inputs.frames > 1 else 0)
        return Sampling(frame_rate=frame_rate, sample_rate=self.inputs.sample_rate)

    def frame_at(self, recording: Recording, time: float) -> Pixels:
        """Return the (height, width, 3) frame of `recording` that stands for `time`, which is the nearest one."""
        return recording.frame(int(nearest(recording.frame_times, time)))

    def align(self, time: float, frame_rate: float | None) -> float:
        """Return the time to use when a user asks for `time` in a video of `frame_rate`."""
        return time

    def lowest_frame_rate(self, trained_at: float | None) -> float:
        """Return the frame rate that a model expects of footage, given that of its training footage."""
        return 0.0

    def query_time(self, read: Reader, duration: float, at: float | None, find_hit: bool) -> float | None:
        """Return the middle of the one window to take from a query's sound, or None to use all its loud windows.

        Args:
            read: Gives the sound's samples from a start, an end and a sample rate.
            duration: The sound's length in seconds.
            at: The time that the user gave, if any.
            find_hit: Whether an event model may move the time to a hit.
        """
        return at

    def marked_times(self, read: Reader, start: float, end: float, first: float) -> list[float]:
        """Return the middles of the windows that stand for a mark from `start` to `end`, the plainest first.

        They are the loud parts of a stretch. A single moment has `start` equal to `end`, and brings its neighbours.
        The recording begins at `first`.
        """
        window, rate = self.inputs.window, self.inputs.sample_rate
        if start == end:
            return [start, start - window / 4, start + window / 4]
        times = np.linspace(start, end, math.ceil(2 * (end - start) / window) + 1)
        levels = np.array(
            [read(max(time - window / 2, start), min(time + window / 2, end), rate).std() for time in times]
        )
        levels[[0, -1]] *= math.sqrt(0.5)  # half of each outer window lies outside the stretch
        loudest = np.argsort(-levels, kind="stable")[:_MOST_MARKED]
        return times[loudest[levels[loudest] >= _LOUD_SHARE * levels.max()]].tolist()

    def modality_to_search(self, by: Modality, find: Modality) -> Modality:
        """Return the rows of an index that answer a query of modality `by` for results of modality `find`."""
        return find

    def training_moments(
        self, store: Store, split: Split, segments: Sequence[Segment], per_second: float, quiet: float, run: int
    ) -> Moments:
        """Return the moments of `segments` to train or score on. The last three arguments are those of `Sampler`."""
        # Over an end, a stack's frames repeat and its sound is padded. The two together would give a positive away.
        margin = self.inputs.window / 2 if self.inputs.frames > 1 else 0.0
        return Moments(store, split, segments, per_second, quiet, margin)

    def index_schedule(self, recording: Recording) -> IndexSchedule:
        """Return the moments for which an index holds a row: the middle of each second."""
        return IndexSchedule(moment_times(recording.start, recording.end))

    def scoring_times(self, recording: Recording, seconds: Times) -> tuple[Times, Mask]:
        """Return the time at which `match` scores each of `seconds`, and whether it is loud enough to count."""
        return seconds, ~recording.is_quiet(seconds)

    def example_time(self, recording: Recording, start: float, end: float) -> float:
        """Return one typical moment between `start` and `end`, to show in a report."""
        return (start + end) / 2

    def map_schedule(self, recording: Recording) -> MapSchedule:
        """Return the moments for heatmaps, which are four in each second."""
        times = moment_times(recording.start, recording.end, MAPS_PER_SECOND)
        shots = Shots(thumbnail(self.frame_at(recording, time)[None]) for time in times)
        # A window that hangs over a cut, or an end of the video, holds a sound that is not this picture's.
        return MapSchedule(times, shots.keep_inside(times, self.inputs.window / 2), ~recording.is_quiet(times), shots)


class EventTask(SceneTask):
    """Does this sound happen at the instant of this motion? The moments that count are those where sounds begin."""

    compares_timing = True
    skips_still_frames = False  # a thin stick hardly shows as a change
    videos_for_negatives_across = math.inf  # episodes can be told apart by their hum alone
    max_embedding_share = 0.0  # the embedding says when a hit comes, and not what it sounds like
    row_reach = 1.02  # an onset stands in for the row of its second

    @property
    def row_span(self) -> float:
        """Rows are too short to touch, so that each hit is a result of its own."""
        return 0.9 * SHORTEST_GAP

    def batch_size(self, device_type: str) -> int:
        """The stacks are small, so each counts as one frame."""
        return _frames_per_batch(device_type)

    def sampling(self, moments_per_second: float = 1.0) -> Sampling:
        """Every frame is kept, since thinning 30 frames a second to 25 would move each by up to half a frame."""
        inputs = self.inputs
        frame_rate, side = max(inputs.frame_rate, 30), max(inputs.picture_size, 128)
        return Sampling(frame_rate=frame_rate, short_side=side, sample_rate=inputs.sample_rate)

    def frame_at(self, recording: Recording, time: float) -> Pixels:
        """Return the frame that a player shows at `time`, which is the one that a caller's own stack would hold."""
        return recording.frame(max(int(np.searchsorted(recording.frame_times, time, "right")) - 1, 0))

    def align(self, time: float, frame_rate: float | None) -> float:
        """Picture and sound line up in the middle of the frame that is on screen."""
        return middle_of_frame(time, frame_rate) if frame_rate else time

    def lowest_frame_rate(self, trained_at: float | None) -> float:
        """In slower footage a stack is full of repeated frames, which look like things stopping."""
        return min(trained_at or math.inf, self.inputs.frame_rate)

    def query_time(self, read: Reader, duration: float, at: float | None, find_hit: bool) -> float:
        """Take `at`, or else the middle. With `find_hit`, take the onset nearest `at`, or else the loudest one."""
        if find_hit and at is None:
            onsets = Onsets(read, -_HIT_REACH, duration)  # begun early, so that a sound trimmed to its hit has an onset
            if len(onsets.times):
                return float(onsets.times[onsets.powers.argmax()])
        elif find_hit and at is not None:
            if (onset := Onsets(read, at - 1, at + 1).nearest(at, _HIT_REACH)) is not None:
                return onset
            note(f"No hit begins within {_HIT_REACH:g} s of {at:g} s, so the query is whatever is heard then.")
        return duration / 2 if at is None else at

    def marked_times(self, read: Reader, start: float, end: float, first: float) -> list[float]:
        """A moment is moved to the start of its event. A stretch stands for moments spread through its events."""
        # With the same background, these are the events that an index holds.
        since = first + max(math.floor(start - first - EventDetector.LOOK_BACK), 0)
        events = Onsets(read, since, end + 2 * _HIT_REACH).events
        if not events and start < first + _HIT_REACH:  # a sound trimmed to its hit has an onset only after silence
            events = Onsets(read, first - _HIT_REACH, end + _HIT_REACH).events
        if start == end:
            near = [event.start for event in events if abs(event.start - start) <= _HIT_REACH]
            if not near and not any(event.start <= start <= event.end for event in events):
                note(f"No sound stands out at {start:g} s, so the mark is whatever is heard then.")
            return [min(near, key=lambda time: abs(time - start), default=start)]
        times = [time for event in events for time in event.moments.tolist() if start - SHORTEST_GAP <= time < end]
        times = times or moment_times(start, end).tolist()
        loudness = [read(time, time + SHORTEST_GAP, self.inputs.sample_rate).std() for time in times]
        # The rows of another such event fall anywhere within it, so the moments between these rows are examples too.
        lasting = (np.arange(event.start, min(event.end, end) - _BETWEEN_ROWS, _BETWEEN_ROWS) for event in events)
        between = [time for own in lasting for time in own.tolist() if time >= start and time not in times]
        chosen = [times[at] for at in np.argsort(loudness)[::-1][:_MOST_MARKED]]
        return chosen + between[:: max(math.ceil(len(between) / (2 * _MOST_MARKED)), 1)]

    def modality_to_search(self, by: Modality, find: Modality) -> Modality:
        """A sound is always compared with sounds. Pictures say when a hit comes, and have rows at the same times."""
        return "sounds" if by == "sounds" else find

    def training_moments(
        self, store: Store, split: Split, segments: Sequence[Segment], per_second: float, quiet: float, run: int
    ) -> Moments:
        """Moments are drawn to the onsets."""
        return EventMoments(store, split, segments, per_second, self.inputs.window, self.inputs.frame_rate, run)

    def index_schedule(self, recording: Recording) -> IndexSchedule:
        """An event has a row for each of its seconds. So has every other onset, and each second without a row."""
        onsets, seconds = Onsets.of(recording), moment_times(recording.start, recording.end)
        ends = {time: event.end for event in onsets.events for time in event.moments.tolist()}
        times = np.array(list(ends))
        for others, reach in ((onsets.times, 0.0), (seconds, 0.5)):
            distances = np.abs(times[nearest(times, others)] - others) if len(times) else np.full(len(others), np.inf)
            times = np.sort([*times, *others[distances > reach]])
        return IndexSchedule(times, np.array([ends.get(time, -np.inf) for time in times.tolist()]))

    def scoring_times(self, recording: Recording, seconds: Times) -> tuple[Times, Mask]:
        """Each second is scored at its hit."""
        onsets = Onsets.of(recording)
        times = np.array([self.inputs.on_grid(onsets.nearest(time, 0.5) or time) for time in seconds])
        return times, onsets.is_sounding(times)

    def example_time(self, recording: Recording, start: float, end: float) -> float:
        """The middle is usually a pause, so the onset nearest to it is taken."""
        middle = (start + end) / 2
        onset = Onsets.of(recording).nearest(middle, end - middle)
        return middle if onset is None else self.inputs.on_grid(onset)

    def map_schedule(self, recording: Recording) -> MapSchedule:
        """Every frame has a heatmap. Successive stacks share all but one frame, so they are encoded in runs."""
        rate, onsets = self.inputs.frame_rate, Onsets.of(recording)
        times = moment_times(math.floor(recording.start * rate) / rate, recording.end, rate)
        return MapSchedule(times, times, onsets.is_sounding(times), Shots.unbroken(len(times)), onsets.events, run=64)


def _frames_per_batch(device_type: str) -> int:
    return 16 if device_type == "cpu" else 128
