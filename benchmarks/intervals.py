"""How often the 95% intervals hold a known truth, and how wide they are. Exits with 1 if one holds under 90%.

    python benchmarks/intervals.py [--runs 400] [--videos 2 5 20] [--only AUC]

The videos are simulated. They differ in length, and the moments of one video are much alike. A case's truth is its
figure on a great many videos, or else its mean over the runs.

Each cell gives the share of intervals that hold it, and their mean width.
After the slash is the width that someone who knew the case would need: the range of the middle 95% of its values.
A withheld interval is not counted.
"""

import argparse
import sys
from functools import partial

import numpy as np

from soundsight import metrics
from soundsight.evaluation.audit.fingerprint import _FEWEST_VIDEOS, _features, _pair_scores
from soundsight.evaluation.audit.sample import FEWEST_UNITS, auc_measure
from soundsight.evaluation.ontology import Relevance
from soundsight.evaluation.retrieval import ItemSet, rank
from soundsight.metrics import Bootstrap, Detections, Metric, PairScores, jackknife

VIDEOS = (2, 3, 5, 8, 12, 20, 40, 100)
LEAST_COVERAGE = 0.9


def moments(rng, videos, typical=4):
    """The video of each moment. One video in twenty is five times the typical length."""
    return np.arange(videos).repeat(np.ceil(rng.lognormal(np.log(typical), 1, videos)).clip(max=60).astype(int))


def noise(rng, groups, alike=0.8):
    """Standard normal values, with a correlation of `alike` within a video."""
    return alike**0.5 * rng.normal(size=groups[-1] + 1)[groups] + (1 - alike) ** 0.5 * rng.normal(size=len(groups))


def hits(rng, videos, shift, alike=0.8):
    groups = moments(rng, videos)
    return Bootstrap(groups, 0).mean(noise(rng, groups, alike) + shift > 0)


def single_hits(rng, videos, chance):
    return Bootstrap(range(videos), 0).mean(rng.random(videos) < chance)


def grades(rng, videos, shift, spread=1.0, failing=0.0):
    """Values between 0 and 1, which are 0 throughout a share of the videos."""
    groups = moments(rng, videos)
    works = rng.random(videos)[groups] >= failing
    return Bootstrap(groups, 0).mean(works / (1 + np.exp(-shift - spread * noise(rng, groups))))


def pairs(rng, videos, shift, failing=0.0, within=False):
    """Each picture with its own sound and some others. Pictures, sounds and pairs of videos all have their biases."""
    groups = moments(rng, videos)
    groups = groups.repeat(2) if within else groups
    pictures, sounds = np.arange(len(groups)).repeat(8), rng.integers(len(groups), size=8 * len(groups))
    sounds = (pictures + rng.choice([-1, 1], len(pictures))) % len(groups) if within else sounds
    kept = (groups[pictures] == groups[sounds]) == within
    own = np.arange(len(groups))
    pictures, sounds = np.append(own, pictures[kept]), np.append(own, sounds[kept])
    seen, heard = rng.normal(size=(2, videos, 2))[:, groups]
    scores = 0.5 * (noise(rng, groups)[pictures] + noise(rng, groups)[sounds] + rng.normal(size=len(pictures)))
    scores += 0.5 * (seen[pictures] * heard[sounds]).sum(1)
    scores[own] += (shift + 0.5 * noise(rng, groups)) * (rng.random(videos)[groups] >= failing)
    others = slice(len(own), None)
    if not kept.any():
        return pairs(rng, videos, shift, failing, within)
    return PairScores(scores[own], scores[others], groups, groups[np.array([pictures[others], sounds[others]])])


def auc(rng, videos, **options):
    return pairs(rng, videos, **options).auc_metric()


def accuracy(rng, videos, shift):
    return pairs(rng, videos, shift).accuracy_metric(shift / 2)


def scenes(rng, videos, shift, absent):
    """The scene of each query, whether its source is in view, and the model's confidence of that."""
    groups = moments(rng, videos, typical=2)
    present = rng.random(len(groups)) >= absent
    if present.all() or not present.any():
        return scenes(rng, videos, shift, absent)
    return groups, present, noise(rng, groups, 0.5) + shift * present


def presence(rng, videos, shift):
    groups, present, scores = scenes(rng, videos, shift, absent=0.15)
    return PairScores(scores[present], scores[~present], groups[present], groups[None, ~present]).auc_metric()


def detection(rng, videos, figure, shift):
    groups, present, scores = scenes(rng, videos, shift, absent=0.4)
    detections = Detections(scores, present, noise(rng, groups) + shift - 1 > 0)
    return Bootstrap(groups, 0).of(getattr(detections, figure), present)


def retrieval(rng, videos, figure, signal):
    """One second of each video, from classes of unequal size. The gallery is drawn anew along with the queries."""
    classes = rng.choice(4, videos, p=[0.55, 0.25, 0.12, 0.08])
    shared = signal * (3 * np.eye(8)[classes] + rng.normal(size=(videos, 8)))
    pictures, sounds = shared + rng.normal(size=(2, videos, 8))
    items = ItemSet(np.arange(videos), [(str(one),) for one in classes], list(map(str, range(videos))))
    similarities = {"model": lambda queries, gallery: pictures[queries] @ sounds[gallery].T}
    return rank(similarities, items, items, Relevance(items.labels, items.labels, None), [1, 10], False)[
        "model", figure
    ]


def audited(rng, videos, figure):
    """The audit's share of the variance that the picture explains, and its mean correlation of two maps."""
    groups = moments(rng, videos, typical=1)
    scores = noise(rng, groups)[:, None] + rng.normal(size=(len(groups), len(groups)))
    if figure == "share":
        value, margin = jackknife(lambda kept: (own := scores[kept][:, kept]).mean(1).var() / own.var(), groups)
    else:
        correlations, others = np.tanh(scores + 1), groups[:, None] != groups
        value, margin = jackknife(lambda kept: correlations[others & kept & kept[:, None]].mean(), groups)
    return Metric(value, value - margin, value + margin)


def traits(rng, videos):
    """The audit's cross-validated AUC from recording traits, of which one is shared by picture and sound."""
    groups, (seen, heard) = np.arange(videos).repeat(2 if videos < 50 else 1), rng.normal(size=(2, videos, 7))
    heard[:, 0] = 0.8 * seen[:, 0] + 0.6 * heard[:, 0]
    noisy = (own[groups] + 0.2 * rng.normal(size=(len(groups), 7)) for own in (seen, heard))
    pictures, sounds = (_features([dict(enumerate(row)) for row in own]) for own in noisy)
    scores = np.full((len(groups), len(groups)), np.nan)
    for held in (groups % 4 == fold for fold in range(4)):
        scores[np.ix_(held, held)] = _pair_scores(pictures[~held], sounds[~held], pictures[held], sounds[held])
    scored = PairScores.of_matrix(scores, (groups[:, None] != groups) & ~np.isnan(scores), groups)
    measure = auc_measure("", scored, limit=1, is_cross_validated=True)
    return Metric(measure.value, measure.value - measure.margin, measure.value + measure.margin)


CASES = {
    "one hit a video, even": partial(single_hits, chance=0.5),
    "one hit a video, most": partial(single_hits, chance=0.9),
    "hits, even": partial(hits, shift=0),
    "hits, most": partial(hits, shift=1.7),
    "hits, all or none": partial(hits, shift=0.8, alike=1),
    "grades, middling": partial(grades, shift=0),
    "grades, close": partial(grades, shift=0, spread=0.2),
    "grades, high": partial(grades, shift=4, spread=2),
    "grades, a tenth fail": partial(grades, shift=3, spread=0.3, failing=0.1),
    "AUC, chance": partial(auc, shift=0),
    "AUC, fair": partial(auc, shift=1.5),
    "AUC, high": partial(auc, shift=3.5),
    "AUC, a tenth fail": partial(auc, shift=6, failing=0.1),
    "AUC within videos": partial(auc, shift=0.7, within=True),
    "AUC, few absent": partial(presence, shift=1.5),
    "accuracy, chance": partial(accuracy, shift=0),
    "accuracy, high": partial(accuracy, shift=4),
    "AP, low": partial(detection, figure="average_precision", shift=0.7),
    "AP, high": partial(detection, figure="average_precision", shift=2.5),
    "max-F1, low": partial(detection, figure="max_f1", shift=0.7),
    "max-F1, high": partial(detection, figure="max_f1", shift=2.5),
    "retrieval, R@1": partial(retrieval, figure="R@1", signal=1.5),
    "retrieval, P@1": partial(retrieval, figure="P@1", signal=0.5),
    "retrieval, P@10 by chance": partial(retrieval, figure="P@10", signal=0),
    "retrieval, P@10": partial(retrieval, figure="P@10", signal=1.5),
    "retrieval, nDCG": partial(retrieval, figure="nDCG@30", signal=0.5),
    "audit, share": partial(audited, figure="share"),
    "audit, correlation": partial(audited, figure="correlation"),
    "audit, traits": partial(traits),
}
FEWEST = {audited: FEWEST_UNITS, traits: _FEWEST_VIDEOS}  # from fewer videos, the audit gives no such figure


def truth_of(case):
    """The figure on a great many videos, or None where it depends on their number, as a gallery's or a fit's does."""
    if case.func in (retrieval, traits):
        return None
    videos, repeats = (150, 40) if case.func is audited else (3000, 3)
    return np.mean([case(np.random.default_rng([1, repeat]), videos).value for repeat in range(repeats)])


def coverage(case, truth, videos, runs):
    """The share of intervals that hold the truth, their mean width, and the range of the middle 95% of the values."""
    rng = np.random.default_rng([0, videos])
    drawn = [case(rng, videos) for _ in range(runs)]
    values, lows, highs = np.array([(one.value, one.low, one.high) for one in drawn if one.low is not None]).T
    truth = values.mean() if truth is None else truth
    needed = np.ptp(np.quantile(values, [0.025, 0.975]))
    return np.mean((lows <= truth) & (truth <= highs)), np.mean(highs - lows), needed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--videos", type=int, nargs="+", default=VIDEOS)
    parser.add_argument("--only", default="", help="a word in the names of the cases to run")
    metrics._BOOTSTRAP_DRAWS = 50  # for speed; the usual number only makes an interval steadier
    options, worst = parser.parse_args(), 1.0
    print(f"{'videos':26} truth", *(f"{videos:>14}" for videos in options.videos))
    for name, case in CASES.items():
        if options.only in name:
            truth = truth_of(case)
            sizes = [videos for videos in options.videos if videos >= FEWEST.get(case.func, 2)]
            cells = {videos: coverage(case, truth, videos, options.runs) for videos in sizes}
            shown = ("{:4.0%} {:.2f}/{:.2f}".format(*cells[n]) if n in cells else f"{'-':>14}" for n in options.videos)
            print(f"{name:26}", "    -" if truth is None else f"{truth:.3f}", *shown, flush=True)
            worst = min([worst, *(cell[0] for cell in cells.values())])
    print(f"The lowest coverage is {worst:.1%}.")
    sys.exit(0 if worst >= LEAST_COVERAGE else 1)


if __name__ == "__main__":
    main()
