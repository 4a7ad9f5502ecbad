"""Train every arm of some experiments for the same number of steps, and score them.

    python benchmarks/experiments.py experiments/pooling.toml --train FOOTAGE --test FOOTAGE --work DIR

With --queries, retrieval and localisation are scored too. Arms that two experiments share are trained once, so
give each body of footage its own --work.
"""

import argparse
import json
import tomllib
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import soundsight
from soundsight.data.entry import digest
from soundsight.folders import has_header
from soundsight.training.recipe import load_recipe


def train_arms(config, store, options):
    """Each arm's model, by its name."""
    recipe = options.work / config.name
    recipe.write_text(f"extends = {json.dumps([options.recipe, str(config.resolve())])}\n")
    models = {}
    for arm in tomllib.loads(config.read_text())["networks"]:
        settings = load_recipe(recipe, arm).model_dump(mode="json", exclude={"name"})
        out = options.work / digest(settings, options.steps, options.seed)[:8] / arm
        if not has_header(out, "model"):
            soundsight.train(store, out, recipe=recipe, network=arm, steps=options.steps, seed=options.seed)
        models[arm] = soundsight.load(out)
    return models


def grid_aucs(model, store):
    """The shortcut shows as a higher AUC where the wrong sounds are half a frame off the grid."""
    stacks, windows, names = [], ([], []), []
    for video in [video for video in store.videos if video.trainable][:250]:
        recording, rate = store.open(video), store.sampling.frame_rate
        for time in recording.frame_times[round(rate) : -round(rate) : round(rate)][:10]:
            stacks.append(model.inputs.stack_at(recording, time))
            names.append(video.name)
            for sounds, shift in zip(windows, (0.5 / rate, 0), strict=True):
                sounds.append(model.inputs.window_at(recording, time + shift))
    off, on = (model.match(stacks, sounds, model.inputs.sample_rate) for sounds in windows)
    others = np.array(names)[:, None] != names
    truth = np.repeat([1, 0], [len(names), others.sum()])
    return [roc_auc_score(truth, np.append(on.diagonal(), scores[others])) for scores in (off, on)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", type=Path, nargs="+")
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--queries", type=Path, help="a queries.csv")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--recipe", default="paper-small", help="`paper` for the full size")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    store = soundsight.prepare(options.train, options.work / "store", recipe=options.recipe)
    for config in options.configs:
        models = train_arms(config, store, options)
        print(f"\n# {config.stem}\n", soundsight.evaluate("avc", options.test, models).table(), sep="\n")
        if options.queries:
            for task in ("retrieval", "localisation"):
                print("", soundsight.evaluate(task, options.queries, models).table(), sep="\n")
        if config.stem == "frame-grid":
            test = soundsight.prepare(options.test, options.work / "test-store", recipe=options.recipe)
            for arm, model in models.items():
                print("{}: AUC against sounds off the grid {:.3f}, on it {:.3f}".format(arm, *grid_aucs(model, test)))


if __name__ == "__main__":
    main()
