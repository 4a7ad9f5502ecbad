"""`locate`, as a whole process, beside the length of its video."""

import json
import tempfile
import time

import soundsight
from speed_search import SOUNDSIGHT, timed_run
from speed_table import timed

# Torch and oneDNN then keep to the instructions of a CPU that has no bfloat16.
_AVX2 = ("env", "ATEN_CPU_CAPABILITY=avx2", "ONEDNN_MAX_CPU_ISA=AVX2")


def painted(inputs):
    video = inputs.montage(720)
    length = soundsight.read(video).duration
    for recipe, limit in (("pretrained", ()), ("pretrained", _AVX2), ("scratch", ())):
        with tempfile.TemporaryDirectory() as out:
            options = ("--model", inputs.model(recipe), "--out", f"{out}/painted.mp4", "--device", "cpu", "--json")
            seconds, output = timed_run((*limit, *SOUNDSIGHT, "locate", video, *options), time.perf_counter)
        lit = [moment["box"] is not None for moment in json.loads(output)["moments"]]
        model = f"`{recipe}`" + (" held to AVX2" if limit else "")
        words = f"720p, 30 frames/s; {model}, {len(lit) / length:.1f} maps/s, {sum(lit) / len(lit):.0%} lit"
        yield timed(words, seconds, length)
