"""Train on footage whose sound has nothing to do with its picture, and count how often the verdict is "learned".

    python benchmarks/verdicts.py DATA WORK [--recipes scratch paper-small pretrained] [--seed 0] [--related]

Real footage is the first 9 s of clips of DATA/wild/train, each under another clip's sound. Generated footage is the
demo's shapes under the sound of a random shape. It comes in these forms:

    whole   one file for each clip
    cut     each clip cut into three files
    copies  each clip, and a smaller copy that is encoded again
    mixed   each clip in one of those three forms
    joined  all the clips end to end in one file, so that parts of it are held out
    drift   one take, in which the picture slowly brightens and the sound slowly rises

With --related every clip keeps its own sound, which shows how much footage it takes to earn the verdict.
WORK keeps the models for the next run.
"""

import argparse
import functools
import itertools
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import soundsight
from soundsight.app import scenes
from soundsight.media import VideoWriter
from soundsight.models.saved import read_card
from wild import remember_trunks

SECONDS, RATE = 9, scenes.SAMPLE_RATE  # each clip has one frame a second
SOURCES, FORMS = ("real", "generated"), ("whole", "cut", "copies", "mixed")
OPTIONS = {
    "scratch": {"steps": 60, "batch_size": 32},
    "paper-small": {"network": "l3", "steps": 60},
    "pretrained": {"steps": 60},
}
RUNS = {  # the source, the form and the number of clips
    "scratch": [
        *itertools.product(SOURCES, FORMS, (3, 12, 24, 40)),
        *itertools.product(SOURCES, ("whole", "joined"), (60,)),
        ("real", "joined", 40),
        ("generated", "drift", 60),
    ],
    "paper-small": [("real", "whole", 30), ("real", "whole", 45), ("generated", "mixed", 30)],
    "pretrained": [("real", "cut", 40), ("real", "whole", 40), ("real", "joined", 40)],
}


@functools.cache
def real_clip(path):
    """Return the frames and the sound of the start of a clip, or None if it is too short."""
    clip = soundsight.read(path)
    if clip.duration < SECONDS:
        return None
    frames = [np.asarray(Image.fromarray(clip.frame_at(time + 0.5)).resize(scenes.SIZE)) for time in range(SECONDS)]
    return frames, clip.sound(0, SECONDS, RATE)


def real_clips(data, count, rng, related):
    clips = list(itertools.islice(filter(None, map(real_clip, sorted((data / "wild/train").glob("*.mp4")))), count))
    clips = [clips[number] for number in rng.permutation(count)]
    return clips if related else [(frames, clips[number - 1][1]) for number, (frames, _) in enumerate(clips)]


def generated_clips(count, rng, related):
    for scene in (scenes.Scene(rng, 1) for _ in range(count)):
        kind = scene.things[0].kind if related else scenes.KINDS[rng.integers(len(scenes.KINDS))]
        yield (
            [scene.picture(time) for time in np.linspace(0, scenes.SECONDS, SECONDS)],
            scenes.voice(kind, rng, SECONDS),
        )


def drifting_take(seconds, rng):
    picture = scenes.Scene(rng).picture(0)
    frames = [(picture * light).astype(np.uint8) for light in np.linspace(0.2, 1, seconds)]
    tone = np.sin(2 * np.pi * np.geomspace(200, 4000, seconds * RATE).cumsum() / RATE)
    return frames, (0.3 * tone + rng.normal(0, 0.01, len(tone))).astype(np.float32)


def files_of(clips, form, rng):
    """Yield the frames and the sound of each file."""
    if form == "drift":
        yield drifting_take(len(clips) * SECONDS, rng)
    elif form == "joined":
        yield [frame for frames, _ in clips for frame in frames], np.concatenate([sound for _, sound in clips])
    else:
        for frames, sound in clips:
            own = rng.choice(FORMS[:3]) if form == "mixed" else form
            parts = 3 if own == "cut" else 1
            yield from zip(np.array_split(frames, parts), np.array_split(sound, parts), strict=True)
            if own == "copies":
                yield [np.asarray(Image.fromarray(frame).resize((128, 96))) for frame in frames], 0.8 * sound


def write(path, frames, sound):
    with VideoWriter(path, frames[0].shape[1::-1], 1, RATE) as video:
        video.add_sound(sound)
        for time, frame in enumerate(frames):
            video.add_frame(time, frame)


def train(options, recipe, source, form, count):
    """Return the training record of one run."""
    name = f"{recipe}-{source}-{form}-{count}-{options.seed}{'-related' * options.related}"
    folder, rng = options.work / name, np.random.default_rng(list(name.encode()))
    if not (folder / "model/model.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "footage").mkdir(parents=True)
        make = functools.partial(real_clips, options.data) if source == "real" else generated_clips
        for file in files_of(list(make(count, rng, options.related)), form, rng):
            write(folder / "footage" / f"{rng.bytes(5).hex()}.mp4", *file)  # so that no name gives a take away
        store = soundsight.prepare(folder / "footage", folder / "store", recipe=recipe, workers=1)
        soundsight.train(store, folder / "model", recipe=recipe, seed=options.seed, **OPTIONS[recipe])
    return read_card(folder / "model").training


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--related", action="store_true", help="give each clip its own sound")
    options, records = parser.parse_args(), []
    remember_trunks(options.work / "trunks")
    print("| recipe | footage | clips | held out by | AUC (chance .5) | p | verdict |\n" + "|---" * 7 + "|")
    for recipe in options.recipes:
        for source, form, count in RUNS[recipe]:
            records.append(record := train(options, recipe, source, form, count))
            auc = f"{record.held_out.auc:.2f}" if record.held_out else "-"
            p_value = "-" if record.p_value is None else f"{record.p_value:.3f}"
            cells = recipe, f"{source}, {form}", count, record.split, auc, p_value, record.verdict
            print("|", *(f"{cell} |" for cell in cells), flush=True)
    learned, tested = (sum(r.verdict == "learned" for r in records), sum(r.p_value is not None for r in records))
    print(f'\n"learned" in {learned} of {len(records)} runs. In {tested} there was enough held-out footage to test.')


if __name__ == "__main__":
    main()
