"""Train on impacts and score when, where and what: events, points of contact, taught kinds, offsets and more.

    python benchmarks/contact.py DATA WORK [--recipe contact] [--minutes 10] [--seed 0] [--train-on impacts|scenes]

With `--split dev`, every fourth training recording is scored in place of the test set. Choose settings there.
With `--model`, that model is scored and none is trained. `--measures` chooses some of the measures.
"""

import argparse
import csv
import functools
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import soundsight
from quality import model_name
from soundsight.app.strikes import FRAME_RATE, SAMPLE_RATE, SIZE, Strikes, Taps, write_episodes
from soundsight.data.onsets import Onsets
from soundsight.models.found import contains
from soundsight.search.marks import Mark

OFFSETS_EACH, SCENES, HALF_WIDTH = 4, 40, 384
IN_TIME, IN_PLACE = 0.1, 0.1  # seconds; a share of the picture's width
ACTIONS, MARKS_EACH, LESSONS = ("hit", "scratch"), 20, 3
MEASURES = ("points", "events", "taught", "taps", "pointing", "choice", "side", "offsets")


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
    """Also by the network's map alone, whose peak is on the thing that strikes."""
    right = []
    for heard, other in itertools.permutations(hits, 2):
        for time in hits[heard]:
            side, halves = (
                rng.integers(2),
                [shown[path].stack(model, time % shown[path].duration) for path in (heard, other)],
            )
            middles = [half[:, :, (half.shape[2] - HALF_WIDTH) // 2 :][:, :, :HALF_WIDTH] for half in halves]
            found = model.locate(np.concatenate(middles[:: 1 - 2 * side], 2), shown[heard].window(model, time))
            right.append([own.peak[0] // HALF_WIDTH == side for own in (found, replace(found, contact=None))])
    return dict(zip(("side by side", "side by side, map alone"), np.mean(right, 0), strict=True))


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


def labelled(data, name):
    """The rows of one of the impacts' tables, each with its video's path and its time."""
    with (data / "impacts" / name).open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [row | {"video": (data / "impacts" / row["video"]).resolve(), "time": float(row["time"])} for row in rows]


def near_point(found, point):
    """Whether the point of contact, the peak of the map alone and the picture's centre are each near `point`."""
    guesses = found.peak, replace(found, contact=None).peak, np.divide(found.size, 2)
    return np.linalg.norm(np.subtract(guesses, point), axis=1) <= IN_PLACE * found.size[0]


def with_baselines(name, right):
    return dict(zip((name, f"{name}, map alone", f"{name}, picture's centre"), np.mean(right, 0), strict=True))


def points(model, data, scored):
    """A point with no event that starts in time counts as wrong, for the baselines too."""
    right, rows = [], labelled(data, "points.csv")
    for path in scored:
        own = [row for row in rows if row["video"] == path]
        events = soundsight.locate(path, model).events if own else []
        for row in own:
            time, found = min(events, key=lambda event: abs(event.time - row["time"]))
            point = np.multiply([float(row["x"]), float(row["y"])], found.size)
            right.append(near_point(found, point) & (abs(time - row["time"]) <= IN_TIME))
    return with_baselines("point of contact", right)


def events_found(data, scored):
    """The baseline is as many events at even intervals."""
    found, rows, events = defaultdict(list), labelled(data, "labels.csv"), 0
    for path in scored:
        clip = soundsight.read(path)
        starts, ends, _ = np.transpose(Onsets(clip.sound, 0, clip.duration).events)
        events += len(starts)
        for time in (row["time"] for row in rows if row["video"] == path and row["action"]):
            found["an event starts in time"].append(np.abs(starts - time).min() <= IN_TIME)
            found["an event is under way in time"].append(np.maximum(starts - time, time - ends).min() <= IN_TIME)
            even = np.linspace(0, clip.duration, len(starts))
            found["an event starts in time, evenly spaced"].append(np.abs(even - time).min() <= IN_TIME)
    ratio = events / sum(row["video"] in scored for row in rows)
    return {name: np.mean(own) for name, own in found.items()} | {"events for each label": ratio}


def taught(model, data, scored, work, rng):
    """The mean recall of two kinds, by each event's best label. Each of several lessons draws its own marks."""
    store = soundsight.prepare(data / "impacts", work / "store-all", recipe="contact")
    index = soundsight.index(store, model, work / f"index-{model.card.fingerprint[:8]}")
    rows, recalls, with_picture = labelled(data, "labels.csv"), defaultdict(list), []
    known = [row for row in rows if row["video"].parent.name == "train" and row["video"] not in scored]
    for _ in range(LESSONS):
        drawn = (rng.choice([row for row in known if row["action"] == kind], MARKS_EACH, False) for kind in ACTIONS)
        marks = [Mark(str(row["video"]), row["action"], row["time"]) for some in drawn for row in some]
        kinds = soundsight.teach(index, marks)
        with_picture += [kind.uses_picture for kind in kinds]
        events = {path: soundsight.events(index, video=path) for path in scored}
        soundsight.teach(index, forget=ACTIONS)
        for row in (row for row in rows if row["video"] in scored and row["action"]):
            near = [event for event in events[row["video"]] if abs(event.start - row["time"]) <= IN_TIME]
            best = min(near, key=lambda event: (abs(event.start - row["time"]), -event.score), default=None)
            recalls[f"taught, recall of {row['action']}"].append(bool(best) and best.label == row["action"])
    each = {name: np.mean(own) for name, own in recalls.items()}
    return {"taught": np.mean(list(each.values())), **each, "taught, kinds that use motion": np.mean(with_picture)}


def taps(model):
    """Generated scenes in which the tool enters from any side. The box must have an IoU of 0.5 with the block's."""
    right, boxed, half = [], [], model.inputs.window / 2
    for number in range(SCENES):
        scene = Taps(np.random.default_rng([1, number]), 3)
        clip = soundsight.read(scene.frames(), scene.sound, fps=FRAME_RATE, sample_rate=SAMPLE_RATE)
        for time, point, box in zip(scene.times, scene.points, scene.boxes, strict=True):
            found = model.locate(list(model.inputs.stack_at(clip, time)), clip.sound(time - half, time + half))
            right.append(near_point(found, point))
            boxed.append(bool(found.box) and overlap(found.box, box) >= 0.5)
    return with_baselines("taps", right) | {"taps, box": np.mean(boxed)}


def overlap(first, second):
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return shared / (sum(np.subtract(box[2:], box[:2]).prod() for box in (first, second)) - shared)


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
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    options = parser.parse_args()
    footage, hits = split_impacts(options.data, options.work, options.split)
    model = soundsight.load(options.model) if options.model else train(footage, options)
    data, scored = options.data, [path.resolve() for path in hits]
    shown = functools.cache(lambda: {path: Shown(path) for path in hits})
    measures = {"pointing": lambda rng: pointing(model)}
    if options.train_on == "impacts":
        measures["choice"] = lambda rng: {"two-way choice": two_way_choice(model, shown(), hits, rng)}
        measures["side"] = lambda rng: side_by_side(model, shown(), hits, rng)
    if model.inputs.task.compares_timing:
        measures["taps"] = lambda rng: taps(model)
    if model.inputs.task.compares_timing and options.train_on == "impacts":
        measures["points"] = lambda rng: points(model, data, scored)
        measures["events"] = lambda rng: events_found(data, scored)
        measures["taught"] = lambda rng: taught(model, data, scored, options.work, rng)
        measures["offsets"] = lambda rng: offsets(model, hits, rng)
    print(f"{model.folder.name}: {model.card.training.verdict}, in {model.card.training.seconds:.0f} s.")
    print(
        "Chance is .5 for a choice, a side or a taught kind, and for an offset .08 within 80 ms and .04 within 40 ms."
    )
    for measure in filter(measures.get, options.measures):
        for name, value in measures[measure](np.random.default_rng([options.seed, MEASURES.index(measure)])).items():
            print(f"{name:40} {value:.3f}", flush=True)


if __name__ == "__main__":
    main()
