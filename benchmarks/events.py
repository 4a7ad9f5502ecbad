"""Score `events` and `teach` on real recordings that are laid out in one long file, and time them on a large index.

    python benchmarks/events.py DATA WORK [--sound-model yamnet.h5] [--split test] [--hours 100]

The file is composed: the recordings of duets/SPLIT/sounds in random order, 2 to 5 s apart, over quiet pink noise. The
nine kinds are taught three at a time, each from five recordings of duets/train, in several draws. With --split train,
which is for choosing settings, the file holds every other recording and the examples come from the rest.

An event is right if it overlaps a recording of its kind that no earlier event has. So a second event for one recording
counts as wrong. The baseline gives the kind's name to every recording.

With --hours, the file's rows are repeated into an index of that length, in files of a minute with random pictures, and
each command is timed as a whole process.

With --wild-index, `in_view` is counted for the longest sound other than speech in each clip that has a model-labelled
source in view, and again with the pictures of a clip that has another source.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import soundsight
from soundsight import folders
from soundsight.data.video import Video
from soundsight.media import Source, write_wav
from soundsight.search.build import open_or_create_index
from soundsight.search.marks import marks_csv
from soundsight.search.shards import ShardWriter, Vectors

RATE, EXAMPLES, KINDS_AT_ONCE = 16_000, 5, 3
# The name of each kind that has a tag. The names under it count too.
TAGGED = {"dog": "Dog", "cat": "Cat", "rooster": "Chicken, rooster", "helicopter": "Aircraft"}


def lay_out(recordings, path, seed):
    """Write the long file, and return the kind, start and end of each recording in it."""
    rng, parts, truth, length = np.random.default_rng(seed), [], [], 0
    for recording in rng.permutation(recordings):
        clip, gap = soundsight.read(recording), np.zeros(round(rng.uniform(2, 5) * RATE))
        parts += [gap, sound := clip.sound(0, clip.duration, RATE)]
        length += len(gap) + len(sound)
        truth.append((recording.parent.name, (length - len(sound)) / RATE, length / RATE))
    samples = np.concatenate([*parts, np.zeros(3 * RATE)])
    spectrum = np.fft.rfft(rng.normal(size=len(samples))) / np.fft.rfftfreq(len(samples), 1 / RATE).clip(20) ** 0.5
    noise = np.fft.irfft(spectrum, len(samples))
    write_wav(path, (samples + 0.002 * noise / noise.std()).astype(np.float32), RATE)
    return truth


def f1(events, truth, kind):
    """Return the F1 of `events` as occurrences of `kind`, and that of naming every recording so."""
    left = [(start, end) for own, start, end in truth if own == kind]
    total = len(left)
    for event in events:
        if hit := next((span for span in left if event.start < span[1] and event.end > span[0]), None):
            left.remove(hit)
    return 2 * (total - len(left)) / (len(events) + total), 2 * total / (len(truth) + total)


def draw_marks(examples, seed):
    """Yield the marks of three kinds at a time, until every kind has been taught once."""
    rng = np.random.default_rng(seed)
    for kinds in rng.permutation(sorted(examples)).reshape(-1, KINDS_AT_ONCE).tolist():
        chosen = {kind: rng.choice(examples[kind], EXAMPLES, replace=False) for kind in kinds}
        yield [soundsight.Mark(path, kind) for kind in kinds for path in chosen[kind]]


def report(title, scores):
    means = {kind: np.mean(own, 0) for kind, own in sorted(scores.items())}
    score, baseline = np.mean(list(means.values()), 0)
    each = ", ".join(f"{kind} {own[0]:.2f}" for kind, own in means.items())
    print(f"{title}: F1 {score:.3f} (baseline {baseline:.3f}); {each}", flush=True)


def enlarge(small, folder, hours):
    """Write an index that repeats the sounds of `small`."""
    sounds, generator = small.vectors(small.videos[0].name, "sounds"), torch.Generator().manual_seed(0)
    width, times = small.model.text_encoder.for_pictures("a").numel(), torch.arange(60).double() + 0.5
    with folders.claim(folder, "index"), ShardWriter(open_or_create_index(folder, small.model, False)) as writer:
        for number in range(round(hours * 60)):
            name, first = f"{number:06}.mp4", number * 37 % (sounds.rows - 60)
            video = Video(name, Source(folder / name), f"{number:024x}", "ok", end=60, frame_count=60, has_sound=True)
            pictures = (F.normalize(torch.randn(60, size, generator=generator)).half() for size in (128, width))
            heard = sounds.take(slice(first, first + 60))._replace(times=times)
            writer.add(video, {"frames": Vectors(times, *pictures), "sounds": heard})


def score_in_view(folder, data, work):
    """Print how `in_view` answers for each clip's main sound, with its own pictures and with those of other clips."""
    index, rows = soundsight.open_index(folder), json.loads((data / "wild/objects.json").read_bytes())
    sources = {Path(row["video"]).name: row["source"] for row in rows}
    videos, rng = [video for video in index.videos if video.path.name in sources], np.random.default_rng(0)
    shutil.rmtree(swapped := work / "swapped", ignore_errors=True)
    with folders.claim(swapped, "index"), ShardWriter(open_or_create_index(swapped, index.model, False)) as writer:
        for video in videos:
            other = rng.choice([own for own in videos if sources[own.path.name] != sources[video.path.name]])
            writer.add(
                video, {"frames": index.vectors(other.name, "frames"), "sounds": index.vectors(video.name, "sounds")}
            )
    for title, opened in (("own pictures", index), ("other pictures", swapped)):
        events = [one for one in soundsight.events(opened) if one.video.name in sources and one.label != "Speech"]
        main = {one.name: one.in_view for one in sorted(events, key=lambda one: (one.end - one.start) * one.score)}
        shares = (f"{answer} {[*main.values()].count(answer) / len(main):.2f}" for answer in (True, None, False))
        print(f"in view, {title}, {len(main)} clips:", ", ".join(shares), flush=True)


def time_command(*words):
    """Return the seconds and the peak MB, mapped pages included, of the faster of two runs."""
    results = []
    for _ in range(2):
        # A child of this process would inherit its peak memory, so GNU time starts the command.
        command = ["/usr/bin/time", "--format", "%e %M", sys.executable, "-m", "soundsight", *words]
        seconds, kilobytes = subprocess.run(command, capture_output=True, check=True).stderr.split()[-2:]
        results.append((float(seconds), int(kilobytes) / 1024))
        if words[0] == "teach":
            (words[1] / "taught.cache").unlink()
    return min(results)


def time_commands(small, marks, work, hours):
    table = work / "marks.csv"
    table.write_text(marks_csv(marks), encoding="utf-8")
    for length in (hours / 10, hours):
        if not (folder := work / f"{length:g}-hours").exists():
            enlarge(small, folder, length)
        (folder / "marks.csv").unlink(missing_ok=True)
        commands = {
            "search by words": ["search", folder, "a dog"],
            "search by sound": ["search", folder, "--sound", marks[0].video, "--find", "sounds"],
        }
        commands |= {"events, tags": ["events", folder, "--json"]} if small.model.tags else {}
        commands |= {"teach, three kinds": ["teach", folder, table], "events, with those": ["events", folder, "--json"]}
        for title, words in commands.items():
            print("{:g} hours, {:20} {:5.2f} s {:6.0f} MB".format(length, title, *time_command(*words)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sound-model", help="a general sound model, such as yamnet.h5")
    parser.add_argument("--split", choices=("train", "test"), default="test")
    parser.add_argument("--draws", type=int, default=8, help="each has its own layout and examples")
    parser.add_argument("--hours", type=float, help="also time the commands on an index of this length")
    parser.add_argument("--wild-index", type=Path, help="also score `in_view` on wild.py's untrained index")
    options = parser.parse_args()
    os.environ.pop("SOUNDSIGHT_SOUND_MODEL", None)  # only the option decides what is measured
    work = options.work.resolve() / f"{options.split}-{'tags' if options.sound_model else 'default'}"
    work.mkdir(parents=True, exist_ok=True)
    train, test = (
        sorted((options.data / "duets" / split / "sounds").resolve().glob("*/*")) for split in ("train", "test")
    )
    train, test = (train[::2], train[1::2]) if options.split == "train" else (train, test)
    examples = {path.parent.name: [own for own in train if own.parent == path.parent] for path in train}

    tagged, taught, counts = defaultdict(list), defaultdict(list), np.zeros(3, int)
    for draw in range(options.draws):
        truth = lay_out(test, work / "long.wav", draw)
        shutil.rmtree(work / "index", ignore_errors=True)
        index = soundsight.index(work / "long.wav", out=work / "index", sound_model=options.sound_model, workers=1)
        if options.sound_model:
            logged = soundsight.events(index)
            family = {tag.name: {tag.name, *tag.ancestors} for tag in index.model.tags}
            for kind, name in TAGGED.items():
                tagged[kind].append(f1([one for one in logged if name in family[one.label]], truth, kind))
            between = sum(not any(one.start < end and one.end > start for _, start, end in truth) for one in logged)
            counts += len(logged), len(truth), between
        for marks in draw_marks(examples, draw):
            kinds = [kind.label for kind in soundsight.teach(index, marks)]
            for kind in kinds:
                taught[kind].append(f1(soundsight.events(index, label=kind), truth, kind))
            soundsight.teach(index, forget=kinds)
    if tagged:
        report("nothing taught", tagged)
        print("{} events for {} recordings, {} of them in the noise between".format(*counts))
    report("taught", taught)
    if options.wild_index:
        score_in_view(options.wild_index, options.data, work)
    if options.hours:
        time_commands(index, marks, work, options.hours)


if __name__ == "__main__":
    main()
