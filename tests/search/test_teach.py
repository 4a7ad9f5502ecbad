# ruff: noqa: F811
import json
import shutil

import numpy as np
import pytest
import torch
from models.test_general import command, desk, model  # noqa: F401

import soundsight
from soundsight import Mark, SoundsightError
from soundsight.app.scenes import KINDS, SAMPLE_RATE, voice
from soundsight.media import write_wav
from soundsight.search.classifier import Example, Learner, Rows

BALL, STAR = KINDS[:2]


@pytest.fixture(scope="module")
def untaught(desk, film):
    """An index of three videos of each kind, by a model that has neither training nor tags."""
    for number, kind in enumerate(KINDS * 3):
        film(desk / "footage" / f"{kind.name}-{number}.mp4", [kind], seed=number)
    return soundsight.index(desk / "footage", out=desk / "untaught", workers=1)


@pytest.fixture
def index(untaught, tmp_path):
    return soundsight.open_index(shutil.copytree(untaught.folder, tmp_path / "index"))


def videos_of(kind):
    return [f"{kind.name}-{number}.mp4" for number in range(KINDS.index(kind), 18, 6)]


def found(index, label):
    return [event.name for event in soundsight.events(index, label=label)]


def test_a_few_marks_give_every_occurrence_and_an_honest_report(index, tmp_path):
    write_wav(tmp_path / "example.wav", np.pad(voice(STAR, np.random.default_rng(50)), SAMPLE_RATE), SAMPLE_RATE)
    balls = videos_of(BALL)
    rows = [
        "video,time,label",
        f"{index.video(balls[0]).path},1.5,Boing",
        f"{balls[1]},0:01,boing ",
        "example.wav,,=star",
    ]
    (tmp_path / "marks.csv").write_text("\n".join(rows))
    before = index.model.folder.joinpath("model.safetensors").read_bytes()
    boing, star = soundsight.teach(index, tmp_path / "marks.csv")
    assert sorted(found(index, "BOING")) == sorted(balls)
    assert set() < set(found(index, "=star")) <= set(videos_of(STAR))
    assert (boing.label, boing.recordings, boing.events, boing.check[:2]) == ("Boing", 2, 3, (2, 2))
    assert "2 of 2 examples (chance 17%)" in boing.summary() and not boing.knows_only_recordings
    assert star.check is None and "cannot be known" in star.summary()
    assert len({hit.name for hit in boing.suggestions} - set(balls[:2])) == 5
    assert "'=star" in (index.folder / "marks.csv").read_text("utf-8-sig")
    assert index.model.folder.joinpath("model.safetensors").read_bytes() == before


def test_marks_are_listed_replaced_and_removed(index, tmp_path):
    marks = [Mark(name, "ball", 1.5) for name in videos_of(BALL)] + [Mark(videos_of(STAR)[0], "star", start=0, end=3)]
    soundsight.teach(index, marks)
    ball, _ = soundsight.teach(index, [Mark(marks[2].video, "Ball", 1.5, present=False)])
    assert (ball.examples, ball.counter_examples, len(soundsight.list_marks(index))) == (2, 1, 4)
    header, *rows = command("teach", index.folder, "--list").splitlines()
    (tmp_path / "some.csv").write_text(f"{header}\n{rows[2]}")
    taught = json.loads(command("teach", index.folder, "--remove", tmp_path / "some.csv", "--forget", "STAR", "--json"))
    assert [(kind["label"], kind["counter_examples"]) for kind in taught] == [("ball", 0)]
    for wrong in ({"forget": "star"}, {"remove": tmp_path / "some.csv"}):
        with pytest.raises(SoundsightError, match=r"No kind|no such mark"):
            soundsight.teach(index, **wrong)
    assert soundsight.teach(index, forget="ball") == [] == soundsight.list_marks(index)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("video,time,label\nVIDEO,99,a", "nothing at 99 s"),
        ("video,time,label\nVIDEO,-1,a", "row 2.*negative"),
        ("video,time,label\nVIDEO,soon,a", "row 2, column time"),
        ("video,time,label\ngone.mp4,1,a", "row 2, column video.*does not exist"),
        ("video,time,label\nmarks.csv,1,a", "marks.csv"),
        ("video,time,label\nsilent.wav,,a", "silent"),
        ("video,Time (s),label\nVIDEO,1,a", "no column called time"),
        ("video,start,end,label\nVIDEO,2,1,a", "not after the start"),
        ("video,time,label,present\nVIDEO,1,a,maybe", "neither yes nor no"),
        ("video,time,label,present\nVIDEO,1,a,1\nVIDEO,1,A,no", "both as"),
        ("video,time,label\n", "no marks"),
        ("video,time,label\nVIDEO,1,T\udcfcr", "row 2.*save a table as CSV UTF-8"),
    ],
)
def test_a_bad_table_names_its_fault_and_changes_nothing(index, tmp_path, table, message):
    kept = f"video,time,label\n{videos_of(STAR)[0]},1,star\n"
    (index.folder / "marks.csv").write_text(kept)
    write_wav(tmp_path / "silent.wav", np.zeros(SAMPLE_RATE, np.float32), SAMPLE_RATE)
    (tmp_path / "marks.csv").write_text(table.replace("VIDEO", videos_of(BALL)[0]), errors="surrogateescape")
    with pytest.raises(SoundsightError, match=message):
        soundsight.teach(index, tmp_path / "marks.csv")
    assert (index.folder / "marks.csv").read_text() == kept


def test_marks_outlast_a_renaming_a_new_model_a_lost_example_and_a_damaged_cache(untaught, model, tmp_path, capsys):
    footage, folder = shutil.copytree(untaught.folder.parent / "footage", tmp_path / "footage/day"), tmp_path / "index"
    shutil.copy(footage / videos_of(BALL)[0], example := tmp_path / "example.mp4")
    soundsight.index(footage.parent, untaught.model, folder, workers=1)
    soundsight.teach(
        folder, [Mark(footage / name, "ball", 1.5) for name in videos_of(BALL)[:2]] + [Mark(example, "ball")]
    )
    example.unlink()
    footage.rename(tmp_path / "footage/renamed")
    expected = sorted(f"renamed/{name}" for name in videos_of(BALL))
    soundsight.index(tmp_path / "footage", model, folder, workers=1, replace=True)
    assert set(found(folder, "ball")) >= set(expected) and "is not used for now" in capsys.readouterr().err
    (folder / "taught.cache").write_bytes((folder / "taught.cache").read_bytes()[:-9] + bytes(9))
    assert set(found(folder, "ball")) >= set(expected) and len(soundsight.list_marks(folder)) == 3


def test_marks_of_renamed_and_departed_files_can_be_given_again_replaced_and_removed(index, tmp_path):
    name, other = videos_of(BALL)[:2]
    header = "video,time,label,content\n"
    renamed, departed = f"old.mp4,1.5,ball,{index.video(name).content}\n", "gone.mp4,1,ball,0123\n"
    (index.folder / "marks.csv").write_text(f"{header}{renamed}{departed}{index.video(other).path},1.5,ball,\n")
    (tmp_path / "departed.csv").write_text(header + departed)
    later = [Mark(name, "ball", np.float32(1.5), present=False), Mark(other, "ball", 1.5)]
    soundsight.teach(index, later, remove=tmp_path / "departed.csv")
    assert [(mark.video, mark.present) for mark in soundsight.list_marks(index)] == [(name, False), (other, True)]
    (tmp_path / "copy.csv").write_text(header + renamed)
    soundsight.teach(index, tmp_path / "copy.csv")
    assert [(mark.video, mark.present) for mark in soundsight.list_marks(index)] == [(name, True), (other, True)]


def test_a_column_that_the_user_added_to_the_kept_marks_is_not_lost(index):
    (index.folder / "marks.csv").write_text(kept := f"video,time,label,notes\n{videos_of(STAR)[0]},1,star,take 2\n")
    with pytest.raises(SoundsightError, match="would be lost: notes"):
        soundsight.teach(index, forget="star")
    assert (index.folder / "marks.csv").read_text() == kept


def test_examples_that_only_give_away_their_recording_are_warned_of(untaught, tmp_path):
    rng, times = np.random.default_rng(0), np.arange(12 * SAMPLE_RATE) / SAMPLE_RATE
    (tmp_path / "footage").mkdir()
    for room in range(6):
        hum = 0.2 * np.sin(2 * np.pi * 150 * 1.7**room * times) + rng.normal(0, 0.003, len(times))
        write_wav(tmp_path / f"footage/{room}.wav", hum.astype(np.float32), SAMPLE_RATE)
    index = soundsight.index(tmp_path / "footage", untaught.model, tmp_path / "index", workers=1)
    (kind,) = soundsight.teach(index, [Mark("2.wav", "inserted", 1), Mark("2.wav", "inserted", 3)])
    assert kind.knows_only_recordings and "may know only those" in kind.summary()


@pytest.mark.parametrize("picture_tells", [False, True])
def test_the_picture_is_used_only_where_it_helps_on_other_recordings(picture_tells):
    generator = torch.Generator().manual_seed(0)

    def rows(count, sound=0.0, picture=0.0):
        return Rows(*(torch.randn(count, 8, generator=generator) + shift for shift in (sound, picture)))

    own = [Example(rows(6, 0.2, 2.0 * picture_tells), recording) for recording in range(5)]
    kind, check = Learner(rows(300), own).learn(own, [], [], [])
    assert bool(len(kind.picture)) == picture_tells == (check.auc > 0.9)
