"""Selects: hits as frames of their original files, which is what every timeline format is written from."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from soundsight import progress
from soundsight.data.table import one_line
from soundsight.data.video import Video, why_unavailable
from soundsight.errors import SoundsightError
from soundsight.media.originals import Original, Originals, find_originals
from soundsight.media.rates import NTSC
from soundsight.search.events import Event
from soundsight.search.hits import Hit
from soundsight.search.index import Index

# The rates that have SMPTE timecode. Of several that suit some footage equally, the first is taken.
TIMECODE_RATES = (*map(Fraction, (25, 24, 30, 50, 60, 48)), *(rate * NTSC for rate in (24, 30, 60, 48)))
_IN_VIEW = {True: ", in view", False: ", out of view", None: ""}
_LONGEST_OVERHANG = 0.5  # seconds; a hit that outlasts the picture by less ends with it


class Part(NamedTuple):
    """The picture or the sound of a select: `length` frames from frame `first` of a file, `lead` frames into it."""

    file: Original
    first: int
    length: int
    lead: int


class Frames(NamedTuple):
    """A select, counted in frames at some rate.

    Attributes:
        length: How long it is, with its handles.
        picture: Its picture, or None.
        sound: Its sound, or None.
        marked: The frames of the hit itself, counted from the start of the select.
    """

    length: int
    picture: Part | None
    sound: Part | None
    marked: range

    def marker_in(self, part: Part) -> range:
        """Return the frames of the file of `part` that carry the marker. Only the select's first part has any."""
        if part is not (self.picture or self.sound):
            return range(0)
        start = min(max(self.marked.start - part.lead, 0), part.length - 1)
        stop = min(max(self.marked.stop - part.lead, start + 1), part.length)
        return range(part.first + start, part.first + stop)


@dataclass(frozen=True)
class Select:
    """A hit with its files.

    Attributes:
        hit: The hit or event.
        label: The name of its marker, as one printable line.
        files: The files of its picture and sound.
        offset: The seconds by which the sound is late in its file.
        handles: The seconds to add at both ends.
    """

    hit: Hit
    label: str
    files: Originals
    offset: float
    handles: float

    @property
    def comment(self) -> str:
        """What its marker says beside the label."""
        return f"score {self.hit.score:.2f}{_IN_VIEW[self.hit.in_view if isinstance(self.hit, Event) else None]}"

    def frames(self, rate: Fraction) -> Frames:
        """Count it in frames at `rate`, with each end at the nearest one. It never reaches outside its files."""
        picture, sound, hit = self.files.picture, self.files.sound, self.hit
        shift = round(self.offset * rate)
        last = frame_count(picture, rate) if picture else 0
        if sound and (not picture or hit.end > picture.duration + _LONGEST_OVERHANG):
            last = max(last, frame_count(sound, rate) - shift)
        start = max(round(min(max(hit.start - self.handles, 0) * rate, last - 1)), 0 if picture else -shift, 0)
        end = max(round(min((hit.end + self.handles) * rate, last)), start + 1)

        def part(file: Original | None, shift: int) -> Part | None:
            low, high = max(start + shift, 0), min(end + shift, frame_count(file, rate) if file else 0)
            return Part(file, low, high - low, low - shift - start) if file and low < high else None

        marked = range(round(hit.start * rate) - start, round(hit.end * rate) - start)
        return Frames(end - start, part(picture, 0), part(sound, shift), marked)


class Format(NamedTuple):
    """The frame rate, the kind of timecode and the picture size of a whole timeline."""

    rate: Fraction
    is_drop_frame: bool
    size: tuple[int, int]


def find_selects(hits: Sequence[Hit], index: Index, handles: float, label: str | None) -> list[Select]:
    """Return a select for each hit whose files can be pointed at, and note the others."""
    videos, files = {name: index.video(name) for name in dict.fromkeys(hit.name for hit in hits)}, {}
    counts = Counter(hit.name for hit in hits)
    with progress.track("Reading timecodes", len(videos)) as advance:
        for name, video in videos.items():
            try:
                files[name] = _originals_of(video)
            except SoundsightError as error:
                progress.note(f"Left out {progress.count(counts[name], 'clip')} of {name}: {error}")
            advance(1)
    labels = (hit.label if isinstance(hit, Event) else label or f"Hit {rank}" for rank, hit in enumerate(hits, 1))
    return [
        Select(hit, one_line(text), files[hit.name], videos[hit.name].source.offset, handles)
        for hit, text in zip(hits, labels, strict=True)
        if hit.name in files
    ]


def commonest_format(selects: Sequence[Select]) -> Format:
    """Return the format of most of the pictures. A rate without timecode counts as the one with it that fits best."""
    pictures = [select.files.picture for select in selects if select.files.picture]
    if not pictures:
        return Format(TIMECODE_RATES[0], False, (1920, 1080))
    kinds = Counter((_timecode_rate(file.frame_rate or TIMECODE_RATES[0]), file.is_drop_frame) for file in pictures)
    return Format(*kinds.most_common(1)[0][0], Counter(file.size for file in pictures).most_common(1)[0][0])


def frame_count(file: Original, rate: Fraction) -> int:
    """Return how many whole frames at `rate` a file holds, and at least one."""
    return max(round(file.duration * rate) if file.frame_rate == rate else math.floor(file.duration * rate + 0.05), 1)


def _timecode_rate(rate: Fraction) -> Fraction:
    def misfit(candidate: Fraction) -> tuple[bool, Fraction, bool]:
        ratio = max(candidate / rate, rate / candidate)
        return candidate != rate, abs(ratio / round(ratio) - 1), float(candidate) < min(float(rate), 48)

    return min(TIMECODE_RATES, key=misfit)


def _originals_of(video: Video) -> Originals:
    if problem := why_unavailable(video):
        raise SoundsightError(problem)
    files = find_originals(video.source)
    reason = f"a timeline cannot show it, since {files.why_no_picture or 'it has no file'}. --clips can."
    if not files.picture and not files.sound:
        raise SoundsightError(reason)
    if files.why_no_picture:
        progress.note(f"Kept only the sound of {video.name}: {reason}")
    return files
