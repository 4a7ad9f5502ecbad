"""`sync` refuses, and says why, wherever more than one answer fits the footage."""

import numpy as np
import pytest

import soundsight
from soundsight.app.strikes import FRAME_RATE, SAMPLE_RATE

SECONDS = 12
CLOCK = (np.arange(SECONDS * FRAME_RATE) + 0.5) / FRAME_RATE
UNEVEN = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.3, 20)) - 4


def every(period, first):
    return np.arange(-3, SECONDS / period + 1) * period + first


def bouncing(times):
    flight = np.interp(CLOCK, times, np.arange(len(times))) % 1
    return 4 * flight * (1 - flight)


def clip_of(heights, clicks):
    """A ball at `heights`, from 0 to 1 in each frame, with a click at each of the times `clicks`."""
    rows, columns = np.mgrid[:64, :64]
    distance = np.hypot(columns - 32, rows - 54 + 44 * heights[:, None, None])
    frames = (60 + 150 * (7 - distance).clip(0, 1)).astype(np.uint8)[..., None].repeat(3, -1)
    rng = np.random.default_rng(0)
    sound, click = (
        rng.normal(0, 0.001, SECONDS * SAMPLE_RATE),
        rng.normal(0, 0.2, 1600) * np.exp(-np.arange(1600) / 300),
    )
    for time in clicks[(clicks > 0) & (clicks < SECONDS - 0.2)]:
        sound[round(time * SAMPLE_RATE) :][: len(click)] += click
    return soundsight.read(frames, sound.astype(np.float32), fps=FRAME_RATE, sample_rate=SAMPLE_RATE)


def refusal(clip, model=None, **options):
    found = soundsight.sync(clip, model, **options)
    assert found.offset is None
    assert found.confidence < 0.8
    assert found.reason in found.summary()
    assert found.as_json()["reason"] == found.reason
    return found.reason


def test_motion_alone_finds_the_lag_of_an_uneven_rhythm():
    found = soundsight.sync(clip_of(bouncing(UNEVEN), UNEVEN + 0.4))
    assert found.offset == pytest.approx(0.4, abs=0.06)
    assert found.reason is None


def test_a_hit_every_three_seconds_does_not_alias_into_the_range(contact_model):
    clip = clip_of(bouncing(hits := every(3, 0.5)), hits + 2.3)
    assert "too even" in refusal(clip)
    refusal(clip, contact_model)


@pytest.mark.parametrize("seed", range(6))
def test_unrelated_rhythms_of_one_period_get_no_answer(seed):
    rng, period = np.random.default_rng(seed), (2, 0.73)[seed % 2]
    seen, heard = (every(period, first) for first in rng.uniform(0, period, 2))
    seen, heard = (times + rng.normal(0, 0.015 * (seed // 2), len(times)) for times in (seen, heard))
    refusal(clip_of(bouncing(seen), heard), within=1 + seed)


@pytest.mark.parametrize(("late", "within"), [(2.3, 3), (-1.1, 2)])
def test_a_lag_beyond_the_limit_is_named_with_the_remedy(late, within):
    clip = clip_of(bouncing(UNEVEN), UNEVEN + late)
    assert f"Give --within {within}." in refusal(clip)
    assert soundsight.sync(clip, within=within).offset == pytest.approx(late, abs=0.06)


def test_two_hits_are_too_few():
    assert "too few" in refusal(clip_of(bouncing(UNEVEN), UNEVEN[6:8]))


def test_motion_alone_does_not_take_a_smooth_swing_for_the_contact():
    times = 1.5 * UNEVEN
    swings = np.tanh((CLOCK[:, None] - times + 0.4) / 0.15) @ (-1) ** np.arange(len(times))
    refusal(clip_of((swings - swings.min()) / 2, times))


def test_silence_and_stillness_are_told_apart():
    assert "No sound" in refusal(clip_of(bouncing(UNEVEN), UNEVEN[:0]))
    assert "Nothing moves" in refusal(clip_of(0 * CLOCK, UNEVEN))
