import numpy as np
import pytest
from data.helpers import SAMPLING, tone, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import wavfile

from soundsight.data import recording as recording_module
from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, write_recording
from soundsight.errors import SoundsightError
from soundsight.media import Source

RATE = SAMPLING.sample_rate
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, round(3.3 * RATE)).astype(np.float32)
QUICK = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def record(path, **cut):
    video = write_recording(Entry(path.name, Source(path), **cut), SAMPLING, path.with_suffix(".arrow"))
    return video, Recording(path.with_suffix(".arrow"))


def record_sound(folder, samples, **cut):
    wavfile.write(folder / "sound.wav", RATE, samples)
    return record(folder / "sound.wav", **cut)


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return record_sound(tmp_path_factory.mktemp("noise"), NOISE)[1]


@QUICK
@given(st.floats(-2, 5), st.floats(0, 3))
def test_any_window_is_the_original_with_zeros_around_it(noise, start, length):
    end = start + length
    padded = np.pad(NOISE, (2 * RATE, 6 * RATE))
    expected = padded[2 * RATE + round(start * RATE) :][: round((end - start) * RATE)]
    np.testing.assert_allclose(noise.sound(start, end), expected, atol=1e-5, strict=True)


@QUICK
@given(st.floats(-2, 5), st.floats(0, 1), st.sampled_from([4000, 16000, 22050, 48000]))
def test_resampled_windows_have_the_exact_length(noise, start, length, rate):
    end = start + length
    window = noise.sound(start, end, rate)
    assert (window.shape, window.dtype) == ((round((end - start) * rate),), np.float32)
    assert not window[: max(-round(start * rate), 0)].any()


@pytest.mark.parametrize("rate", [44100, 48000])
def test_resampling_keeps_the_phase_to_the_edges(tmp_path, rate):
    _, recording = record_sound(tmp_path, tone(2, RATE))
    window = recording.sound(0.7654, 1.2, rate)
    np.testing.assert_allclose(window, tone(2, rate)[round(0.7654 * rate) :][: len(window)], atol=2e-3)


def test_a_very_quiet_microphone_keeps_its_precision(tmp_path):
    video, recording = record_sound(tmp_path, np.concatenate([tone(1, RATE, 1e-6), np.zeros(RATE, np.float32)]))
    assert (video.has_sound, video.why_not_trainable) == (True, "sound only")
    np.testing.assert_allclose(recording.sound(0, 1), tone(1, RATE, 1e-6), atol=1e-10)
    np.testing.assert_allclose(recording.loudness, [1e-6 / np.sqrt(2), 0], rtol=1e-3)


def test_a_cut_stays_on_the_clock_of_the_clip(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "_ROWS_PER_BATCH", 2)
    video, recording = record(write_video(tmp_path / "a.mp4", seconds=6), start=2.5, end=5.0)
    assert (video.start, video.end, video.duration) == (recording.start, recording.end, 2.5) == (2.5, 5.0, 2.5)
    assert video.frame_count == len(recording.frame_times) == 5
    for index, time in enumerate(recording.frame_times):
        assert 2.5 <= time < 5
        assert recording.frame(index).shape == (32, 48, 3)
        assert recording.frame(index).mean() == pytest.approx(40 * time, abs=4)
    np.testing.assert_allclose(recording.loudness, [0, 0, 0.354, 0.354, 0.354], atol=0.02)
    assert not recording.sound(0, 2.5).any()
    assert not recording.sound(5, 6).any()


def test_damage_gives_a_result_or_a_clear_error(tmp_path):
    _, recording = record(write_video(tmp_path / "a.mp4", seconds=1, level=None))
    whole = np.frombuffer(recording.path.read_bytes(), np.uint8)
    random, refused = np.random.default_rng(0), 0
    for trial in range(300):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=3)] = random.integers(256, size=3)
        path = tmp_path / f"{trial}.arrow"
        path.write_bytes(damaged[: trial if trial < 20 else None].tobytes())
        try:
            opened = Recording(path)
            opened.sound(0, 1)
            for index in range(len(opened.frame_times)):
                opened.frame(index)
        except SoundsightError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 20
