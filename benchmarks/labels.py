"""The figures that follow from the public label files alone. Exits with 1 if one is missed.

    python benchmarks/labels.py DATA

DATA/labels holds AudioSet's ontology.json and eval_segments.csv, and VGG-SS's vggss.json.
"""

import argparse
import sys
from pathlib import Path

import soundsight
from soundsight.evaluation.ontology import INSTRUMENTS, Ontology


def checks(labels):
    """Each figure's name, value, expected value and tolerance."""
    ontology = Ontology(labels / "ontology.json")
    yield "instrument classes", len(ontology.under(INSTRUMENTS)), 110, 0

    result = soundsight.evaluate("retrieval", labels / "eval_segments.csv", ontology=ontology.path, instruments=True)
    yield "instrument clips", result.counts["videos"], 4361, 0
    yield "chance nDCG@30", result.rows["chance"]["nDCG@30 im-aud"].value, 0.352, 0.01

    for other, steps in (("Acoustic guitar", 0), ("Electric guitar", 2), ("Drum", 5)):
        yield f"Acoustic guitar to {other}", ontology.distances(["Acoustic guitar", other])[0, 1], steps, 0

    disc = soundsight.evaluate("localisation", labels / "vggss.json").rows["centred disc"]
    yield "centred disc, cIoU", 100 * disc["cIoU"].value, 34.0, 0.5
    yield "centred disc, AUC", 100 * disc["AUC"].value, 37.4, 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    misses = 0
    for name, value, expected, tolerance in checks(parser.parse_args().data / "labels"):
        missed = abs(value - expected) > tolerance
        misses += missed
        print(f"{name:36} {value:8.4g}  expected {expected:g} ± {tolerance:g}  {'MISSED' if missed else 'ok'}")
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
