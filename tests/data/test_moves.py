"""A file that is renamed or moved keeps what was read from it, and no file gets another's."""

import os
import shutil

import pytest
from data.helpers import RATE, SAMPLING, tone, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import wavfile

from soundsight.data.catalogue import Catalogue
from soundsight.data.changes import Survey
from soundsight.data.footage import find_footage
from soundsight.data.prepare import prepare_store
from soundsight.data.video import Video

NAMES = [f"{folder}{name}.mp4" for folder in ("", "day/", "day/cam/", "old/") for name in "ab"]


def write(path, data):
    """All files have one date."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (1000, 1000))


def update(catalogue, footage):
    """Each row holds the text of its file as its location. Returns the names that had to be read."""
    catalogue.create()
    pending = catalogue.sync_with_footage(find_footage(footage), allow_drop=True).pending
    catalogue.put((Video.unread(entry, "ok", None), label(entry.path)) for entry in pending)
    assert catalogue.expected == len(catalogue.videos())
    assert all(location == label(video.path) for video, location in catalogue.rows())
    return [entry.name for entry in pending]


def label(path):
    return path.read_text().strip()


@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(st.permutations(NAMES), st.permutations(NAMES), st.integers(1, 6), st.integers(0, 3))
def test_any_renaming_keeps_each_files_own_row(tmp_path_factory, before, after, kept, added):
    folder = tmp_path_factory.mktemp("moves")
    catalogue, root = Catalogue(folder, "index"), folder / "footage"
    for number, name in enumerate(before[:6]):
        write(root / name, b"%d" % number + b" " * number)
    update(catalogue, root)
    shutil.rmtree(root)
    for number, name in enumerate(after[:kept]):
        write(root / name, b"%d" % number + b" " * number)
    for name in (new := after[kept : kept + added]):
        write(root / name, name.encode().ljust(20))
    assert update(catalogue, root) == sorted(new)


def test_files_of_one_size_and_date_are_told_apart_or_read_again(tmp_path):
    catalogue, root = Catalogue(tmp_path, "index"), tmp_path / "footage"
    for name in ("left", "rite"):
        write(root / f"day/{name}.mp4", name.encode())
        write(root / f"day/{name}/mic.wav", b" " * 30_000 + name.encode() + b" " * 90_000)  # where no hash looks
    update(catalogue, root)
    (root / "day").rename(root / "new")
    assert update(catalogue, root) == []
    (root / "new/left.mp4").rename(root / "z.mp4")
    (root / "new/rite.mp4").unlink()
    write(root / "rite.mp4", b"else")
    (root / "new/left/mic.wav").rename(root / "2.wav")
    (root / "new/rite/mic.wav").rename(root / "1.wav")
    assert update(catalogue, root) == ["1.wav", "2.wav", "rite.mp4"]


@pytest.mark.parametrize(
    ("row", "is_kept"),
    [("new/cam.mp4,new/1.wav,5", True), ("new/cam.mp4,new/2.wav,5", False), ("new/cam.mp4,new/1.wav,", False)],
)
def test_a_manifests_row_is_kept_only_with_its_own_sound_and_cut(tmp_path, row, is_kept):
    catalogue, manifest = Catalogue(tmp_path, "store"), tmp_path / "list.csv"
    for name in ("cam.mp4", "1.wav", "2.wav"):
        write(tmp_path / "day" / name, name.encode())
    manifest.write_text("video,audio,end\nday/cam.mp4,day/1.wav,5\n")
    update(catalogue, manifest)
    (index := Catalogue(tmp_path / "index", "index")).path.parent.mkdir()
    catalogue.copy_to(index.path.parent)
    (tmp_path / "day").rename(tmp_path / "new")
    manifest.write_text(f"video,audio,end\n{row}\n")
    assert update(catalogue, manifest) == ([] if is_kept else ["new/cam.mp4"])
    if is_kept:
        assert not index.follow(Survey(catalogue.videos(), manifest, tmp_path)).pending
        assert index.rows() == catalogue.rows()


def test_a_store_keeps_its_recordings_and_a_newcomer_does_not_overwrite_one(tmp_path, capsys):
    def sound(path, level):
        wavfile.write(path, RATE, tone(1, level=level))
        os.utime(path, (1000, 1000))

    root = tmp_path / "footage"
    write_video(root / "day/cam.mp4", level=None)
    sound(root / "day/cam.wav", 0.3)
    sound(root / "day/mic.wav", 0.1)
    store = prepare_store(root, tmp_path / "store", SAMPLING, workers=1)
    written = {path: path.stat().st_mtime_ns for path in store.folder.glob("recordings/*")}
    (root / "day").rename(root / "new")
    store = prepare_store(root, store.folder, SAMPLING, workers=1)
    assert {path: path.stat().st_mtime_ns for path in store.folder.glob("recordings/*")} == written
    assert "Followed 2 files" in capsys.readouterr().err

    (root / "day").mkdir()
    sound(root / "day/mic.wav", 0.8)
    store = prepare_store(root, store.folder, SAMPLING, workers=1)
    levels = {video.name: store.open(video).sound(0, 1).max() for video in store.videos if video.readable}
    assert levels == pytest.approx({"day/mic.wav": 0.8, "new/cam.mp4": 0.3, "new/mic.wav": 0.1}, abs=0.03)
