"""Ctrl-C at the command line."""

import os
import signal
import subprocess
import sys

import pytest

LINE = "Interrupted. Repeat the command to carry on.\n"
SCRIPT = """
import signal, sys, time
import soundsight
from soundsight.cli.main import main

def press():
    signal.raise_signal(signal.SIGINT)

def work():
    for _ in range(3000):
        time.sleep(0.01)

class Finalised:
    def __del__(self):
        press()

def in_a_finaliser(*_, **__):
    Finalised()
    work()

def twice_with_a_failing_clean_up(*_, **__):
    try:
        try:
            press()
        finally:
            press()
    finally:
        raise RuntimeError

def while_a_task_is_locked(*_, **__):
    from soundsight.data import pool

    def wait(futures, *_):
        for future in futures:
            future._condition.acquire()  # as `wait` does, which Ctrl-C can leave before it lets go
        time.sleep(0.2)
        press()

    pool.wait, pool._SECONDS_TO_STOP = wait, 0.5
    with pool.WorkerPool(1, "json") as workers:
        list(workers.map(isinstance, [0]))

class Finder:
    def find_spec(self, name, *_):
        if name == "typer":
            try:
                press()
            except KeyboardInterrupt:
                print("raised inside an import")

def in_an_import(*_, **__):
    work()

soundsight.prepare = globals()[sys.argv[1]]
if soundsight.prepare is in_an_import:
    assert "typer" not in sys.modules
    sys.meta_path.insert(0, Finder())
sys.argv[1:] = ["prepare", "footage", "--out", "store"]
main()
"""


def start(*arguments):
    def heed():  # tests that run as a background job pass on that they ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], text=True, start_new_session=True, preexec_fn=heed, **pipes)


@pytest.mark.parametrize(
    "place", ["in_an_import", "in_a_finaliser", "twice_with_a_failing_clean_up", "while_a_task_is_locked"]
)
def test_ctrl_c_in_an_awkward_place_ends_with_one_line(place):
    process = start("-c", SCRIPT, place)
    assert (*process.communicate(timeout=50), process.returncode) == ("", LINE, 130)


def test_ctrl_c_while_workers_decode_ends_them_too(small, tmp_path):
    (manifest := tmp_path / "cuts.csv").write_text(
        "video,start\n" + "".join(f"{small}/footage/scene-000.mp4,{number / 1e4:.4f}\n" for number in range(1000))
    )
    process = start("-m", "soundsight", "prepare", manifest, "--out", tmp_path / "store", "--workers", "1")
    assert process.stderr.readline().startswith("Reading")
    os.killpg(process.pid, signal.SIGINT)
    assert (*process.communicate(timeout=50), process.returncode) == ("", LINE, 130)  # a worker would hold the pipes
