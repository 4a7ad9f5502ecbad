import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import soundsight
from soundsight import SoundsightError
from soundsight.app.strikes import FRAME_RATE, SAMPLE_RATE, SIZE, Strikes
from soundsight.cli.commands import app
from soundsight.data.onsets import Onsets
from soundsight.data.split import split_footage
from soundsight.media import write_wav

SCENE = Strikes(np.random.default_rng(77), 8)
FRAMES = SCENE.frames()


def clip_of(frames=FRAMES, sound=SCENE.sound, **options):
    return soundsight.read(frames, sound, fps=FRAME_RATE, sample_rate=SAMPLE_RATE, **options)


def command(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    SCENE.write(path := tmp_path_factory.mktemp("strikes") / "raw_video.mp4")
    return path


def test_it_learns_the_moment_where_every_episode_hums_alike(contact_model):
    assert contact_model.card.training.verdict == "learned"
    assert contact_model.card.training.held_out.auc > 0.8


def test_moments_are_drawn_to_the_hits(contact_store, contact_model):
    split, inputs = split_footage(contact_store.videos[:4]), contact_model.inputs
    moments = inputs.task.training_moments(contact_store, split, split.train, 8, quiet=0, run=1)
    drawn = [moment for place in moments.breadth_first(0) if (moment := moments.at(*place))]
    onsets = {moment.video: Onsets.of(moments.recording(moment.video)) for moment in drawn}
    assert 0 < len(drawn) < 0.7 * len(moments)
    assert np.mean([onsets[moment.video].nearest(moment.time, 0.3) is not None for moment in drawn]) > 0.85


def test_a_run_gives_the_codes_of_its_stacks(contact_model):
    inputs = contact_model.inputs
    run = inputs.fit(np.stack(FRAMES[: inputs.frames + 3]))
    together = contact_model.encode_stacks([run])
    apart = contact_model.encode_stacks([run[first : first + inputs.frames] for first in range(4)])
    torch.testing.assert_close(together.cells, apart.cells, atol=0.02, rtol=0)
    assert not torch.allclose(apart.cells[0], apart.cells[3], atol=0.1)


def test_one_picture_is_refused_with_the_remedy(contact_model):
    with pytest.raises(SoundsightError, match=r"23 frames.*needs motion"):
        contact_model.locate(FRAMES[0], SCENE.sound, SAMPLE_RATE)


def test_locate_lists_each_hit_on_the_side_of_the_ball_that_strikes(contact_model, video, tmp_path):
    events = command("locate", video, "--model", contact_model.folder, "--out", tmp_path / "out.mp4")["events"]
    assert [event["time"] for event in events] == pytest.approx(SCENE.times, abs=0.02)
    middle = SIZE[0] / 2
    assert np.mean([(event["peak"][0] < middle) == (SCENE.heard.x < middle) for event in events]) >= 0.75
    assert np.mean([event["score"] for event in events]) > 0.5


def test_nothing_is_lit_between_hits_and_heatmaps_come_as_arrays(contact_model, tmp_path):
    trail = soundsight.locate(clip_of(), contact_model, tmp_path / "maps.npz")
    arrays = np.load(tmp_path / "maps.npz")
    since = trail.times[:, None] - SCENE.times
    is_pause = ((since < -0.12) | (since > 0.3)).all(1)
    assert arrays["heatmaps"].shape[0] == len(arrays["times"]) == len(FRAMES)
    assert is_pause.any()
    assert not arrays["heatmaps"][is_pause].any()
    assert 0.5 < arrays["heatmaps"].max() <= 1


def test_search_finds_the_hits_that_sound_like_a_given_one(contact_store, contact_model, tmp_path):
    index = soundsight.index(contact_store, contact_model, tmp_path / "index")
    time, pitch = SCENE.times[3], SCENE.pitches[3]
    trimmed = SCENE.sound[round(time * SAMPLE_RATE) :][: SAMPLE_RATE // 4]
    for query in ({"sound": clip_of(), "at": time + 0.1}, {"sound": trimmed, "sample_rate": SAMPLE_RATE}):
        hits = index.search(**query, find="sounds")
        assert len(hits) == 10
        for hit in hits:
            episode = Strikes(np.random.default_rng([0, int(hit.video.parent.name.split("_")[1])]), 5)
            (number,) = np.flatnonzero((episode.times > hit.start) & (episode.times < hit.end))
            assert episode.pitches[number] == pitch


@pytest.mark.parametrize("late", [-0.83, -0.1, 0.0, 0.013, 0.31])
def test_sync_finds_an_offset_which_cancels_itself(contact_model, late):
    found = soundsight.sync(clip_of(offset=-late), contact_model)
    assert found.offset == pytest.approx(late, abs=0.015)
    assert found.by_model.offset == pytest.approx(late, abs=0.02)
    assert soundsight.sync(clip_of(offset=found.offset - late), contact_model).offset == pytest.approx(0, abs=0.015)


def test_sync_takes_a_quiet_sound_from_another_file(contact_model, video, tmp_path):
    write_wav(tmp_path / "mic.wav", np.pad(SCENE.sound, (SAMPLE_RATE // 4, 0)) * 0.01, SAMPLE_RATE)
    answer = command("sync", video, "--model", contact_model.folder, "--sound", tmp_path / "mic.wav")
    assert answer["offset"] == pytest.approx(0.25, abs=0.02)
    assert answer["confidence"] > 0.8
    assert set(answer["correlation"]) == {"offset", "confidence"}


def test_sync_declines_where_it_cannot_know(contact_model):
    noise = np.random.default_rng(0).normal(0, 0.1, len(SCENE.sound)).astype(np.float32)
    unrelated = [clip_of(sound=Strikes(np.random.default_rng(seed), 8).sound) for seed in range(5)]
    beyond = clip_of(offset=-1.3)
    for clip in (clip_of([FRAMES[0]] * len(FRAMES)), clip_of(sound=noise), clip_of(FRAMES[:1]), beyond, *unrelated):
        found = soundsight.sync(clip, contact_model)
        assert found.offset is None
        assert found.confidence < 0.8
    assert soundsight.sync(beyond, contact_model, within=2).offset == pytest.approx(1.3, abs=0.02)


def test_sync_with_a_single_frame_model_correlates_and_says_so(untrained_model, capsys):
    found = soundsight.sync(clip_of(), untrained_model)
    assert found.by_model is None
    assert "cross-correlation is used alone" in capsys.readouterr().err


def test_sync_does_not_trust_a_model_with_footage_of_fewer_frames(contact_model, capsys):
    found = soundsight.sync(soundsight.read(FRAMES[::2], SCENE.sound, fps=12.5, sample_rate=SAMPLE_RATE), contact_model)
    assert found.by_model is None
    assert "25 frames a second, not 12.5" in capsys.readouterr().err


def test_sound_long_after_the_picture_does_not_dilute_sync(contact_model):
    assert soundsight.sync(clip_of(sound=np.tile(SCENE.sound, 20)), contact_model).offset == pytest.approx(0, abs=0.015)


def test_one_moment_and_match_are_judged_at_the_hit(contact_model, video):
    assert np.mean([soundsight.locate(video, contact_model, at=time).present for time in SCENE.times]) > 0.8
    (match,) = soundsight.match(video, contact_model, workers=1)
    assert match.score > 0.6


@pytest.mark.parametrize("which", ["contact_model", "untrained_model"])
def test_no_step_is_told_the_future(request, which):
    model, now = request.getfixturevalue(which), 2.0
    rng, frames, sound = np.random.default_rng(0), np.stack(FRAMES[:100]), SCENE.sound[: 4 * SAMPLE_RATE].copy()
    before = soundsight.embed(clip_of(frames.copy(), sound.copy()), model)
    frames[round(now * FRAME_RATE) + 1 :] = rng.integers(0, 255, frames.shape[1:])
    sound[round(now * SAMPLE_RATE) :] = rng.normal(0, 0.5, 2 * SAMPLE_RATE)
    after, past = soundsight.embed(clip_of(frames, sound), model), round(now * FRAME_RATE) + 1
    assert before.times == pytest.approx(np.arange(100) / FRAME_RATE)
    for name in ("pictures", "sounds", "sound_features"):
        np.testing.assert_array_equal(getattr(before, name)[:past], getattr(after, name)[:past])
        assert not np.allclose(getattr(before, name)[past], getattr(after, name)[past])


def test_steps_are_the_embeddings_of_the_windows_that_end_there(contact_model):
    clip, inputs, times = clip_of(), contact_model.inputs, [0.1, 1.51, 1.51, 7.9]
    steps = soundsight.embed(clip, contact_model, times=times)
    stacks = [[clip.frame_at(t) for t in inputs.frame_times(time - 0.44)] for time in times]
    sounds = [clip.sound(time - inputs.window, time) for time in times]
    assert (steps.pictures * contact_model.embed_images(stacks)).sum(1).min() > 0.97
    assert (steps.sounds * contact_model.embed_sounds(sounds)).sum(1).min() > 0.9  # 3 ms apart


def test_embed_writes_a_file_and_spares_a_strangers(contact_model, video, tmp_path):
    words = ("embed", video, "--model", contact_model.folder, "--rate", 5, "--out")
    for _ in range(2):
        assert command(*words, tmp_path / "steps.npz")["arrays"]["pictures"] == [40, 128]
    assert np.load(tmp_path / "steps.npz")["times"][-1] == 7.8
    np.savez(tmp_path / "mine.npz", precious=[1])
    with pytest.raises(SoundsightError, match="did not make it"):
        command(*words, tmp_path / "mine.npz")
    assert np.load(tmp_path / "mine.npz")["precious"] == [1]


@pytest.mark.parametrize(
    "steps", [{"times": [2, 1]}, {"times": [1.7e9]}, {"times": [[1], [1, 2]]}, {"rate": 0}, {"rate": 1e9}]
)
def test_embed_refuses_steps_that_make_no_sense(contact_model, steps):
    with pytest.raises(SoundsightError, match=r"times|rate"):
        soundsight.embed(clip_of(), contact_model, **steps)
