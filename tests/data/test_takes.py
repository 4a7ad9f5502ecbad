"""Videos are known by their decoded content: the split keeps takes whole, and a model knows what it trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from media_files import remux
from PIL import Image

import soundsight
from soundsight.app.scenes import SAMPLE_RATE, Scene
from soundsight.data import takes
from soundsight.data.recording import Sampling, temporary_recording
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.media import Source, VideoWriter
from soundsight.models.saved import TrainedOn, pack_folds
from soundsight.training import folds


def tune(seed, seconds=9):
    """A sound that never repeats: many gliding tones that swell and fade, with a timbre of its own."""
    rng, time = np.random.default_rng(seed), np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE

    def wander(low, high):
        return np.interp(time, np.linspace(0, seconds, 6 * seconds), rng.uniform(low, high, 6 * seconds))

    phases = (np.cumsum(hertz * wander(0.85, 1.15)) * 2 * np.pi / SAMPLE_RATE for hertz in np.geomspace(220, 3600, 12))
    return sum(rng.uniform(0.02, 0.15) * wander(0, 1) ** 2 * np.sin(phase) for phase in phases).astype(np.float32)


def film(seed):
    scene = Scene(np.random.default_rng(seed))
    return lambda time: scene.picture(time / 3)


def write(path, picture, sound, start=0.0, end=9.0, size=(96, 72)):
    with VideoWriter(path, size, 1, SAMPLE_RATE) as video:
        video.add_sound(sound[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)])
        for time in np.arange(0, end - start):
            video.add_frame(time, np.asarray(Image.fromarray(picture(start + time)).resize(size)))


def prepare(footage):
    return soundsight.prepare(footage, footage.with_name("store"), recipe="scratch", workers=1)


def groups_of(split):
    return {split.videos[segment.video].name: segment.group for segment in split.train + split.held_out}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Ten takes, each in several files in one of five ways. A file's name begins with its take's number."""
    footage = tmp_path_factory.mktemp("archive") / "footage"
    for take in range(10):
        picture, sound = film(take), tune(take)
        whole = picture, sound
        files = [
            [(*whole, 0, 3), (*whole, 3, 6), (*whole, 6, 9)],
            [(*whole, 0, 5.5), (*whole, 3.3, 9)],
            [whole, (picture, 0.5 * sound, 0.31, 9, (64, 48))],
            [whole, (picture, tune(take + 100))],
            [whole, (film(take + 100), sound)],
        ][take % 5]
        for number, arguments in enumerate(files):
            write(footage / f"{take}-{number}.mp4", *arguments)
    return prepare(footage)


@pytest.mark.parametrize("at_once", [512, 11])
def test_the_files_of_a_take_share_a_group_a_side_and_a_fold(archive, monkeypatch, at_once):
    monkeypatch.setattr(takes, "_VIDEOS_AT_ONCE", at_once)
    split = split_footage(videos_to_train_on(archive))
    pairs = {(name[0], group) for name, group in groups_of(split).items()}
    assert len(pairs) == 10 == len({group for _, group in pairs})
    trained, held = ({split.videos[part.video].name[0] for part in side} for side in (split.train, split.held_out))
    assert held and not held & trained
    in_folds = {(split.videos[number].name[0], fold) for number, fold in folds.assign_folds(split).items()}
    assert len(in_folds) == len(trained)
    assert soundsight.audit(archive, quick=True).checks["near-duplicates"].verdict == "passed"


def test_a_resumed_job_is_split_as_before_though_the_store_has_grown(archive, tmp_path):
    earlier = [video for video in videos_to_train_on(archive) if video.name < "5"]
    (listing := tmp_path / "earlier.csv").write_text("\n".join(["video", *(str(video.path) for video in earlier)]))
    then, now = split_footage(videos_to_train_on(prepare(listing))), split_footage(earlier)
    assert list(groups_of(then).values()) != list(range(len(earlier)))
    assert {(part.video, part.group) for part in then.train + then.held_out} == {
        (part.video, part.group) for part in now.train + now.held_out
    }


def test_groups_from_a_manifest_are_joined_by_their_sound_but_not_by_their_look(archive):
    groups = groups_of(split_footage([replace(video, group=video.name) for video in videos_to_train_on(archive)]))
    assert groups["0-0.mp4"] != groups["0-1.mp4"] and groups["2-0.mp4"] == groups["2-1.mp4"]


def test_videos_that_are_merely_similar_stay_apart(scene_store, contact_store):
    for store in (scene_store, contact_store):
        assert len(set(groups_of(split_footage(videos_to_train_on(store))).values())) > 0.9 * len(store.videos)


def test_a_fixed_rig_with_one_opening_sound_keeps_its_episodes_apart_and_the_audit_names_the_repeat(tmp_path):
    for number in range(12):
        write(tmp_path / f"footage/{number}.mp4", film(0), np.append(tune(100, 2), tune(number, 7)))
    store = prepare(tmp_path / "footage")
    split = split_footage(videos_to_train_on(store))
    assert split.by == "video" and len(set(groups_of(split).values())) >= 10
    finding = soundsight.audit(store, quick=True).checks["near-duplicates"]
    assert finding.verdict == "flagged" and f"{split.videos[split.held_out[0].video].name} is in" in finding.why

    trained_on = TrainedOn(folds.pack(store, split, [], None))
    for side, is_known in ((split.train, True), (split.held_out, False)):
        videos = [split.videos[segment.video] for segment in side]
        assert {trained_on.fold_of(video, store.open(video)) is not None for video in videos} == {is_known}


def test_one_take_is_split_by_time_and_its_overlap_is_not_held_out(tmp_path):
    picture, sound = film(0), tune(0, 30)
    write(tmp_path / "footage/a.mp4", picture, sound, 0, 20)
    write(tmp_path / "footage/b.mp4", picture, sound, 10, 30)
    split = split_footage(videos_to_train_on(prepare(tmp_path / "footage")))
    assert split.by == "time" and [split.videos[segment.video].name for segment in split.held_out] == ["b.mp4"]


def test_a_video_is_known_in_any_file_and_at_any_sampling_but_not_by_its_size(archive, tmp_path):
    videos = {video.name: video for video in videos_to_train_on(archive)}
    split = split_footage([videos["2-0.mp4"], videos["3-0.mp4"], videos["4-0.mp4"]])
    split = replace(split, train=sorted(split.train + split.held_out, key=lambda segment: segment.video))
    trained_on, video = TrainedOn(folds.pack(archive, split, [], None)), videos["3-0.mp4"]
    remux(tmp_path / "renamed.mkv", [(video.path, "video"), (video.path, "audio")])
    dense = Sampling(frame_rate=25, short_side=32, sample_rate=48_000)
    for path, start, sampling in [(tmp_path / "renamed.mkv", 0, Sampling()), (video.path, 4.3, dense)]:
        with temporary_recording(Source(path), start, 9, sampling) as recording:
            assert trained_on.fold_of(replace(video, size=1), recording) == 1
    others = ["2-1.mp4", "3-1.mp4", "4-1.mp4", "7-0.mp4"]  # a copy, other sound, another picture, and another take
    assert [trained_on.fold_of(video, archive.open(videos[name])) for name in others] == [0, None, None, None]


def test_a_released_model_still_knows_its_files_by_size_and_hands_them_on(archive):
    model = soundsight.load(Path(__file__).parents[1] / "formats/version-1/index/model")
    video = archive.videos[0]
    recording, same_size = archive.open(video), replace(video, size=int(model.weights["trained_on.sizes"][0]))
    assert model.model_without(video, recording) is model
    assert model.model_without(same_size, recording) is not model
    assert TrainedOn(pack_folds({}, [], model.weights)).fold_of(same_size, recording) == 0


def test_a_stock_sound_under_many_pictures_does_not_make_them_one_take(tmp_path):
    (footage := tmp_path / "footage").mkdir()
    for number in range(8):
        write(footage / f"{number}.mp4", film(number), tune(0, 4), end=4)
    assert len(set(groups_of(split_footage(videos_to_train_on(prepare(footage)))).values())) > 4
