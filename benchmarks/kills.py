"""Kill real commands at random moments, repeat each, and count those that end as an unbroken one does.

    python benchmarks/kills.py [--kills 30] [--seed 0]

The footage is synthetic. `prepare`, `train`, `index` and `run` take turns, as do kill -9 and Ctrl-C. Work is committed
far more often than usual, so that these short jobs are killed between and inside commits. It needs a POSIX system.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import soundsight
from soundsight.app.scenes import write_footage

VIDEOS = 16
RECIPE = """
extends = "scratch"
architecture.inputs.picture_size = 48
sampler.batch_size = 16
schedule = { epochs = 1, fewest_steps = 60 }
"""
COMMANDS = {
    "prepare": "prepare footage --recipe recipe.toml",
    "train": "train prepare --recipe recipe.toml --steps 60 --device cpu",
    "index": "index footage --model train --device cpu",
    "run": "run footage --recipe recipe.toml --device cpu",
}
# The command line, made hasty. Its first line of output says that the imports are over.
LAUNCH = """
import sys
from soundsight.cli.main import exit_on_interrupt
from soundsight.cli.main import main

with exit_on_interrupt():
    if sys.argv[1] != "prepare":
        from soundsight.search import embedding, shards
        from soundsight.training import cache, loop

        loop._SECONDS_BETWEEN_CHECKPOINTS = cache._SECONDS_BETWEEN_COMMITS = shards._SECONDS_PER_SHARD = 0.05
        embedding._BATCHES_TO_GATHER = 1
    print(flush=True)
main()
"""
PATIENCE = 120


def start(command, out, work):
    """Returns once the command has begun its work."""
    process = subprocess.Popen(
        [sys.executable, "-c", LAUNCH, *COMMANDS[command].split(), "--out", out],
        cwd=work,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    process.stdout.readline()
    return process


def finish(command, out, work):
    """The seconds that the work took, and its error if it failed."""
    process, began = start(command, out, work), time.monotonic()
    _, said = process.communicate(timeout=PATIENCE)
    return time.monotonic() - began, said if process.returncode else None


def result_of(command, out):
    """What must be exactly the same, and the index's vectors, whose last digit depends on how they were batched."""
    exact, vectors = [sorted(path.suffix for path in out.rglob("*"))], [np.zeros(1)]
    if command in ("prepare", "run"):
        store = soundsight.Store(out)
        exact += [(video, store.open(video).path.read_bytes()) for video in store.videos]
    if command in ("train", "run"):
        exact.append(soundsight.load(out).card.fingerprint)
    if command in ("index", "run"):
        index = soundsight.open_index(out)
        exact.append(index.videos)
        for side in ("frames", "sounds"):
            vectors += [index.vectors(video.name, side).embeddings.numpy().ravel() for video in index.videos]
    return exact, np.concatenate(vectors)


def kill(process, sign):
    """What was wrong with how it ended, if anything. Ctrl-C reaches the whole group, and kill -9 the parent alone."""
    (os.killpg if sign == signal.SIGINT else os.kill)(process.pid, sign)
    try:
        _, said = process.communicate(timeout=PATIENCE)  # the pipes close only when every worker has gone
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "a process was left behind"
    if "Traceback" in said:
        return f"a traceback:\n{said}"
    ended_well = process.returncode == 130 and said.splitlines()[-1].startswith("Interrupted.")
    return None if sign == signal.SIGKILL or ended_well else f"status {process.returncode}:\n{said}"


def trial(command, sign, moment, out, work, expected):
    """What went wrong, or None. Raises ProcessLookupError if the command was over by then."""
    process = start(command, out, work)
    time.sleep(moment)
    if process.poll() is not None:
        process.communicate()
        raise ProcessLookupError
    problem = kill(process, sign)
    if process.returncode == 0:
        raise ProcessLookupError
    if problem := problem or finish(command, out, work)[1]:
        return problem
    exact, vectors = result_of(command, work / out)
    is_same = exact == expected[0] and vectors.shape == expected[1].shape
    return None if is_same and np.allclose(vectors, expected[1], atol=0.02) else "another result"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, survived = random.Random(options.seed), 0
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_footage(work / "footage", VIDEOS)
        (work / "recipe.toml").write_text(RECIPE)
        seconds, expected = {}, {}
        for command in COMMANDS:
            seconds[command], error = finish(command, command, work)
            if error:
                sys.exit(error)
            expected[command] = result_of(command, work / command)
        for number in range(options.kills):
            command, sign = list(COMMANDS)[number % 4], (signal.SIGKILL, signal.SIGINT)[(number + number // 4) % 2]
            while True:
                moment = rng.uniform(0, seconds[command])
                try:
                    problem = trial(command, sign, moment, tempfile.mkdtemp(dir=work), work, expected[command])
                    break
                except ProcessLookupError:  # a kill that comes too late does not count
                    seconds[command] = moment
            survived += problem is None
            print(f"{command:8}{sign.name:8} at {moment:4.1f} s: {problem or 'survived'}", flush=True)
    print(f"Survived {survived} of {options.kills} kills.")
    sys.exit(survived < options.kills)


if __name__ == "__main__":
    main()
