"""How fast searching and indexing are, each beside its alternative. The large indexes are of made-up vectors.

python benchmarks/speed_search.py WORK MODEL [--footage FOLDER ...] [--hours 1000] [--cpu-time]

WORK keeps the indexes between runs, and needs 12 GB for 1,000 hours. Linux only: memory is read from /proc, and faiss
and torch in one process crash on macOS. OMP_NUM_THREADS sets the threads of both.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import wave
from contextlib import redirect_stderr
from pathlib import Path

import faiss
import numpy as np
import torch

import soundsight
from synthetic_index import NOISE, REAL, WIDE, write_index

LOOKS = {"real": REAL, "wide": WIDE, "noise": NOISE}
K = 30
SOUNDSIGHT = (sys.executable, "-m", "soundsight")
REPORT_MEMORY = "; print(open('/proc/self/status').read())"


def cpu_time():
    """Of this process and its finished children. It is the clock to use on a busy machine."""
    return time.process_time() + sum(os.times()[2:4])


def synthetic(work, model, hours, videos, look="real"):
    """The folder of such an index, which is written if it is not there."""
    folder = Path(work) / f"{look}-{hours:g}h-{videos}"
    if not (folder.exists() and len(soundsight.open_index(folder).videos) == videos):
        shutil.rmtree(folder, ignore_errors=True)
        write_index(folder, model, hours, videos, LOOKS[look])
    return folder


def beside_faiss(folder, queries=100, clock=time.perf_counter):
    """Median seconds for one query by sound, warm. `recall` is the share of faiss's 30 rows that lie in the 30 hits.

    It can be below 1 although the search is exact: a row on the slope of a peak is in no hit.
    """
    index, flat = soundsight.open_index(folder), faiss.IndexFlatIP(128)
    faiss.omp_set_num_threads(torch.get_num_threads())
    names = [video.name for video in soundsight.open_index(folder).videos]  # ours must not find them decoded
    rows = [index.vectors(name, "frames") for name in names]
    flat.add(torch.cat([own.embeddings for own in rows]).float().numpy())
    owners, times = np.repeat(names, [own.rows for own in rows]), torch.cat([own.times for own in rows]).numpy()
    vectors = index.sample("sounds", queries)[1].embeddings.float().numpy()
    ours, found = _each(lambda vector: index.search_embedding(vector, by="sounds", k=K), vectors, clock)
    theirs, best = _each(lambda vector: flat.search(vector[None], K)[1][0], vectors, clock)
    inside = [
        any(hit.name == owners[row] and hit.start <= times[row] <= hit.end for hit in hits)
        for hits, wanted in zip(found, best, strict=True)
        for row in wanted
    ]
    return {
        "rows": flat.ntotal,
        "ours": ours,
        "faiss": theirs,
        "speedup": theirs / ours,
        "recall": float(np.mean(inside)),
    }


def by_moment(folder, queries=20, clock=time.perf_counter):
    """Median seconds for a search by an indexed sound, among frames and among sounds."""
    index = soundsight.open_index(folder)
    names, rows = index.sample("sounds", queries)
    moments = list(zip(names, rows.times.tolist(), strict=True))
    return {
        find: _each(lambda at, find=find: index.search_moment(*at, by="sounds", find=find, k=K), moments, clock)[0]
        for find in ("frames", "sounds")
    }


def cold_start(folder, repeats=3, clock=time.perf_counter):
    """Seconds for `search --sound` and for importing torch, as whole processes, with the files in the page cache."""
    with tempfile.TemporaryDirectory() as temporary:
        search = (*SOUNDSIGHT, "search", folder, "--sound", _write_sound(Path(temporary) / "query.wav"))
        commands = (search, (sys.executable, "-c", "import torch"))
        ours, theirs = np.min([[timed_run(command, clock)[0] for command in commands] for _ in range(repeats)], 0)
    return {"ours": ours, "import_torch": theirs, "ratio": ours / theirs}


def growth(work, model, hours=(10, 100, 1000), clock=time.perf_counter):
    """For 100 files an hour: disk, and the seconds and peak bytes of a process that writes the index or searches it.

    The peak counts the pages of the index that were mapped, which the system takes back when it needs them.
    """
    results = []
    for length in hours:
        folder = Path(work) / f"real-{length:g}h-{round(100 * length)}"
        shutil.rmtree(folder, ignore_errors=True)
        scripts = {
            "write": "import synthetic_index as s; s.write_index(*A[1:3], float(A[3]), round(100 * float(A[3])))",
            "search": "import soundsight as s; s.open_index(A[1]).search(sound=[0.1, 0, -0.2] * 16000)",
        }
        result = {"hours": length}
        for name, script in scripts.items():
            script = f"from sys import argv as A, path; path.append(A[4]); {script}{REPORT_MEMORY}"
            seconds, status = timed_run(
                (sys.executable, "-c", script, folder, model, length, Path(__file__).parent), clock
            )
            result[name] = {"seconds": seconds, "peak": 1024 * int(status.partition("VmHWM:")[2].split()[0])}
        results.append(result | {"disk": sum(file.stat().st_size for file in folder.rglob("*"))})
    return results


def beside_prepare(footage, model, clock=time.perf_counter):
    """Seconds for `index` and for `prepare` on the same footage, as whole processes."""
    with tempfile.TemporaryDirectory() as out:
        prepare = timed_run((*SOUNDSIGHT, "prepare", footage, "--recipe", "scratch", "--out", f"{out}/store"), clock)[0]
        index = timed_run((*SOUNDSIGHT, "index", footage, "--model", model, "--out", f"{out}/index"), clock)[0]
    return {"index": index, "prepare": prepare, "ratio": index / prepare}


def _each(search, queries, clock):
    seconds, results = [], []
    with redirect_stderr(io.StringIO()):  # the videos are not there, and each search says so
        for query in queries:
            began = clock()
            results.append(search(query))
            seconds.append(clock() - began)
    return float(np.median(seconds)), results


def timed_run(command, clock):
    began = clock()
    output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    return clock() - began, output


def _write_sound(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 48000, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-9000, 9000, 96000, np.int16).tobytes())
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--footage", type=Path, nargs="*", default=[], help="to time `index` on")
    parser.add_argument("--hours", type=int, default=1000)
    parser.add_argument("--look", choices=LOOKS, default="real")
    parser.add_argument("--cpu-time", action="store_true")
    given = parser.parse_args()
    work, model, hours, clock = given.work, given.model, given.hours, cpu_time if given.cpu_time else time.perf_counter

    def show(title, result):
        print(title, json.dumps(result), flush=True)

    show("growth", growth(work, model, (hours / 100, hours / 10, hours), clock))
    for videos in (100 * hours, max(hours // 10, 1)):
        folder = synthetic(work, model, hours, videos, given.look)
        for measure in (beside_faiss, by_moment, cold_start):
            show(f"{measure.__name__}, {videos} videos", measure(folder, clock=clock))
    for footage in given.footage:
        show(f"beside_prepare, {footage}", beside_prepare(footage, model, clock))


if __name__ == "__main__":
    main()
