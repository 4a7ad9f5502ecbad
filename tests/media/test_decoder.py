import contextlib
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media_files import RATE, number_of, numbered, write_media

from soundsight.errors import SoundsightError
from soundsight.media import Decoder, Frame, MediaError, Sound, Source, probe, read

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def decode(path, frame_rate, short_side=None, **options):
    with Decoder(Source(path), frame_rate, short_side, **options) as decoder:
        items = list(decoder)
    return [item for item in items if isinstance(item, Frame)], [item for item in items if isinstance(item, Sound)]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    options = {"g": "50", "x264-params": "b-adapt=0:scenecut=0"}  # plenty of frames that nothing refers to
    return write_media(tmp_path_factory.mktemp("video") / "a.mp4", 6, picture=numbered, video_options=options)


@quick
@given(rate=st.floats(0.3, 20))
def test_frames_are_the_nearest_with_their_true_times(video, rate):
    frames, _ = decode(video, rate)
    assert abs(len(frames) - 6 * rate) <= 1
    for index, frame in enumerate(frames):
        assert frame.time == pytest.approx(number_of(frame.pixels) / 25)
        assert frame.time == pytest.approx(min((index + 0.5) / rate, 5.96), abs=0.0211)


@pytest.mark.parametrize("rate", [None, 25, 60])
def test_a_high_rate_gives_each_frame_once(video, rate):
    assert [number_of(frame.pixels) for frame in decode(video, rate)[0]] == list(range(150))


@quick
@given(start=st.integers(0, 50), length=st.integers(5, 20), sample_rate=st.sampled_from([16_000, 48_000]))
def test_a_span_is_that_part_of_the_whole(video, start, length, sample_rate):
    start, end = start / 10, min((start + length) / 10, 6)
    frames, blocks = decode(video, 5, start=start, end=end, sample_rate=sample_rate)
    assert [frame.time for frame in frames] == [f.time for f in decode(video, 5)[0] if start <= f.time < end]
    assert (blocks[0].start, blocks[-1].end) == (round(start * sample_rate), round(end * sample_rate))
    assert all(one.end == other.start for one, other in itertools.pairwise(blocks))


def test_a_span_past_the_end_is_empty(video):
    assert decode(video, 1, start=50) == ([], [])


def test_held_pictures_are_repeated(tmp_path):
    path = write_media(tmp_path / "slides.mp4", 6, picture=numbered, times=[0, 2.2, 2.24, 4])
    shown = [(round(frame.time, 2), number_of(frame.pixels)) for frame in decode(path, 1)[0]]
    assert shown == [(0, 0), (1.5, 0), (2.24, 56), (3.5, 56), (4, 100), (5.5, 100)]


@pytest.mark.parametrize("seconds", [0.04, 0.3])
def test_a_short_video_gives_a_frame(tmp_path, seconds):
    assert len(decode(write_media(tmp_path / "short.mp4", seconds), 1)[0]) == 1


@pytest.mark.parametrize(("short_side", "shape"), [(32, (32, 48, 3)), (256, (64, 96, 3))])
def test_scales_down_but_never_up(video, short_side, shape):
    assert {frame.pixels.shape for frame in decode(video, 1, short_side)[0]} == {shape}


@pytest.mark.parametrize("sound_seconds", [2, 60])
def test_interleaves_in_constant_memory(tmp_path, sound_seconds):
    path = write_media(tmp_path / "a.mp4", times=range(60), audio=None)
    write_media(tmp_path / "a.wav", sound_seconds, video=None, audio="pcm_s16le", rate=8000)
    heard = 0
    tracemalloc.start()
    with Decoder(Source(path), 2, None) as decoder:
        for item in decoder:
            if isinstance(item, Sound):
                assert item.start == heard
                heard = item.end
            else:
                assert -0.001 < heard / RATE - item.time < 1.1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert heard == round(decoder.duration * RATE)
    assert peak < 3e6  # the sound alone is 11 MB


@pytest.mark.parametrize("options", [{"frame_rate": 0}, {"short_side": 0}, {"start": -1}, {"sample_rate": 0}])
def test_refuses_senseless_arguments(video, options):
    with pytest.raises(SoundsightError):
        decode(video, **{"frame_rate": 1, **options})


@pytest.fixture(scope="module", params=["a.mp4", "a.mkv", "a.ts", "a.avi"])
def whole(request, tmp_path_factory):
    return write_media(tmp_path_factory.mktemp("damage") / request.param, 2)


@quick
@given(seed=st.integers(0, 10_000))
def test_damage_gives_a_result_or_a_media_error(whole, seed):
    random = np.random.default_rng(seed)
    data = np.frombuffer(whole.read_bytes(), np.uint8).copy()
    data[random.integers(len(data), size=12)] = random.integers(256, size=12)
    path = whole.with_stem("damaged")
    path.write_bytes(data[: random.integers(2 * len(data))].tobytes())
    with contextlib.suppress(MediaError):
        probe(path)
        with Decoder(Source(path), 1, 32, end=10) as decoder:
            assert all(np.isfinite(item.samples).all() for item in decoder if isinstance(item, Sound))
        clip = read(path)
        assert clip.duration >= 0
        assert clip.sound(1.5, 2).shape == (RATE // 2,)
        assert clip.frame_at(1.5).ndim == 3
