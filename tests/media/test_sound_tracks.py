"""Files with several sound tracks, and tracks that are muted."""

import numpy as np
import pytest
from media.archive_files import hiss, with_tracks
from media.test_awkward_files import assert_right
from media_files import RATE, beep, onset, write_media

from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, Sampling, write_recording
from soundsight.errors import SoundsightError
from soundsight.media import MediaError, Source, read

SILENT, LATE_BEEP = np.zeros(3 * RATE), np.roll(beep(), RATE)
HUM = 0.01 * np.sin(2 * np.pi * 50 * np.arange(3 * RATE) / RATE)


def stereo(sound):
    return np.stack([sound, sound])


def record(path):
    row = write_recording(Entry(path.name, Source(path)), Sampling(), path.with_suffix(".arrow"))
    return row, Recording(path.with_suffix(".arrow"))


@pytest.mark.parametrize(
    ("name", "audio", "sounds"),
    [
        ("a.mkv", "aac", [stereo(SILENT), beep()]),
        ("a.mp4", "aac", [stereo(hiss(0.003)), stereo(SILENT), stereo(beep())]),
        ("a.mp4", "aac", [SILENT + 0.01, stereo(beep() + hiss(1e-4))]),
        ("a.ts", "mp2", [stereo(hiss(0.02)), stereo(beep())]),
        ("a.mov", "pcm_s16le", [stereo(HUM + hiss(1e-3)), hiss(1e-4), beep(), SILENT]),
        ("a.mkv", "flac", [hiss(1e-4), SILENT, stereo(beep())]),
        ("a.mkv", "ac3", [stereo(SILENT), stereo(hiss(1e-3)), stereo(beep())]),
    ],
)
def test_a_dead_track_does_not_hide_the_sound(tmp_path, name, audio, sounds):
    path = with_tracks(tmp_path / name, sounds, audio)
    assert_right(path)
    assert onset(record(path)[1].sound(0, 3, RATE)) == pytest.approx(1, abs=0.03)


def test_a_quiet_or_late_microphone_beats_louder_hiss(tmp_path):
    sounds = [stereo(hiss(0.01, 40)), stereo(np.roll(beep(40), 35 * RATE) * 1e-3 + hiss(2e-5, 40))]
    path = with_tracks(tmp_path / "a.mov", sounds, "pcm_s24le", 1)
    assert onset(1000 * read(path).sound(35, 38)) == pytest.approx(1, abs=0.01)


def test_steady_noise_beats_silence(tmp_path):
    path = with_tracks(tmp_path / "a.mkv", [stereo(SILENT), stereo(hiss(1e-3))], "flac")
    assert read(path).sound(0, 3).std() == pytest.approx(1e-3, rel=0.1)


@pytest.mark.parametrize(
    ("sounds", "languages"),
    [([stereo(0.01 * beep()), stereo(LATE_BEEP)], ()), ([0.01 * beep(), LATE_BEEP], ("eng", "fra"))],
)
def test_the_default_track_is_read_alone_if_it_has_sound(tmp_path, sounds, languages):
    path = with_tracks(tmp_path / "a.mkv", sounds, languages=languages)
    assert onset(100 * read(path).sound(0, 3)) == pytest.approx(1, abs=0.03)
    assert not read(path).sound(1.9, 3).any()
    assert onset(read(path, track=1).sound(0, 3)) == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize(("name", "video"), [("a.mxf", "mpeg2video"), ("a.mov", "libx264")])
def test_mono_tracks_are_channels(tmp_path, name, video):
    path = with_tracks(tmp_path / name, [hiss(1e-4), beep(), SILENT, LATE_BEEP], "pcm_s24le", video=video)
    np.testing.assert_allclose(read(path).sound(0, 3), beep() + LATE_BEEP, atol=0.01)
    assert onset(read(path, offset=0.25).sound(0, 3)) == pytest.approx(0.75, abs=0.001)
    for choice in ("channel", "track"):
        np.testing.assert_allclose(read(path, **{choice: 3}).sound(0, 3), LATE_BEEP, atol=1e-4)
        assert not read(path, **{choice: 2}).sound(0, 3).any()
        with pytest.raises(MediaError, match=f"{choice} 4.*its last is 3"):
            read(path, **{choice: 4})


def test_track_belongs_to_the_file_that_gives_the_sound(tmp_path):
    sound = with_tracks(tmp_path / "a.mkv", [stereo(beep()), np.stack([SILENT, LATE_BEEP])], "flac")
    video, mute = write_media(tmp_path / "video.mp4"), write_media(tmp_path / "mute.mp4", audio=None)
    assert onset(read(video, sound, track=1, channel=1).sound(0, 3)) == pytest.approx(2, abs=0.001)
    sound.rename(tmp_path / "mute.mka")
    assert onset(read(mute, track=1).sound(0, 3)) == pytest.approx(2, abs=0.001)
    for path, options in [(video, {}), (mute, {}), (video, {"audio": beep(), "sample_rate": RATE})]:
        for track in (-1, 2):
            with pytest.raises(SoundsightError, match=f"no sound track {track}"):
                read(path, track=track, **options)


CODECS = [
    *(("a.mov", codec, 8000) for codec in ("pcm_alaw", "pcm_mulaw", "pcm_u8", "pcm_s16le")),
    *(("a.mp4", "aac", rate) for rate in (8000, 16_000, 48_000)),
    ("a.ts", "aac", 44_100),
    ("a.ts", "mp2", 48_000),
    ("a.mkv", "mp3", 44_100),
    ("a.mkv", "ac3", 48_000),
    ("a.mkv", "libopus", 48_000),
    ("a.wav", "g722", 16_000),
    ("a.wav", "g726", 8000),
]


@pytest.mark.parametrize(("name", "audio", "rate"), CODECS)
def test_a_constant_is_silent_in_any_codec(tmp_path, name, audio, rate):
    for level in (0, 8 / 32768, -0.01, 0.3):
        sound = np.full(round(2.1 * rate), level)
        row, recording = record(write_media(tmp_path / name, video=None, audio=audio, rate=rate, sound=sound))
        assert (level, row.silent, row.has_sound, recording.loudness.any()) == (level, True, False, False)


@pytest.mark.parametrize(("name", "audio", "rate"), [case for case in CODECS if case[1] != "pcm_u8"])
def test_a_quiet_microphone_counts_in_any_codec(tmp_path, name, audio, rate):
    for sound in (hiss(4e-4, rate=rate), 0.005 + 2e-3 * beep(rate=rate), 0.02 + hiss(1e-3, rate=rate)):
        assert record(write_media(tmp_path / name, video=None, audio=audio, rate=rate, sound=sound))[0].has_sound


@pytest.mark.parametrize("audio", ["pcm_s24le", "aac"])
def test_the_faintest_and_briefest_sounds_count(tmp_path, audio):
    clicks = [np.where(np.arange(3 * RATE) == place, 0.1, 0) for place in (100, RATE, 3 * RATE - 100)]
    for sound in (hiss(1e-5), 0.1 + 1e-3 * beep(), HUM / 100, *clicks):
        assert record(write_media(tmp_path / "a.mov", video=None, audio=audio, sound=sound))[0].has_sound


def test_gaps_in_a_constant_are_no_sound_and_neither_is_unmuting(tmp_path):
    options = {"audio": "pcm_s16le", "rate": 8000, "sound_clock": lambda time: None if time % 1 < 0.3 else time}
    assert record(write_media(tmp_path / "a.mkv", sound=np.full(24_000, 8 / 32768), **options))[0].silent
    _, recording = record(write_media(tmp_path / "a.mp4", rate=16_000, sound=0.05 + np.roll(beep(4, 16_000), 24_000)))
    assert np.abs(recording.sound(0, 2.3)).max() < 0.005
    assert onset(recording.sound(0, 3), 16_000) == pytest.approx(2.5, abs=0.01)
