"""How quickly a real server answers on loopback. The indexes are synthetic.

python benchmarks/web.py MODEL [--hours 100] [--videos 100000] [--keep FOLDER]

MODEL decides the width of the vectors. The clients run on the same cores as the server.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import httpx
import numpy as np

from soundsight.media import SAMPLE_RATE, VideoWriter
from synthetic_index import write_index

SEARCHES, CLIENTS, ROUNDS_EACH, PREVIEWS = 200, 16, 10, 3
VIDEOS_AN_HOUR, SECONDS_A_SMALL_VIDEO = 10, 4
SIDES = list(product(("frames", "sounds"), repeat=2))


@contextmanager
def serving(folder):
    """A client, and the seconds from the command to its first answer."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "soundsight", "serve", folder, "--port", "0", "--no-token", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = server.stdout.readline().removeprefix("Open ").strip()
            with httpx.Client(base_url=f"{address}api/", timeout=600, trust_env=False) as client:
                client.get("library").raise_for_status()
                yield client, time.perf_counter() - began
        finally:
            server.send_signal(signal.SIGINT)


def timed(client, path, **params):
    began = time.perf_counter()
    client.get(path, params=params).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def spread(milliseconds):
    median, slow = np.percentile(milliseconds, (50, 95)).round(1).tolist()
    return {"requests": len(milliseconds), "median ms": median, "95% ms": slow}


def search(client, videos, rng):
    video, (by, find) = videos[rng.integers(len(videos))], SIDES[rng.integers(len(SIDES))]
    return timed(client, "search", video=video["id"], time=rng.uniform(0, video["end"]), by=by, find=find, k=20)


def crowd(client, videos):
    """Each visitor searches and turns pages without a pause, on a connection of its own."""

    def visit(seed):
        rng, times, errors = np.random.default_rng(seed), [], 0
        with httpx.Client(base_url=client.base_url, timeout=600, trust_env=False) as own:
            for _ in range(ROUNDS_EACH):
                try:
                    timed(own, "videos", offset=rng.integers(len(videos)))
                    times.append(search(own, videos, rng))
                except httpx.HTTPError:
                    errors += 1
        return times, errors

    with ThreadPoolExecutor(CLIENTS) as pool:
        times, errors = zip(*pool.map(visit, range(CLIENTS)), strict=True)
    return {"errors": sum(errors), **spread(np.concatenate(times))}


def write_heavy_video(path):
    """Nine seconds of 1080p, which is one piece of a preview."""
    rng = np.random.default_rng(0)
    picture = rng.integers(0, 256, (135, 240, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with VideoWriter(path, (1920, 1080), 30) as video:
        video.add_sound(rng.normal(0, 0.1, 9 * SAMPLE_RATE).astype(np.float32))
        for number in range(9 * 30):
            video.add_frame(number / 30, np.roll(picture, 3 * number, 1))


def during_previews(client, folder, videos, rng):
    first, *others = paths = [folder / video["name"] for video in videos[:PREVIEWS]]
    if not all(path.exists() for path in paths):
        write_heavy_video(first)
        for path in others:
            path.hardlink_to(first)
    with ThreadPoolExecutor(PREVIEWS) as pool:
        previews = [pool.submit(timed, client, f"videos/{video['id']}/preview/0") for video in videos[:PREVIEWS]]
        times = []
        while not all(preview.done() for preview in previews):
            times.append(search(client, videos, rng))
    return {"s a preview": round(max(preview.result() for preview in previews) / PREVIEWS / 1000, 1), **spread(times)}


def measure_search(folder):
    rng = np.random.default_rng(0)
    with serving(folder) as (client, start_up):
        videos = client.get("videos", params={"limit": 1000}).json()["videos"]
        return {
            "start-up s": round(start_up, 1),
            "search by a moment": spread([search(client, videos, rng) for _ in range(SEARCHES)]),
            f"search with {CLIENTS} clients": crowd(client, videos),
            "search while previews are made": during_previews(client, folder, videos, rng),
        }


def measure_grid(folder):
    rng = np.random.default_rng(0)
    with serving(folder) as (client, start_up):
        total, videos = client.get("videos").json().values()
        return {
            "start-up s": round(start_up, 1),
            "a page of the grid": spread([timed(client, "videos", offset=at) for at in rng.integers(total, size=50)]),
            "a page filtered by name": spread([timed(client, "videos", name=n) for n in rng.integers(999, size=50)]),
            "search by a moment": spread([search(client, videos, rng) for _ in range(50)]),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--hours", type=int, default=100)
    parser.add_argument("--videos", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="a folder in which the indexes stay for the next run")
    options = parser.parse_args()
    jobs = (
        (measure_search, options.hours, options.hours * VIDEOS_AN_HOUR),
        (measure_grid, options.videos * SECONDS_A_SMALL_VIDEO / 3600, options.videos),
    )
    with tempfile.TemporaryDirectory() as scratch:
        for measure, hours, videos in jobs:
            folder = (options.keep or Path(scratch)) / f"{hours:.0f}h-{videos}"
            if not folder.exists():
                write_index(folder, options.model, hours, videos)
            print(json.dumps({"hours": round(hours), "videos": videos, **measure(folder)}, indent=1), flush=True)


if __name__ == "__main__":
    main()
