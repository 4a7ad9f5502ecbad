import os
import shutil
from pathlib import Path

import pytest
from data.helpers import SAMPLING, touch, write_video

import soundsight
from soundsight.data.prepare import prepare_store

pytestmark = pytest.mark.usefixtures("shared_worker")

ALL = ["a.mp4", "drive/b.mp4", "drive/day/c.mp4"]


@pytest.fixture(params=["store", "index"])
def follow(request, tmp_path):
    """Brings a store or an index up to date, and gives the videos that it can still read."""
    for seconds, name in enumerate(ALL, 1):
        write_video(tmp_path / "footage" / name, seconds)

    def call():
        if request.param == "store":
            store = prepare_store(tmp_path / "footage", tmp_path / "out", SAMPLING, workers=1)
            assert not store.unfinished
            return [video.name for video in store.videos if video.readable and store.open(video).jpeg(0)]
        model = request.getfixturevalue("untrained_model")
        index = soundsight.index(tmp_path / "footage", model, tmp_path / "out", workers=1)
        return sorted({hit.name for hit in index.search_moment("a.mp4", 0.5, k=100)})

    return call


def test_an_empty_mount_point_keeps_its_rows_until_it_is_deleted(follow, tmp_path, capsys):
    drive = tmp_path / "footage/drive"
    assert follow() == ALL
    drive.rename(tmp_path / "unplugged")
    (drive / "leftover").mkdir(parents=True)
    touch(drive, ".DS_Store")
    assert follow() == ALL
    assert f"Kept 2 files: {drive} is empty" in capsys.readouterr().err

    shutil.copytree(tmp_path / "unplugged", drive, dirs_exist_ok=True)
    assert follow() == ALL
    assert "up to date" in capsys.readouterr().err
    shutil.rmtree(drive)
    assert follow() == ["a.mp4"]


def test_a_drive_that_takes_its_mount_point_along_keeps_its_rows(follow, tmp_path, monkeypatch, capsys):
    drive = tmp_path / "footage/drive"
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: path == drive)
        follow()
    shutil.rmtree(drive)
    assert follow() == follow() == ALL
    assert f"{drive} was a drive" in capsys.readouterr().err
    touch(drive, "gone.txt")
    assert follow() == ["a.mp4"]


def test_files_moved_out_of_a_folder_are_not_kept_twice(follow, tmp_path):
    follow()
    (tmp_path / "footage/drive/day/c.mp4").rename(tmp_path / "footage/c.mp4")
    assert follow() == ["a.mp4", "c.mp4", "drive/b.mp4"]


def test_an_index_learns_of_drives_from_its_store(untrained_model, tmp_path, monkeypatch):
    footage = tmp_path / "footage"
    for seconds, name in enumerate(ALL, 1):
        write_video(footage / name, seconds)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: path == footage / "drive")
        store = soundsight.prepare(footage, tmp_path / "store", recipe="scratch", workers=1)
    soundsight.index(store, untrained_model, tmp_path / "index")
    shutil.rmtree(footage / "drive")
    assert [video.name for video in soundsight.index(footage, untrained_model, tmp_path / "index").videos] == ALL


@pytest.mark.parametrize("leave", [Path.mkdir, lambda path: path.symlink_to("nowhere")], ids=["empty", "broken link"])
def test_an_index_keeps_a_drive_that_its_store_never_saw(untrained_model, tmp_path, leave):
    footage = tmp_path / "footage"
    for seconds, name in enumerate(ALL, 1):
        write_video(footage / name, seconds)
    soundsight.index(footage, untrained_model, tmp_path / "index", workers=1)
    shutil.rmtree(footage / "drive")
    leave(footage / "drive")
    store = soundsight.prepare(footage, tmp_path / "store", recipe="scratch", workers=1)
    index = soundsight.index(store, untrained_model, tmp_path / "index")
    assert [video.name for video in index.videos if video.readable] == ALL
