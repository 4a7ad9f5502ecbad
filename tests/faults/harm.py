"""Ways to break into a command, and to damage a file."""

import os
import sqlite3
from contextlib import contextmanager

import numpy as np
import pytest

import soundsight

SOUND = np.sin(np.arange(48000) ** 1.5 / 2000)


@contextmanager
def before_each_write(act):
    """Calls `act` before each flush, rename, deletion and use of a catalogue, except those that it makes itself."""
    acting = False

    def watched(real):
        def call(*arguments, **options):
            nonlocal acting
            if not acting:
                acting = True
                try:
                    act(real.__name__)
                finally:
                    acting = False
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [(os, "fsync"), (os, "replace"), (os, "unlink"), (sqlite3, "connect")]:
            patch.setattr(owner, name, watched(getattr(owner, name)))
        yield


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def damaged(data, flips, seed=0):
    """`data` emptied, cut twice, and then with one byte changed, at first near its ends, where headers are."""
    rng = np.random.default_rng(seed)
    yield from (b"", data[: rng.integers(len(data))], data[:-1])
    ends = [*range(min(len(data), 200)), *range(max(len(data) - 200, 0), len(data))]
    for number in range(flips):
        changed = bytearray(data)
        changed[rng.choice(ends) if number < flips // 3 else rng.integers(len(data))] ^= 1 << rng.integers(8)
        yield bytes(changed)


def hits_of(index):
    found = (soundsight.open_index(index).search(sound=SOUND, find=side, k=20) for side in ("frames", "sounds"))
    return [(hit.video.name, hit.start, pytest.approx(hit.score, abs=0.01)) for hits in found for hit in hits]
