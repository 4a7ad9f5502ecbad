import runpy
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from soundsight import metrics
from soundsight.metrics import Bootstrap, PairScores

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/intervals.py"))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("hits, all or none", (2, 3, 5, 20)),
        ("grades, a tenth fail", (2, 3, 5, 20)),
        ("AUC, chance", (2, 5, 20)),
        ("AUC, a tenth fail", (3, 12)),
        ("accuracy, high", (2, 5)),
        ("max-F1, high", (3,)),
        ("retrieval, P@10 by chance", (50,)),
        ("audit, share", (8,)),
    ],
)
def test_intervals_hold_the_truth(name, sizes, monkeypatch):
    monkeypatch.setattr(metrics, "_BOOTSTRAP_DRAWS", 20)
    case = BENCHMARK["CASES"][name]
    truth = 0.5 if name.startswith("audit") else BENCHMARK["truth_of"](case)
    for videos in sizes:
        covered, width, needed = BENCHMARK["coverage"](case, truth, videos, runs=100)
        assert covered >= 0.9, videos
        assert videos < 20 or width < 1.5 * needed, videos


@pytest.mark.parametrize("videos", [2, 3, 5, 10, 40])
def test_the_interval_of_a_share_holds_every_truth(videos):
    truths, bootstrap, covered = np.linspace(0, 1, 501), Bootstrap(range(videos), 0), 0
    for hits in range(videos + 1):
        share = bootstrap.mean(np.arange(videos) < hits)
        covered += binom.pmf(hits, videos, truths) * ((share.low <= truths) & (truths <= share.high))
    assert covered.min() >= 0.92


def test_five_hits_of_five_are_no_certainty():
    bootstrap, groups = Bootstrap(range(5), 0), np.arange(5)
    pairs = PairScores.of_matrix(np.eye(5), groups[:, None] != groups, groups)
    perfect = bootstrap.mean([1] * 5), bootstrap.of(lambda _: 1.0), pairs.auc_metric(), pairs.accuracy_metric(0.5)
    assert set(map(str, perfect)) == {"1.000 [0.526, 1.000]"}
    assert str(bootstrap.mean([0] * 5)) == "0.000 [0.000, 0.474]"
    assert pairs.auc() == pytest.approx((1, 0.474), abs=0.001)


def test_one_video_gives_a_value_without_an_interval():
    alone = Bootstrap(["a", "a", "b"], 0).mean([1, 0, np.nan])
    assert (str(alone), alone.low, alone.high) == ("0.500", None, None) and "two videos" in alone.reason
    # However many sources are in view, one scene without its source is one scene.
    pairs = PairScores(np.ones(30), np.zeros(4), np.arange(30), np.zeros((1, 4), int))
    assert pairs.auc_metric().low is None and pairs.auc() == (1, 1)


def test_an_interval_counts_videos_and_not_their_seconds():
    values, videos = np.arange(100) % 2, [str(number) for number in range(100)]
    once = Bootstrap(videos, 0).mean(values)
    assert (once.value, once.low, once.high) == pytest.approx((0.5, 0.4, 0.6), abs=0.005)
    assert astuple(Bootstrap(videos * 9, 0).mean(np.tile(values, 9))) == pytest.approx(astuple(once))
