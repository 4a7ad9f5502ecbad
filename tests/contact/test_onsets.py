import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import soundsight
from soundsight.app.strikes import SAMPLE_RATE, Strikes
from soundsight.data.onsets import EventDetector, Onsets

FRAMES = np.zeros((1, 16, 16, 3), np.uint8)


def onsets_in(samples):
    clip = soundsight.read(FRAMES, samples, fps=25, sample_rate=SAMPLE_RATE)
    return Onsets(clip.sound, 0, len(samples) / SAMPLE_RATE)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-100, 0))
def test_every_strike_is_found_at_any_level(seed, decibels):
    scene = Strikes(np.random.default_rng(seed), 4)
    found = onsets_in(scene.sound * np.float32(10 ** (decibels / 20))).times
    settled = 0.3 if (np.abs(scene.times - 0.2) < 0.05).any() else 0.2
    assert found[found > settled] == pytest.approx(scene.times[scene.times > settled], abs=0.015)


@pytest.mark.parametrize("kind", ["silence", "hiss", "hum"])
def test_a_steady_sound_has_no_onset_and_never_stands_out(kind):
    clock, noise = np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE, np.random.default_rng(0).normal(size=8 * SAMPLE_RATE)
    samples = {"silence": 0 * noise, "hiss": 0.1 * noise, "hum": 0.3 * np.sin(377 * clock) + 0.003 * noise}[kind]
    onsets = onsets_in(samples.astype(np.float32))
    assert not len(onsets.times)
    assert not onsets.events
    assert not onsets.is_sounding(np.arange(0, 8, 0.1)).any()


def test_a_pour_sounds_for_as_long_as_it_lasts():
    samples = np.random.default_rng(0).normal(0, 0.001, 8 * SAMPLE_RATE).astype(np.float32)
    samples[2 * SAMPLE_RATE : 5 * SAMPLE_RATE] *= 30
    assert onsets_in(samples).is_sounding(np.array([1, 2.1, 3.5, 4.9, 6])).tolist() == [False, True, True, True, False]


def hiss(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.001, round(seconds * SAMPLE_RATE)).astype(np.float32)


def part(start, end):
    return slice(round(start * SAMPLE_RATE), round(end * SAMPLE_RATE))


@pytest.mark.parametrize("kind", ["pour", "faint swell", "motor", "scrape"])
def test_a_lasting_sound_is_one_event(kind):
    samples, clock = hiss(24), np.arange(12 * SAMPLE_RATE) / SAMPLE_RATE
    samples[part(8, 20)] += {
        "pour": 30 * hiss(12, 1),
        "faint swell": 2 * hiss(12, 1) * np.minimum(clock / 0.3, 1),
        "motor": 0.02 * np.sin(2 * np.pi * 120 * clock),
        "scrape": 10 * hiss(12, 1) * (1 + (clock % 0.3 < 0.1)),
    }[kind]
    ((start, end, _),) = onsets_in(samples).events
    assert (start, end) == pytest.approx((8.1, 20), abs=0.2)


def test_a_loud_hit_does_not_hide_a_faint_pour_that_follows():
    samples = hiss(8)
    samples[part(1, 1.05)] *= 900
    samples[part(3, 6)] *= 10
    assert onsets_in(samples).is_sounding(np.array([2.5, 3.5, 5.5, 7])).tolist() == [False, True, True, False]


def test_a_sound_in_a_simulators_silence_is_an_event():
    samples = 0 * hiss(8)
    samples[part(0.4, 0.6)], samples[part(4, 6)] = 100 * hiss(0.2), 100 * hiss(2)
    assert onsets_in(samples).events[-1][:2] == pytest.approx((4, 6), abs=0.11)


def test_a_strike_ends_long_before_the_next_begins():
    for seed in (77, 1, 2):
        assert (
            max(end - start for start, end, _ in onsets_in(Strikes(np.random.default_rng(seed), 8).sound).events) < 0.2
        )


def test_each_strike_is_an_event_even_during_a_pour():
    scene = Strikes(np.random.default_rng(3), 8)
    samples = scene.sound.copy()
    samples[part(3, 7)] += 4 * hiss(4)
    sudden = np.array([event.start for event in onsets_in(samples).events if event.is_sudden])
    assert np.abs(sudden - scene.times[scene.times > 0.2, None]).min(1).max() < 0.015


@pytest.mark.parametrize("kind", ["pop", "late start", "drop-out", "long drop-out"])
def test_a_recorders_own_noises_are_no_events(kind):
    samples = hiss(4)
    if kind == "pop":
        samples[part(0.08, 1.08)] *= 1 + 100 * np.exp(-15 * np.arange(SAMPLE_RATE) / SAMPLE_RATE)
    else:
        samples[part(*{"late start": (0, 0.6), "drop-out": (2, 2.1), "long drop-out": (1.3, 2.2)}[kind])] = 0
    assert not onsets_in(samples).events


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([40, 533, 20_000]))
def test_pieces_of_any_size_give_the_same_events_on_time(seed, size):
    rng = np.random.default_rng(seed)
    samples = Strikes(rng, 5).sound
    samples[part(2, 3.5)] += hiss(1.5) * np.linspace(0, rng.uniform(0, 30), round(1.5 * SAMPLE_RATE))
    whole, detector, onsets, events, heard = onsets_in(samples), EventDetector(), [], [], 0
    for piece in np.split(samples, np.sort(rng.integers(0, len(samples), len(samples) // size))):
        found = detector.push(piece)
        assert all(onset.time + detector.LOOK_AHEAD >= heard for onset in found.onsets)
        assert all(event.end + detector.END_DELAY >= heard for event in found.events)
        onsets, events, heard = onsets + found.onsets, events + found.events, heard + len(piece) / SAMPLE_RATE
    found = detector.finish()
    assert [onset.time for onset in onsets + found.onsets] == whole.times.tolist()
    assert events + found.events == whole.events
    edges = np.array(whole.events)[:, :2].ravel()
    assert (np.diff(edges) >= 0).all()
