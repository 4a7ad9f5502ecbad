"""`index` beside `prepare`, and beside a plain loop, as whole processes."""

import sys
import tempfile
import time
from pathlib import Path

from speed_search import SOUNDSIGHT, beside_prepare, timed_run
from speed_table import timed


def scratch(inputs):
    for footage, words in (inputs.originals(), inputs.tiny()):
        seconds = beside_prepare(footage, inputs.model("scratch"))
        yield timed(words, seconds["index"], seconds["prepare"])


def pretrained(inputs):
    (footage, words), model = inputs.originals(), inputs.model("pretrained")
    with tempfile.TemporaryDirectory() as out:
        ours = (*SOUNDSIGHT, "index", footage, "--model", model, "--out", f"{out}/index", "--device", "cpu")
        plain = (sys.executable, Path(__file__).with_name("speed_plain_loop.py"), footage, out)
        yield timed(words, *(timed_run(command, time.perf_counter)[0] for command in (ours, plain)))
