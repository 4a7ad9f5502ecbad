import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, ndcg_score, roc_auc_score

import soundsight
from soundsight.evaluation.baselines import fit_cca
from soundsight.evaluation.localisation import MAP_SIZE, MapPrediction, centred_disc, score_prediction
from soundsight.evaluation.ontology import INSTRUMENTS, Ontology, Relevance
from soundsight.metrics import DISCOUNTS, Detections, PairScores, best_first, gain, ranked_sums, recall, success_area

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 10_000)


@quick
@given(seeds, st.integers(2, 60), st.sampled_from([1, 20]))
def test_ndcg_agrees_with_scikit_learn(seed, gallery, top):
    rng = np.random.default_rng(seed)
    scores, gains = rng.random((5, gallery)), gain(rng.integers(0, top + 1, (5, gallery), np.uint8))
    own, ideal = (ranked_sums(gains, best_first(order, 31), DISCOUNTS) for order in (scores, gains))
    assert (own / ideal.clip(min=1))[:, 0].mean() == pytest.approx(ndcg_score(gains, scores, k=30), abs=1e-6)
    for left_out in range(gallery):
        rest, rest_scores = (np.delete(array, left_out, 1) for array in (gains, scores))
        expected = ranked_sums(rest, best_first(rest_scores, 30), DISCOUNTS)[:, 0]
        assert own[:, 1 + left_out] == pytest.approx(expected, abs=2**top * 1e-6)


def test_the_table_agrees_with_scikit_learn_with_the_own_video_left_out(tmp_path, ontology):
    rng, size = np.random.default_rng(0), 300  # more than are ranked at once
    labels = [rng.choice(["Acoustic", "Electric", "Drum", "Speech", "Tools"], 1 + row % 2) for row in range(size)]
    lines = [f'v{row}, 0, 10, "{",".join(f"/m/{name}" for name in own)}"' for row, own in enumerate(labels)]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    scores = rng.random((size, size)) + 0.05 * np.eye(size)
    arrays = {"given": scores, "flat": np.zeros((size, size))}
    rows = soundsight.evaluate("retrieval", tmp_path / "list.csv", ontology=ontology, arrays=arrays).rows

    def others(square):
        return square[~np.eye(size, dtype=bool)].reshape(size, -1)

    gains = others(2.0 ** Relevance(labels, labels, Ontology(ontology))[:] - 1)
    for direction, own in (("im-aud", scores), ("aud-im", scores.T)):
        assert rows["given"][f"nDCG@30 {direction}"].value == pytest.approx(ndcg_score(gains, others(own), k=30), 1e-4)
        assert rows["given"][f"R@1 {direction}"].value == pytest.approx(np.mean(own.argmax(1) == range(size)), 1e-3)
    # scikit-learn averages over ties, so equal scores give its figure for chance.
    assert rows["chance"]["nDCG@30 im-im"].value == pytest.approx(ndcg_score(gains, 0 * gains, k=30), 1e-4)
    assert rows["chance"]["P@10 im-aud"].value == pytest.approx((gains == 2**20 - 1).mean(), 1e-4)
    assert rows["flat"]["R@10 im-aud"].value == rows["chance"]["R@10 im-aud"].value == pytest.approx(10 / size, 1e-3)
    assert rows["given"]["nDCG@30 im-im"].reason == "it has no embeddings of pictures"


def test_relevance_is_twenty_less_the_shortest_path_and_the_best_over_labels(ontology):
    tree = Ontology(ontology)
    gallery = [["Acoustic"], ["Electric"], ["Drum"], ["Speech"], ["Tools"], ["Tools", "Guitar"]]
    assert Relevance([["Acoustic"]], gallery, tree)[:].tolist() == [[20, 18, 17, 14, 14, 19]]
    assert tree.distances(["Singing", "Speech", "Music"])[0].tolist() == [0, 2, 1]  # by either parent
    assert {"/m/Acoustic", "/m/Singing", "/m/Tools"} < tree.under(INSTRUMENTS)
    assert tree.under(INSTRUMENTS).isdisjoint({"/m/Music", "/m/Speech"})


def test_recall_shares_a_tie():
    assert recall(np.array([[3.0, 1, 1, 0]]), np.array([1.0]), 2) == [0.5]


@quick
@given(seeds)
def test_correspondence_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    groups, scores = np.array([0, 0, 1, 1, 1, 2, 3]), rng.integers(0, 4, (7, 7)) + np.eye(7)
    pairs = PairScores.of_matrix(scores, groups[:, None] != groups, groups)
    used = np.eye(7, dtype=bool) | (groups[:, None] != groups)
    truth = np.eye(7)[used]
    assert pairs.auc()[0] == pytest.approx(roc_auc_score(truth, scores[used]))
    assert pairs.accuracy(2)[0] == pytest.approx(balanced_accuracy_score(truth, scores[used] > 2))


def test_a_misplaced_map_is_a_false_positive_only():
    present, placed = np.array([1, 0, 1, 1], bool), np.array([1, 0, 0, 1], bool)
    detections = Detections(np.array([0.9, 0.8, 0.7, 0.6]), present, placed)
    # Precision is 1, 1/2, 1/3, 1/2 and recall 1/3, 1/3, 1/2, 1.
    assert detections.average_precision(np.ones(4)) == pytest.approx(1 / 3 + 2 / 3 * 0.5)
    assert detections.max_f1(np.ones(4)) == pytest.approx(2 / 3)


def test_a_map_is_cut_at_its_median_and_at_its_own_threshold():
    ramp = np.tile(np.linspace(1, 0, MAP_SIZE), (MAP_SIZE, 1))
    outcome = score_prediction(
        MapPrediction(ramp, (0.1, 0.5), threshold=0.75, box=(0, 0, 0.5, 0.5)), [(-0.2, 0, 0.25, 1.3)]
    )
    assert outcome[:6] == pytest.approx((1, 0.5, 1, 1 / 3, 1, 0.875), abs=0.005)
    assert success_area(np.array([0, 0.5, 1])) == pytest.approx([0.025, 0.525, 1])
    disc = score_prediction(centred_disc(), [(0, 0, 1, 1)])
    assert (disc.iou, disc.own_iou) == pytest.approx((0.5, 0.5), abs=0.005)


def test_cca_finds_what_two_views_share():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(600, 8))
    first, second = (np.hstack([shared, rng.normal(size=(600, n))]) @ rng.normal(size=(8 + n, 40)) + 5 for n in (4, 9))
    one, other = fit_cca(first[:500], second[:500], 8)
    assert np.mean((one(first[500:]) @ other(second[500:]).T).argmax(1) == range(100)) > 0.95
