"""Draw a synthetic benchmark with the demo's shapes.

    python benchmarks/scenes.py OUT

OUT gets train/ and test/, which are footage, and queries/, which holds still scenes, sounds and queries.csv.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from soundsight.app import scenes
from soundsight.media import write_png, write_wav


def write_queries(folder, count, rng):
    """Three rows a scene: the sound of each of its two things, then of one that is absent."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "queries.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "sound", "label", "x0", "y0", "x1", "y1"])
        for number in range(count):
            scene = scenes.Scene(rng)
            write_png(folder / f"{number}.png", scene.picture(0))
            boxes = {thing.kind: thing.box(0) for thing in scene.things}
            boxes[rng.choice([kind for kind in scenes.KINDS if kind not in boxes])] = ("",) * 4
            for kind, box in boxes.items():
                write_wav(folder / f"{number} {kind.name}.wav", scenes.voice(kind, rng, 1), scenes.SAMPLE_RATE)
                table.writerow([f"{number}.png", f"{number} {kind.name}.wav", kind.name, *box])


if __name__ == "__main__":
    out = Path(sys.argv[1])
    scenes.write_footage(out / "train", 1000, seed=10)
    scenes.write_footage(out / "test", 100, seed=11)
    write_queries(out / "queries", 200, np.random.default_rng(12))
