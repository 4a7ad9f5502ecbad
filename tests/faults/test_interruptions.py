"""Kills, Ctrl-C and full disks, at each point where a command writes."""

import errno
import itertools
import os
import shutil
import sqlite3
from contextlib import suppress

import pytest
from faults.harm import before_each_write, files_of, hits_of

import soundsight
from soundsight import SoundsightError
from soundsight.app.strikes import write_episodes
from soundsight.training import loop

pytestmark = pytest.mark.usefixtures("hasty")


def contents(store):
    return [(video, store.open(video).path.read_bytes()) for video in store.videos]


def do(command, small, out):
    """Runs a command, and gives what it must come to however it was broken off."""
    footage, recipe = small / "footage", small / "recipe.toml"
    if command == "prepare":
        result = contents(soundsight.prepare(footage, out, recipe=recipe))
    elif command == "train":
        result = soundsight.train(small / "store", out, recipe=recipe, steps=3).card.fingerprint
    elif command == "index":
        result = soundsight.index(footage, small / "model", out).videos, hits_of(out)
    else:
        run = soundsight.run(footage, out, recipe=recipe)
        result = contents(run.store), run.model.card.fingerprint, hits_of(out)
    return result, sorted(name.suffix for name in files_of(out))


def states_on_the_way(work, out):
    """The result of `work`, and each state in which a kill could leave `out`."""
    states = []

    def keep(_):
        if (state := files_of(out)) not in states[-1:]:
            states.append(state)

    with before_each_write(keep):
        return work(), states


def restore(state, out):
    shutil.rmtree(out)
    for name, data in state.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(data[: len(data) // 2] if name.name.startswith(".partial-") else data)


@pytest.mark.parametrize(("command", "stride"), [("prepare", 1), ("train", 1), ("index", 1), ("run", 11)])
def test_a_kill_at_any_write_is_carried_on_from(small, tmp_path, command, stride):
    expected, states = states_on_the_way(lambda: do(command, small, tmp_path), tmp_path)
    assert len(states) > 10
    for state in states[::-stride]:
        restore(state, tmp_path)
        with suppress(SoundsightError):  # whatever opens is whole
            {"prepare": lambda out: contents(soundsight.Store(out)), "train": soundsight.load}.get(command, hits_of)(
                tmp_path
            )
        assert do(command, small, tmp_path) == expected, list(state)


@pytest.mark.parametrize("command", ["prepare", "train", "index"])
@pytest.mark.parametrize("fault", ["a full disk", "Ctrl-C"])
def test_a_fault_at_any_flush_is_carried_on_from(small, tmp_path, command, fault):
    flushes = []
    with before_each_write(flushes.append):
        expected = do(command, small, tmp_path / "whole")
    for last in range(flushes.count("fsync")):
        numbers = itertools.count()

        def fail(name, last=last, numbers=numbers):
            if name == "fsync" and (number := next(numbers)) >= last:
                if fault == "a full disk":  # and it stays full
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if number == last:
                    raise KeyboardInterrupt

        out = tmp_path / str(last)
        with before_each_write(fail), pytest.raises((SoundsightError, KeyboardInterrupt)) as ended:
            do(command, small, out)
        assert fault == "Ctrl-C" or ended.match(r"Cannot write .*No space left on device\..*repeat the command")
        assert not list(out.rglob(".partial-*"))
        assert do(command, small, out) == expected


def test_a_full_catalogue_is_not_called_damaged(tmp_path, monkeypatch):
    (footage := tmp_path / "footage").mkdir()
    for number in range(40):
        (footage / f"{number}.mp4").touch()
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 3")
        return database

    with monkeypatch.context() as patch, pytest.raises(SoundsightError, match=r"disk is full.*has room"):
        patch.setattr(sqlite3, "connect", cramped)
        soundsight.prepare(footage, tmp_path / "store")
    assert len(soundsight.prepare(footage, tmp_path / "store").videos) == 40


def test_a_journal_that_cannot_be_made_is_not_called_damage(small, tmp_path):
    store = shutil.copytree(small / "store", tmp_path / "store")
    footage = shutil.copytree(small / "footage", tmp_path / "moved")
    (store / "catalogue.sqlite-journal").symlink_to(tmp_path / "nowhere/journal")
    with pytest.raises(SoundsightError, match=r"unable to open.*has room"):
        soundsight.prepare(footage, store, recipe=small / "recipe.toml")


def test_a_full_disk_does_not_cost_the_model_that_was_to_be_replaced(small, tmp_path):
    out = shutil.copytree(small / "model", tmp_path / "model")

    def fail(name):
        if name == "fsync" and list(out.glob(".partial-*model.safetensors")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with before_each_write(fail), pytest.raises(SoundsightError, match="No space"):
        soundsight.train(small / "store", out, recipe=small / "recipe.toml", steps=1, retrain=True)
    assert soundsight.load(out).card.training.steps == 3


def test_spare_heads_repeat_and_resume_without_redoing_a_step(small, varied_store, fold_heads, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 1e9)
    steps, step = [], loop.Loop._step

    def counted(self, batches):
        steps.append(self)
        if len(steps) == 4 + 3:  # the second set of spare heads
            raise KeyboardInterrupt
        return step(self, batches)

    def train(out):
        return soundsight.train(varied_store, tmp_path / out, recipe=small / "recipe.toml", steps=4).card

    whole = train("whole")
    monkeypatch.setattr(loop.Loop, "_step", counted)
    with pytest.raises(KeyboardInterrupt):
        train("broken")
    resumed = train("broken")
    assert (resumed.fingerprint, resumed.folds, len(whole.folds)) == (whole.fingerprint, whole.folds, 3)
    assert len(steps) == 7 + 3 * 2


@pytest.mark.parametrize(
    "recipe",
    [
        'extends = "contact"\narchitecture.inputs.picture_size = 32\nsampler.run = 2',
        'extends = "paper-small"\narchitecture.width = 1',
    ],
    ids=["contact", "paper"],
)
def test_other_recipes_resume_to_the_same_weights(tmp_path, recipe):
    (path := tmp_path / "recipe.toml").write_text(recipe)
    write_episodes(tmp_path / "footage", 3, seconds=3)
    store, out = soundsight.prepare(tmp_path / "footage", tmp_path / "store", recipe=path), tmp_path / "model"

    def train():
        card = soundsight.train(store, out, recipe=path, steps=3, batch_size=4).card
        return card.training.steps, card.fingerprint

    expected, states = states_on_the_way(train, out)
    assert expected[0] == 3
    for state in states[:: len(states) // 5]:
        restore(state, out)
        assert train() == expected


def test_an_index_is_whole_at_each_point_of_a_rebuild(small, untrained_model, tmp_path):
    out = shutil.copytree(small / "index", tmp_path / "index")

    def rebuild():
        soundsight.index(small / "store", untrained_model, out, replace=True)
        return hits_of(out), sorted(name.suffix for name in files_of(out))

    old, ((new, files), states), is_new = hits_of(out), states_on_the_way(rebuild, out), []
    for number, state in enumerate(states):
        restore(state, out)
        hits = [(name, start, score.expected) for name, start, score in hits_of(out)]
        assert (hits == old) != (hits == new), list(state)
        is_new.append(hits == new)
        if is_new[-1] or number % 4 == 0:
            hits, left = rebuild()
            assert ([(name, start, score.expected) for name, start, score in hits], left) == (new, files)
    assert is_new == sorted(is_new) and 5 < sum(is_new) < len(states) - 5
