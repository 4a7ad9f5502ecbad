import itertools
from pathlib import Path

import av
import pytest
from camera_files import write_take
from hypothesis import given, settings
from hypothesis import strategies as st

import soundsight
from soundsight import SoundsightError
from soundsight.cli.events import events
from soundsight.exports.captions import cues_of


def event(caption, start, end, score=0.9, name="a.mov"):
    return soundsight.Event(Path(name), start, end, score, start, name, caption, None, caption)


@pytest.fixture(scope="module")
def index(untrained_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")
    for name in ("a.mov", "b.mov"):
        write_take(folder / "footage" / name, 25)
    return soundsight.index(folder / "footage", untrained_model, folder / "index", workers=1)


def read_back(path):
    with av.open(path) as file:
        return [(one.pts, one.pts + one.duration, bytes(one).decode()) for one in file.demux() if one.size]


@pytest.mark.parametrize("name", ["a.vtt", "a.SRT"])
def test_sounds_that_overlap_share_a_cue(index, tmp_path, name):
    heard = [event("rain", 0, 2), event("dog barking", 1, 2.1), event("knock", 3723.5, 3725)]
    assert soundsight.write_captions(heard, tmp_path / name, index=index.folder) == 3
    assert read_back(tmp_path / name) == [
        *((0, 1000, "[rain]"), (1000, 2000, "[rain]\n[dog barking]"), (3_723_500, 3_725_000, "[knock]"))
    ]


def test_a_brief_sound_stays_long_enough_to_read_but_not_past_the_end():
    assert [cue[:2] for cue in cues_of([event("tap", 1, 1.1), event("tap", 4.95, 5)], 5)] == [
        (1000, 2000),
        (4750, 5000),
    ]


def test_a_caption_stays_text(index, tmp_path):
    for name in ("a.vtt", "a.srt"):
        soundsight.write_captions([event("<i>&{\\an8}\n\n1 --> 2", 0, 1)], tmp_path / name, index=index)
    assert read_back(tmp_path / "a.vtt") == [(0, 1000, "[&lt;i&gt;&amp;{\\an8} 1 --&gt; 2]")]
    assert read_back(tmp_path / "a.srt") == [(0, 1000, "[\uff1ci\uff1e&\uff5b\uff3can8\uff5d 1 --\uff1e 2]")]


@pytest.mark.parametrize("name", ["a.vtt", "a.srt"])
def test_edited_captions_are_never_replaced(index, tmp_path, name):
    for _ in range(2):
        soundsight.write_captions([event("dog", 0, 1)], path := tmp_path / name, index=index)
    path.write_bytes(edited := path.read_bytes().replace(b"dog", b"Rex"))
    with pytest.raises(SoundsightError, match="your own work"):
        soundsight.write_captions([event("dog", 0, 1)], path, index=index)
    assert path.read_bytes() == edited


def test_captions_are_of_one_video_and_stay_out_of_the_footage(index, tmp_path):
    with pytest.raises(SoundsightError, match="for one video"):
        soundsight.write_captions([event("x", 0, 1), event("x", 0, 1, name="b.mov")], tmp_path / "a.vtt", index=index)
    for path, words in (
        (tmp_path / "a.vtt", "Choose with --video"),
        (tmp_path / "a.txt", "ends in .vtt or .srt"),
        (index.video("a.mov").path.with_suffix(".srt"), "inside the footage"),
    ):
        with pytest.raises(SoundsightError, match=words):
            events(index.folder, captions=path)


def test_the_command_writes_every_file_that_is_asked_for(index, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(soundsight, "iter_events", lambda *_, **__: iter([event("dog", 1, 2)]))
    events(index.folder, video=[Path("a.mov")], timeline=tmp_path / "a.srt", captions=tmp_path / "a.vtt")
    events(index.folder, timeline=tmp_path / "a.edl", clips=tmp_path, handles=0.4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["01-dog-a-0.6s.mp4", "a.edl", "a.srt", "a.vtt"]
    assert "00:00:00:15 00:00:02:10" in (tmp_path / "a.edl").read_text()
    assert capsys.readouterr().out == ""


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.tuples(st.sampled_from("abcde"), st.floats(0, 9), st.floats(0, 3), st.floats(0, 1)), max_size=8))
def test_cues_never_overlap_or_flicker_and_show_every_sound(rows):
    heard = [event(caption, start, start + length, score) for caption, start, length, score in rows]
    cues = cues_of(heard, 20)
    assert all(cue.end - cue.start >= 250 and len(set(cue.captions)) == len(cue.captions) <= 3 for cue in cues)
    assert all(first.end <= second.start for first, second in itertools.pairwise(cues))
    for one in heard:
        (cue,) = (cue for cue in cues if cue.start <= round(one.start * 1000) < cue.end)
        assert one.caption in cue.captions or len(cue.captions) == 3
