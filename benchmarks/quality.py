"""Train on a training split, score on its test split, and print each seed's figures and their mean.

    python benchmarks/quality.py DATA WORK CASE [--recipe pretrained] [--minutes 5] [--seeds 0 1 2]

DATA holds duets/ and wild/. CASE is wild, duets, captions (duets with text drawn on every picture) or swapped (duets
with 30% of the training sounds moved to other videos). Footage, stores and models are kept in WORK, and reused.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import soundsight
from duets import VARIANTS, compose
from soundsight.data.entry import digest
from soundsight.training.recipe_files import read_recipe


def footage_of(case, data, work):
    return data / "wild/train" if case == "wild" else compose(data, case, "footage", "train", work / case / "footage")


def queries_of(case, data, work):
    variant = "captions" if case == "captions" else "duets"
    return compose(data, variant, "queries", "test", work / variant / "queries") / "queries.csv"


def model_name(recipe, minutes, seed=0):
    """It changes with the recipe's settings, so that a model left from other settings is not scored."""
    return f"{Path(recipe).stem}-{digest(read_recipe(recipe))[:6]}-{minutes:g}-{seed}"


def figures(result, baseline, *measures):
    """Each measure's value for the model, and for the baseline if it has one."""
    own, other = result.rows["model"], result.rows[baseline]
    return {name: (own[name].value, other[name].value if name in other else None) for name in measures}


def score(case, model, data, work):
    models = {"model": model}
    if case == "wild":
        located = soundsight.evaluate("localisation", data / "wild/boxes.json", models, media=data / "wild/test")
        matched = soundsight.evaluate("avc", data / "wild/test", models)
        return figures(matched, "chance", "AUC") | figures(located, "image centre", "pointing")
    queries = queries_of(case, data, work)
    measures = ("pointing", "both", "present/absent AUC", "box", "present boxed", "absent unboxed")
    found = figures(soundsight.evaluate("localisation", queries, models), "image centre", *measures)
    if case != "duets":
        return found
    found |= figures(soundsight.evaluate("retrieval", queries, models), "chance", "P@10 aud-im", "P@10 im-aud")
    return found | {"noise unboxed": (noise_unboxed(model, queries), 0)} | match_figures(model, data, work)


def noise_unboxed(model, queries):
    """The share of scenes that get no box for white or pink noise, at any level."""
    rng, unboxed = np.random.default_rng(1), []
    for number, image in enumerate(sorted(queries.parent.glob("*.jpg"))[:50]):
        spectrum = np.fft.rfft(rng.normal(size=48000)) / np.arange(1, 24002) ** (number % 2 / 2)
        noise = np.fft.irfft(spectrum)
        unboxed.append(model.locate(image, noise / noise.std() * 10 ** rng.uniform(-4, -1)).box is None)
    return np.mean(unboxed)


def match_figures(model, data, work):
    """How well `match` finds the test videos that have another's sound. Some get a sound that fits by chance."""
    matches = soundsight.match(compose(data, "swapped", "footage", "test", work / "swapped/test"), model)
    scores, swapped = np.array([(m.score, "swapped" in m.video.name) for m in matches if m.score is not None]).T
    flagged = np.array([m.verdict == "mismatch" for m in matches if m.score is not None])
    return {
        "match AUC": (roc_auc_score(swapped == 0, scores), 0.5),
        "untouched, mismatch": (flagged[swapped == 0].mean(), None),
        "swapped, mismatch": (flagged[swapped == 1].mean(), flagged[swapped == 0].mean()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("case", choices=("wild", *VARIANTS))
    parser.add_argument("--recipe", default="pretrained")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    case, data, work, recipe = options.case, options.data, options.work, options.recipe
    store, runs = soundsight.prepare(footage_of(case, data, work), work / case / "store"), []
    for seed in options.seeds:
        out = work / case / model_name(recipe, options.minutes, seed)
        model = soundsight.train(store, out, recipe=recipe, minutes=options.minutes, seed=seed)
        runs.append(score(case, model, data, work) | {"training seconds": (model.card.training.seconds, None)})
    print(f"{recipe} on {case}: the mean, (each seed), [without a model]")
    for name, (_, baseline) in runs[0].items():
        values = [run[name][0] for run in runs]
        each = " ".join(f"{value:.3f}" for value in values)
        print(f"{name:20} {np.mean(values):.3f}  ({each})", "" if baseline is None else f"[{baseline:.3f}]", flush=True)


if __name__ == "__main__":
    main()
