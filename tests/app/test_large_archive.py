import shutil
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from data.helpers import write_video

import soundsight
from soundsight import SoundsightError
from soundsight.app import disk_budget
from soundsight.app.disk_budget import estimate_footprint
from soundsight.data import sample
from soundsight.data.footage import find_footage
from soundsight.media import decode_jpeg
from soundsight.report.examples import Examples
from soundsight.training.recipe import load_recipe
from soundsight.web import playback
from soundsight.web.library import Library

pytestmark = pytest.mark.usefixtures("shared_worker")

OPTIONS = {"recipe": "scratch", "minutes": 0.05, "workers": 1}
LENGTHS = {"long-1.mp4": 40, "long-2.mp4": 60, "short.mp4": 3}


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    """Over 40 s of footage gets a sample of 20 s, in pieces of 4 s."""
    monkeypatch.setattr(disk_budget, "_SAMPLE_PER_MINUTE", 400)
    monkeypatch.setattr(disk_budget, "_ALWAYS_WHOLE", 0)
    monkeypatch.setattr(sample, "PIECE_SECONDS", 4)


@pytest.fixture
def footage(tmp_path):
    for number, (name, seconds) in enumerate(LENGTHS.items(), 1):
        write_video(tmp_path / "footage" / name, seconds, 0.2 * number)
    (tmp_path / "footage/empty.mp4").touch()
    return tmp_path / "footage"


def recordings(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "store/recordings").iterdir()}


def with_free(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=size))


def test_a_sample_is_trained_on_and_everything_is_indexed(footage, tmp_path, capsys):
    out = tmp_path / "out"
    run = soundsight.run(footage, out, **OPTIONS)
    notes = capsys.readouterr().err
    assert "a sample of 20 s" in notes
    assert "Indexing 1 file," in notes  # the short video comes from the store
    assert {video.path.name for video in run.store.videos} == set(LENGTHS)
    result = run.as_json()
    assert 20 <= result["sample_seconds"] < 24
    assert [round(row["duration"]) for row in result["files"]] == [0, *LENGTHS.values()]
    for text in (run.summary(), run.report.read_text()):
        assert "4 files: 3 read (2 min), 1 skipped." in text
        assert "Training has a sample of the footage" in text

    searches = Examples(run.store, run.model, run.index).searches("picture", "frames")
    assert all(len(hits) == 2 and all(hit.jpeg for hit in hits) for _, hits in searches)
    library = Library(out, "cpu")
    for time in (5.5, 31.5, 55.5):
        grey = decode_jpeg(playback.thumbnail(library, run.index.video("long-2.mp4"), time)).mean()
        assert grey == pytest.approx(40 * time % 256, abs=4)

    before = recordings(out)
    write_video(footage / "added.mp4", 50)
    again = soundsight.run(footage, out, **OPTIONS)
    notes = capsys.readouterr().err
    assert "already trained" in notes
    assert "Indexing 1 file," in notes
    assert recordings(out) == before
    # The output folder stands for all the footage, and not for the sample.
    assert soundsight.index(out, out, out / "index").videos == again.index.videos
    assert len(again.index.videos) == 5

    redrawn = disk_budget.DiskBudget(out, "scratch", {}, 0.05, True, False, 1).fit(find_footage(footage))
    assert "added.mp4" in {entry.path.name for entry in redrawn.entries}
    whole = soundsight.prepare(footage, out / "store", recipe="scratch", workers=1)
    assert (whole.is_sample, len(whole.videos)) == (False, 5)


def test_a_whole_store_is_kept_when_much_footage_is_added(footage, tmp_path, monkeypatch, untrained_model):
    monkeypatch.setattr(import_module("soundsight.app.run"), "train", lambda *_, **__: untrained_model)
    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(disk_budget, "_ALWAYS_WHOLE", np.inf)
        assert soundsight.run(footage, out, **OPTIONS).as_json()["sample_seconds"] is None
    before = recordings(out)
    assert not soundsight.run(footage, out, **OPTIONS).store.is_sample
    write_video(footage / "added.mp4", 90)
    run = soundsight.run(footage, out, **OPTIONS)
    assert run.store.is_sample
    assert recordings(out).items() > before.items()
    assert round(run.index.video("added.mp4").duration) == 90


@pytest.fixture
def run_on_usb(tmp_path, monkeypatch, untrained_model):
    """Eight videos under footage/usb, which is enough for a sample. Training and the report are left out."""
    module = import_module("soundsight.app.run")
    monkeypatch.setattr(module, "train", lambda *_, **__: untrained_model)
    monkeypatch.setattr(module, "write_report", lambda *_, **__: None)
    for number in range(8):
        write_video(tmp_path / f"footage/usb/{number}.mp4", 12, 0.1 + number / 10)
    (tmp_path / "footage/notes.txt").write_text("notes")
    return lambda **options: soundsight.run(tmp_path / "footage", tmp_path / "out", **OPTIONS | options)


def readable(part):
    return [video.name for video in part.videos if video.readable]


def test_an_unplugged_drive_costs_neither_the_sample_nor_the_index(run_on_usb, tmp_path):
    first, usb, out = run_on_usb(), tmp_path / "footage/usb", tmp_path / "out"
    before = recordings(out)
    usb.rename(tmp_path / "unplugged")
    usb.mkdir()
    for retrain in (False, True):
        run = run_on_usb(retrain=retrain)
        assert (run.store.is_sample, recordings(out), len(readable(run.index))) == (True, before, 8)
    store = soundsight.prepare(usb.parent, out / "store", recipe="scratch", workers=1)
    assert store.is_sample
    assert readable(soundsight.index(store, first.model, out / "index")) == readable(first.index)
    (tmp_path / "unplugged").replace(usb)
    assert (readable(run_on_usb().store), recordings(out)) == (readable(first.store), before)


def test_a_sample_survives_a_renamed_folder(run_on_usb, tmp_path):
    first = run_on_usb()
    (tmp_path / "footage/usb").rename(tmp_path / "footage/2019")
    run = run_on_usb()
    assert readable(run.store) == [name.replace("usb", "2019") for name in readable(first.store)]
    (tmp_path / "footage/2019").rename(tmp_path / "footage/old")
    whole = soundsight.prepare(tmp_path / "footage", tmp_path / "out/store", recipe="scratch", workers=1)
    assert readable(whole) == [f"old/{number}.mp4" for number in range(8)]


@pytest.mark.parametrize("minutes", [0.05, 0.1])
def test_drawing_again_gives_the_same_sample_of_short_videos(run_on_usb, monkeypatch, minutes):
    monkeypatch.setattr(sample, "PIECE_SECONDS", 30)
    first = readable(run_on_usb(minutes=minutes).store)
    assert len(first) == 40 * minutes
    assert readable(run_on_usb(minutes=minutes, retrain=True).store) == first


def test_the_sample_shrinks_to_the_disk_and_too_little_disk_is_refused(footage, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_budget, "_MIN_SAMPLE_SECONDS", 8)
    sizes = estimate_footprint(load_recipe("scratch"))
    fixed = disk_budget.MIN_FREE_DISK + sizes.training + 2 * sizes.model
    with_free(monkeypatch, fixed + 103 * (sizes.index + 35_000) + 50 * sizes.cache)
    fitted = disk_budget.DiskBudget(tmp_path, "scratch", {}, 60, False, False, 1).fit(find_footage(footage))
    assert 24 <= 4 * len(fitted.entries) <= 50

    with_free(monkeypatch, fixed)
    with pytest.raises(SoundsightError, match=r"needs about .*store.*training.*model and its copy.*index.*Make room"):
        soundsight.run(footage, tmp_path / "out", **OPTIONS)
    assert not list((tmp_path / "out").glob("[!.]*"))


def test_the_footprint_is_that_of_a_real_model(untrained_model):
    sizes = estimate_footprint(load_recipe("scratch"))
    assert sizes.model == pytest.approx((untrained_model.folder / "model.safetensors").stat().st_size, rel=0.02)
