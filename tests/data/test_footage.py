import errno
import os
from pathlib import Path

import pytest
from data.helpers import touch

from soundsight import folders
from soundsight.data.footage import find_footage
from soundsight.errors import SoundsightError


def by_name(footage):
    return {entry.name: entry for entry in find_footage(footage).entries}


def test_litter_and_own_output_are_passed_over(tmp_path):
    touch(tmp_path, "a/x.mp4", "b/x.mp4", "._x.mp4", ".git/x", "Thumbs.db", "__MACOSX/x.mp4")
    with folders.claim(tmp_path / "out", "run"):
        touch(tmp_path, "out/report.html")
    assert list(by_name(tmp_path)) == ["a/x.mp4", "b/x.mp4"]
    with pytest.raises(SoundsightError, match="holds a soundsight run"):
        find_footage(tmp_path / "out")


def test_links_count_once_and_loops_end(tmp_path):
    root = tmp_path / "footage"
    touch(tmp_path, "footage/real/x.mp4", "elsewhere/y.mp4", "unrelated.mp4")
    links = {
        "a.mp4": "real/x.mp4",
        "alias": "real",
        "real/up": "..",
        "top": "..",
        "self": "self",
        "far": "../elsewhere",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.mp4")
    entries = by_name(root)
    assert [name for name, entry in entries.items() if entry.needs_opening] == ["far/y.mp4", "real/x.mp4"]
    assert entries["a.mp4"].ignored == "duplicate of real/x.mp4"
    assert entries["self"].unreachable
    assert all(entries[name].ignored for name in ("alias", "real/up", "top", "pipe.mp4"))


def test_a_folder_that_cannot_be_listed_is_an_entry(tmp_path, monkeypatch):
    touch(tmp_path, "a.mp4", "locked/b.mp4")
    iterdir = Path.iterdir

    def refuse(path):  # permissions do not stop the root user
        if path.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", refuse)
    entries = by_name(tmp_path)
    assert list(entries) == ["a.mp4", "locked"]
    assert "Permission denied" in entries["locked"].unreachable


def test_fingerprints_survive_a_move_and_follow_the_sidecar(tmp_path):
    touch(tmp_path, "old/a.mp4", "old/a.wav", "old/b.mp4")
    before = by_name(tmp_path / "old")
    new = (tmp_path / "old").rename(tmp_path / "new")

    def changed():
        return [name for name, entry in by_name(new).items() if entry.fingerprint != before[name].fingerprint]

    assert changed() == []
    assert by_name(new / "a.mp4")["a.mp4"].fingerprint == before["a.mp4"].fingerprint
    (new / "a.wav").write_text("another sound")
    assert changed() == ["a.mp4", "a.wav"]


def test_nothing_is_an_error(tmp_path):
    touch(tmp_path, ".DS_Store")
    with pytest.raises(SoundsightError, match="no footage"):
        find_footage(tmp_path)
    with pytest.raises(SoundsightError, match="Cannot read"):
        find_footage(tmp_path / "absent")


def test_output_may_not_lie_in_a_footage_folder(tmp_path):
    touch(tmp_path, "footage/a.mp4")
    (tmp_path / "link").symlink_to("footage")
    with pytest.raises(SoundsightError, match="inside the footage"):
        find_footage(tmp_path / "footage").refuse_output(tmp_path / "link/out")
    touch(tmp_path, "drive/b.mp4")
    (tmp_path / "footage/more").symlink_to("../drive")
    with pytest.raises(SoundsightError, match="inside the footage"):
        find_footage(tmp_path / "footage").refuse_output(tmp_path / "drive/out")
    find_footage(tmp_path / "footage").refuse_output(tmp_path / "footage-out")
    find_footage(tmp_path / "footage/a.mp4").refuse_output(tmp_path / "footage/out")
