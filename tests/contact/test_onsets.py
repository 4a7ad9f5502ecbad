import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import soundsight
from soundsight.app.strikes import SAMPLE_RATE, Strikes
from soundsight.data.onsets import Onsets

FRAMES = np.zeros((1, 16, 16, 3), np.uint8)


def onsets_in(samples):
    clip = soundsight.read(FRAMES, samples, fps=25, sample_rate=SAMPLE_RATE)
    return Onsets(clip.sound, 0, len(samples) / SAMPLE_RATE)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-100, 0))
def test_every_strike_is_found_at_any_level(seed, decibels):
    scene = Strikes(np.random.default_rng(seed), 4)
    found = onsets_in(scene.sound * np.float32(10 ** (decibels / 20))).times
    assert found[found > 0.1] == pytest.approx(scene.times[scene.times > 0.1], abs=0.015)


@pytest.mark.parametrize("kind", ["silence", "hiss", "hum"])
def test_a_steady_sound_has_no_onset_and_never_stands_out(kind):
    clock, noise = np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE, np.random.default_rng(0).normal(size=8 * SAMPLE_RATE)
    samples = {"silence": 0 * noise, "hiss": 0.1 * noise, "hum": 0.3 * np.sin(377 * clock) + 0.003 * noise}[kind]
    onsets = onsets_in(samples.astype(np.float32))
    assert not len(onsets.times)
    assert not onsets.is_sounding(np.arange(0, 8, 0.1)).any()


def test_a_pour_sounds_for_as_long_as_it_lasts():
    samples = np.random.default_rng(0).normal(0, 0.001, 8 * SAMPLE_RATE).astype(np.float32)
    samples[2 * SAMPLE_RATE : 5 * SAMPLE_RATE] *= 30
    assert onsets_in(samples).is_sounding(np.array([1, 2.1, 3.5, 4.9, 6])).tolist() == [False, True, True, True, False]
