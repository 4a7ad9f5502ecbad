"""Train on impacts and score when and where: two-way choice, side by side, planted offsets and generated scenes.

    python benchmarks/contact.py DATA WORK [--recipe contact] [--minutes 10] [--seed 0] [--train-on impacts|scenes]

With `--split dev`, every fourth training recording is scored in place of the test set. Choose settings there.
With `--model`, that model is scored and none is trained.
"""

import argparse
import csv
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

import soundsight
from quality import model_name
from soundsight.app.strikes import FRAME_RATE, SAMPLE_RATE, SIZE, Strikes, write_episodes
from soundsight.data.onsets import Onsets
from soundsight.models.found import contains

OFFSETS_EACH, SCENES, HALF_WIDTH = 4, 40, 384


def split_impacts(data, work, split):
    """The footage to train on, and {recording: times of its hits} to score."""
    if split == "test":
        hits = defaultdict(list)
        with (data / "impacts/test-hits.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                hits[data / "impacts" / row["video"]].append(float(row["time"]))
        return data / "impacts/train", {path: np.array(times) for path, times in hits.items()}
    videos, manifest = sorted((data / "impacts/train").resolve().iterdir()), work / "dev" / "manifest.csv"
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text("\n".join(["video", *(str(video) for video in videos if video not in videos[1::4])]))
    clips = {path: soundsight.read(path) for path in videos[1::4]}
    return manifest, {path: Onsets(clip.sound, 0, clip.duration).times for path, clip in clips.items()}


class Shown:
    """A recording whose every frame is decoded once."""

    def __init__(self, path):
        self.clip = soundsight.read(path)
        self.rate, self.duration = self.clip.frame_rate, self.clip.duration
        self.frames = [self.clip.frame_at((n + 0.5) / self.rate) for n in range(int(self.duration * self.rate))]

    def stack(self, model, time):
        numbers = (model.inputs.frame_times(time) * self.rate).astype(int).clip(0, len(self.frames) - 1)
        return np.stack([self.frames[number] for number in numbers])

    def window(self, model, time):
        return self.clip.sound(time - model.inputs.window / 2, time + model.inputs.window / 2)


def two_way_choice(model, shown, hits, rng):
    """Each hit is anywhere in the middle four fifths of its window."""
    wins = []
    for path, times in hits.items():
        for _ in range(2):
            placed = times + rng.uniform(-0.4, 0.4, len(times)) * model.inputs.window
            stacks, windows = ([part(model, t) for t in placed] for part in (shown[path].stack, shown[path].window))
            scores = model.match(stacks, windows).astype(float)
            margin = scores.diagonal()[:, None] + scores.diagonal() - scores - scores.T
            wins += list((np.sign(margin[times[:, None] - times >= 1]) + 1) / 2)
    return np.mean(wins)


def side_by_side(model, shown, hits, rng):
    right = []
    for heard, other in itertools.permutations(hits, 2):
        for time in hits[heard]:
            side, halves = (
                rng.integers(2),
                [shown[path].stack(model, time % shown[path].duration) for path in (heard, other)],
            )
            middles = [half[:, :, (half.shape[2] - HALF_WIDTH) // 2 :][:, :, :HALF_WIDTH] for half in halves]
            found = model.locate(np.concatenate(middles[:: 1 - 2 * side], 2), shown[heard].window(model, time))
            right.append(found.peak[0] // HALF_WIDTH == side)
    return np.mean(right)


def offsets(model, hits, rng):
    """A refusal counts as a miss. The two methods alone are scored by their best guess."""
    errors = defaultdict(list)
    for path in hits:
        for planted in rng.uniform(-0.5, 0.5, OFFSETS_EACH):
            found = soundsight.sync(soundsight.read(path, offset=-planted), model)
            guesses = {"sync": found, "model alone": found.by_model, "correlation alone": found.by_correlation}
            for name, guess in guesses.items():
                errors[name].append(np.inf if not guess or guess.offset is None else abs(guess.offset - planted))
    shares = {
        f"{name} within {ms} ms": np.mean(np.array(own) <= ms / 1000) for name, own in errors.items() for ms in (80, 40)
    }
    shares["sync sure and over 80 ms out"] = np.mean([0.08 < error < np.inf for error in errors["sync"]])
    unrelated = [soundsight.sync(seen, model, sound=heard).offset for seen, heard in itertools.permutations(hits, 2)]
    return shares | {"unrelated sound declined": np.mean([offset is None for offset in unrelated])}


def pointing(model):
    """At each strike of new scenes, whether the peak is in the heard ball's box, and whether the centre is."""
    inside, half = [], model.inputs.window / 2
    for number in range(SCENES):
        scene = Strikes(np.random.default_rng([1, number]))
        clip = soundsight.read(scene.frames(), scene.sound, fps=FRAME_RATE, sample_rate=SAMPLE_RATE)
        for time in scene.times:
            stack = [clip.frame_at(t) for t in model.inputs.frame_times(time)]
            peak = model.locate(stack, clip.sound(time - half, time + half)).peak
            inside.append([contains(scene.heard.box(time), point) for point in (peak, np.divide(SIZE, 2))])
    return dict(zip(("pointing", "pointing, picture's centre"), np.mean(inside, 0), strict=True))


def train(footage, options):
    work, recipe = options.work / f"impacts-{options.split}", options.recipe
    if options.train_on == "scenes":
        work = options.work / "strikes"
        write_episodes(footage := work / "footage", 60)
    store = soundsight.prepare(footage, work / f"store-{'contact' if 'contact' in recipe else 'plain'}", recipe=recipe)
    out = work / model_name(recipe, options.minutes, options.seed)
    return soundsight.train(store, out, recipe=recipe, minutes=options.minutes, seed=options.seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipe", default="contact")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=("test", "dev"), default="test")
    parser.add_argument("--train-on", choices=("impacts", "scenes"), default="impacts")
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    footage, hits = split_impacts(options.data, options.work, options.split)
    model = soundsight.load(options.model) if options.model else train(footage, options)
    figures, rng = {"training seconds": model.card.training.seconds} | pointing(model), np.random.default_rng(0)
    if options.train_on == "impacts":
        shown = {path: Shown(path) for path in hits}
        figures["two-way choice"] = two_way_choice(model, shown, hits, rng)
        figures["side by side"] = side_by_side(model, shown, hits, rng)
        figures |= offsets(model, hits, rng) if model.inputs.task.compares_timing else {}
    print(f"{model.folder.name}: {model.card.training.verdict}.")
    print("Chance is .5 for a choice or a side, and for an offset .08 within 80 ms and .04 within 40 ms.")
    for name, value in figures.items():
        print(f"{name:32} {value:.3f}")


if __name__ == "__main__":
    main()
