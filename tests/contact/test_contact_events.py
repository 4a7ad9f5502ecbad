import shutil

import numpy as np
import pytest
import torch

import soundsight
from soundsight import Mark, SoundsightError
from soundsight.app.strikes import PITCHES, SAMPLE_RATE, Strikes
from soundsight.data.onsets import Onsets
from soundsight.search.shards import Vectors, concatenate

SCENES = [Strikes(np.random.default_rng([5, number]), 7) for number in range(4)]
POUR = (2.0, 5.5)


@pytest.fixture(scope="module")
def made_index(contact_model, tmp_path_factory):
    """Three episodes of strikes, and one of a pour."""
    folder = tmp_path_factory.mktemp("contacts")
    pour = SCENES[3].sound = np.random.default_rng(0).normal(0, 0.001, 7 * SAMPLE_RATE).astype(np.float32)
    pour[round(POUR[0] * SAMPLE_RATE) : round(POUR[1] * SAMPLE_RATE)] *= 50
    for number, scene in enumerate(SCENES):
        scene.write(folder / "footage" / f"{number}.mp4")
    soundsight.index(folder / "footage", contact_model, folder / "index", workers=1)
    return folder


@pytest.fixture
def index(made_index, tmp_path):
    return shutil.copytree(made_index / "index", tmp_path / "index")


def strikes_of(number):
    scene = SCENES[number]
    return [(time, pitch) for time, pitch in zip(scene.times, scene.pitches, strict=True) if time > 0.15]


def test_an_untaught_index_lists_each_contact_with_its_start_and_end(index):
    hits, (pour,) = soundsight.events(index, video="0.mp4"), soundsight.events(index, video="3.mp4")
    assert [hit.start for hit in hits] == pytest.approx([time for time, _ in strikes_of(0)], abs=0.02)
    assert all(0.04 < hit.end - hit.start < 0.35 for hit in hits)
    assert (pour.start, pour.end) == pytest.approx(POUR, abs=0.11)
    assert {event.label for event in soundsight.events(index, label="Contact")} == {"contact"}
    with pytest.raises(SoundsightError, match="Similar names: contact"):
        soundsight.events(index, label="contacts")


def test_locate_gives_the_same_events(index, made_index, contact_model):
    (pour,) = soundsight.events(index, video="3.mp4")
    (event,) = soundsight.locate(made_index / "footage/3.mp4", contact_model).as_json()["events"]
    assert (event["start"], event["end"]) == pytest.approx((pour.start, pour.end), abs=0.011)


def test_taught_kinds_name_the_events_of_another_episode(index):
    names, untaught = dict(zip(PITCHES, ("low", "middle", "high"), strict=True)), soundsight.events(index)
    marks = [Mark(f"{n}.mp4", names[pitch], time + 0.1) for n in (0, 1) for time, pitch in strikes_of(n)]
    kinds = soundsight.teach(index, [mark for mark in marks if mark.label != "middle"])
    named = soundsight.events(index, video="2.mp4")
    assert [event.label for event in named] == [names[pitch].replace("middle", "contact") for _, pitch in strikes_of(2)]
    assert [(e.start, e.end) for e in soundsight.events(index, label="contact")] == [(e.start, e.end) for e in untaught]
    assert all(len(soundsight.events(index, label=kind.label)) == kind.events for kind in kinds)


def test_a_marked_stretch_teaches_a_pour_as_one_event(index):
    soundsight.teach(index, [Mark("3.mp4", "pouring", start=3, end=5)])
    (pour,) = soundsight.events(index, label="pouring")
    assert (pour.start, pour.end) == pytest.approx(POUR, abs=0.11)


@pytest.mark.parametrize("stretch", [(0, 24), (11.5, 16)])
def test_a_marks_examples_are_the_rows_of_its_event_and_the_moments_between(contact_model, stretch):
    samples = np.random.default_rng(0).normal(0, 0.001, 24 * SAMPLE_RATE).astype(np.float32)
    samples[: SAMPLE_RATE // 20] *= 100  # the recorder starts
    samples[4 * SAMPLE_RATE : 16 * SAMPLE_RATE] *= 30
    clip = soundsight.read(np.zeros((1, 16, 16, 3), np.uint8), samples, fps=25, sample_rate=SAMPLE_RATE)
    ((start, end, _),) = Onsets(clip.sound, 0, 24).events
    steps = (np.array(contact_model.inputs.task.marked_times(clip.sound, *stretch, 0)) - start) * 4
    assert steps == pytest.approx(steps.round())
    assert 0 <= steps.min() < steps.max() < 4 * (end - start)
    assert set(steps.round() % 4) > {0}


def test_rows_of_an_earlier_release_join_new_ones():
    old = Vectors(torch.tensor([0.5, 1.215], dtype=torch.float64), torch.zeros(2, 128))
    new = old._replace(ends=torch.tensor([3.0, 3.0], dtype=torch.float64))
    assert concatenate([old, new]).ends.tolist() == pytest.approx([-np.inf, 1.365, 3, 3])
    assert concatenate([old, old]).ends is None
