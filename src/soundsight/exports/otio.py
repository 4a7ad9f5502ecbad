"""Builds OpenTimelineIO timelines from selects, and writes them as OTIO or as Final Cut 7 XML."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any
from xml.etree import ElementTree

import opentimelineio as otio
import otio_fcp_adapter  # noqa: F401  # OpenTimelineIO finds it by itself, but would miss it only when writing
from opentimelineio.opentime import RationalTime, TimeRange

from soundsight.data.table import one_line
from soundsight.exports.selects import TIMECODE_RATES, Format, Part, Select, commonest_format, frame_count
from soundsight.exports.text_files import SEAL
from soundsight.media.originals import Original
from soundsight.media.rates import NTSC

_MOST_XML_CHANNELS = 8


def otio_text(selects: Sequence[Select], title: str) -> str:
    """Return an OTIO file with one video track and one audio track. Each clip counts frames at its file's own rate."""
    sequence, tracks = commonest_format(selects), _Tracks()
    for select in selects:
        picture = select.files.picture
        rate = (picture and picture.frame_rate) or sequence.rate
        frames = select.frames(rate)
        for number, part in enumerate((frames.picture, frames.sound)):
            if part:
                reference = _reference(part.file, part.file.frame_rate or rate)
                clip = _clip(part, reference, rate)
                if marked := frames.marker_in(part):
                    start = clip.source_range.start_time + _time(marked.start - part.first, rate)
                    span = TimeRange(start, _time(len(marked), rate))
                    clip.markers.append(otio.schema.Marker(select.label, span, comment=select.comment))
                if number:
                    clip.metadata["soundsight"] = {"channels": list(select.files.channels)}
                tracks.add(number, clip, part, rate)
        tracks.advance(frames.length, rate)
    return otio.adapters.write_to_string(tracks.timeline(title, sequence, {"comment": SEAL}), "otio_json", indent=1)


def xml_text(selects: Sequence[Select], title: str) -> str:
    """Return a Final Cut 7 XML file, with an audio track for each channel.

    Files keep their own rates, but clips count frames at the sequence's: Premiere and Resolve are reported to read
    them so whatever rate a clip states.
    """
    sequence, tracks = commonest_format(selects), _Tracks()
    rate = sequence.rate
    groups: list[list[tuple[str, int, int]]] = []  # for each select: its clips' ids, tracks and places in those
    files: dict[str, Original] = {}
    for select in selects:
        frames, channels = select.frames(rate), select.files.channels[:_MOST_XML_CHANNELS]
        groups.append([])
        for number, part in enumerate((frames.picture, *[frames.sound] * len(channels))):
            if part:
                file = files.setdefault(part.file.path.as_uri(), part.file)
                reference = _reference(file, file.frame_rate if file.frame_rate in TIMECODE_RATES else rate)
                reference.metadata["fcp_xml"] = _file_fields(file)
                clip, clip_id = _clip(part, reference, rate), f"clipitem-{sum(tracks.counts.values()) + 1}"
                clip.metadata["fcp_xml"] = {"@id": clip_id}  # or the adapter takes equal clips for one
                if number:
                    clip.metadata["fcp_xml"]["sourcetrack"] = {
                        "mediatype": "audio",
                        "trackindex": channels[number - 1] + 1,
                    }
                if not groups[-1]:  # this format counts a marker from the start of the file, and not from 00:00:00:00
                    marked = frames.marker_in(part)
                    span = TimeRange(_time(marked.start, rate), _time(len(marked), rate))
                    fields = {"fcp_xml": {"comment": select.comment}}
                    clip.markers.append(otio.schema.Marker(select.label, span, metadata=fields))
                tracks.add(number, clip, part, rate)
                groups[-1].append((clip_id, number, tracks.counts[number]))
        tracks.advance(frames.length, rate)
    picture = _size_fields(sequence.size) | {"pixelaspectratio": "square", "rate": _rate_fields(rate)}
    media = {"video": {"format": {"samplecharacteristics": picture}}}
    metadata = {"fcp_xml": {"timecode": _timecode_fields(sequence.is_drop_frame), "media": media}}
    root = ElementTree.fromstring(otio.adapters.write_to_string(tracks.timeline(title, sequence, metadata), "fcp_xml"))
    _link(root, groups)
    _state_unusual_rates(root, files)
    ElementTree.indent(root, " ")
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE xmeml>\n<!-- {SEAL} -->\n{body}\n'


class _Tracks:
    """The tracks of a timeline, filled one select at a time. Track 0 is the picture, and the others are sound."""

    def __init__(self) -> None:
        self.counts: dict[int, int] = defaultdict(int)  # of clips
        self._items: dict[int, list[Any]] = defaultdict(list, {0: [], 1: []})
        self._ends: dict[int, Fraction] = defaultdict(Fraction)  # seconds
        self._position = Fraction(0)

    def add(self, track: int, clip: Any, part: Part, rate: Fraction) -> None:
        start = self._position + part.lead / rate
        if gap := start - self._ends[track]:
            self._items[track].append(otio.schema.Gap(duration=_time(gap * rate, rate)))
        self._items[track].append(clip)
        self._ends[track] = start + part.length / rate
        self.counts[track] += 1

    def advance(self, frames: int, rate: Fraction) -> None:
        self._position += frames / rate

    def timeline(self, title: str, sequence: Format, metadata: dict[str, Any]) -> Any:
        tracks = [
            otio.schema.Track(f"A{number}" if number else "V1", items, kind="Audio" if number else "Video")
            for number, items in sorted(self._items.items())
        ]
        return otio.schema.Timeline(title, tracks, _time(0, sequence.rate), metadata)


def _time(frames: int | Fraction, rate: Fraction) -> RationalTime:
    return RationalTime(float(frames), float(rate))


def _reference(file: Original, rate: Any) -> Any:
    available = TimeRange(_time(round(file.start * rate), rate), _time(frame_count(file, rate), rate))
    reference = otio.schema.ExternalReference(file.path.as_uri(), available)
    reference.name = one_line(file.path.name)
    return reference


def _clip(part: Part, reference: Any, rate: Fraction) -> Any:
    start = reference.available_range.start_time.rescaled_to(float(rate)) + _time(part.first, rate)
    return otio.schema.Clip(reference.name, reference, TimeRange(start, _time(part.length, rate)))


def _file_fields(file: Original) -> dict[str, Any]:
    """Say what a file holds. The adapter would guess that from its suffix."""
    media: dict[str, Any] = {}
    if file.frame_rate:
        media["video"] = {"samplecharacteristics": _size_fields(file.size)}
    if file.channels:
        media["audio"] = {"samplecharacteristics": {"samplerate": file.sample_rate}, "channelcount": file.channels}
    return {"timecode": _timecode_fields(file.is_drop_frame), "media": media}


def _size_fields(size: tuple[int, int]) -> dict[str, Any]:
    return {"width": size[0], "height": size[1]}


def _rate_fields(rate: Fraction) -> dict[str, Any]:
    return {"timebase": round(rate), "ntsc": "FALSE" if rate == round(rate) else "TRUE"}


def _timecode_fields(is_drop_frame: bool) -> dict[str, str]:
    return {"displayformat": "DF" if is_drop_frame else "NDF"}


def _link(root: ElementTree.Element, groups: Sequence[Sequence[tuple[str, int, int]]]) -> None:
    """Link each select's picture and sound, so that they move together. The adapter writes no links."""
    clips = {clip.get("id"): clip for clip in root.iter("clipitem")}
    for group in (group for group in groups if len(group) > 1):
        links = [ElementTree.Element("link") for _ in group]
        for link, (clip_id, track, place) in zip(links, group, strict=True):
            kind = "audio" if track else "video"
            fields = {"linkclipref": clip_id, "mediatype": kind, "trackindex": max(track, 1), "clipindex": place}
            for tag, value in fields.items():
                ElementTree.SubElement(link, tag).text = str(value)
        for clip_id, _, _ in group:
            clips[clip_id].extend(links)


def _state_unusual_rates(root: ElementTree.Element, files: dict[str, Original]) -> None:
    """Put in rates such as 15 and 120, which the format can hold and the adapter cannot write."""
    for element in root.iterfind(".//file[pathurl]"):
        file = files[element.findtext("pathurl", "")]
        if (rate := file.frame_rate) and rate not in TIMECODE_RATES and rate in (round(rate), round(rate) * NTSC):
            fields = {f"rate/{tag}": value for tag, value in _rate_fields(rate).items()}
            for path, value in (fields | {"duration": frame_count(file, rate)}).items():
                next(element.iterfind(path)).text = str(value)
