import itertools
import shutil

import numpy as np
import pytest
import torch

import soundsight
from soundsight import SoundsightError
from soundsight.app import scenes
from soundsight.app.demo import pointing
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.media import VideoWriter
from soundsight.metrics import PairScores
from soundsight.training import cache, folds, loop
from soundsight.training.cache import ROW, CachedFeatures
from soundsight.training.losses import InfoNCE


def train(store, out, **options):
    return soundsight.train(store, out, **{"recipe": "scratch", "steps": 24, "batch_size": 16} | options)


@pytest.fixture(scope="module")
def store(store_of_scenes):
    return store_of_scenes(20)


def interrupt(monkeypatch, owner, method, after):
    calls, real = itertools.count(), getattr(owner, method)

    def interrupted(*arguments):
        if next(calls) == after:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, method, interrupted)


def test_the_best_checkpoint_is_the_one_saved(scene_model):
    record = scene_model.card.training
    best = max(record.history, key=lambda point: point.separation)
    assert (record.verdict, record.split, record.best_step) == ("learned", "video", best.step)
    assert record.p_value < 0.001
    files = sorted(path.name for path in scene_model.folder.glob("[!.]*") if "tfevents" not in path.name)
    assert files == ["README.md", "curves.csv", "model.json", "model.safetensors"]


def test_the_footage_that_chose_a_checkpoint_does_not_judge_it(store, tmp_path, monkeypatch):
    separations = itertools.count(0, -1)  # as if the first weights had been the luckiest
    monkeypatch.setattr(PairScores, "separation", property(lambda _: next(separations)))
    short, long = (train(store, tmp_path / str(steps), steps=steps).card for steps in (1, 12))
    assert (long.training.best_step, long.fingerprint, long.calibration) == (0, short.fingerprint, short.calibration)
    first, *_, last = long.training.history
    assert long.training.held_out.auc == last.auc != first.auc


def test_a_seed_repeats_a_run_and_another_does_not(store, tmp_path, capsys):
    before = torch.get_rng_state()
    first, again, other = (train(store, tmp_path / str(n), seed=seed).card for n, seed in enumerate([1, 1, 2]))
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert torch.equal(before, torch.get_rng_state())
    assert "(chance .500)" in capsys.readouterr().err


@pytest.mark.parametrize(("owner", "method", "after"), [(loop.Loop, "_step", 13), (cache.Extraction, "advance", 3)])
def test_a_resumed_run_ends_as_an_unbroken_one(store, tmp_path, monkeypatch, capsys, owner, method, after):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(cache, "_SECONDS_BETWEEN_COMMITS", 0)
    whole = train(store, tmp_path / "whole").card
    interrupt(monkeypatch, owner, method, after)
    with pytest.raises(KeyboardInterrupt):
        train(store, tmp_path / "broken")
    capsys.readouterr()
    assert train(store, tmp_path / "broken").card.fingerprint == whole.fingerprint
    assert "Resuming" in capsys.readouterr().err


def test_other_settings_do_not_throw_away_unfinished_training(store, tmp_path, monkeypatch):
    interrupt(monkeypatch, loop.Loop, "_step", 3)
    with pytest.raises(KeyboardInterrupt):
        train(store, tmp_path)
    with pytest.raises(SoundsightError, match=r"unfinished training with seed=0.*--retrain"):
        train(store, tmp_path, seed=1)


def test_a_trained_model_is_found_done_or_kept_safe(scene_model, scene_store, tmp_path, capsys):
    folder = shutil.copytree(scene_model.folder, tmp_path / "model")
    request = scene_model.card.training.settings["request"]
    same = {"steps": request["steps"], "batch_size": request["batch_size"]}
    assert train(scene_store, folder, **same).card == scene_model.card
    assert "already trained" in capsys.readouterr().err
    with pytest.raises(SoundsightError, match="--retrain"):
        train(scene_store, folder)
    assert soundsight.load(folder).card == scene_model.card
    assert train(scene_store, folder, retrain=True).card.training.steps == 24


def test_the_clock_ends_training_and_extraction(scene_store, tmp_path, monkeypatch, capsys):
    ticks = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: float(next(ticks)))  # a slow machine: each look costs a second
    record = train(scene_store, tmp_path, steps=None, minutes=1).card.training
    assert 0 < record.steps < 30
    assert record.history[0].seconds < 40
    assert record.seconds < 66
    assert "spread over all of it" in capsys.readouterr().err


def test_sound_that_belongs_to_no_picture_teaches_nothing(tmp_path, capsys):
    (tmp_path / "footage").mkdir()
    rng = np.random.default_rng(0)
    for number in range(60):
        scenes.Scene(rng).write(
            tmp_path / "footage" / f"{number}.mp4", scenes.voice(scenes.KINDS[rng.integers(6)], rng)
        )
    store = soundsight.prepare(tmp_path / "footage", tmp_path / "store", recipe="scratch")
    assert train(store, tmp_path / "model", steps=120).card.training.verdict == "nothing learned"
    assert "Nothing was learned" in capsys.readouterr().err


def test_copies_of_a_video_count_once(store, tmp_path, capsys):
    for name in ("footage/first", "footage/backup"):
        shutil.copytree(store.root, tmp_path / name)
    doubled = soundsight.prepare(tmp_path / "footage", tmp_path / "store", recipe="scratch")
    record = train(doubled, tmp_path / "model", steps=1).card.training
    assert record.trained_seconds + record.held_out_seconds == pytest.approx(60, abs=1)
    assert "copies of others: 20 videos" in capsys.readouterr().err


def test_a_few_long_unrelated_videos_are_not_told_apart_by_luck(tmp_path):
    (tmp_path / "footage").mkdir()
    rng = np.random.default_rng(0)
    for number in range(8):
        with VideoWriter(tmp_path / "footage" / f"{number}.mp4", scenes.SIZE, 1, scenes.SAMPLE_RATE) as video:
            video.add_sound(scenes.voice(scenes.KINDS[number % 6], rng, 40))
            still = scenes.Scene(rng).picture(0)
            for time in range(40):
                video.add_frame(time, still)
    store = soundsight.prepare(tmp_path / "footage", tmp_path / "store", recipe="scratch")
    verdicts = {train(store, tmp_path / str(seed), steps=12, seed=seed).card.training.verdict for seed in range(4)}
    assert verdicts == {"too little time"}


def test_spare_heads_serve_the_training_videos_and_never_saw_them(scene_model, scene_store):
    split = split_footage(videos_to_train_on(scene_store))
    trained = [split.videos[segment.video] for segment in split.train]
    siblings = {scene_model.model_without(video, scene_store.open(video)) for video in trained}
    assert len(siblings - {None, scene_model}) == 3
    rng = np.random.default_rng(0)
    assert all(pointing(sibling, 10, rng)[0] > 0.7 for sibling in siblings)

    rows = np.array([(segment.file, 0, 0, 0) for segment in split.train], ROW)
    known = [scene_model.trained_on.fold_of(video, scene_store.open(video)) for video in trained]
    for fold in range(3):
        used = folds.without_fold(CachedFeatures(rows, None, None), split, fold).usable
        assert len(used) > len(trained) / 2
        assert all(known[row] != fold for row in used)


def test_the_share_of_true_pairs_at_each_score_is_kept(scene_model):
    bins = scene_model.card.training.held_out.reliability
    assert sum(one.share for one in bins) == pytest.approx(1)
    assert sum(one.share * one.observed for one in bins) == pytest.approx(0.5)
    assert bins[0].observed < 0.2 < 0.7 < bins[-1].observed


def test_a_model_adapts_to_footage_where_the_sounds_have_changed_hands(scene_model, tmp_path):
    rng, swap = np.random.default_rng(0), dict(zip(scenes.KINDS, np.roll(scenes.KINDS, 1), strict=True))
    (tmp_path / "footage").mkdir()
    for number in range(80):
        scene = scenes.Scene(rng, 1)
        scene.write(tmp_path / "footage" / f"{number}.mp4", scenes.voice(swap[scene.things[0].kind], rng))
    store = soundsight.prepare(tmp_path / "footage", tmp_path / "store")
    adapted = soundsight.train(store, tmp_path / "model", from_model=scene_model.folder, steps=60)
    assert adapted.architecture == scene_model.architecture
    assert adapted.card.training.history[0].auc < 0.65 < 0.8 < adapted.card.training.held_out.auc
    with pytest.raises(SoundsightError, match="another kind of network"):
        soundsight.train(store, tmp_path / "other", from_model=scene_model, recipe="pretrained")
    with pytest.raises(SoundsightError, match="another folder"):
        soundsight.train(store, adapted.folder, from_model=adapted, retrain=True)


def test_adapting_starts_from_what_the_model_knows(scene_model, scene_store, tmp_path):
    record = soundsight.train(scene_store, tmp_path, from_model=scene_model, steps=2).card.training
    assert record.history[0].auc == pytest.approx(scene_model.card.training.held_out.auc, abs=0.05)


def test_adapting_to_a_scrap_of_footage_does_not_disable_a_model(scene_model, store, tmp_path, capsys):
    adapted = soundsight.train(store, tmp_path, from_model=scene_model, steps=2)
    assert (adapted.card.training.verdict, adapted.card.calibration) == ("learned", scene_model.card.calibration)
    said = capsys.readouterr().err + (tmp_path / "README.md").read_text()
    assert "too little held-out footage to tell" in said
    assert "has learned" not in said
    assert pointing(adapted, 10, np.random.default_rng(0))[0] > 0.8


def test_too_little_footage_is_said(untrained_model):
    assert "too little footage" in untrained_model.card.training.summary()


def test_one_long_video_is_enough(tmp_path):
    rng = np.random.default_rng(0)
    with VideoWriter(tmp_path / "long.mp4", scenes.SIZE, 2, scenes.SAMPLE_RATE) as video:
        for start in range(0, 400, 2):
            scene = scenes.Scene(rng, 1)
            video.add_sound(scenes.voice(scene.things[0].kind, rng, 2))
            for time in (0, 0.5, 1, 1.5):
                video.add_frame(start + time, scene.picture(time))
    store = soundsight.prepare(tmp_path / "long.mp4", tmp_path / "store", recipe="scratch")
    record = train(store, tmp_path / "model", steps=80, batch_size=32).card.training
    assert (record.split, record.verdict) == ("time", "learned")


def test_remembering_the_scenes_of_one_video_is_not_learning(tmp_path):
    rng = np.random.default_rng(0)
    # Each of the six held-out blocks holds the end of one scene and the start of the next.
    lengths = np.diff([0, 62, 128, 195, 262, 328, 395, 400])
    stills = [np.full((48, 64, 3), colour, np.uint8) for colour in [*(kind.colour for kind in scenes.KINDS), 0]]
    frames = np.repeat(stills, lengths, axis=0)
    sound = np.concatenate([scenes.voice(scenes.KINDS[n % 6], rng, length) for n, length in enumerate(lengths)])
    clip = soundsight.read(frames, sound, fps=1, sample_rate=scenes.SAMPLE_RATE)
    store = soundsight.prepare([clip], tmp_path / "store", recipe="scratch")
    record = train(store, tmp_path / "model", steps=50).card.training
    assert record.held_out.auc > 0.7
    assert (record.split, record.verdict) == ("time", "nothing learned")


def test_a_loss_that_is_not_finite_does_not_spoil_the_model(store, tmp_path, monkeypatch, capsys):
    real = InfoNCE.__call__
    monkeypatch.setattr(InfoNCE, "__call__", lambda *given: real(*given) * (torch.nan if given[-1] > 0.5 else 1))
    model = train(store, tmp_path)
    assert model.card.training.steps == 12
    assert np.isfinite(model.embed_sounds([np.arange(99.0)])).all()
    assert "not finite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 1}, "Give one of them"),
        ({"steps": 0}, "--steps is 0"),
        ({"batch_size": 1}, "--batch-size is 1"),
        ({"recipe": "fast"}, "no recipe fast"),
        ({"network": "ave"}, "Leave --network out"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_written(store, tmp_path, options, message):
    with pytest.raises(SoundsightError, match=message):
        train(store, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_nothing_is_written_into_footage_or_over_other_files(store, tmp_path):
    with pytest.raises(SoundsightError, match="inside the footage"):
        train(store, store.root / "model")
    (tmp_path / "model.json").write_text("mine")
    with pytest.raises(SoundsightError, match="did not make"):
        train(store, tmp_path)
    assert (tmp_path / "model.json").read_text() == "mine"
