"""Count how often `sync` is right, and how often it is sure and over 80 ms out, on real and generated footage.

    python benchmarks/sync.py DATA [--model MODEL] [--split test|train] [--seed 0]

MODEL is a `contact` model, such as the one that contact.py leaves in WORK. Choose settings with `--split train`.
Each pairing of picture and sound is scored once, and a trial is an excerpt of those curves with the sound moved.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import soundsight
from soundsight.analysis.lag_curves import STEP, LagCurves, lag_curves
from soundsight.analysis.sync import sync_from_curves
from soundsight.app.strikes import FRAME_RATE, SAMPLE_RATE
from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, Sampling, write_recording

SECONDS, SCENES_EACH, FURTHEST, WIDE = 26, 6, 5, 10


def rhythm(rng, period, jitter):
    """Times from before the start to after the end. Each strays from the beat by about `jitter` of a period."""
    beats = np.arange(-2, SECONDS / period + 2) + rng.uniform()
    return period * (beats + rng.normal(0, jitter, len(beats)))


def uneven(rng, period):
    return np.cumsum(rng.uniform(0.6, 1.4, round(2 * SECONDS / period)) * period) - 2 * period


def scene(rng, seen, heard, motion):
    """A ball that moves at the times `seen`, with a click at the times `heard`."""
    clock = (np.arange(SECONDS * FRAME_RATE) + 0.5) / FRAME_RATE
    since = clock[:, None] - seen
    if motion == "bounce":
        flight = np.interp(clock, seen, np.arange(len(seen))) % 1
        height = 4 * flight * (1 - flight)
    elif motion == "tap":  # still between hits
        height = np.maximum(-since / 0.15, since / 0.3).min(1).clip(max=1)
    else:  # a smooth swing, well before a contact that cannot be seen
        early = rng.uniform(0.2, 0.45) + rng.normal(0, 0.03, len(seen))
        height = (1 + np.tanh((since + early) / 0.15) @ (-1) ** np.arange(len(seen)) - (len(seen) + 1) % 2) / 2
        height -= height.min()
    rows, columns = np.mgrid[:128, :128]
    distance = np.hypot(columns - rng.uniform(40, 88), rows - 100 + rng.uniform(40, 70) * height[:, None, None])
    grey = rng.uniform(40, 100) + 130 * (rng.uniform(8, 14) - distance).clip(0, 1)
    sound, after = rng.normal(0, 0.001, SECONDS * SAMPLE_RATE), np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    for time in heard[(heard > 0) & (heard < SECONDS - 0.3)]:
        click = rng.uniform(0.1, 0.3) * rng.normal(size=len(after)) * np.exp(-50 * after)
        sound[round(time * SAMPLE_RATE) :][: len(click)] += click
    frames = grey.astype(np.uint8)[..., None].repeat(3, -1)
    return soundsight.read(frames, sound.astype(np.float32), fps=FRAME_RATE, sample_rate=SAMPLE_RATE)


def generated(rng):
    """Yield the kind, a clip, and whether its sound belongs to its picture."""
    for number in range(SCENES_EACH):
        period, motion = (2, 3, 0.5, 1, 0.73, 1.37)[number % 6], ("tap", "bounce")[(number + number // 6) % 2]
        jitter = rng.uniform(0.01, 0.06)
        for kind, times in (
            ("periodic", rhythm(rng, period, 0)),
            ("nearly periodic", rhythm(rng, period, jitter)),
            ("uneven", uneven(rng, period)),
        ):
            yield kind, scene(rng, times, times, motion), True
        jitter *= number // 3 % 2
        yield "periodic", scene(rng, rhythm(rng, period, jitter), rhythm(rng, period, jitter), motion), False
        yield "slow swings", scene(rng, times := uneven(rng, max(period, 1)), times, "swing"), True


def trial(curves, start, end, late, within=1):
    """The answer for the footage from `start` to `end`, once its sound is made `late`."""
    times, lags = curves.times + late, curves.lags + late
    rows = (times > start) & (times < end)
    columns = np.abs(lags) <= within + min(end - start, 30)
    seen = times[rows, None] - lags[columns]
    scores = [
        None if part is None else np.where((seen > start) & (seen < end), part[rows][:, columns], np.nan)
        for part in (curves.slowing, curves.turning, curves.learned)
    ]
    return sync_from_curves(LagCurves(times[rows], curves.weights[rows], lags[columns], *scores), within)


def plans(rng, kind, related, duration):
    """Yield each trial's kind, the start and end of its excerpt, its planted lag and its limit."""

    def excerpt(shortest, longest):
        seconds = min(rng.uniform(shortest, longest), duration)
        return (start := rng.uniform(0, duration - seconds)), start + seconds

    for number in range(8):
        if not related:
            yield f"{kind}, unrelated", *excerpt(4, 40), rng.uniform(-2, 2), WIDE if number % 4 == 0 else 1
            continue
        yield kind, *((0, duration) if kind == "real" else excerpt(8, 20)), rng.uniform(-0.5, 0.5), 1
        if number % 2:
            yield f"{kind}, lag beyond the limit", *excerpt(8, 40), rng.choice([-1, 1]) * rng.uniform(1.1, FURTHEST), 1
        if kind == "real":
            yield "real, 2 to 8 s", *excerpt(2, 8), rng.uniform(-0.5, 0.5), 1


def pairings(rng, videos, folder):
    """Yield the kind, the recordings that are seen and heard, and whether they belong together."""

    def record(clip):
        path = folder / f"{len(list(folder.iterdir()))}.arrow"
        write_recording(Entry(path.name, clip.source), Sampling(frame_rate=30, short_side=128), path)
        return Recording(path)

    real = [record(soundsight.read(video)) for video in videos]
    for number, seen in enumerate(real):
        for other in range(5):
            yield "real", seen, real[number - other], other == 0
    for kind, clip, related in generated(rng):
        yield kind, (recording := record(clip)), recording, related


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--split", choices=("test", "train"), default="test")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, model = np.random.default_rng(options.seed), options.model and soundsight.load(options.model)
    videos, outcomes = sorted((options.data / "impacts" / options.split).iterdir()), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for footage, seen, heard, related in pairings(rng, videos, Path(folder)):
            curves = lag_curves(seen, heard, model, WIDE)
            methods = [curves._replace(learned=None), *([curves] if model else [])]
            for kind, start, end, late, within in plans(rng, footage, related, min(seen.end, heard.end)):
                late = round(late / STEP) * STEP
                answers = np.array([trial(method, start, end, late, within).offset for method in methods], float)
                right = related & (np.abs(answers - late) <= 0.08 + 1e-9)
                outcomes[kind].append(np.stack([right, ~np.isnan(answers) & ~right], 1).ravel())
    rows = dict(sorted(outcomes.items())) | {"all": [row for rows in outcomes.values() for row in rows]}
    print("The rest are refusals. A guess is right in .08 of the trials whose lag is within the limit.")
    print(f"{'':46}{'without a model':>16}{'with the model' if model else '':>16}")
    print(f"{'':40}trials{'   right   wrong' * len(methods)}")
    for kind, own in rows.items():
        print(f"{kind:40}{len(own):6}" + "".join(f"{share:8.3f}" for share in np.mean(own, 0)))


if __name__ == "__main__":
    main()
