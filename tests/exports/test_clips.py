import csv
import io
import os
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from camera_files import FILM, NTSC, write_take
from hypothesis import given, settings
from hypothesis import strategies as st
from media_files import RATE, beep, number_of, numbered, onset, write_media

import soundsight
from soundsight.cli.search import search
from soundsight.data.catalogue import Catalogue
from soundsight.exports.clips import clip_span, cut_clip
from soundsight.exports.tables import hits_csv
from soundsight.media import Decoder, Frame, Source
from soundsight.media.mono import to_float

AWKWARD = "=cmd|' C calc'!A0 <script>.mp4"


def hit_of(name, start, end, time=None):
    return soundsight.Hit(video=Path(name), start=start, end=end, score=-0.5, time=time or start, name=name)


def frames_of(path):
    with Decoder(Source(path), None, None) as decoder:
        return [(round(piece.time, 2), number_of(piece.pixels)) for piece in decoder if isinstance(piece, Frame)]


@pytest.fixture(scope="module")
def index(untrained_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_media(folder / AWKWARD, picture=numbered)
    write_media(folder / "silent.mp4", picture=numbered, audio=None)
    two_channels = np.stack([np.roll(beep(), RATE), beep()])
    write_media(folder / "mic.wav", video=None, audio="pcm_s16le", sound=two_channels, layout="stereo")
    rows = [f"{AWKWARD},,,", "silent.mp4,,,", "silent.mp4,mic.wav,1,0.25", "mic.wav,,0,"]
    (folder / "list.csv").write_text("\n".join(["video,audio,channel,offset", *rows]))
    return soundsight.index(folder / "list.csv", untrained_model, folder / "index", workers=1)


def test_clips_hold_the_very_frames_and_the_sound_of_their_row(index, tmp_path):
    names = [AWKWARD, "silent.mp4#audio=mic.wav&channel=1&offset=0.25", "silent.mp4", "mic.wav"]
    files = soundsight.cut_clips([hit_of(name, 0.4, 2.4) for name in names], tmp_path, index=index)
    assert [file.name for file in files] == [
        *("01-_cmd_C_calc_A0_script_-0.4s.mp4", "02-silent-0.4s.mp4", "03-silent-0.4s.mp4", "04-mic-0.4s.wav")
    ]
    assert frames_of(files[0]) == [(round(step / 25, 2), 10 + step) for step in range(50)]
    own, separate, silent, sound_only = map(soundsight.read, files)
    onsets = [onset(clip.sound(0, 2)) for clip in (own, separate, sound_only)]
    assert onsets == pytest.approx([0.6, 0.35, 1.6], abs=0.003)
    assert (silent.has_sound, sound_only.has_picture) == (False, False)
    assert [clip.duration for clip in (own, silent, sound_only)] == pytest.approx([2, 2, 2], abs=0.03)


def test_a_held_picture_fills_both_ends_of_a_clip(tmp_path):
    slides = write_media(tmp_path / "slides.mp4", picture=numbered, times=[0, 1, 2.96], audio=None)
    cut_clip(Source(slides), 0.5, 2.5, tmp_path / "clip.mp4")
    assert frames_of(tmp_path / "clip.mp4") == [(0, 0), (0.5, 25), (1.96, 25)]


def channels_of(path):
    """The sample rate, and the time of the pulse in each channel."""
    with av.open(path) as file:
        frames = list(file.decode(audio=0))
    count, rate = frames[0].layout.nb_channels, frames[0].sample_rate
    parts = [one.to_ndarray() if one.format.is_planar else one.to_ndarray().reshape(-1, count).T for one in frames]
    return rate, [onset(row, rate) for row in to_float(np.concatenate(parts, 1))]


@pytest.mark.parametrize(("name", "fps"), [("a.mp4", NTSC), ("a.mov", FILM), ("a.mkv", NTSC), ("a.mkv", 2 * NTSC)])
@pytest.mark.parametrize(("start", "end"), [(0.52, 1.49), (1.9, 3.1)])
def test_a_clip_keeps_the_exact_frame_rate(tmp_path, name, fps, start, end):
    cut_clip(Source(write_take(tmp_path / name, fps, layouts=())), start, end, tmp_path / "clip.mp4")
    first, last = int(start * fps), round(3 * fps) - 1
    numbers = range(first, round(end * fps))
    with av.open(tmp_path / "clip.mp4") as file:
        stream = file.streams.video[0]
        assert stream.average_rate == stream.guessed_rate == fps
        frames = [(one.pts * one.time_base, number_of(one.to_ndarray(format="rgb24"))) for one in file.decode(stream)]
    assert frames == [((number - first) / fps, min(number, last)) for number in numbers]


@pytest.mark.parametrize("suffix", [".mp4", ".wav"])
@pytest.mark.parametrize(
    ("layouts", "rate", "channels"),
    [(["stereo"], 44100, 2), (["5.1(side)"], 48000, 6), (["mono"] * 4, 48000, 4), (["10 channels"], 192000, 10)],
)
def test_a_clip_keeps_every_channel_and_the_sample_rate(tmp_path, layouts, rate, channels, suffix):
    take = write_take(tmp_path / "a.mov", 25, layouts=layouts, codec="pcm_s16le", rate=rate, seconds=2.2)
    cut_clip(Source(take), 0.8, 2.2, clip := tmp_path / f"clip{suffix}")
    assert channels_of(clip) == (rate, pytest.approx(0.2 + np.arange(channels) / 10, abs=0.005))
    cut_clip(Source(take), 0.8, 2.2, clip, short_side=32)
    with av.open(clip) as preview:
        assert (preview.streams.audio[0].codec_context.channels, preview.streams.audio[0].codec_context.rate) == (
            1,
            RATE,
        )


def test_a_clip_goes_on_through_a_change_of_sound_format(tmp_path):
    first = write_take(tmp_path / "1.ts", 25, codec="mp2", seconds=2)
    second = write_take(tmp_path / "2.ts", 25, layouts=["mono"], codec="mp2", rate=32000, seconds=2)
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    cut_clip(Source(tmp_path / "a.ts"), 1.5, 3.5, tmp_path / "clip.wav")
    heard = onset(soundsight.read(tmp_path / "a.ts").sound(1.5, 3.5))
    assert channels_of(tmp_path / "clip.wav") == (RATE, pytest.approx([heard] * 2, abs=0.005))


def test_clips_replace_only_their_own_kind(index, tmp_path):
    hits = [hit_of("mic.wav", 0, 1), hit_of("mic.wav", 1, 2)]
    first, second = soundsight.cut_clips(hits, tmp_path, index=index.folder)
    assert soundsight.cut_clips(hits, tmp_path, index=index) == [first, second]
    first.unlink()
    second.write_text("mine")
    with pytest.raises(soundsight.SoundsightError, match="did not make it"):
        soundsight.cut_clips(hits, tmp_path, index=index)
    assert (first.exists(), second.read_text()) == (False, "mine")


def test_clips_stay_out_of_the_footage(untrained_model, tmp_path):
    write_media(tmp_path / "footage" / "a.mp4")
    index = soundsight.index(tmp_path / "footage", untrained_model, tmp_path / "index", workers=1)
    with pytest.raises(soundsight.SoundsightError, match="inside the footage"):
        soundsight.cut_clips([hit_of("a.mp4", 0, 1)], tmp_path / "footage" / "clips", index=index)


@settings(derandomize=True, max_examples=100)
@given(st.floats(0, 1e4), st.floats(1, 1e4), st.floats(0, 1), st.floats(0.1, 100) | st.just(np.inf))
def test_a_long_hit_is_cut_around_its_best_moment(start, length, place, longest):
    hit = hit_of("a.mp4", start, start + length, start + place * length)
    first, last = clip_span(hit, longest)
    assert hit.start <= first <= hit.time <= last + 1e-6 <= hit.end + 1e-6
    assert last - first == pytest.approx(min(length, longest))


@pytest.mark.parametrize("name", [AWKWARD, "+1", "-1", "@a", " =1", '=a,"b\n=c'])
def test_a_name_stays_text_in_csv_and_a_score_stays_a_number(name):
    (row,) = csv.DictReader(io.StringIO(hits_csv([hit_of(name, 1, 2)])))
    assert row["name"] == row["video"] == "'" + name.replace("\n", r"\n")
    assert float(row["score"]) == -0.5


def test_no_hits_give_a_header():
    assert hits_csv([]) == "video,start,end,score,time,name\n"


@pytest.mark.parametrize("letter", "\u202f\u3000\xa0\u200c\u200d")
def test_spaces_and_joiners_stay_in_a_name(letter):
    assert f"\na{letter}b.mp4," in hits_csv([hit_of(f"a{letter}b.mp4", 1, 2)])


@pytest.mark.parametrize("letter", ["\x1b", "\x85", "\udce9", "\u2028", "\u2029", "\u202e", "\u2066", "\u200f"])
def test_controls_in_a_name_are_spelled_out(letter):
    assert f"\na{ascii(letter)[1:-1]}b.mp4," in hits_csv([hit_of(f"a{letter}b.mp4", 1, 2)])


def test_nothing_is_written_through_a_link_in_the_footage(untrained_model, tmp_path):
    footage = tmp_path / "footage"
    write_media(tmp_path / "drive" / "a.mp4")
    footage.mkdir()
    (footage / "link").symlink_to(tmp_path / "drive")
    store = soundsight.prepare(footage, tmp_path / "store", recipe="scratch", workers=1)
    index, hits = soundsight.index(store, untrained_model, tmp_path / "index"), [hit_of("link/a.mp4", 0, 1)]
    for write in (
        lambda out: soundsight.cut_clips(hits, out, index=index),
        lambda out: soundsight.export_vectors(index, out / "all.npz"),
        lambda out: soundsight.index(store, untrained_model, out),
    ):
        with pytest.raises(soundsight.SoundsightError, match="inside the footage"):
            write(footage / "link" / "out")
    assert soundsight.cut_clips(hits, footage / ".." / "clips", index=index)


def test_a_missing_video_is_named_and_costs_only_its_own_clip(untrained_model, tmp_path, capsys):
    kept = write_media(tmp_path / "footage" / "kept.mp4", 1, picture=numbered)
    gone = write_media(tmp_path / "footage" / "gone.mp4", 1)
    index = soundsight.index(kept.parent, untrained_model, tmp_path / "index", workers=1)
    gone.unlink()
    search(index.folder, image=kept, clips=tmp_path / "clips", as_csv=True)
    printed, notes = capsys.readouterr()
    assert [row["name"] for row in csv.DictReader(io.StringIO(printed))] == ["kept.mp4", "gone.mp4"]
    assert [path.name for path in (tmp_path / "clips").iterdir()] == ["01-kept-0.0s.mp4"]
    for part in (f"{gone} is not there now", "Left out 02-gone", "Wrote 1 clip "):
        assert part in notes


@pytest.mark.parametrize("change", ["the file", "its sidecar", "all but its size and date", "a row of version 1"])
def test_nothing_is_cut_from_a_file_that_has_changed(untrained_model, tmp_path, capsys, change):
    footage, hits = tmp_path / "footage", [hit_of("a.mp4", 0, 1)]
    video = write_media(footage / "a.mp4", 1, picture=numbered, audio=None)
    sidecar = write_media(footage / "a.wav", 1, video=None, audio="pcm_s16le")
    index = soundsight.index(footage, untrained_model, tmp_path / "index", workers=1)
    if change == "a row of version 1":
        catalogue = Catalogue(index.folder, "index")
        rows = catalogue.rows()
        catalogue.put(bare := [(replace(row, stamps="", content=""), place) for row, place in rows])
        soundsight.index(footage, untrained_model, index.folder)
        assert catalogue.rows() == rows
        catalogue.put(bare)
    assert soundsight.cut_clips(hits, tmp_path / "before", index=index.folder)
    if change == "its sidecar":
        os.utime(sidecar, (1, 1))
    elif change == "all but its size and date":
        status = video.stat()
        video.write_bytes(video.read_bytes().replace(b"isom", b"mp42", 1))
        os.utime(video, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        write_media(video, 2, picture=numbered, audio=None)
    assert soundsight.cut_clips(hits, tmp_path / "after", index=index.folder) == []
    assert f"Left out 01-a-0.0s.mp4: {video} has changed" in capsys.readouterr().err
    assert soundsight.open_index(index.folder).search_moment("a.mp4", 0.5)
    # A search opens no file, so it goes by sizes and dates alone.
    assert (f"{video} has changed" in capsys.readouterr().err) == (change != "all but its size and date")
