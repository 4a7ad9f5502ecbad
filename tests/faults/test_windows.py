"""Windows, imitated: it refuses to replace or delete a file in use, and has other shells and other messages."""

import errno
import itertools
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from faults.harm import SOUND, before_each_write, files_of, hits_of

import soundsight
from soundsight import SoundsightError, folders
from soundsight.errors import is_out_of_memory
from soundsight.models import saved
from soundsight.progress import format_command

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's open and mapped files")


def refusal(path):
    error = PermissionError(errno.EACCES, "Access is denied", str(path))
    error.winerror = 5
    return error


def paths_in_use():
    paths = {line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            paths |= {str(link.readlink())} if link.is_file() else set()
    return paths


@pytest.fixture
def windows(monkeypatch, hasty):
    """Refuses as Windows does, whichever file or folder this process has open or mapped. Gives the refused names."""
    replace, unlink, refused = os.replace, os.unlink, []

    def check(path):
        path = Path(path).resolve()
        if any(f"{used}/".startswith(f"{path}/") for used in paths_in_use()):
            refused.append(path.name)
            raise refusal(path)

    def careful_replace(source, target):
        check(source)
        check(target)
        replace(source, target)

    def careful_unlink(path, *, dir_fd=None):
        check(path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{path}")
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "replace", careful_replace)
    monkeypatch.setattr(os, "unlink", careful_unlink)
    monkeypatch.setattr(folders, "_RETRY_PAUSES", (0,))
    return refused


@needs_linux
def test_a_run_is_updated_and_retrained_while_it_is_being_searched(small, tmp_path, windows):
    footage, out = shutil.copytree(small / "footage", tmp_path / "footage"), tmp_path / "out"

    def run(**options):
        return soundsight.run(footage, out, recipe=small / "recipe.toml", allow_drop=True, **options)

    first = run()
    recordings, hits = [first.store.open(video) for video in first.store.videos], first.index.search(sound=SOUND)
    shards = list(out.glob("index/shards/*"))
    assert shards and not windows
    first.store.videos[0].path.unlink()
    fingerprint = run(retrain=True, seed=1).model.card.fingerprint
    assert soundsight.open_index(out).model.card.fingerprint == fingerprint != first.model.card.fingerprint
    assert first.index.search(sound=SOUND) == hits
    assert {path.name for path in out.glob("*/*/")} == {"recordings", "model", "shards"}
    assert recordings[0].path.name in windows

    del first, recordings, hits
    run(seed=1)
    assert len(list(out.glob("store/recordings/*"))) == 3 and not any(map(Path.exists, shards))


@needs_linux
def test_footage_is_indexed_and_matched_with_no_temporary_file_left_in_use(small, tmp_path, windows):
    soundsight.index(small / "footage", small / "model", tmp_path / "index")
    soundsight.match(small / "footage", small / "model")
    assert not windows
    assert hits_of(tmp_path / "index") == [(name, at, score.expected) for name, at, score in hits_of(small / "index")]


@needs_linux
@pytest.mark.parametrize("name", [saved.WEIGHTS, saved.HEADER, "README.md"])
def test_a_file_that_another_program_holds_is_named_and_costs_no_model(small, tmp_path, windows, name):
    out = shutil.copytree(small / "model", tmp_path / "model")

    def retrain():
        return soundsight.train(small / "store", out, recipe=small / "recipe.toml", steps=1, retrain=True)

    with (out / name).open("rb"), pytest.raises(SoundsightError, match=f"{name} is open in another.*Close that"):
        retrain()
    assert soundsight.load(out).card.training.steps == (3 if name == saved.WEIGHTS else 1)
    assert retrain().card.training.steps == 1
    # TensorBoard names its file for the time, which follows the first dots.
    now, before = (sorted(path.name[:19] for path in files_of(folder)) for folder in (out, small / "model"))
    assert now == before


def test_a_reader_that_lets_go_is_waited_for(tmp_path, monkeypatch):
    replace, attempts = os.replace, itertools.count()

    def busy_at_first(source, target):
        if next(attempts) < 2:
            raise refusal(target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", busy_at_first)
    with folders.atomic(tmp_path / "file") as partial:
        partial.write_text("new")
    assert (tmp_path / "file").read_text() == "new"


@pytest.mark.parametrize("how", ["saved", "copied"])
def test_a_kill_at_any_write_leaves_the_old_model_or_the_new(small, untrained_model, tmp_path, how):
    """And so does a second kill, in the save after."""
    out, old = shutil.copytree(small / "model", tmp_path / "model"), soundsight.load(small / "model")
    numbers, seen = itertools.count(), []

    def put(model, folder):
        if how == "saved":
            saved.save_model(folder, model.card, model.weights)
        else:
            saved.copy_model(model.folder, folder)

    def is_new(folder):
        return [old.card, untrained_model.card].index(soundsight.load(folder).card)

    def keep(_):
        seen.append(shutil.copytree(out, tmp_path / str(next(numbers))))

    with before_each_write(keep):
        put(untrained_model, out)
    states = [is_new(folder) for folder in seen]
    assert states == sorted(states) and 2 < sum(states) < len(states) - 2
    waiting = seen[states.index(1)]
    with before_each_write(lambda _: is_new(waiting)):
        put(old, waiting)
    assert files_of(waiting) == files_of(small / "model")


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["soundsight", "serve", r"C:\out\index", "-k", 3], r"soundsight serve C:\out\index -k 3"),
        (["search", "a person", r"D:\Ann's (2)\a&b,c.mp4"], r'''search "a person" "D:\Ann's (2)\a&b,c.mp4"'''),
        (
            ["locate", "Ann's $5 `.mp4", "\u201cAnn\u2019s\u201d"],
            "locate 'Ann''s $5 `.mp4' '\u201cAnn\u2019\u2019s\u201d'",
        ),
        ([r"C:\Program Files\python.exe", "-m", "soundsight"], r'& "C:\Program Files\python.exe" -m soundsight'),
    ],
)
def test_commands_are_quoted_for_powershell(words, line, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        formatted = format_command(words)
    assert formatted == line


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 41943040000 bytes."),
        RuntimeError("bad allocation"),
        OSError("Die Auslagerungsdatei ist zu klein. (os error 1455)"),
    ],
)
def test_its_failed_allocations_are_recognised(error):
    assert is_out_of_memory(error)
