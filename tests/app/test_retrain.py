"""Repeating `run`, with or without --retrain, never costs a model that has learned or a searchable index."""

import shutil
from importlib import import_module

import pytest
from data.helpers import write_video

import soundsight
from soundsight import SoundsightError, folders
from soundsight.app import disk_budget
from soundsight.models.card import HeldOut
from soundsight.models.saved import FORMAT_VERSION, read_card
from soundsight.search import embedding, shards
from soundsight.training import job
from soundsight.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("shared_worker")

HELD_OUT = HeldOut(auc=0.9, margin=0.05, accuracy=0.8, moments=99, stretches=20)
LEARNED = {"verdict": "learned", "held_out": HELD_OUT}


def with_record(card, **fields):
    return card.model_copy(update={"training": card.training.model_copy(update=fields)})


def rewrite(model, **fields):
    card = with_record(read_card(model), **fields)
    folders.write_header(model, "model", FORMAT_VERSION, card.model_dump(mode="json"))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Footage, and a run whose model has not learned."""
    folder = tmp_path_factory.mktemp("retrain")
    for number, name in enumerate("abc", 1):
        write_video(folder / f"footage/{name}.mp4", 1, 0.2 * number)
    soundsight.run(folder / "footage", folder / "out", recipe="scratch", minutes=0.001, workers=1)
    return folder


@pytest.fixture
def run(first, tmp_path, monkeypatch):
    """Repeats that run on a copy, without the report."""
    monkeypatch.setattr(import_module("soundsight.app.run"), "write_report", lambda *_, **__: None)
    shutil.copytree(first, tmp_path, dirs_exist_ok=True)
    usual = {"recipe": "scratch", "minutes": 0.001, "workers": 1}
    return lambda **options: soundsight.run(tmp_path / "footage", tmp_path / "out", **usual | options)


def test_a_learned_model_outlives_a_failed_retraining_and_other_minutes(run, tmp_path, capsys):
    rewrite(model := tmp_path / "out/model", **LEARNED)
    card, shard_files = read_card(model), list(tmp_path.glob("out/index/shards/*"))
    assert run(retrain=True, seed=1).model.card == card
    assert f"the old one in {model} is kept" in capsys.readouterr().err
    assert run(minutes=3).model.card == card
    assert "Add --retrain" in capsys.readouterr().err
    assert (list(tmp_path.glob("out/index/shards/*")), (model / job.WORK).exists()) == (shard_files, False)


@pytest.mark.parametrize(
    ("record", "general", "sound_model", "is_replaced"),
    [
        (LEARNED, False, None, True),
        ({}, False, "whisper", False),
        ({}, True, None, False),
        (LEARNED | {"learned_share": 0}, True, None, False),
        (LEARNED | {"held_out": None}, False, None, False),
        ({}, True, "yamnet.h5", True),
    ],
    ids=["learned", "other trunks", "general", "general alone", "inherited", "general from a new sound model"],
)
def test_what_may_replace_a_learned_model(first, tmp_path, monkeypatch, record, general, sound_model, is_replaced):
    card = read_card(model := shutil.copytree(first / "out/model", tmp_path / "model"))
    settings = card.training.settings
    settings = settings | {"request": settings["request"] | {"sound_model": sound_model}}
    new = with_record(card, settings=settings, **record)
    monkeypatch.setattr(type(card.architecture), "has_general_part", general)
    assert job.may_replace(model, new)
    rewrite(model, **LEARNED)
    assert job.may_replace(model, new) == is_replaced


def test_a_stopped_rebuild_leaves_the_old_index_and_is_carried_on(run, tmp_path, monkeypatch):
    out, embedded, add = tmp_path / "out", [], embedding.Embedder.add
    old = soundsight.open_index(out)

    def stop_at_c(self, video, *rest):
        embedded.append(video.name)
        if embedded == ["a.mp4", "b.mp4", "c.mp4"]:
            raise KeyboardInterrupt
        add(self, video, *rest)

    monkeypatch.setattr(embedding.Embedder, "add", stop_at_c)
    with pytest.raises(KeyboardInterrupt):
        run(retrain=True, seed=1)
    assert soundsight.open_index(out).search_moment("c.mp4", 0.5) == old.search_moment("c.mp4", 0.5)
    assert not old.is_stale
    monkeypatch.setattr(Trainer, "run", lambda _: pytest.fail("It trained again."))
    index = run(retrain=True, seed=1).index
    assert (embedded[3:], len(index.videos), old.is_stale) == (["c.mp4"], 3, True)
    assert soundsight.open_index(out).model.card == read_card(out / "model") != old.model.card
    assert {path.name for path in out.glob("index/*/")} == {"model", shards.SHARDS}


def test_a_rebuild_does_not_lose_an_unplugged_drive(first, untrained_model, tmp_path):
    footage, out = tmp_path / "footage", tmp_path / "index"
    shutil.copytree(first / "footage", footage / "usb")
    write_video(footage / "d.mp4", 1)
    soundsight.index(footage, first / "out/model", out, workers=1)
    shutil.rmtree(footage / "usb")
    (footage / "usb").mkdir()
    with pytest.raises(SoundsightError, match="lose 3 of its 4 files"):
        soundsight.index(footage, untrained_model, out, workers=1, replace=True)
    assert len(soundsight.open_index(out).videos) == 4
    assert len(soundsight.index(footage, untrained_model, out, replace=True, allow_drop=True).videos) == 1


def test_a_kept_model_needs_neither_training_nor_the_recipes_trunks(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "run", lambda _: pytest.fail("It trained again."))
    monkeypatch.setattr(disk_budget, "estimate_footprint", lambda _: pytest.fail("It built the recipe's network."))
    assert run().model.card.training.verdict != "learned"
    rewrite(tmp_path / "out/model", **LEARNED)
    write_video(tmp_path / "footage/d.mp4", 1)
    assert len(run().index.videos) == 4


def test_a_model_that_has_not_learned_is_kept_until_the_footage_has_grown(run, tmp_path, monkeypatch, capsys):
    embedded, add, card = [], embedding.Embedder.add, read_card(tmp_path / "out/model")
    monkeypatch.setattr(embedding.Embedder, "add", lambda *given: embedded.append(given[1].name) or add(*given))
    (tmp_path / "footage/a.mp4").rename(tmp_path / "footage/z.mp4")
    write_video(tmp_path / "footage/d.mp4", 1)
    assert (run().model.card, embedded) == (card, ["d.mp4"])
    assert "kept until the footage has grown by over half; --retrain" in capsys.readouterr().err
    write_video(tmp_path / "footage/e.mp4", 1, 0.7)
    assert run().model.card.training.footage_seconds == pytest.approx(5, abs=0.2)
    assert "grown by over half since" in capsys.readouterr().err


def test_unfinished_training_resumes_with_other_minutes(first, tmp_path):
    videos = soundsight.Store(first / "out").videos
    for minutes in (5, 1, 20):
        request = job.Request(recipe="scratch", recipe_digest="", minutes=minutes)
        assert job.begin_or_resume(tmp_path, request, videos, retrain=False) == (videos, 5)
        assert (tmp_path / job.WORK / job.CHECKPOINT).exists() == (minutes != 5)
        (tmp_path / job.WORK / job.CHECKPOINT).touch()
