import os
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from data.helpers import RATE, SAMPLING, tone, touch, write_video
from PIL import Image
from scipy.io import wavfile

from soundsight.data.catalogue import Catalogue
from soundsight.data.prepare import prepare_store
from soundsight.data.recording import Sampling
from soundsight.data.store import Store
from soundsight.errors import SoundsightError

ODD_NAMES = ["2024-08-20T13:28:35.mp4", "-a [1] 100%d é.MP4", os.fsdecode(b"caf\xe9/\xff.mp4")]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    footage = folder / "footage"
    good = write_video(footage / "good.mp4")
    touch(footage, "notes.txt", *ODD_NAMES)
    for name in ODD_NAMES:
        shutil.copy(good, footage / name)
    write_video(footage / "silent.mp4", level=0)
    write_video(footage / "mute.mp4", level=None)
    write_video(footage / "paired.mp4", level=None)
    for name in ("paired.wav", "good.wav"):
        wavfile.write(footage / name, RATE, tone(2))
    Image.new("RGB", (32, 32)).save(footage / "good.jpg")
    (footage / "empty.mp4").touch()
    prepare_store(footage, folder / "store", SAMPLING, workers=1)
    return folder


@pytest.fixture
def moved(original, tmp_path):
    """The footage and its store, in a new place."""
    return shutil.copytree(original, tmp_path / os.fsdecode(b"moved \xe9"))


def prepare(folder, sampling=SAMPLING):
    return prepare_store(folder / "footage", folder / "store", sampling, workers=1)


def recordings(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "store/recordings").iterdir()}


def test_every_file_is_accounted_for(original):
    store = Store(original)
    outcomes = {video.name: (video.status, video.why_not_trainable) for video in store.videos}
    assert outcomes.pop("empty.mp4")[0] == "skipped"
    assert outcomes == {
        **dict.fromkeys(["good.mp4", "paired.mp4", *ODD_NAMES], ("ok", None)),
        "good.wav": ("ok", "sound only"),
        "silent.mp4": ("ok", "silent"),
        "mute.mp4": ("ok", "no sound track"),
        "paired.wav": ("ignored", "the sound of paired.mp4"),
        "good.jpg": ("ignored", "a still image"),
        "notes.txt": ("ignored", "not video or sound"),
    }
    assert store.summary().startswith("12 files: 8 read (16 s), 3 ignored, 1 skipped.")


def test_a_store_pickles_without_its_recordings(original):
    store = Store(original)
    video, size = next(video for video in store.videos if video.trainable), len(pickle.dumps(store))
    assert store.open(video) is store.open(video)
    assert len(pickle.dumps(store)) == size
    assert pickle.loads(pickle.dumps(store)).open(video).jpeg(0) == store.open(video).jpeg(0)


def test_moved_footage_is_not_read_again(moved, capsys):
    before = recordings(moved)
    store = prepare(moved)
    assert recordings(moved) == before
    assert all(video.path == moved / "footage" / video.name for video in store.videos)
    assert all(store.open(video).end > 1 for video in store.videos if video.readable)
    notes = capsys.readouterr().err
    assert "up to date" in notes
    assert "Skipped: empty.mp4: " in notes


def test_a_second_run_reads_only_what_changed(moved, capsys):
    before = recordings(moved)
    write_video(moved / "footage/mute.mp4", seconds=3)
    (moved / "footage/silent.mp4").unlink()
    (moved / "footage/paired.mp4").unlink()
    videos = {video.name: video for video in prepare(moved).videos}
    assert "Reading 2 files, about 5 s of footage" in capsys.readouterr().err
    assert "silent.mp4" not in videos
    assert videos["mute.mp4"].trainable
    assert videos["paired.wav"].why_not_trainable == "sound only"
    assert len(recordings(moved).items() & before.items()) == 5
    assert len(recordings(moved)) == 7


def test_an_interrupted_run_is_carried_on(moved, monkeypatch):
    shutil.rmtree(moved / "store")
    put = Catalogue.put

    def interrupt(catalogue, rows):
        put(catalogue, rows[: 2 - len(catalogue.videos())])
        if len(catalogue.videos()) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Catalogue, "put", interrupt)
        prepare(moved)
    begun = Store(moved)
    assert "10 more files" in begun.summary()
    kept, lost = (begun.open(video).path for video in begun.videos)
    written = kept.stat().st_mtime_ns
    lost.unlink()
    touch(moved / "store/recordings", ".partial-1-x.arrow", "orphan.arrow")
    store = prepare(moved)
    assert (len(store.videos), store.unfinished, kept.stat().st_mtime_ns) == (12, 0, written)
    assert {store.open(video).path.name for video in store.videos if video.readable} == set(recordings(moved))


def test_refusals_leave_the_store_alone(moved):
    before = recordings(moved)
    with pytest.raises(SoundsightError, match=r"8000 Hz.*16000 Hz.*another --out"):
        prepare(moved, Sampling())
    shutil.rmtree(moved / "footage")
    (moved / "footage").mkdir()
    with pytest.raises(SoundsightError, match="no footage"):
        prepare(moved)
    touch(moved / "footage", "other.mp4")
    with pytest.raises(SoundsightError, match="other footage"):
        prepare(moved)
    assert recordings(moved) == before
    assert len(Store(moved).videos) == 12


def test_a_disk_that_is_too_small_is_refused(tmp_path, monkeypatch):
    write_video(tmp_path / "footage/a.mp4")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(SoundsightError, match="Make room"):
        prepare(tmp_path)


def test_a_manifest_pairs_and_cuts_and_outlives_an_unplugged_drive(tmp_path):
    write_video(tmp_path / "drive/cam.mp4", seconds=4)
    beep_at_2_s = np.concatenate([tone(2, level=0), tone(1), tone(1, level=0)])
    wavfile.write(tmp_path / "drive/mic.wav", RATE, np.stack([tone(4), beep_at_2_s], axis=1))
    manifest = tmp_path / "list.csv"
    manifest.write_text("video,audio,channel,offset,start,end,group\ndrive/cam.mp4,drive/mic.wav,1,1,1,3,rig\n")
    (video,) = prepare_store(manifest, tmp_path / "store", SAMPLING).videos
    assert (video.name, video.group, video.start, video.end) == ("drive/cam.mp4", "rig", 1, 3)

    shutil.rmtree(tmp_path / "drive")
    store = prepare_store(manifest, tmp_path / "store", SAMPLING)
    assert store.videos == [video]
    np.testing.assert_allclose(store.open(video).loudness, [0, 0.354, 0], atol=0.01)


def test_unreadable_footage_gives_a_store_that_says_so(tmp_path):
    (tmp_path / "list.csv").write_text("video\nabsent.mp4\n")
    store = prepare_store(tmp_path / "list.csv", tmp_path / "store", SAMPLING)
    assert "none could be read" in store.summary()
    with pytest.raises(SoundsightError, match=r"no recording of absent\.mp4: row 2"):
        store.open(store.videos[0])


@pytest.mark.parametrize("name", ["store.json", "catalogue.sqlite"])
def test_a_damaged_store_names_the_remedy(moved, name):
    path = moved / "store" / name
    path.write_bytes(path.read_bytes().replace(b"frame_", b"frume_"))
    with pytest.raises(SoundsightError, match=r"damaged.*soundsight prepare"):
        Store(moved)
