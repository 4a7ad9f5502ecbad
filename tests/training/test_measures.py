import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from soundsight.metrics import PairScores
from soundsight.models.network import EncoderOutput
from soundsight.training.held_out import calibrate, summarise_held_out
from soundsight.training.losses import InfoNCE

few_scores = st.lists(st.integers(-3, 3), min_size=1, max_size=20)


def pairs(own, others):
    return PairScores(
        np.array(own, float), np.array(others, float), np.arange(len(own)), np.arange(len(others))[None] % len(own)
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(few_scores, few_scores)
def test_auc_agrees_with_scikit_learn(own, others):
    assert pairs(own, others).auc()[0] == pytest.approx(roc_auc_score([1] * len(own) + [0] * len(others), own + others))


def test_calibration_passes_one_mismatch_in_ten_and_has_the_slope_of_the_true_odds():
    rng = np.random.default_rng(0)
    found = calibrate(pairs(rng.normal(2, 1, 5000), others := rng.normal(0, 1, 50000)))
    assert np.mean(others > found.threshold) == pytest.approx(0.1, abs=0.005)
    assert found.scale == pytest.approx(2, abs=0.1)
    assert found(torch.tensor(found.threshold)) == pytest.approx(0.5)


def test_lookalikes_do_not_raise_the_threshold_over_true_pairs():
    rng = np.random.default_rng(0)
    others = np.concatenate([unrelated := rng.normal(0, 1, 30000), rng.normal(6, 1, 10000)])
    found = calibrate(pairs(own := rng.normal(6, 1, 5000), others))
    assert np.mean(own > found.threshold) > 0.98
    assert np.mean(unrelated > found.threshold) < 0.01


def test_the_margin_covers_chance_nine_times_in_ten():
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(100):
        own = rng.normal(size=12).repeat(10)  # ten like moments a video
        scored = PairScores(own, rng.normal(size=3000), np.arange(12).repeat(10), np.arange(3000)[None] % 12)
        verdict = summarise_held_out(scored, calibrate(scored))
        covered += abs(verdict.auc - 0.5) <= verdict.margin < 0.5
    assert covered >= 90


def test_infonce_ignores_what_is_not_known_to_differ():
    objective, code = InfoNCE(kind="all-pairs", temperature=0.1), EncoderOutput(torch.zeros(3, 1))
    scores = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert objective(scores, code, code, scores == 0, 0) < 0.01
    assert objective(scores, code, code, torch.eye(3) == 0, 0) > 0.4
