import os

import pytest

from soundsight import SoundsightError, folders


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), folders.atomic(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "old")]


def test_one_writer_at_a_time(tmp_path):
    with folders.claim(tmp_path, "model"), pytest.raises(SoundsightError, match="Another soundsight command"):
        folders.claim(tmp_path, "model").__enter__()


def test_a_folder_keeps_its_kind(tmp_path):
    with folders.claim(tmp_path, "model"):
        pass
    with pytest.raises(SoundsightError, match="holds a soundsight model"):
        folders.claim(tmp_path, "index").__enter__()


def test_a_path_that_weights_could_not_be_read_from_is_refused_before_training(tmp_path):
    with pytest.raises(SoundsightError, match="not UTF-8"):
        folders.claim(tmp_path / os.fsdecode(b"caf\xe9"), "model").__enter__()
    assert not list(tmp_path.iterdir())
