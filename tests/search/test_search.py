import json
import shutil

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

import soundsight
from soundsight import SoundsightError
from soundsight.app.scenes import KINDS, SAMPLE_RATE, voice
from soundsight.cli import search as commands

BALL, STAR, SQUARE = KINDS[:3]


def heard(kind):
    return {"sound": voice(kind, np.random.default_rng(99), 1), "sample_rate": SAMPLE_RATE}


@pytest.mark.parametrize("find", ["frames", "sounds"])
@pytest.mark.parametrize("given", ["sound", "image"])
def test_each_direction_finds_the_right_kind(solos, scene_of, given, find):
    right = []
    for kind in KINDS:
        query = heard(kind) if given == "sound" else {"image": scene_of(kind, np.random.default_rng(99)).picture(1)}
        right += [hit.video.name.startswith(kind.name) for hit in solos.search(**query, find=find, k=3)]
    assert len(right) == 18
    assert np.mean(right) > 0.75  # chance is 1 in 6


def test_scores_are_the_models_cosines_and_the_own_clip_stays_in(solos):
    path, model = solos.videos[0].path, solos.model
    own = solos.search(sound=path, at=1.5, find="sounds")[0]
    assert (own.video, own.time, own.score) == (path, 1.5, pytest.approx(1, abs=0.005))
    hits, query = solos.search(**heard(STAR), k=100), model.embed_sounds([heard(STAR)["sound"]], SAMPLE_RATE)[0]
    assert len({hit.video for hit in hits}) == 18
    frames = [soundsight.read(hit.video).frame_at(hit.time) for hit in hits]
    assert [hit.score for hit in hits] == pytest.approx(model.embed_images(frames) @ query, abs=0.06)


def test_within_one_modality_the_card_weighs_embedding_and_features(solos):
    index = soundsight.open_index(solos.folder)

    def scores(share):
        index.model.card = index.model.card.model_copy(update={"embedding_share": share})
        hits = index.search(**heard(STAR), find="sounds", k=100)
        return {(hit.video, hit.time): hit.score for hit in hits}

    features, mixed, embeddings = scores(0), scores(0.25), scores(1)
    shared = features.keys() & mixed.keys() & embeddings.keys()
    assert max(abs(features[key] - embeddings[key]) for key in shared) > 0.05
    for key in shared:
        assert mixed[key] == pytest.approx(0.25 * embeddings[key] + 0.75 * features[key], abs=1e-5)


def test_a_long_video_gives_each_event_once(oddments):
    hits = oddments.search(**heard(STAR), find="sounds", k=7)[:2]
    assert {hit.video.name for hit in hits} == {"long.mp4"}
    for (start, end), first in zip(sorted((hit.start, hit.end) for hit in hits), (3, 9), strict=True):
        assert first <= start <= end - 2 <= first + 1  # most of the three seconds, and nothing else


def test_one_sided_files_are_searchable_and_silence_is_not(oddments):
    assert oddments.search(**heard(KINDS[3]))[0].video.name == "[bold]mute\n.mp4"
    hits = oddments.search(**heard(KINDS[4]), find="sounds", k=100)
    assert (hits[0].video.name, hits[0].start, hits[0].end) == ("radio.wav", 0, pytest.approx(0.4))
    assert {hit.video.name for hit in hits} == {"radio.wav", "long.mp4"}
    assert not any(hit.start < 7.5 < hit.end for hit in hits)
    assert "3 read" in oddments.summary() and "1 skipped" in oddments.summary()


def test_a_query_by_sound_loads_only_the_sound_side(solos):
    index = soundsight.open_index(solos.folder)
    index.search(**heard(BALL))
    assert {"sound_encoder", "picture_encoder", "scorer"} & vars(index.model).keys() == {"sound_encoder"}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "one kind of query"),
        ({**heard(BALL), "image": np.zeros((8, 8, 3), np.uint8)}, "one kind of query"),
        ({"sound": np.zeros(99000, np.float32)}, "The sound is silent"),
        ({**heard(BALL), "at": 5}, "nothing at 5 s"),
        ({**heard(BALL), "k": 0}, "1 or more"),
        ({**heard(BALL), "find": "smells"}, "frames or sounds"),
    ],
)
def test_bad_queries_are_explained(solos, query, message):
    with pytest.raises(SoundsightError, match=message):
        solos.search(**query)


def test_without_a_shared_space_only_one_modality_is_searched(solos, monkeypatch):
    monkeypatch.setattr(type(solos.model.architecture), "shares_space", False)
    assert solos.search(**heard(BALL), find="sounds")
    with pytest.raises(SoundsightError, match="no common space"):
        solos.search(**heard(BALL))


def test_an_untrained_model_finds_sounds_by_sound_and_warns_across(solos, untrained_model, tmp_path, capsys):
    index = soundsight.index(solos.videos[0].path.parent, untrained_model, tmp_path, workers=1)
    capsys.readouterr()
    assert all(hit.video.name.startswith(STAR.name) for hit in index.search(**heard(STAR), find="sounds", k=3))
    assert not capsys.readouterr().err
    index.search(**heard(STAR))
    assert "too little footage" in capsys.readouterr().err


def test_an_index_opens_inside_a_run_and_refuses_another_model(solos, scene_model, untrained_model, tmp_path):
    shutil.copytree(solos.folder, tmp_path / "index")
    assert soundsight.open_index(tmp_path).search(**heard(BALL)) == solos.search(**heard(BALL))
    assert soundsight.open_index(tmp_path, scene_model.folder).model.card == scene_model.card
    with pytest.raises(SoundsightError, match="another model"):
        soundsight.open_index(tmp_path, untrained_model)


def test_the_commands_print_json_and_a_plain_table(oddments, tmp_path):
    app = typer.Typer()
    app.command()(commands.index)
    app.command()(commands.search)

    def run(*words):
        result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == 0
        return result

    footage, mute = oddments.videos[0].path.parent, oddments.videos[0].path
    shutil.copytree(oddments.folder, tmp_path / "index")
    result = run("index", footage, "--model", oddments.model.folder, "--out", tmp_path / "index", "--json")
    assert [file["status"] for file in json.loads(result.stdout)["files"]] == ["ok", "skipped", "ok", "ok"]
    assert "Skipped: cut.mp4" in result.stderr

    Image.fromarray(soundsight.read(mute).frame_at(1)).save(tmp_path / "query.png")
    header, best, _ = run("search", tmp_path, "--image", tmp_path / "query.png", "-k", 2).stdout.splitlines()
    assert best[header.index("video") :] == str(footage / r"[bold]mute\n.mp4")
    result = run("search", tmp_path, "--sound", footage / "long.mp4", "--at", 4.5, "--find", "sounds", "--json")
    hits = oddments.search(sound=footage / "long.mp4", at=4.5, find="sounds")
    assert json.loads(result.stdout) == [hit.as_json() for hit in hits]


def test_arrays_and_a_pattern_of_images_are_not_called_missing(untrained_model, tmp_path, capsys):
    frames = np.random.default_rng(0).integers(0, 255, (2, 32, 32, 3), np.uint8)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"rgb_{number}.png")
    episodes = [soundsight.read(frames, fps=1), soundsight.read(tmp_path / "rgb_*.png", fps=1)]
    store = soundsight.prepare(episodes, tmp_path / "store", recipe="scratch", workers=1)
    hits = soundsight.index(store, untrained_model, tmp_path / "index").search(image=frames[0])
    assert len({hit.video for hit in hits}) == 2
    assert "not there" not in capsys.readouterr().err
