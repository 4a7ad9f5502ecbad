import os
import sys
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import opentimelineio as otio
import pytest
from camera_files import FILM, NTSC, write_take
from hypothesis import given, settings
from hypothesis import strategies as st
from media_files import scene
from opentimelineio.opentime import RationalTime, to_timecode
from PIL import Image

import soundsight
from soundsight import SoundsightError
from soundsight.cli.search import search
from soundsight.exports.selects import Select, frame_count
from soundsight.exports.timelines import MOST_CLIPS
from soundsight.media.originals import Original, Originals, timecode_frames

AWKWARD = "é 犬 &<b> 50%20 [1-2].mov"
SUFFIXES = [".otio", ".xml", ".edl"]
TAKES = {  # each with its rate, its timecode, and that in frames
    "film.mov": (FILM, "01:00:00:00", 86_400),
    AWKWARD: (25, "10:00:00:05", 900_005),
    "drop.mov": (NTSC, "01:00:59;00", 109_662),
    "non-drop.mp4": (NTSC, "01:00:00:00", 108_000),
    "slow.mp4": (15, None, 0),
}
LATE_SOUND = "mute.mov#audio=mic.wav&channel=1&offset=-0.4"


@pytest.fixture(scope="module")
def index(untrained_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timelines")
    for name, (fps, timecode, _) in TAKES.items():
        write_take(folder / name, fps, timecode)
    for name in ("mute.mov", "pair.mov"):
        write_take(folder / name, 25, layouts=())
    for name in ("mic.wav", "pair.wav"):
        write_take(folder / name, None, codec="pcm_s16le", tags={"time_reference": str(7200 * 48000)})
    write_take(folder / "inputs.mov", 25, layouts=["mono"] * 3)
    (folder / "frames").mkdir()
    for number in range(4):
        Image.fromarray(scene(0)).save(folder / "frames" / f"{number}.png")
    rows = [f"{name},,,,,," for name in (*TAKES, "pair.mov", "mic.wav", "inputs.mov")]
    rows += [
        "mute.mov,mic.wav,1,-0.4,,,",
        "mute.mov,,,,1,2,",
        "frames,,,,,,2",
        "frames,pair.wav,,,,,2",
        "slow.mp4,,,,,,30",
    ]
    (folder / "list.csv").write_text("\n".join(["video,audio,channel,offset,start,end,fps", *rows]), "utf-8")
    return soundsight.index(folder / "list.csv", untrained_model, folder / "index", workers=1)


def event(name, start=1.2, end=1.8, label="Bark"):
    return soundsight.Event(Path(name), start, end, 0.9, start, name, label, True, label)


def named(index, *words):
    (name,) = (video.name for video in index.videos if all(word in video.name for word in words))
    return name


def written(index, events, path, rate=25, **options):
    soundsight.write_timeline(events, path, index=index, **options)
    return otio.adapters.read_from_file(str(path), **({"rate": float(rate)} if path.suffix == ".edl" else {}))


def cuts(track):
    """Each clip's file name, first frame and length."""
    spans = ((clip.name, clip.source_range) for clip in track.find_clips())
    return [(name, round(span.start_time.value, 3), round(span.duration.value, 3)) for name, span in spans]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", list(TAKES)[:4])
def test_clips_read_back_with_their_files_and_frames(index, tmp_path, name, suffix):
    rate, _, origin = TAKES[name]
    events = [event(name), event(name), event(name, 0.2, 2.9)]
    timeline = written(index, events, tmp_path / f"a{suffix}", rate, handles=0.4)
    first, end = round(0.8 * rate), round(2.2 * rate)
    expected = [(name, origin + first, end - first)] * 2 + [(name, origin, round(3 * rate))]
    assert len(timeline.audio_tracks()) == (1 if suffix == ".otio" else 2)
    for track in timeline.tracks:
        assert cuts(track) == expected
    for clip in timeline.find_clips():
        assert clip.media_reference.target_url == index.video(name).path.as_uri()
        assert clip.source_range.start_time.rate == pytest.approx(rate, rel=1e-12)
    (marker,) = timeline.video_tracks()[0][0].markers
    assert marker.name == "Bark"
    if (name, suffix) != ("drop.mov", ".edl"):  # the adapter reads every locator as non-drop
        assert marker.marked_range.start_time.value == round(1.2 * rate) + origin * (suffix != ".xml")


def test_timecodes_are_written_as_their_files_have_them(index, tmp_path):
    events = [event("drop.mov"), event("non-drop.mp4"), event("drop.mov")]
    timeline = written(index, events, tmp_path / "a.edl", NTSC, handles=0)
    assert [start for _, start, _ in cuts(timeline.tracks[0])] == [109_698, 108_036, 109_698]
    lines = (tmp_path / "a.edl").read_text().splitlines()
    assert [line for line in lines if line.startswith(("0", "FCM"))] == [
        "FCM: DROP FRAME",
        "001  DROP001  AA/V  C        01:01:00;08 01:01:00;26 00:00:00;00 00:00:00;18",
        "FCM: NON-DROP FRAME",
        "002  NONDR002 AA/V  C        01:00:01:06 01:00:01:24 00:00:00;18 00:00:01;06",
        "FCM: DROP FRAME",
        "003  DROP001  AA/V  C        01:01:00;08 01:01:00;26 00:00:01;06 00:00:01;24",
    ]
    written(index, events, tmp_path / "a.xml")
    root = ElementTree.parse(tmp_path / "a.xml")
    assert [text.text for text in root.iterfind(".//file/timecode/string")] == ["01:00:59;00", "01:00:00:00"]
    clips = [track[0] for track in root.iter("track")]
    assert [clip.findtext("sourcetrack/trackindex") for clip in clips] == [None, "1", "2"]
    assert all([ref.text for ref in clip.iter("linkclipref")] == [one.get("id") for one in clips] for clip in clips)


@pytest.mark.parametrize("suffix", [".otio", ".xml"])
def test_mixed_rates_keep_each_file_at_its_own(index, tmp_path, suffix):
    timeline = written(index, map(event, TAKES), tmp_path / f"a{suffix}", handles=0)
    for track in timeline.tracks:
        for clip, (rate, _, origin) in zip(track, TAKES.values(), strict=True):
            file, span = clip.media_reference.available_range, clip.source_range
            assert (file.start_time.rate, file.start_time.value) == pytest.approx((rate, origin), rel=1e-12)
            assert file.duration.value == round(3 * rate)
            ends = [(time - file.start_time).to_seconds() for time in (span.start_time, span.end_time_exclusive())]
            assert ends == pytest.approx([1.2, 1.8], abs=0.5 / span.start_time.rate)


def test_an_edl_has_one_rate(index, tmp_path, capsys):
    with pytest.raises(SoundsightError, match=r"one frame rate, here 25, and the timecode of .*film.mov"):
        written(index, map(event, [AWKWARD, "film.mov"]), tmp_path / "a.edl")
    timeline = written(index, map(event, [AWKWARD, "slow.mp4"]), tmp_path / "a.edl", handles=0)
    assert cuts(timeline.tracks[0])[1] == ("slow.mp4", 30, 15)
    assert "1 file of another rate" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_sound_comes_from_its_own_file_and_stays_in_sync(index, tmp_path, suffix):
    events = [event("pair.mov"), event("mic.wav"), event(LATE_SOUND, 0, 1)]
    timeline = written(index, events, tmp_path / f"a{suffix}", handles=0)
    picture, sound, origin = timeline.video_tracks()[0], timeline.audio_tracks()[0], 7200 * 25
    assert cuts(picture) == [("pair.mov", 30, 15), ("mute.mov", 0, 25)]
    assert cuts(sound) == [("pair.wav", origin + 30, 15), ("mic.wav", origin + 30, 15), ("mic.wav", origin, 15)]
    assert [track.range_of_child_at_index(-1).start_time.value for track in (picture, sound)] == [30, 40]
    assert sum(len(clip.markers) for clip in timeline.audio_tracks()[0].find_clips()) == 1
    if suffix == ".xml":
        assert sound[-1].metadata["fcp_xml"]["sourcetrack"]["trackindex"] == "2"


def test_handles_reach_past_a_cut_to_the_ends_of_the_file(index, tmp_path):
    events = [event(named(index, "mute.mov#", "start"))]
    assert cuts(written(index, events, tmp_path / "a.otio").tracks[0]) == [("mute.mov", 5, 65)]
    assert cuts(written(index, events, tmp_path / "a.otio", handles=float("inf")).tracks[0]) == [("mute.mov", 0, 75)]
    (clip,) = soundsight.cut_clips(events, tmp_path, index=index, handles=9)
    assert (clip.name, soundsight.read(clip).duration) == ("01-Bark-mute-0.0s.mp4", pytest.approx(3))


def test_a_clip_whose_sound_needs_pcm_is_named_as_quicktime(index, tmp_path):
    for _ in range(2):
        assert [path.name for path in soundsight.cut_clips([event("inputs.mov")], tmp_path, index=index)] == [
            "01-Bark-inputs-1.2s.mov"
        ]
    timeline = written(index, [event("inputs.mov")], tmp_path / "a.xml")
    assert [track[0].metadata["fcp_xml"]["sourcetrack"]["trackindex"] for track in timeline.audio_tracks()] == list(
        "123"
    )


def test_pictures_that_have_no_file_to_point_at_are_named(index, tmp_path, capsys):
    names = [video.name for video in index.videos if video.source.fps]
    timeline = written(index, [event(name, 0.4, 1) for name in names], tmp_path / "a.otio")
    assert [[name for name, _, _ in cuts(track)] for track in timeline.tracks] == [[], ["pair.wav", "slow.mp4"]]
    notes = capsys.readouterr().err
    assert (notes.count("Kept only the sound of"), notes.count("Left out 1 clip of frames")) == (2, 1)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_label_stays_text(index, tmp_path, suffix):
    label = "</name>&amp; \r\n002  AX V C\x00\u2028\uffff\udce9"
    (clip,) = written(index, [event(AWKWARD, label=label)], tmp_path / f"a{suffix}").video_tracks()[0]
    assert clip.markers[0].name.startswith(r"</name>&amp; \r\n002  AX V C\x00\u2028")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_timeline_is_replaced_only_until_it_is_edited(index, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    assert not written(index, [], path).find_clips()
    written(index, [event(AWKWARD)], path)
    written(index, [event(AWKWARD)] * 2, path)
    path.write_bytes(edited := path.read_bytes().replace(b"Bark", b"Rex"))
    with pytest.raises(SoundsightError, match="your own work"):
        written(index, [event(AWKWARD)], path)
    assert path.read_bytes() == edited


def test_too_many_clips_are_refused(index, tmp_path):
    for name, number, words in (("a.otio", MOST_CLIPS + 1, "up to 2,000 clips"), ("a.edl", 1000, "999 events")):
        with pytest.raises(SoundsightError, match=words):
            written(index, [event(AWKWARD)] * number, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_search_marks_its_query_and_leaves_out_what_has_changed(untrained_model, tmp_path, capsys, monkeypatch):
    kept, changed = (write_take(tmp_path / "footage" / name, 25, seconds=2) for name in ("kept.mov", "changed.mov"))
    index = soundsight.index(kept.parent, untrained_model, tmp_path / "index", workers=1)
    os.utime(changed, (1, 1))
    search(index.folder, image=[kept], timeline=tmp_path / "a.otio")
    (clip,) = otio.adapters.read_from_file(str(tmp_path / "a.otio")).tracks[0]
    assert (clip.name, clip.markers[0].name) == ("kept.mov", "like kept.mov")
    assert f"Left out 1 clip of changed.mov: {changed} has changed" in capsys.readouterr().err

    monkeypatch.delattr(soundsight.Index, "search")  # each mistake must be found before that
    for options, words in (
        ({"timeline": kept.with_suffix(".xml")}, "inside the footage"),
        ({"timeline": tmp_path / "a.aaf"}, "ends in .otio"),
        ({"timeline": tmp_path / "a.xml", "handles": -1}, "0 or more"),
        ({"clips": tmp_path / "clips", "handles": float("nan")}, "0 or more"),
        ({"handles": 1}, "Give one of those"),
    ):
        with pytest.raises(SoundsightError, match=words):
            search(index.folder, image=[kept], **options)
    monkeypatch.setitem(sys.modules, "otio_fcp_adapter", None)
    monkeypatch.delitem(sys.modules, "soundsight.exports.otio")
    with pytest.raises(SoundsightError, match=r'pip install "\.\[timeline\]"'):
        search(index.folder, image=[kept], timeline=tmp_path / "b.xml")


RATES = st.sampled_from([FILM, Fraction(25), NTSC, 2 * NTSC])


@settings(derandomize=True, max_examples=200)
@given(st.integers(0, 2_000_000), RATES, st.booleans())
def test_timecodes_are_counted_as_opentimelineio_counts_them(frames, rate, drop):
    drop &= rate in (NTSC, 2 * NTSC)
    assert timecode_frames(to_timecode(RationalTime(frames, float(rate)), float(rate), drop), rate) == (frames, drop)


@settings(derandomize=True, max_examples=200)
@given(RATES, st.floats(0, 12), st.floats(0, 5), st.floats(0, 20), st.floats(-9, 9), st.booleans())
def test_a_select_stays_inside_its_files_and_in_sync(rate, start, length, handles, offset, has_picture):
    video = Original(Path("a.mov"), 10.01, NTSC, (2, 2), Fraction(0), False, 0, 0)
    sound = Original(Path("a.wav"), 11.3, None, (0, 0), Fraction(0), False, 1, 48000)
    files = Originals(video if has_picture else None, sound, (0,), None)
    frames = Select(event("a", start, start + length), "", files, offset, handles).frames(rate)
    parts = [part for part in (frames.picture, frames.sound) if part]
    assert frames.marker_in(parts[0])
    for part in parts:
        assert 0 <= part.first < part.first + part.length <= frame_count(part.file, rate)
        assert 0 <= part.lead <= frames.length - part.length
    assert parts[-1].first - parts[-1].lead - (parts[0].first - parts[0].lead) == round(offset * rate) * (
        len(parts) - 1
    )
