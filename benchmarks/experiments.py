"""Train every arm of some experiments for the same number of steps, and score them.

    python benchmarks/experiments.py experiments/pooling.toml --train FOOTAGE --test FOOTAGE --work DIR

With --queries, retrieval and localisation are scored too. Arms that two experiments share are trained once.
"""

import argparse
import json
import tomllib
from pathlib import Path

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
        print(f"\n# {config.stem}")


if __name__ == "__main__":
    main()
