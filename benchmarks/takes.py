"""Train the default recipe on takes/train, and print P@10 both ways on takes/test.

    python benchmarks/takes.py DATA WORK [--minutes 5] [--sound-model yamnet.h5]

The sound of these clips is often talk, crowd or wind, so general knowledge helps little, and learning must do the rest.
Each clip's whole sound is ranked against the middle frames of all the test clips, its own included, and each middle
frame against all the sounds. P@10 is the share of the top ten that are of the same kind. Only the scoring reads labels.
The test clips come from other source videos, so their AVC AUC is what training's held-out AUC should predict.

The script also runs on the released version, for comparison. The store and the model are kept in WORK and reused.
"""

import argparse
import csv
import os
from pathlib import Path

import numpy as np

import soundsight

TOP = 10


def precision(scores, same):
    """Return the share of each row's best columns that are of its kind, averaged over the rows."""
    # Ties must not fall in the listing's order, which is by kind.
    tie_break = np.random.default_rng(0).random(scores.shape)
    return np.take_along_axis(same, np.lexsort((tie_break, -scores))[:, :TOP], 1).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="the most that training may take")
    parser.add_argument("--sound-model", help="a general sound model, such as yamnet.h5")
    parser.add_argument("--retrain", action="store_true", help="train again, even if WORK holds a model")
    options = parser.parse_args()
    os.environ.pop("SOUNDSIGHT_SOUND_MODEL", None)  # only the option decides what is measured

    store = soundsight.prepare(options.data / "takes/train", options.work / "store", workers=1)
    named = {"sound_model": options.sound_model} if options.sound_model else {}
    folder = options.work / ("with-sound-model" if named else "default")
    model = soundsight.train(store, folder, minutes=options.minutes, retrain=options.retrain, **named)

    with (options.data / "sources.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["set"], row["split"]) == ("takes", "test")]
    clips = [options.data / "takes/test" / f"{row['name']}.mp4" for row in rows]
    kinds = np.array([row["label"] for row in rows])
    scores, same = model.match(clips, clips), kinds[:, None] == kinds
    print(f"P@{TOP} on {len(clips)} clips of {len(set(kinds))} kinds")
    print(f"sound to picture  {precision(scores.T, same):.3f}")
    print(f"picture to sound  {precision(scores, same):.3f}")
    print(f"chance            {same.mean():.3f}")
    measured = soundsight.evaluate("avc", options.data / "takes/test", {"model": model}).rows["model"]["AUC"]
    print(f"AVC AUC           {measured}, and training claimed {model.card.training.held_out}")


if __name__ == "__main__":
    main()
