"""Pointing on duets: composed scenes of two real photos, of which one is heard.

    python benchmarks/duets.py DATA WORK [--recipe pretrained] [--minutes 5] [--seeds 0 1 2]

DATA holds duets/ with its compose.py. Composed footage, the store and the models are kept in WORK.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

import numpy as np

import soundsight
from soundsight.models.found import contains


def compose(data, job, split, out):
    if not out.exists():
        partial = out.with_suffix(".partial")
        subprocess.run([sys.executable, data / "duets/compose.py", job, data / "duets" / split, partial], check=True)
        partial.rename(out)
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipe", default="pretrained")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    work = options.work
    store = soundsight.prepare(compose(options.data, "footage", "train", work / "footage"), work / "store")
    queries = compose(options.data, "queries", "test", work / "queries")
    rows = [row for row in csv.DictReader((queries / "queries.csv").open()) if row["x0"]]
    for seed in options.seeds:
        out = work / f"{options.recipe}-{seed}"
        model = soundsight.train(store, out, recipe=options.recipe, minutes=options.minutes, seed=seed, retrain=True)
        hits = []
        for row in rows:
            found = model.locate(queries / row["image"], queries / row["sound"])
            box = [int(row[edge]) for edge in ("x0", "y0", "x1", "y1")]
            hits.append([contains(box, found.peak), contains(box, np.divide(found.size, 2))])
        print("seed {}: pointing {:.3f} (centre {:.3f})".format(seed, *np.mean(hits, axis=0)))


if __name__ == "__main__":
    main()
