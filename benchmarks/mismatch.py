"""Count the verdicts of `match` on real web clips, with their own sound and with another clip's, in three folds.

    python benchmarks/mismatch.py DATA WORK [--columns default untrained trained] [--sound-model yamnet.h5]

The columns, the folds and WORK are those of wild.py, whose models this uses. Each model judges the clips that it
trained on, and the fold that it did not. For the swapped rows that fold is halved, and each half's pictures take the
sounds of the other half. The halves are judged apart, so a sound's true picture is never there to compare with. Some
clips get a sound that fits by chance, such as one voice for another.

"Alone" judges each clip with no other beside it. The rule's constants were chosen on the clips of wild/train, so the
rows for wild/test, though small, are the ones that had no part in that.
"""

import csv
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np

import soundsight
from soundsight.media import write_wav
from wild import FOLDS, RATE, parse, print_table

SWAPS = 2  # different sounds for each picture
BY_CHANCE = "a deaf model: as often as for untouched clips"
ROWS = {
    "unseen: mismatch": "",
    "unseen: match": "",
    "trained on: mismatch": "",
    "trained on: match": "",
    "swapped: mismatch": BY_CHANCE,
    "swapped: match": BY_CHANCE,
    "unseen alone: mismatch": "",
    "swapped alone: mismatch": BY_CHANCE,
    "test, unseen: mismatch": "",
    "test, swapped: mismatch": BY_CHANCE,
}


def swapped_stores(wild, fold):
    """Yield stores of half of a fold each, in which the pictures are untouched and the sounds are the other half's."""
    videos, rng = wild.held_out(fold), np.random.default_rng(fold)
    order = [videos[number] for number in rng.permutation(len(videos))]
    halves = order[::2], order[1::2]
    for swap in range(SWAPS):
        for half, (seen, heard) in enumerate((halves, halves[::-1])):
            folder = wild.work / "swapped" / f"fold-{fold}-half-{half}-swap-{swap}"
            if not (manifest := folder / "manifest.csv").exists():
                folder.mkdir(parents=True, exist_ok=True)
                rows = [dub(one, heard[(number + swap) % len(heard)], folder) for number, one in enumerate(seen)]
                with manifest.open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows([["video", "audio"], *rows])
            recipe = {"recipe": wild.options.recipe} if wild.options.recipe else {}
            yield soundsight.prepare(manifest, folder / "store", workers=1, **recipe)


def dub(seen, heard, folder):
    """Write the sound of `heard`, cut or repeated to the length of `seen`, and return a manifest's row for the two."""
    clip, path = soundsight.read(heard.path), folder / f"{seen.path.stem}.wav"
    length = round(soundsight.read(seen.path).duration * RATE)
    write_wav(path, np.resize(clip.sound(0, clip.duration, RATE), length), RATE)
    return seen.path, path


def score(wild, column):
    """Return, for each row of a column, whether each clip has that verdict."""
    results = defaultdict(list)
    for fold in range(FOLDS):
        print(f"{column}, fold {fold + 1} of {FOLDS}", file=sys.stderr)
        model = wild.model(column, fold)
        stores = [("unseen", wild.store(fold)), *(("swapped", store) for store in swapped_stores(wild, fold))]
        if column != "untrained":
            stores.append(("trained on", wild.store(*(other for other in range(FOLDS) if other != fold))))
        for kind, store in stores:
            for found in soundsight.match(store, model):
                for verdict in ("match", "mismatch"):
                    results[f"{kind}: {verdict}"].append(found.verdict == verdict)
                if found.video.path.parent.name == "test":
                    results[f"test, {kind}: mismatch"].append(found.verdict == "mismatch")
                results[f"{kind} alone: mismatch"].append(replace(found, elsewhere=0).verdict == "mismatch")
    return results


def main():
    (wild, names), columns = parse(__doc__), {}
    for name in names:
        columns[name] = results = score(wild, name)
        print_table(columns, {row: baseline or "-" for row, baseline in ROWS.items()})
        print(f"Clips for {name}:", ", ".join(f"{sum(results[row])}/{len(results[row])}" for row in ROWS), flush=True)


if __name__ == "__main__":
    main()
