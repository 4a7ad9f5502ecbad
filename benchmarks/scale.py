"""Time and peak memory as the number of files grows, and disk for an hour of footage. For Linux.

python benchmarks/scale.py files [--sizes 1000 10000 100000] [--decode-up-to 100000]
python benchmarks/scale.py disk FOOTAGE

The files are synthetic clips of 3 s. Up to `--decode-up-to` of them, every step is the real one. Above it the store
and the index are filled directly from a few decoded clips, and the two steps that would decode are left out.

Memory is the most that a command and its workers held at once, looked at every 50 ms. `private` is anonymous memory.
`mapped` is pages of files (libraries, recordings, the cache, shards), which the system takes back when it is short;
a page that several processes map counts once for each.
"""

import argparse
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import soundsight
from soundsight import folders
from soundsight.app.disk_budget import estimate_footprint
from soundsight.app.scenes import write_footage
from soundsight.data.catalogue import Catalogue
from soundsight.data.decoding import recording_path
from soundsight.data.footage import find_footage
from soundsight.data.store import RECORDINGS
from soundsight.search.build import open_or_create_index
from soundsight.search.embedding import embed
from soundsight.search.shards import ShardWriter
from soundsight.training.recipe import load_recipe

RECIPES = ("pretrained", "scratch", "contact", "paper")
_TEMPLATES, _FILES_PER_FOLDER = 16, 1000
_FIND = "from soundsight.data.footage import find_footage; find_footage('footage')"
_OPEN = "from soundsight.data.store import Store; Store('store')"
_SPLIT = (
    "from soundsight.data.store import Store; from soundsight.data import split; "
    "split.split_footage(split.videos_to_train_on(Store('store')))"
)
_PREPARE = "-m soundsight prepare footage --out store --recipe scratch"
_TRAIN = "-m soundsight train store --out model --recipe scratch --minutes 0.1"
_INDEX = "-m soundsight index footage --model model --out index"


def measure(arguments, folder):
    """Runs Python in `folder`. Gives seconds by the clock and of CPU, and the peaks of private and mapped bytes."""
    began, cpu, peaks = time.perf_counter(), _cpu_of_children(), Counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            peaks |= _memory(process.pid)
            time.sleep(0.05)
        log.seek(0)
        assert process.returncode == 0, log.read()
    return time.perf_counter() - began, _cpu_of_children() - cpu, peaks["RssAnon"], peaks["RssFile"]


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _memory(pid):
    total = Counter()
    with suppress(OSError):  # it has just ended
        lines = [line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
        total.update({words[0][:-1]: 1024 * int(words[1]) for words in lines if words[0].startswith("Rss")})
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                total += _memory(child)
    return total


def write_tiny_files(templates, folder, count):
    """Each is a template and some padding. Hard links would count as one file, and plain copies would not train."""
    for number in range(count):
        padding, template = divmod(number, len(templates))
        path = folder / f"{number // _FILES_PER_FOLDER:03}" / f"{number}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(templates[template].path.read_bytes() + struct.pack(f">I4s{padding}x", 8 + padding, b"free"))


def _rows(templates, catalogue, footage):
    """Follows the footage, and gives each entry with its template and the row that decoding would give."""
    for entry in catalogue.sync_with_footage(find_footage(footage)).pending:
        template = templates[int(entry.path.stem) % len(templates)]
        own = {name: getattr(entry, name) for name in ("name", "source", "fingerprint", "size")}
        yield entry, template, replace(template, **own)


def fill_store(small, folder):
    out = folder / "store"
    soundsight.prepare(folder / "footage/000/0.mp4", out, recipe="scratch")
    catalogue, rows = Catalogue(out, "store"), []
    catalogue.remove(["0.mp4"])
    for entry, template, video in _rows(small.videos, catalogue, folder / "footage"):
        (path := recording_path(entry, out / RECORDINGS)).hardlink_to(small.path_of(template))
        rows.append((video, f"{RECORDINGS}/{path.name}"))
    catalogue.put(rows)


def fill_index(small, folder):
    model = soundsight.load(folder / "model")
    vectors = {template: embed(model, template, small.open(template)) for template in small.videos}
    with folders.claim(folder / "index", "index"):
        catalogue = open_or_create_index(folder / "index", model, replace=False)
        with ShardWriter(catalogue) as writer:
            for _, template, video in _rows(small.videos, catalogue, folder / "footage"):
                writer.add(video, vectors[template])


def at_size(small, folder, count, decodes):
    """Yields the name and the `measure` of each step."""
    write_tiny_files(small.videos, folder / "footage", count)
    yield "finding the footage", measure(["-c", _FIND], folder)
    if decodes:
        yield "`prepare`", measure(_PREPARE.split(), folder)
    else:
        fill_store(small, folder)
    yield "`prepare` again", measure(_PREPARE.split(), folder)
    yield "opening the store", measure(["-c", _OPEN], folder)
    yield "opening it, and the split", measure(["-c", _SPLIT], folder)
    yield "`train --minutes 0.1`", measure(_TRAIN.split(), folder)
    if decodes:
        yield "`index` of the footage", measure(_INDEX.split(), folder)
    else:
        fill_index(small, folder)
    yield "`index` again", measure(_INDEX.split(), folder)


def disk_for_an_hour(footage, recipe):
    """Bytes of store, measured; and of cache and index, from the sizes of the network's outputs."""
    with tempfile.TemporaryDirectory() as folder:
        store = soundsight.prepare(footage, folder, recipe=recipe)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    sizes = estimate_footprint(load_recipe(recipe, hours=1))
    return 3600 * size / sum(video.duration for video in store.videos), 3600 * sizes.cache, 3600 * sizes.index


def print_files(sizes, decode_up_to):
    print("| files | store and index | step | seconds | CPU s | private MB | mapped MB |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        write_footage(Path(scratch, "templates"), _TEMPLATES)
        small = soundsight.prepare(Path(scratch, "templates"), Path(scratch, "store"), recipe="scratch")
        for count in sizes:
            how = "decoded" if count <= decode_up_to else "filled"
            with tempfile.TemporaryDirectory() as folder:
                for step, (wall, cpu, private, mapped) in at_size(small, Path(folder), count, how == "decoded"):
                    figures = f"{wall:.1f} | {cpu:.1f} | {private / 1e6:.0f} | {mapped / 1e6:.0f}"
                    print(f"| {count:,} | {how} | {step} | {figures} |", flush=True)


def print_disk(footage):
    print("| recipe | store, MB an hour | cache, at most | index |\n|---|---|---|---|")
    for recipe in RECIPES:
        figures = " | ".join(f"{size / 1e6:,.1f}" for size in disk_for_an_hour(footage, recipe))
        print(f"| `{recipe}` | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    files = commands.add_parser("files")
    files.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    files.add_argument("--decode-up-to", type=int, default=100_000)
    commands.add_parser("disk").add_argument("footage")
    options = parser.parse_args()
    if options.command == "files":
        print_files(options.sizes, options.decode_up_to)
    else:
        print_disk(options.footage)


if __name__ == "__main__":
    main()
