import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import soundsight
from soundsight import Match, SoundsightError
from soundsight.analysis import match as matching
from soundsight.app.scenes import KINDS, SAMPLE_RATE, SIZE, Scene, voice
from soundsight.cli.commands import app
from soundsight.media import VideoWriter, write_wav
from soundsight.models.card import Calibration

LONG = 20  # seconds: more than a batch
DUBBED, HUSHED, SILENT = range(4, 7), range(10, 12), range(14, 16)
UNSCORED = {"=cmd.mp4": "silent", "mute.mp4": "no sound track", "radio.wav": "sound only"}


def write_video(path, picture, sound, seconds=3):
    with VideoWriter(path, SIZE, 2, SAMPLE_RATE, with_sound=sound is not None) as video:
        if sound is not None:
            video.add_sound(sound)
        for time in np.arange(seconds * 2) / 2:
            video.add_frame(time, picture(time))


def absent_from(scene):
    return next(kind for kind in KINDS if kind not in [thing.kind for thing in scene.things])


def samples(seconds):
    return slice(seconds.start * SAMPLE_RATE, seconds.stop * SAMPLE_RATE)


def printed(*words):
    return CliRunner().invoke(app, ["match", *map(str, words)], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("to-match"), np.random.default_rng(5)
    for number in range(8):
        scene = Scene(rng)
        write_video(folder / f"true-{number}.mp4", scene.picture, voice(scene.things[0].kind, rng))
        write_video(folder / f"dubbed-{number}.mp4", scene.picture, voice(absent_from(scene), rng))
    write_video(folder / "hiss.mp4", scene.picture, rng.normal(0, 0.1, 3 * SAMPLE_RATE).astype(np.float32))
    sound = voice(scene.things[0].kind, rng, LONG)
    sound[samples(DUBBED)] = voice(absent_from(scene), rng, len(DUBBED))
    sound[samples(HUSHED)] *= 1e-3
    sound[samples(SILENT)] = 0
    write_video(folder / "photograph.mp4", lambda time: scene.picture(0), sound, LONG)
    write_video(folder / "=cmd.mp4", scene.picture, np.zeros(3 * SAMPLE_RATE, np.float32))
    write_video(folder / "mute.mp4", scene.picture, None)
    write_wav(folder / "radio.wav", voice(KINDS[0], rng), SAMPLE_RATE)
    (folder / "empty.mp4").touch()
    return folder


@pytest.fixture(scope="module")
def store(footage, tmp_path_factory):
    return soundsight.prepare(footage, tmp_path_factory.mktemp("to-match-store"), recipe="scratch", workers=1)


@pytest.fixture(scope="module")
def matches(footage, scene_model):
    return {found.video.name: found for found in soundsight.match(footage, scene_model, workers=1)}


def test_dubbed_videos_rank_first(matches):
    ranked = [name for name in matches if name.startswith(("true", "dubbed"))]
    assert sum(name.startswith("dubbed") for name in ranked[:8]) >= 6
    assert {matches[name].basis for name in ranked} == {"unseen"}


def test_dubs_are_a_mismatch_and_true_videos_are_not(matches):
    true, dubbed = ([matches[f"{kind}-{number}.mp4"].verdict for number in range(8)] for kind in ("true", "dubbed"))
    assert true.count("match") >= 7 and "mismatch" not in true
    assert dubbed.count("mismatch") >= 6


def test_an_unfamiliar_sound_is_unsure_though_it_scores_like_a_dub(matches):
    hiss = matches["hiss.mp4"]
    assert hiss.score < 0.5 < hiss.expected and hiss.elsewhere < hiss.expected
    assert hiss.verdict == "unsure"


def test_a_dub_with_nothing_to_compare_it_with_is_unsure(footage, scene_model, matches):
    dub = next(found for found in matches.values() if found.verdict == "mismatch")
    (alone,) = soundsight.match(dub.video.path, scene_model, workers=1)
    assert (alone.score, alone.verdict) == (pytest.approx(dub.score), "unsure")


@pytest.mark.parametrize(
    ("scores", "changes", "verdict"),
    [
        ([0.1] * 4, {}, "mismatch"),
        ([0.1] * 4, {"basis": "optimistic"}, "mismatch"),
        ([0.1] * 4, {"is_reliable": False}, "unsure"),
        ([0.1] * 4, {"elsewhere": 0.3}, "unsure"),
        ([0.1] * 4, {"expected": 0.95}, "unsure"),
        ([0.2] * 4, {"elsewhere": 0.55}, "mismatch"),
        ([0.2] * 4, {"elsewhere": 0.55, "basis": "other heads"}, "unsure"),
        ([0.1, np.nan, np.nan], {}, "unsure"),
        ([0.01] * 7 + [0.6] * 3, {}, "unsure"),
        ([0.02] * 4, {"elsewhere": 0}, "unsure"),
        ([0.02] * 4, {"elsewhere": 0, "is_named": True}, "mismatch"),
        ([0.3] * 4, {"elsewhere": 0, "is_named": True}, "unsure"),
        ([0.8] * 4, {"elsewhere": 1}, "match"),
        ([0.8] * 4, {"basis": "optimistic"}, "unsure"),
        ([0.8] * 4, {"is_reliable": False}, "unsure"),
        ([0.8] * 4, {"expected": 0.9}, "unsure"),
        ([0.8], {}, "unsure"),
    ],
)
def test_a_verdict_needs_evidence(matches, scores, changes, verdict):
    found = Match(matches["hiss.mp4"].video, "unseen", np.array(scores), is_reliable=True, elsewhere=0.9)
    assert replace(found, **changes).verdict == verdict


def test_a_sampled_cohort_does_not_depend_on_the_order_of_the_videos(store, scene_model, monkeypatch):
    monkeypatch.setattr(matching, "_COHORT_VIDEOS", 3)
    videos, results = [video for video in store.videos if video.name.startswith("dubbed")], []
    for order in (videos, videos[::-1]):
        matcher = matching.Matcher(scene_model)
        for video in order:
            matcher.add(video, store.open(video), lambda share: None)
        results.append({found.video.name: found.elsewhere for found in matcher.matches()})
    assert results[0] == pytest.approx(results[1], abs=1e-4)
    assert min(results[0].values()) > 0


def test_locate_uses_the_heads_that_match_does(scene_store, scene_model):
    video = next(
        one for one in scene_store.videos if scene_model.model_without(one, scene_store.open(one)) != scene_model
    )
    model = soundsight.load(scene_model.folder)
    model.card = model.card.model_copy(update={"folds": (Calibration(scale=1e-9, bias=-2),) * len(model.card.folds)})
    (found,) = soundsight.match(video.path, model, workers=1)
    assert (found.basis, found.score) == ("other heads", pytest.approx(0.119, abs=1e-3))
    located = [soundsight.locate(video.path, model, at=1), *(one for _, one in soundsight.locate(video.path, model))]
    assert [one.score for one in located] == pytest.approx([found.score] * len(located))


def test_locate_does_not_find_the_source_of_a_mismatch(matches, scene_model):
    mismatches = [found for found in matches.values() if found.verdict == "mismatch"][:3]
    trails = [soundsight.locate(found.video.path, scene_model) for found in mismatches]
    assert max(np.mean([found.present for _, found in trail]) for trail in trails) < 0.5


def test_a_dubbed_stretch_shows_in_its_seconds_and_does_not_decide_the_video(matches):
    found = matches["photograph.mp4"]
    own = np.delete(found.scores, [*DUBBED, *HUSHED, *SILENT])
    assert found.scores[DUBBED].mean() < own.mean() - 0.2
    assert own.min() <= found.score <= own.max()
    assert [second[:2] for second in found.seconds] == [(number, number + 1) for number in range(LONG)]


def test_quiet_seconds_have_no_score(matches):
    assert [second.start for second in matches["photograph.mp4"].seconds if second.score is None] == [*HUSHED, *SILENT]


def test_stillness_tells_a_photograph_from_motion(matches):
    assert matches["photograph.mp4"].stillness == 1
    assert {matches[f"true-{number}.mp4"].stillness for number in range(8)} == {0}


def test_files_without_a_score_come_last_with_the_reason(matches):
    last = {name: found.reason for name, found in list(matches.items())[-4:]}
    assert last.pop("empty.mp4")
    assert last == UNSCORED
    assert {matches[name].verdict for name in UNSCORED} == {"unsure"}
    assert sum(found.score is None for found in matches.values()) == 4


def test_a_store_gives_the_scores_of_its_footage(store, scene_model, matches, capsys):
    stored = soundsight.match(store.folder, scene_model)
    assert [found.video.name for found in stored] == list(matches)
    assert [found.score for found in stored] == pytest.approx([found.score for found in matches.values()], abs=0.02)
    assert "Expect about" in capsys.readouterr().err


def test_training_videos_are_scored_by_the_other_heads(store, scene_model, matches, monkeypatch, capsys):
    sibling = soundsight.load(scene_model.folder)
    sibling.card = sibling.card.model_copy(update={"calibration": Calibration(scale=1e-9)})
    judges = {"true-0.mp4": sibling, "true-1.mp4": None}
    monkeypatch.setattr(scene_model, "model_without", lambda video, _: judges.get(video.name, scene_model))
    found = {found.video.name: found for found in soundsight.match(store, scene_model)}
    assert (found["true-0.mp4"].basis, found["true-0.mp4"].score) == ("other heads", pytest.approx(0.5))
    assert found["true-1.mp4"].basis == "optimistic"
    assert found["true-1.mp4"].score == pytest.approx(matches["true-1.mp4"].score, abs=0.02)
    assert "optimistic for 1 video " in capsys.readouterr().err


def test_a_model_knows_its_own_footage(scene_store, scene_model):
    assert sum(found.basis != "unseen" for found in soundsight.match(scene_store, scene_model)) > 60


def test_one_cut_file_and_a_model_that_has_not_learned(footage, untrained_model, tmp_path, capsys):
    shutil.copy(footage / "photograph.mp4", tmp_path)
    (tmp_path / "list.csv").write_text("video,start,end\nphotograph.mp4,2,2.4\n")
    (found,) = soundsight.match(tmp_path / "list.csv", untrained_model)
    assert [second[:2] for second in found.seconds] == [(2, pytest.approx(2.4))]
    assert (found.stillness, found.is_reliable) == (None, False)
    assert "not to be trusted" in capsys.readouterr().err


def test_every_format_holds_the_same_ranking(store, scene_model):
    words = (store.folder, "--model", scene_model.folder)
    videos = json.loads(printed(*words, "--json"))
    names = [video["name"] for video in videos]
    header, *lines = printed(*words).splitlines()
    assert [line[header.index("name") :].split()[0] for line in lines] == names

    verdicts = [video["verdict"] for video in videos]
    assert set(verdicts) == {"match", "mismatch", "unsure"}
    assert [line[header.index("verdict") :].split()[0] for line in lines] == verdicts

    rows = list(csv.DictReader(io.StringIO(printed(*words, "--csv"))))
    assert [row["name"] for row in rows] == [name.replace("=cmd", "'=cmd") for name in names]
    assert float(rows[0]["score"]) == videos[0]["score"]
    assert [row["verdict"] for row in rows] == verdicts

    seconds = list(csv.DictReader(io.StringIO(printed(*words, "--csv", "--seconds"))))
    assert len(seconds) == sum(len(video["seconds"]) or 1 for video in videos)
    assert printed(*words, "--seconds").count("quiet") == len(HUSHED) + len(SILENT)
    with pytest.raises(SoundsightError, match="Give one"):
        printed(*words, "--csv", "--json")
