"""The steps, their results so far, and the table that shows them."""

import json
import platform
from datetime import date
from pathlib import Path
from typing import NamedTuple

import torch

from soundsight import folders
from soundsight.data.pool import usable_cores
from soundsight.models.devices import fast_precision

START, END = "<!-- table -->", "<!-- end of table -->"


class Step(NamedTuple):
    measure: str  # module.function, which takes the `Inputs` and yields rows
    what: str
    beside: str


class Row(NamedTuple):
    inputs: str
    ours: str
    theirs: str
    ratio: str


STEPS = {
    "prepare": Step("speed_prepare.originals", "`prepare`, per core", "`ffmpeg`"),
    "long": Step("speed_prepare.long", "`prepare`, per core", "`ffmpeg`"),
    "tiny": Step("speed_prepare.tiny", "`prepare`, per core", "`ffmpeg`"),
    "scratch": Step("speed_index.scratch", "`index` with `scratch`", "`prepare`"),
    "pretrained": Step("speed_index.pretrained", "`index` with `pretrained`", "a plain loop"),
    "search": Step("speed_queries.warm", "a search across modalities, warm", "faiss flat"),
    "cold": Step("speed_queries.cold", "`search --sound`, as a process", "`import torch`"),
    "locate": Step("speed_locate.painted", "`locate` to an MP4", "the video's length"),
    "training": Step("speed_training.against_paper", "training `scratch`", "`paper`, given 30 minutes"),
    "gpu": Step("speed_gpu.paper", "training `paper` on one GPU", "a plain float32 loop"),
}


def timed(inputs, ours, theirs, unit="s"):
    ratio = f"{theirs / ours:.2f}x as fast" if ours <= theirs else f"{ours / theirs:.2f}x the time"
    return Row(inputs, f"{ours:.4g} {unit}", f"{theirs:.4g} {unit}", ratio)


def record(path, step, rows):
    """A step that yields no rows leaves its earlier results as they are."""
    if rows := list(rows):
        print(*(f"{step}: {' | '.join(row)}" for row in rows), sep="\n", flush=True)
        _replace(path, json.dumps(_read(path) | {step: {"rows": rows, "machine": _machine()}}, indent=1))


def write_table(page, path):
    results, machines = _read(path), {}
    lines = ["| STEP | what | inputs | ours | beside | theirs | ratio |", "|---" * 7 + "|"]
    for name, step in STEPS.items():
        rows = [Row("", "unmeasured", "", "")]
        if name in results:
            rows = map(Row._make, results[name]["rows"])
            machines.setdefault(results[name]["machine"], []).append(f"`{name}`")
        for row in rows:
            cells = f"`{name}`", step.what, row.inputs, row.ours, step.beside, row.theirs, row.ratio
            lines.append(f"| {' | '.join(cells)} |")
    lines += [f"\nMeasured {machine}: {', '.join(names)}." for machine, names in machines.items()]
    before, rest = page.read_text().split(START)
    _replace(page, "\n".join([before + START, *lines, END + rest.split(END)[1]]))


def _machine():
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    parts = [f"{usable_cores()} cores of {processor or platform.machine()}", torch.backends.cpu.get_cpu_capability()]
    with fast_precision(torch.device("cpu")):
        parts += ["bfloat16"] if torch.is_autocast_enabled("cpu") else []
    parts += [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    return f"on {date.today()} with {', '.join(parts)} and torch {torch.__version__}"


def _read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def _replace(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with folders.atomic(path) as partial:
        partial.write_text(text)
