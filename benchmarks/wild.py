"""Score models on real web clips, in three folds, and print one table.

    python benchmarks/wild.py DATA WORK [--columns default untrained trained] [--sound-model yamnet.h5]

The columns:
    default    the default recipe, trained
    untrained  `soundsight.pretrained` with --sound-model
    trained    the default recipe with --sound-model, trained

DATA/README.md defines the measures, and the boxes in DATA/wild/objects.json are model-labelled. Every third clip in
order of name makes a fold, which is scored by a model that trained on the other two without labels. A clip is only ever
paired with clips of its own fold, so the model has met neither.

Typed search ranks all the clips together. The untrained model indexes them all. In a trained column each model indexes
its own fold, and the three lists are merged by score. That changes nothing where search does not depend on training.
Where it does, as for the default column's sounds, it keeps out the clips that a model has learned by heart.

"Follows" shows two frames side by side as a still video, whose sound changes from one's to the other's half way, each
at its own level. It is the share of peaks that are on the side being heard.

WORK keeps the stores, models and indexes for the next run, and gets a contact sheet of heatmaps for each column. Use
one WORK for each recipe and sound model. The released version can run the default column, without its text rows.
"""

import argparse
import csv
import hashlib
import inspect
import json
import math
import os
import shutil
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.stats import mannwhitneyu

import soundsight

COLUMNS = ("default", "untrained", "trained")
FOLDS = 3
RATE = 16_000
HEARD_SECONDS = 5.0
HEIGHT = 256  # of two frames side by side
WRONG_SOUNDS = 3  # for each frame
SWITCH = 4.0  # seconds into a video of twice that length
FOLLOW_TIMES = {"follows, 2.5 s before": -2.5, "follows, 1 s after": 1.0, "follows, 2 s after": 2.0}
TOP_VIDEOS = 5
HITS = 100  # one video may give many, and TOP_VIDEOS different ones are needed
SHEET_ROWS, SHEET_CELL = 8, (256, 144)  # rows for each fold; the size of a plain frame


@dataclass(frozen=True)
class Video:
    """One clip. Its labels serve only for scoring."""

    path: Path
    labels: tuple[str, ...]
    fold: int


@dataclass(frozen=True, eq=False)
class Scene:
    """A frame with its sound, and the name and the boxes, in 0..1, of what makes that sound."""

    frame: np.ndarray
    sound: np.ndarray
    source: str
    boxes: list


class Wild:
    """The clips and their folds, with the stores, models and indexes made of them. Other benchmarks may import it."""

    def __init__(self, options):
        """`options` come from `make_parser`."""
        self.options, self.data, self.work = options, options.data.resolve(), options.work.resolve()
        self._recipe = {"recipe": options.recipe} if options.recipe else {}
        os.environ.pop("SOUNDSIGHT_SOUND_MODEL", None)  # it would turn the default column into the trained one
        if options.remember_trunks:
            remember_trunks(self.work / "trunks")

    @cached_property
    def videos(self):
        with (self.data / "sources.csv").open(encoding="utf-8") as file:
            rows = sorted((row for row in csv.DictReader(file) if row["set"] == "wild"), key=lambda row: row["name"])
        paths = [self.data / "wild" / row["split"] / f"{row['name']}.mp4" for row in rows]
        labels = [tuple(filter(None, row["label"].split("|"))) for row in rows]
        return [Video(paths[number], labels[number], number % FOLDS) for number in range(len(rows))]

    @cached_property
    def labels(self):
        return sorted({label for video in self.videos for label in video.labels})

    def held_out(self, *folds):
        """Return the videos of `folds`."""
        return [video for video in self.videos if video.fold in folds]

    def scenes(self, fold):
        """Return the frames of one fold that have boxes."""
        paths = {video.path for video in self.held_out(fold)}
        rows = json.loads((self.data / "wild/objects.json").read_bytes())
        return [
            Scene(*moment(soundsight.read(path), row["time"]), row["source"], row["boxes"])
            for row in rows
            if (path := self.data / "wild" / row["video"]) in paths
        ]

    def store(self, *folds):
        """Return a store of the videos of `folds`, from a manifest that holds their paths and nothing else."""
        name = name_of(folds)
        manifest = self.work / "manifests" / f"{name}.csv"
        manifest.parent.mkdir(parents=True, exist_ok=True)
        with manifest.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["video"], *([video.path] for video in self.held_out(*folds))])
        return soundsight.prepare(manifest, self.work / "stores" / name, workers=1, **self._recipe)

    def model(self, column, fold):
        """Return the column's model that has not trained on `fold`."""
        options = self.options
        if column == "untrained":
            return soundsight.pretrained(sound_model=options.sound_model)
        store = self.store(*(other for other in range(FOLDS) if other != fold))
        settings = self._recipe | ({"sound_model": options.sound_model} if column == "trained" else {})
        folder = self.work / column / f"model-without-{fold}"
        return soundsight.train(store, folder, minutes=options.minutes, retrain=options.retrain, **settings)

    def index(self, column, model, *folds):
        """Return an index of `folds`. It is made from a store, so that its frames are the ones that training sees."""
        folder = self.work / column / f"index-{name_of(folds)}"
        if self.options.retrain:
            shutil.rmtree(folder, ignore_errors=True)
        return soundsight.index(self.store(*folds), model, folder, workers=1, replace=True)


def name_of(folds):
    return "-".join(["folds", *map(str, folds)])


def remember_trunks(folder):
    """Keep what each picture trunk makes of each picture in `folder`, so that none is computed twice."""
    from soundsight.models.trunks import PICTURE_TRUNKS
    from soundsight.models.trunks.base import PictureFeatures

    def path_of(trunk, picture):
        settings = trunk.spec.source, trunk.spec.layers, picture.shape, picture.dtype
        digest = hashlib.sha256(repr(settings).encode() + picture.cpu().numpy().tobytes())
        return folder / f"{digest.hexdigest()}.pt"

    def remembering(forward):
        def remembered(trunk, pixels):
            paths = [path_of(trunk, picture) for picture in pixels]
            if new := {path: row for row, path in enumerate(paths) if not path.exists()}:
                features = forward(trunk, pixels[list(new.values())])
                for row, path in enumerate(new):
                    partial = path.with_suffix(f".{os.getpid()}")
                    # Without the copy, each file would hold the whole batch.
                    torch.save([None if part is None else part[row].clone() for part in features], partial)
                    partial.replace(path)
            parts = zip(*(torch.load(path, pixels.device, weights_only=True) for path in paths), strict=True)
            return PictureFeatures(*(None if rows[0] is None else torch.stack(rows) for rows in parts))

        return remembered

    folder.mkdir(parents=True, exist_ok=True)
    # All are read before any is replaced, as one class may inherit its method from another.
    for trunk, forward in [(trunk, trunk.forward) for trunk in PICTURE_TRUNKS]:
        trunk.forward = remembering(forward)


def moment(clip, time):
    """Return the frame at `time`, and the sound around it, cut to the clip."""
    start, end = max(time - HEARD_SECONDS / 2, 0), min(time + HEARD_SECONDS / 2, clip.duration)
    return clip.frame_at(time), clip.sound(start, end, RATE)


def partners(scenes):
    """Return a scene of another source for each scene. Most are mutual, so that one picture serves both."""
    order = [scenes[number] for number in np.random.default_rng(0).permutation(len(scenes))]
    chosen = {}
    for scene in order:
        if scene not in chosen:
            unlike = [other for other in order if other.source != scene.source]
            chosen[scene] = next((other for other in unlike if other not in chosen), unlike[0])
            chosen.setdefault(chosen[scene], scene)
    return chosen


def beside(left, right):
    """Return two scenes in one frame at equal height, each with its own sound and boxes, and where they meet."""
    images = [Image.fromarray(scene.frame) for scene in (left, right)]
    widths = [round(image.width * HEIGHT / image.height) for image in images]
    frame = np.hstack([image.resize((width, HEIGHT)) for image, width in zip(images, widths, strict=True)])
    seam = widths[0] / sum(widths)

    def placed(scene, start, share):
        boxes = [(start + share * x0, y0, start + share * x1, y1) for x0, y0, x1, y1 in scene.boxes]
        return Scene(frame, scene.sound, scene.source, boxes)

    return placed(left, 0, seam), placed(right, seam, 1 - seam), seam


def on_each_side(scene, partner):
    return beside(scene, partner)[0], beside(partner, scene)[1]


def is_inside(x, y, boxes):
    """Return whether a point, or each of an array of points, is in a box."""
    return np.any([(x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1) for x0, y0, x1, y1 in boxes], 0)


def peak_of(found):
    return (np.array(found.peak) + 0.5) / found.size


def points_at(found, scene):
    return is_inside(*peak_of(found), scene.boxes)


def correspondence(model, videos):
    """Yield the AUC of own pairs against pairs from different clips."""
    clips = [soundsight.read(video.path) for video in videos]
    shares = (0.25, 0.5, 0.75)
    frames, sounds = zip(*(moment(clip, share * clip.duration) for clip in clips for share in shares), strict=True)
    scores, owner = model.match(frames, sounds, RATE), np.arange(len(clips)).repeat(len(shares))
    own, others = scores.diagonal(), scores[owner[:, None] != owner]
    yield "AVC AUC, 5 s", mannwhitneyu(own.astype(float), others.astype(float)).statistic / own.size / others.size


def maps_by_sound(model, scenes, sheet):
    """Yield each frame's results under its own sound and wrong ones, and add the first few to `sheet`."""
    rng, partner = np.random.default_rng(0), partners(scenes)
    for number, scene in enumerate(scenes):
        shown = [scene, *on_each_side(scene, partner[scene])]
        own, *paired = [model.locate(one.frame, one.sound, RATE) for one in shown]
        yield "pointing", points_at(own, scene)
        yield from (("side by side", points_at(*pair)) for pair in zip(paired, shown[1:], strict=True))
        yield "own sound keeps a box", own.box is not None
        y, x = ((np.arange(length) + 0.5) / length for length in own.heatmap.shape)
        inside = is_inside(x, y[:, None], scene.boxes)
        yield "heat inside", np.median(own.heatmap[inside])
        if not inside.all():
            yield "heat outside", np.median(own.heatmap[~inside])
        unlike = [other for other in scenes if other.source != scene.source]
        wrong = [model.locate(scene.frame, other.sound, RATE) for other in rng.choice(unlike, WRONG_SOUNDS, False)]
        yield from (("wrong box", found.box is not None) for found in wrong)
        if number < SHEET_ROWS:
            plain = [tile(scene, own), tile(scene, wrong[0], "wrong sound")]
            sheet.append(np.hstack(plain + [tile(*pair, squares=2) for pair in zip(shown[1:], paired, strict=True)]))


def maps_by_text(model, scenes):
    """Yield whether each frame's source is found by its name."""
    for scene, partner in partners(scenes).items():
        yield "by text, pointing", points_at(model.locate(scene.frame, text=scene.source), scene)
        for one in on_each_side(scene, partner):
            yield "by text, side by side", points_at(model.locate(one.frame, text=one.source), one)


def following(model, scenes):
    """Yield whether the peak is on the side that is heard, around a change of sound in each direction."""
    pairs = []
    for scene, partner in partners(scenes).items():
        pairs += [] if (partner, scene) in pairs else [(scene, partner)]
    for left, right, seam in (beside(*pair) for pair in pairs):
        for first, second in ((left, right), (right, left)):
            sound = np.concatenate([np.resize(one.sound, round(SWITCH * RATE)) for one in (first, second)])
            clip = soundsight.read([left.frame] * round(2 * SWITCH), sound, fps=1, sample_rate=RATE)
            trail = soundsight.locate(clip, model)
            for row, delay in FOLLOW_TIMES.items():
                heard = first if delay < 0 else second
                yield row, (peak_of(trail.at(SWITCH + delay))[0] < seam) == (heard is left)


def typed_hits(index, labels, find):
    """Yield the hits for each label, as ((find, label), hit)."""
    for label in labels:
        yield from (((find, label), hit) for hit in index.search(text=label, find=find, k=HITS))


def recall(videos, hits):
    """Yield, for each typed label, whether a clip with that label is among the first videos."""
    labels = {video.path.name: video.labels for video in videos}
    for (find, label), own in hits.items():
        ranked = dict.fromkeys(hit.video.name for hit in sorted(own, key=lambda hit: -hit.score))
        yield f"text R@5, {find}", any(label in labels[name] for name in list(ranked)[:TOP_VIDEOS])


def collect(results, pairs):
    for key, value in pairs:
        results[key].append(value)


def collect_if_able(results, pairs):
    """As `collect`, for typed queries. A model that refuses them gets a dash."""
    try:
        collect(results, list(pairs))
    except soundsight.SoundsightError as error:
        print(f"Not scored: {error}", file=sys.stderr)


def score(wild, column):
    """Return the values behind each row of a column, and save its contact sheet."""
    results, hits, sheet = defaultdict(list), defaultdict(list), []
    for fold in range(FOLDS):
        print(f"{column}, fold {fold + 1} of {FOLDS}", file=sys.stderr)
        model, scenes = wild.model(column, fold), wild.scenes(fold)
        collect(results, correspondence(model, wild.held_out(fold)))
        collect(results, maps_by_sound(model, scenes, sheet))
        collect(results, following(model, scenes))
        if "text" in inspect.signature(model.locate).parameters:
            collect_if_able(results, maps_by_text(model, scenes))
            if column != "untrained" or fold == 0:
                index = wild.index(column, model, *(range(FOLDS) if column == "untrained" else [fold]))
                for find in ("frames", "sounds"):
                    collect_if_able(hits, typed_hits(index, wild.labels, find))
    for find in {find for find, _ in hits}:  # a label without hits must still count, as a miss
        hits |= {(find, label): hits[find, label] for label in wild.labels}
    collect(results, recall(wild.videos, hits))
    Image.fromarray(np.vstack(sheet)).save(wild.work / f"{column}.png")
    return results


def baselines(wild):
    """Return the rows of the table in order, each with what it takes no model to score."""
    pairs = [pair for fold in range(FOLDS) for pair in partners(wild.scenes(fold)).items()]
    centre = np.mean([is_inside(0.5, 0.5, scene.boxes) for scene, _ in pairs])
    paired = np.mean([is_inside(0.5, 0.5, one.boxes) for pair in pairs for one in on_each_side(*pair)])
    total = len(wild.videos)
    unlabelled = [sum(label not in video.labels for video in wild.videos) for label in wild.labels]
    chance = 1 - np.mean([math.comb(count, TOP_VIDEOS) / math.comb(total, TOP_VIDEOS) for count in unlabelled])
    pointing, side_by_side = f"centre {centre:.3f}", f"centre {paired:.3f}; a deaf map 0.5 at most"
    return {
        "AVC AUC, 5 s": "chance 0.500",
        "pointing": pointing,
        "side by side": side_by_side,
        "heat outside": "a flat map: as much as inside",
        "heat inside": "a flat map: as much as outside",
        "wrong box": "a deaf model: as often as its own sound",
        "own sound keeps a box": "a deaf model: as often as a wrong sound",
        **dict.fromkeys(("text R@5, frames", "text R@5, sounds"), f"chance {chance:.3f}"),
        **dict.fromkeys(FOLLOW_TIMES, "chance 0.500"),
        "by text, pointing": pointing,
        "by text, side by side": side_by_side,
    }


def tile(scene, found, title=None, squares=1):
    """Return a frame that is as bright as its heatmap, with the true boxes in green and the model's in red."""
    lit = scene.frame * (0.25 + 0.75 * found.heatmap[..., None])
    size = squares * SHEET_CELL[0], SHEET_CELL[1]
    image = Image.fromarray(lit.astype(np.uint8)).resize(size)
    draw = ImageDraw.Draw(image)
    for box in scene.boxes:
        draw.rectangle(list(np.multiply(box, size * 2)), outline="lime")
    if found.box:
        draw.rectangle(list(np.divide(found.box, found.size * 2) * (size * 2)), outline="red")
    x, y = peak_of(found) * size
    draw.ellipse((x - 4, y - 4, x + 4, y + 4), "red", "white")
    draw.text((4, 2), f"{title or scene.source} {found.score:.2f}", "yellow", stroke_width=1, stroke_fill="black")
    return np.asarray(image)


def print_table(columns, rows):
    print(f"\n| {'':22} |", *(f"{column:>9} |" for column in columns), "without a model |")
    print("|---" * (len(columns) + 2) + "|")
    for row, baseline in rows.items():
        cells = (f"{np.mean(results[row]):.3f}" if results.get(row) else "-" for results in columns.values())
        print(f"| {row:22} |", *(f"{cell:>9} |" for cell in cells), f"{baseline} |", flush=True)


def make_parser(description):
    """Return a parser of the options that `Wild` takes."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data", type=Path)
    add("work", type=Path)
    add("--columns", nargs="+", choices=COLUMNS, help="all with --sound-model, and otherwise only the first")
    add("--sound-model", help="a general sound model, such as yamnet.h5")
    add("--recipe", help="a recipe to train in place of the default one")
    add("--minutes", type=float, default=30, help="for each model; 30, so that a slow machine sees all the footage")
    add("--retrain", action="store_true", help="make the models and indexes again")
    add("--remember-trunks", action="store_true", help="keep picture features in WORK/trunks, at 1 MB a picture")
    return parser


def parse(description):
    """Return the `Wild` and the names of the columns that the command line asks for."""
    parser = make_parser(description)
    options = parser.parse_args()
    names = options.columns or (COLUMNS if options.sound_model else COLUMNS[:1])
    if set(names) != {"default"} and not options.sound_model:
        parser.error("the columns untrained and trained need --sound-model")
    options.work.mkdir(parents=True, exist_ok=True)
    return Wild(options), names


def main():
    (wild, names), columns = parse(__doc__), {}
    rows = baselines(wild)
    for name in names:
        columns[name] = score(wild, name)
        print_table(columns, rows)  # after each column, since one may take an hour


if __name__ == "__main__":
    main()
