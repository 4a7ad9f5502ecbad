import numpy as np
import pytest

from soundsight.metrics import PairScores
from soundsight.training.held_out import choose_share
from soundsight.training.significance import Significance


def scores_of(pictures, sounds):
    return -np.square(pictures[:, None] - sounds).sum(-1)


@pytest.mark.parametrize("count", [5, 6, 12])
def test_unrelated_groups_are_seldom_significant_however_many_moments_they_have(count):
    rng, found = np.random.default_rng(count), []
    for _ in range(100):
        groups = np.arange(count).repeat(rng.integers(2, 20, count))
        pictures, sounds = rng.normal(size=(2, count, 3))[:, groups] + rng.normal(0, 0.1, (2, len(groups), 3))
        found.append(Significance(groups, groups, groups).p_value(scores_of(pictures, sounds)))
    assert np.mean(np.array(found) <= 0.02) <= 0.05
    assert Significance(groups, groups, groups).p_value(scores_of(pictures, pictures)) <= 0.02


def test_four_groups_prove_nothing_even_if_all_are_right():
    groups = np.arange(4).repeat(30)
    assert Significance(groups, groups, groups).p_value(1.0 * (groups[:, None] == groups)) is None


def test_a_few_long_videos_are_judged_by_what_changes_within_them():
    rng, stretches = np.random.default_rng(0), np.arange(12).repeat(10)
    test, (pictures, unrelated) = Significance(stretches // 6, stretches, stretches), rng.normal(size=(2, 120, 3))
    assert test.p_value(scores_of(pictures, pictures + unrelated)) < 0.001
    assert test.p_value(scores_of(pictures, unrelated)) > 0.1


def test_slow_drift_in_both_picture_and_sound_is_no_evidence():
    stretches = np.arange(8).repeat(10)
    times = (60 * stretches + np.arange(80) % 10)[:, None]
    scores = scores_of(times, times) + np.random.default_rng(0).normal(0, 20, (80, 80))
    assert PairScores.of_matrix(scores, stretches[:, None] != stretches, stretches).auc()[0] == 1
    assert Significance(None, stretches, stretches).p_value(scores) > 0.1


def test_the_best_of_several_useless_shares_claims_no_more_than_chance():
    rng, groups, claimed, best = np.random.default_rng(0), np.arange(8), [], []
    for _ in range(200):
        pairs = {n / 4: PairScores.of_matrix(rng.normal(size=(8, 8)), ~np.eye(8, dtype=bool), groups) for n in range(5)}
        share, auc = choose_share(pairs)
        claimed.append(auc)
        best.append(pairs[share].auc()[0])
    assert np.mean(claimed) == pytest.approx(0.5, abs=0.03)
    assert np.mean(best) > 0.6
