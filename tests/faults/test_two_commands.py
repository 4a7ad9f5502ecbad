"""Commands that meet in one folder."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults.harm import before_each_write, files_of, hits_of

import soundsight
from soundsight import SoundsightError, folders

COMMANDS = {
    "store": lambda small, out: soundsight.prepare(small / "footage", out, recipe=small / "recipe.toml"),
    "model": lambda small, out: soundsight.train(small / "store", out, recipe=small / "recipe.toml", steps=3),
    "index": lambda small, out: soundsight.index(small / "store", small / "model", out),
    "run": lambda small, out: soundsight.run(small / "footage", out, recipe=small / "recipe.toml"),
}


def is_turned_away(kind, small, out, watched):
    before = files_of(watched)
    with ThreadPoolExecutor(1) as other, pytest.raises(SoundsightError, match="Another soundsight command is writing"):
        other.submit(COMMANDS[kind], small, out).result()
    return files_of(watched) == before


@pytest.mark.parametrize("kind", COMMANDS)
def test_the_second_writer_says_so_and_leaves(small, tmp_path, kind):
    with folders.claim(tmp_path, kind):
        assert is_turned_away(kind, small, tmp_path, tmp_path)


@pytest.mark.parametrize("part", ["store", "model", "index"])
def test_a_run_and_its_parts_keep_each_other_out(small, tmp_path, part):
    with folders.claim(tmp_path, "run"):
        assert is_turned_away(part, small, tmp_path / part, tmp_path)
    with folders.claim(tmp_path / part, part):
        assert is_turned_away("run", small, tmp_path, tmp_path)


def test_search_works_at_each_point_of_an_update_and_a_merge(small, tmp_path, hasty):
    footage, out = shutil.copytree(small / "footage", tmp_path / "footage"), tmp_path / "index"
    soundsight.index(footage, small / "model", out)
    opened_before, first_shards, found = soundsight.open_index(out), set(out.glob("shards/*")), []
    (footage / "scene-000.mp4").unlink()
    shutil.copy(footage / "scene-001.mp4", footage / "new.mp4")
    with before_each_write(lambda _: found.append(sorted({name for name, *_ in hits_of(out)}))):
        soundsight.index(footage, small / "model", out)
    kept = ["scene-001.mp4", "scene-002.mp4", "scene-003.mp4"]
    assert list(dict.fromkeys(map(tuple, found))) == [("scene-000.mp4", *kept), (*kept,), ("new.mp4", *kept)]
    assert first_shards.isdisjoint(out.glob("shards/*"))
    assert opened_before.search_moment("scene-002.mp4", 1.5)[0].video.name == "scene-002.mp4"
