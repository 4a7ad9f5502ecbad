"""The paper's retrieval table on a few real clips, with narrowed networks. It is no reproduction of AudioSet.

    python benchmarks/paper_table.py DATA WORK [--steps 500]

DATA holds wild/, sources.csv and labels/ontology.json. A clip's class is the deepest one whose name is in its label.
"""

import argparse
import csv
import json
import re
from pathlib import Path

import soundsight


def words(text):
    return {word.removesuffix("s") for word in re.findall(r"[a-z]+", text.lower())}


def write_labels(data, path):
    classes = json.loads((data / "labels/ontology.json").read_bytes())
    names = [(words(synonym), one) for one in classes for synonym in one["name"].split(",")]
    with (data / "sources.csv").open() as sources, path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["video", "label"])
        for row in csv.DictReader(sources):
            fits = [(len(name), not one["child_ids"], one["id"]) for name, one in names if name <= words(row["label"])]
            if fits and (row["set"], row["split"]) == ("wild", "test"):
                table.writerow([data.resolve() / "wild/test" / f"{row['name']}.mp4", max(fits)[2]])
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    data, work, footage = options.data, options.work, options.data / "wild/train"
    store = soundsight.prepare(footage, work / "store", recipe="paper-small")
    models = {
        name: soundsight.train(store, work / name, recipe="paper-small", network=name, steps=options.steps)
        for name in ("l3", "ave", "ave-of")
    }
    labels, ontology = write_labels(data, work / "labels.csv"), data / "labels/ontology.json"
    print(soundsight.evaluate("retrieval", labels, models, ontology=ontology, vgg16=True, fit_on=store, k=[1]).table())


if __name__ == "__main__":
    main()
