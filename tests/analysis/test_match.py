import csv
import io
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import soundsight
from soundsight import SoundsightError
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
    assert found.stillness is None
    assert "not to be trusted" in capsys.readouterr().err


def test_every_format_holds_the_same_ranking(store, scene_model):
    words = (store.folder, "--model", scene_model.folder)
    videos = json.loads(printed(*words, "--json"))
    names = [video["name"] for video in videos]
    header, *lines = printed(*words).splitlines()
    assert [line[header.index("name") :].split()[0] for line in lines] == names

    rows = list(csv.DictReader(io.StringIO(printed(*words, "--csv"))))
    assert [row["name"] for row in rows] == [name.replace("=cmd", "'=cmd") for name in names]
    assert float(rows[0]["score"]) == videos[0]["score"]

    seconds = list(csv.DictReader(io.StringIO(printed(*words, "--csv", "--seconds"))))
    assert len(seconds) == sum(len(video["seconds"]) or 1 for video in videos)
    assert printed(*words, "--seconds").count("quiet") == len(HUSHED) + len(SILENT)
    with pytest.raises(SoundsightError, match="Give one"):
        printed(*words, "--csv", "--json")
