"""Small footage, and faults for workers to run into. Workers import this module, so it stays light."""

import ctypes
import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np

from soundsight.data.entry import Entry
from soundsight.data.recording import Sampling
from soundsight.media import VideoWriter

SAMPLING = Sampling(frame_rate=2, short_side=32, sample_rate=8000)
RATE = 48000


def tone(seconds, rate=RATE, level=0.5):
    return (level * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_video(path, seconds=2, level=0.5):
    """The picture's grey value is 40 times the time. `level` None leaves out the sound track."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with VideoWriter(path, (48, 32), 4, RATE, level is not None) as writer:
        for index in range(seconds * 4):
            writer.add_frame(index / 4, np.full((32, 48, 3), 10 * index % 256, np.uint8))
        if level is not None:
            writer.add_sound(tone(seconds, level=level))
    return path


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))


class HangingEntry(Entry):
    """Hangs the worker that opens it, inside C code that holds the interpreter lock."""

    @property
    def path(self) -> Path:
        if multiprocessing.parent_process():
            ctypes.PyDLL(None).pause()
        return super().path


class CrashingEntry(Entry):
    """Gives a segmentation fault to the worker that opens it."""

    @property
    def path(self) -> Path:
        if multiprocessing.parent_process():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            faulthandler.disable()
            signal.raise_signal(signal.SIGSEGV)
        return super().path


class KillingEntry(Entry):
    """Kills the Ray worker whose decoder opens it: each time, or once if `group` is a path to leave a mark at."""

    @property
    def path(self) -> Path:
        if multiprocessing.parent_process() and "IN_TEST_CLUSTER" in os.environ:
            mark = self.group and Path(self.group)
            if not (mark and mark.exists()):
                if mark:
                    mark.touch()
                os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
                signal.pause()
        return super().path


def loaded_modules(item, report):
    return set(sys.modules)


def work_slowly(steps, report):
    for step in range(steps):
        report(step / steps)
        time.sleep(0.05)
    return "done"


def announce_and_hang(item, report):
    print("working", flush=True)
    signal.pause()
