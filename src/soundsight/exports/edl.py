"""Writes selects as a CMX 3600 edit decision list.

OpenTimelineIO's adapter reads these, but its writer leaves out the sound and makes all timecode at 29.97 drop-frame.
"""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from opentimelineio import opentime

from soundsight import progress
from soundsight.data.table import one_line
from soundsight.errors import SoundsightError
from soundsight.exports.selects import Frames, Part, Select, commonest_format
from soundsight.exports.text_files import SEAL

_MOST_EVENTS = 999
_LONGEST_TITLE = 70
_REMEDY = "Write .otio or .xml instead."


def edl_text(selects: Sequence[Select], title: str) -> str:
    """Return the list. Raises `SoundsightError` if it has too many events, or timecodes that it cannot hold."""
    rate, is_drop_frame, _ = commonest_format(selects)
    _check_rates(selects, rate)
    lines = [f"TITLE: {title[:_LONGEST_TITLE]}", _mode(is_drop_frame), ""]
    reels: dict[Path, str] = {}
    mode, position, number = is_drop_frame, 0, 0
    for select in selects:
        frames = select.frames(rate)
        for part, tracks in _events(select, frames):
            if (number := number + 1) > _MOST_EVENTS:
                raise SoundsightError(f"An EDL holds {_MOST_EVENTS} events, and these clips take more. {_REMEDY}")
            file, origin = part.file, round(part.file.start * rate)
            if (own_mode := file.is_drop_frame if file.frame_rate == rate else is_drop_frame) != mode:
                lines.append(_mode(mode := own_mode))
            stem = re.sub("[^A-Z0-9]", "", file.path.stem.upper())
            reel = reels.setdefault(file.path, f"{stem[:5]}{len(reels) + 1:03}")
            source = _span(origin + part.first, part.length, rate, mode, str(file.path))
            record = _span(position + part.lead, part.length, rate, is_drop_frame, "the timeline")
            lines += [
                f"{number:03}  {reel:8} {tracks:5} C        {source} {record}",
                f"* FROM CLIP NAME:  {one_line(file.path.name)}",
                f"* FROM CLIP: {file.path.as_uri()}",
            ]
            if marked := frames.marker_in(part):  # OpenTimelineIO drops a locator that has a semicolon
                at = _timecode(origin + marked.start, rate, mode).replace(";", ":")
                lines.append(f"* LOC: {at} RED     {select.label}")
            lines.append("")
        position += frames.length
    # A comment must follow an event.
    return "\n".join([*lines, f"* {SEAL}\n"] if number else [f"TITLE: {SEAL}\n"])


def _check_rates(selects: Sequence[Select], rate: Fraction) -> None:
    """Refuse a file at another rate if it has a start timecode, which would mean another time at this one."""
    files = dict.fromkeys(file for select in selects for file in (select.files.picture, select.files.sound) if file)
    others = [file for file in files if file.frame_rate not in (None, rate)]
    limit = f"An EDL has one frame rate, here {float(rate):.5g}"
    for file in others:
        if file.start:
            raise SoundsightError(f"{limit}, and the timecode of {file.path} runs at another. {_REMEDY}")
    if others:
        progress.note(f"{limit}. It counts {progress.count(len(others), 'file')} of another rate at that one too.")


def _events(select: Select, frames: Frames) -> Iterator[tuple[Part, str]]:
    """Yield the parts that need an event each, with the code of their tracks."""
    is_stereo = len(select.files.channels) > 1
    if frames.picture and frames.picture == frames.sound:
        yield frames.picture, "AA/V" if is_stereo else "B"
        return
    if frames.picture:
        yield frames.picture, "V"
    if frames.sound:
        yield frames.sound, "AA" if is_stereo else "A"


def _span(first: int, length: int, rate: Fraction, is_drop_frame: bool, owner: str) -> str:
    frames_a_day = round(24 * 3600 * round(rate) * (Fraction(999, 1000) if is_drop_frame else 1))
    if first % frames_a_day + length >= frames_a_day:
        raise SoundsightError(f"The timecode of {owner} passes 24 hours, which an EDL cannot hold. {_REMEDY}")
    return " ".join(_timecode(frame, rate, is_drop_frame) for frame in (first, first + length))


def _timecode(frame: int, rate: Fraction, is_drop_frame: bool) -> str:
    return opentime.to_timecode(opentime.RationalTime(frame, float(rate)), float(rate), is_drop_frame)


def _mode(is_drop_frame: bool) -> str:
    return "FCM: DROP FRAME" if is_drop_frame else "FCM: NON-DROP FRAME"
