"""Decoding that is stopped inside a video carries on from its last checkpoint, with the same result."""

import numpy as np
import pytest
from data.helpers import RATE, SAMPLING, tone, write_video
from scipy.io import wavfile

from soundsight.data import recording
from soundsight.data.checkpoints import Checkpoints
from soundsight.data.decoding import recording_path
from soundsight.data.footage import find_footage
from soundsight.data.prepare import prepare_store
from soundsight.data.recording import Recording, write_recording

SECONDS = 40


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(recording, "_ROWS_PER_BATCH", 7)


def stop(entry, path, at):
    def report(seconds):
        if seconds >= at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_recording(entry, SAMPLING, path, report, resumable=True)


def assert_same(path, whole):
    one, other = Recording(path), Recording(whole)
    assert (one.start, one.end, one.frame_times.tolist()) == (other.start, other.end, other.frame_times.tolist())
    assert all(one.jpeg(frame) == other.jpeg(frame) for frame in range(len(one.frame_times)))
    np.testing.assert_allclose(one.sound(0, SECONDS), other.sound(0, SECONDS), atol=1e-3)


@pytest.mark.parametrize("kind", ["both", "picture", "sound"])
def test_decoding_carries_on_after_any_stops(tmp_path, monkeypatch, kind):
    if kind == "sound":
        wavfile.write(file := tmp_path / "long.wav", RATE, tone(SECONDS) * (np.arange(SECONDS * RATE) // RATE % 9 < 6))
    else:
        file = write_video(tmp_path / "long.mp4", SECONDS, 0.5 if kind == "both" else None)
    (entry,), path = find_footage(file).entries, tmp_path / "resumed.arrow"
    whole = write_recording(entry, SAMPLING, tmp_path / "whole.arrow")
    for at in (*np.sort(np.random.default_rng(0).uniform(3, 35, 3)), 36):
        stop(entry, path, at)
    starts, open_decoder = [], recording.open_decoder
    monkeypatch.setattr(recording, "open_decoder", lambda *given: starts.append(given[0].start) or open_decoder(*given))
    assert write_recording(entry, SAMPLING, path, resumable=True) == whole
    assert starts[0] > SECONDS / 2
    assert_same(path, tmp_path / "whole.arrow")

    damaged = next(tmp_path.glob("*.checkpoints/*-1"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert write_recording(entry, SAMPLING, path, resumable=True) == whole
    assert starts[1] < SECONDS / 4
    assert_same(path, tmp_path / "whole.arrow")


def test_prepare_uses_checkpoints_and_leaves_none(tmp_path, monkeypatch):
    root, recordings = tmp_path / "footage", tmp_path / "store/recordings"
    write_video(root / "short.mp4")
    prepare_store(root, recordings.parent, SAMPLING, workers=1)
    for name in ("long.mp4", "removed.mp4"):
        (entry,) = find_footage(write_video(root / name, 12)).entries
        with monkeypatch.context() as marking:
            marking.setattr(recording, "encode_jpeg", lambda pixels: b"earlier")
            stop(entry, recording_path(entry, recordings), 9)
    (root / "removed.mp4").unlink()
    store = prepare_store(root, recordings.parent, SAMPLING, workers=1)
    resumed = store.open(store.videos[0])
    assert (resumed.jpeg(10), len(resumed.frame_times), resumed.frame(23).shape) == (b"earlier", 24, (32, 48, 3))
    assert [path.suffix for path in recordings.iterdir()] == [".arrow"] * 2


def test_pieces_of_other_settings_or_after_a_damaged_one_are_not_used(tmp_path):
    (entry,) = find_footage(write_video(tmp_path / "a.mp4")).entries
    first = Checkpoints(tmp_path, entry, "one")
    for piece in (b"a", b"b", b"c"):
        first.save(piece)
    assert list(Checkpoints(tmp_path, entry, "other").load()) == []
    next(tmp_path.glob("*.checkpoints/*-1")).write_bytes(bytes(4))
    second = Checkpoints(tmp_path, entry, "one")
    assert list(second.load()) == [b"a"]
    second.save(b"B")
    assert list(Checkpoints(tmp_path, entry, "one").load()) == [b"a", b"B"]
