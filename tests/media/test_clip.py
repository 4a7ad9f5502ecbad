import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media_files import RATE, beep, number_of, numbered, onset, scene, write_media
from PIL import Image

from soundsight.errors import SoundsightError
from soundsight.media import Clip, Decoder, MediaError, Sound, Source, find_sidecar, read
from soundsight.media.track import Track

SECONDS = 12
NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, (2, SECONDS * 44_100))
FORMATS = {
    "a.mp4": {"audio": "alac"},
    "a.mkv": {"audio": "flac"},
    "live.mkv": {"audio": "flac", "options": {"live": "1"}},
    "open_gop.ts": {"audio": "mp2", "video_options": {"g": "60", "x264-params": "open-gop=1:scenecut=0"}},
    "a.avi": {"audio": "pcm_s16le"},
    "a.mpg": {"audio": "mp2", "video": "mpeg2video", "video_options": {"bf": "2"}},
}


@pytest.fixture(scope="module", params=FORMATS)
def long_file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / request.param
    options = {"video_options": {"g": "40"}, **FORMATS[request.param]}
    write_media(path, SECONDS, picture=numbered, sound=NOISE, layout="stereo", rate=44_100, **options)
    with Decoder(Source(path), 1, None) as decoder:
        return path, np.concatenate([item.samples for item in decoder if isinstance(item, Sound)])


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(numbers=st.lists(st.integers(0, SECONDS * 25 - 15), min_size=3, max_size=5))
def test_random_access_agrees_with_streaming(long_file, numbers):
    path, streamed = long_file
    clip = read(path)
    for number in numbers:
        time = number / 25
        assert number_of(clip.frame_at(time)) == number_of(clip.frame_at(time + 0.035)) == number
        np.testing.assert_allclose(clip.sound(time, time + 0.5), streamed[number * 1920 :][:24_000], atol=1e-3)


def test_seeks_to_the_end_and_carries_on_from_there(long_file, monkeypatch):
    decoded, decode = [], Track._decode

    def counting(track, packets):
        for frame in decode(track, packets):
            decoded.append(type(frame).__name__)
            yield frame

    monkeypatch.setattr(Track, "_decode", counting)
    clip = read(long_file[0])
    assert [number_of(clip.frame_at(number / 25)) for number in range(280, 300)] == list(range(280, 300))
    assert decoded.count("VideoFrame") < 100


def test_sound_is_zero_past_either_end(tmp_path):
    clip = read(write_media(tmp_path / "a.wav", video=None, audio="pcm_f32le", sound=np.full(RATE, 0.5)))
    assert (clip.duration, clip.has_picture, clip.frame_rate) == (pytest.approx(1), False, None)
    assert np.array_equal(clip.sound(-1, 2), np.repeat([0, 0.5, 0], RATE))
    assert not clip.sound(50, 51).any() and not clip.sound(-3, -2).any()
    assert clip.sound(0, 1, 16_000).shape == (16_000,) and clip.sound(0, 1).dtype == np.float32
    with pytest.raises(SoundsightError, match="start <= end"):
        clip.sound(2, 1)


@pytest.mark.parametrize("offset", [0.3, -0.4])
def test_offset_cancels_lateness(tmp_path, offset):
    path = write_media(tmp_path / "late.mp4", sound=np.roll(beep(), round(offset * RATE)))
    assert onset(read(path, offset=offset).sound(0, 3)) == pytest.approx(1, abs=0.002)


def test_channel(tmp_path):
    path = write_media(tmp_path / "a.wav", video=None, audio="pcm_s16le", layout="stereo", sound=[0 * beep(), beep()])
    assert not read(path, channel=0).sound(0, 3).any()
    np.testing.assert_allclose(read(path, channel=1).sound(0, 3), beep(), atol=1e-4)
    with pytest.raises(MediaError, match="no channel 2"):
        read(path, channel=2)


def test_sidecar(tmp_path):
    video = write_media(tmp_path / "take.1.mp4", audio=None)
    sound = write_media(tmp_path / "take.1.FLAC", video=None, audio="flac", rate=44_100)
    assert onset(read(video).sound(0, 3)) == pytest.approx(1, abs=0.002)
    assert not Clip(Source(video, find_sidecar=False)).has_sound
    assert find_sidecar(video).samefile(sound)
    assert find_sidecar(video, {video, sound}) == find_sidecar(video, iter([sound])) == sound
    assert find_sidecar(video, [video]) is None


def test_own_sound_beats_a_sidecar_and_audio_beats_both(tmp_path):
    video = write_media(tmp_path / "a.mp4")
    other = write_media(tmp_path / "a.wav", video=None, audio="pcm_s16le", sound=np.roll(beep(), RATE))
    assert onset(read(video).sound(0, 3)) == pytest.approx(1, abs=0.002)
    assert onset(read(video, audio=other).sound(0, 3)) == pytest.approx(2, abs=0.002)


def test_broken_sound_file_is_an_error_only_if_asked_for(tmp_path):
    video = write_media(tmp_path / "a.mp4", audio=None)
    (tmp_path / "a.wav").touch()
    with Decoder(Source(video), 1, None) as decoder:
        assert len(list(decoder)) == 3
    assert decoder.problem == "a.wav: the file is empty"
    with pytest.raises(MediaError, match="empty"):
        read(video, audio=tmp_path / "a.wav")


def test_image(tmp_path):
    Image.fromarray(scene(0)).save(tmp_path / "a.png")
    clip = read(tmp_path / "a.png")
    assert (clip.is_still, clip.has_picture, clip.has_sound, clip.size, clip.duration) == (
        True,
        True,
        False,
        (96, 64),
        0,
    )
    assert np.array_equal(clip.frame_at(7), scene(0))


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


def test_clips_leak_no_files(tmp_path):
    path = write_media(tmp_path / "a.mp4", 0.2)
    before = open_files()
    clips = [read(path) for _ in range(30)]
    assert all(clip.frame_at(0).any() and clip.duration for clip in clips)
    assert open_files() <= before + 8
    del clips
    assert open_files() <= before


def test_clip_can_be_pickled_and_shared_by_threads(tmp_path):
    clip = pickle.loads(pickle.dumps(read(write_media(tmp_path / "a.mp4", picture=numbered))))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: number_of(clip.frame_at(n / 25)), range(0, 75, 3))) == list(range(0, 75, 3))
