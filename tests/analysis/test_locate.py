import json
import math

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

import soundsight
from soundsight import SoundsightError
from soundsight.analysis import locate
from soundsight.app.scenes import KINDS, SAMPLE_RATE, SIZE, Scene, Thing, voice
from soundsight.cli.analysis import locate as command
from soundsight.media import Decoder, Frame, Source, VideoWriter, load_image, write_wav
from soundsight.models.card import Calibration

SCENE = Scene(np.random.default_rng(7))
SCENE.things = [Thing(KINDS[0], 26, (52, 48), (60, 80), 0, 0), Thing(KINDS[2], 26, (140, 96), (132, 60), 0.8, 0)]
STILL = SCENE.picture(0)
VOICES = [voice(thing.kind, np.random.default_rng(1)) for thing in SCENE.things]
TIMES = np.arange(48) / 24


def write_video(path, sound, pictures=None, times=TIMES):
    pictures = pictures or [STILL] * len(times)
    with VideoWriter(path, pictures[0].shape[1::-1], 24, SAMPLE_RATE, with_sound=sound is not None) as video:
        if sound is not None:
            video.add_sound(sound)
        for time, pixels in zip(times, pictures, strict=True):
            video.add_frame(time, pixels)
    return path


def frames_of(path):
    with Decoder(Source(path), None, None) as decoder:
        return [piece for piece in decoder if isinstance(piece, Frame)]


def change(painted, original):
    return np.abs(painted.astype(int) - original).mean(-1)


def is_on(point, thing, scale=1):
    return math.dist(np.divide(point, scale), thing.centre(0)) < 1.5 * thing.radius


@pytest.fixture(scope="module")
def model(scene_model):
    """Sure of every audible sound, so that these tests depend on its maps and not on how well it is calibrated."""
    model = soundsight.load(scene_model.folder)
    model.card = model.card.model_copy(update={"calibration": Calibration(scale=1, bias=3)})
    return model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locate")
    write_video(folder / "video.mp4", VOICES[0][: 2 * SAMPLE_RATE])
    write_video(folder / "mute.mp4", None)
    Image.fromarray(STILL).save(folder / "image.png")
    write_wav(folder / "second.wav", VOICES[1], SAMPLE_RATE)
    write_wav(folder / "both.wav", np.concatenate(VOICES), SAMPLE_RATE)
    write_wav(folder / "silence.wav", np.zeros(SAMPLE_RATE, np.float32), SAMPLE_RATE)
    return folder


@pytest.mark.parametrize(("at", "heard"), [(1.5, 0), (4.5, 1)])
def test_an_image_glows_on_what_is_heard_at_that_moment(files, model, tmp_path, at, heard):
    found = soundsight.locate(files / "image.png", model, tmp_path / "out.png", sound=files / "both.wav", at=at)
    assert is_on(found.peak, SCENE.things[heard])
    changed = change(load_image(tmp_path / "out.png"), STILL)
    assert changed[found.peak[::-1]] > 10 and np.median(changed) == 0


def test_silence_lights_nothing(files, model, tmp_path):
    found = soundsight.locate(files / "image.png", model, tmp_path / "out.png", sound=files / "silence.wav")
    assert found.box is None and (load_image(tmp_path / "out.png") == STILL).all()


def test_a_model_that_has_not_learned_says_so_and_lights_nothing(files, untrained_model, capsys):
    trail = soundsight.locate(files / "video.mp4", untrained_model)
    assert not any(found.present for _, found in trail)
    assert "too little footage" in capsys.readouterr().err


def test_a_video_keeps_its_frame_times_and_its_sound(model, tmp_path):
    times = np.concatenate([TIMES[:12], TIMES[12::4]])
    video = write_video(tmp_path / "uneven.mp4", VOICES[0][: 2 * SAMPLE_RATE], times=times)
    trail = soundsight.locate(video, model, tmp_path / "out.mp4")
    assert [time for time, _ in trail] == pytest.approx(np.arange(8) / 4 + 0.125)
    assert all(found.present and is_on(found.peak, SCENE.things[0]) for _, found in trail)
    frames = frames_of(tmp_path / "out.mp4")
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-3)
    assert all(change(frame.pixels, STILL)[trail[0].found.peak[::-1]] > 10 for frame in frames)
    before, after = (soundsight.read(path).sound(0, 2) for path in (video, tmp_path / "out.mp4"))
    assert np.corrcoef(before, after)[0, 1] > 0.95


@pytest.mark.parametrize("name", ["video.mp4", "mute.mp4"])
def test_a_swapped_sound_moves_the_peak_and_is_cut_to_the_video(files, model, tmp_path, name):
    trail = soundsight.locate(files / name, model, tmp_path / "out.mp4", sound=files / "second.wav")
    assert all(is_on(found.peak, SCENE.things[1]) for _, found in trail)
    out = soundsight.read(tmp_path / "out.mp4")
    assert out.duration == pytest.approx(2, abs=0.06)
    assert np.corrcoef(out.sound(0, 2, SAMPLE_RATE), VOICES[1][: 2 * SAMPLE_RATE])[0, 1] > 0.95


@pytest.mark.parametrize("cut", [22, 26])  # both between the maps at frames 21 and 27, and nearer the wrong one
def test_each_frame_near_a_cut_gets_the_map_of_its_own_shot(model, tmp_path, cut):
    other = np.ascontiguousarray(STILL[::-1, ::-1])
    pictures = [STILL] * cut + [other] * (len(TIMES) - cut)
    video = write_video(tmp_path / "cut.mp4", VOICES[0][: 2 * SAMPLE_RATE], pictures)
    trail = soundsight.locate(video, model, tmp_path / "out.mp4")
    first, second = (trail[number].found.peak[::-1] for number in (0, -1))
    for number, (frame, original) in enumerate(zip(frames_of(tmp_path / "out.mp4"), pictures, strict=True)):
        lit, dark = (first, second) if number < cut else (second, first)
        changed = change(frame.pixels, original)
        assert changed[lit] > 15 > changed[dark], number


def test_arrays_hold_the_heatmaps_of_a_video_or_a_moment(files, model, tmp_path):
    trail = soundsight.locate(soundsight.read(files / "video.mp4"), model, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as arrays:
        assert set(arrays) == {"times", "heatmaps", "peaks", "scores", "size"}
        assert (arrays["heatmaps"] == trail.heatmaps).all() and tuple(arrays["peaks"][2]) == trail[2].found.peak
    found = soundsight.locate(files / "video.mp4", model, tmp_path / "out.npz", at=1)
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["heatmap"].shape == SIZE[::-1] and arrays["score"] == found.score


def test_maps_are_blended_within_a_shot(model, tmp_path):
    video = write_video(tmp_path / "moving.mp4", VOICES[0], [SCENE.picture(time) for time in TIMES])
    trail = soundsight.locate(video, model)
    (start, first), (end, second) = trail[2], trail[3]
    assert not np.allclose(first.cells, second.cells)
    assert trail.at(0.75 * start + 0.25 * end).cells == pytest.approx(0.75 * first.cells + 0.25 * second.cells)


def test_far_quieter_seconds_are_silent_but_a_quiet_recording_is_not(files, model, tmp_path):
    for name, gains, lit in [("fading", (1, 0.003), [True] * 4 + [False] * 4), ("quiet", (0.003, 0.003), [True] * 8)]:
        sound = VOICES[1][: 2 * SAMPLE_RATE] * np.repeat(gains, SAMPLE_RATE).astype(np.float32)
        write_wav(tmp_path / f"{name}.wav", sound, SAMPLE_RATE)
        trail = soundsight.locate(files / "mute.mp4", model, sound=tmp_path / f"{name}.wav")
        assert [found.score > 0 for _, found in trail] == lit


def test_a_large_video_is_scaled_down_and_its_places_are_not(model, tmp_path, monkeypatch):
    monkeypatch.setattr(locate, "SHORT_SIDE", 144)
    large = STILL.repeat(3, 0).repeat(3, 1)
    video = write_video(tmp_path / "large.mp4", VOICES[0][:SAMPLE_RATE], [large] * 2, [0, 0.5])
    trail = soundsight.locate(video, model, tmp_path / "out.mp4")
    assert soundsight.read(tmp_path / "out.mp4").size == SIZE
    assert trail.size == (576, 432) and is_on(trail[1].found.peak, SCENE.things[0], scale=3)


def test_a_long_video_starts_with_an_estimate(model, tmp_path, capsys):
    soundsight.locate(write_video(tmp_path / "long.mp4", VOICES[0], times=range(13)), model)
    assert capsys.readouterr().err.startswith("Locating in 13 s of video: about")


@pytest.mark.parametrize(
    ("name", "out", "options", "message"),
    [
        ("image.png", "new.png", {}, "image.png has no sound. Give one with --sound"),
        ("mute.mp4", "new.mp4", {}, "mute.mp4 has no sound"),
        ("video.mp4", "new.mp4", {"sound": "mute.mp4"}, "mute.mp4 has no sound"),
        ("second.wav", "new.png", {}, "has no picture"),
        ("video.mp4", "new.png", {}, "a video gives an MP4"),
        ("image.png", "new.mp4", {"sound": "second.wav"}, "gives a PNG"),
        ("video.mp4", "video.mp4", {}, "is the input"),
        ("mute.mp4", "video.mp4", {"sound": "video.mp4"}, "is the input"),
        ("video.mp4", "image.png", {"at": 1}, "soundsight did not make it"),
    ],
)
def test_mistakes_are_refused_before_the_model_is_opened(files, monkeypatch, name, out, options, message):
    monkeypatch.chdir(files)
    with pytest.raises(SoundsightError, match=message):
        soundsight.locate(name, "no-such-model", out, **options)


def test_the_command_prints_json_or_a_sentence(files, model, tmp_path):
    app = typer.Typer()
    app.command()(command)

    def run(out, *more):
        words = [files / "video.mp4", "--model", model.folder, "--out", tmp_path / out, *more]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    video, moment = json.loads(run("a.mp4", "--json")), json.loads(run("a.png", "--at", 1, "--json"))
    assert list(video) == ["out", "width", "height", "moments"] and (video["width"], video["height"]) == SIZE
    assert list(video["moments"][0]) == ["time", "peak", "box", "score"]
    assert list(moment) == ["out", "width", "height", "peak", "box", "score"] and is_on(moment["peak"], SCENE.things[0])
    assert "% of the video. Wrote" in run("a.mp4")
    assert "only silence" in run("a.png", "--at", 1, "--sound", files / "silence.wav")
