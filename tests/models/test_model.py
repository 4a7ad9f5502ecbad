import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import soundsight
from soundsight import SoundsightError
from soundsight.app import scenes
from soundsight.app.demo import pointing
from soundsight.media import to_mono, write_png, write_wav
from soundsight.models.found import Found, contains

RATE = scenes.SAMPLE_RATE


@pytest.fixture
def rng():
    return np.random.default_rng(1234)


def test_swapping_the_sound_moves_the_peak(scene_model, rng):
    moved = 0
    for _ in range(20):
        scene = scenes.Scene(rng)
        peaks = [scene_model.locate(scene.picture(0), scenes.voice(t.kind, rng, 1), RATE).peak for t in scene.things]
        moved += all(contains(thing.box(0), peak) for thing, peak in zip(scene.things, peaks, strict=True))
    assert moved >= 17


def test_pointing_beats_the_centre(scene_model, rng):
    by_model, by_centre = pointing(scene_model, 30, rng)
    assert by_model >= 0.9
    assert by_centre < 0.3


def test_silence_noise_and_absent_things_light_nothing(scene_model, rng):
    lit = {"present": 0, "absent": 0, "noise": 0}
    for _ in range(20):
        scene = scenes.Scene(rng)
        shown = [thing.kind for thing in scene.things]
        absent = next(kind for kind in scenes.KINDS if kind not in shown)
        sounds = [scenes.voice(shown[0], rng, 1), scenes.voice(absent, rng, 1), rng.normal(0, 0.01, RATE)]
        for name, sound in zip(lit, sounds, strict=True):
            lit[name] += scene_model.locate(scene.picture(0), sound, RATE).box is not None
    assert lit["present"] >= 18
    assert lit["absent"] <= 2
    assert lit["noise"] <= 2
    silent = scene_model.locate(scene.picture(0), np.zeros(48000))
    assert (silent.box, silent.score, silent.heatmap.max()) == (None, 0, 0)


@pytest.mark.parametrize("wide", [True, False])
def test_the_far_end_of_a_long_picture_is_covered(scene_model, rng, wide):
    scene = scenes.Scene(rng, 1)
    margin = (0, 700)
    picture = np.pad(
        scene.picture(0), [(0, 0), margin[::-1], (0, 0)] if wide else [margin[::-1], (0, 0), (0, 0)], "edge"
    )
    found = scene_model.locate(picture, scenes.voice(scene.things[0].kind, rng, 1), RATE)
    assert found.heatmap.shape == picture.shape[:2]
    assert contains(scene.things[0].box(0), tuple(np.subtract(found.peak, margin[::-1] if wide else margin)))


def test_every_form_of_input_gives_the_same_unit_embedding(scene_model, rng, tmp_path):
    picture, sound = scenes.Scene(rng).picture(0), scenes.voice(scenes.KINDS[2], rng, 2.3)
    write_png(tmp_path / "a.png", picture)
    write_wav(tmp_path / "a.wav", sound, RATE)
    images = scene_model.embed_images(
        [picture, Image.fromarray(picture), tmp_path / "a.png", torch.tensor(picture / 255)]
    )
    loud = to_mono(sound, RATE, 48000)
    sounds = scene_model.embed_sounds([loud, str(tmp_path / "a.wav"), np.stack([loud, loud], 1), loud * 1e-3])
    for rows in (images, sounds):
        assert (rows.shape, rows.dtype) == ((4, 128), np.float32)
        np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-5)
        assert (rows @ rows[0]).min() > 0.99


def test_a_brief_sound_in_a_long_silence_is_heard(scene_model, rng):
    voices = [scenes.voice(kind, rng, 1) for kind in scenes.KINDS]
    padded = scene_model.embed_sounds([np.pad(voices[3], (70 * RATE, 9 * RATE))], RATE)
    assert (scene_model.embed_sounds(voices, RATE) @ padded[0]).argmax() == 3


def test_match_gives_each_pair_the_score_that_locate_does(scene_model, rng):
    pictures = [scenes.Scene(rng).picture(0) for _ in range(18)]
    sounds = [scenes.voice(kind, rng, 1) for kind in scenes.KINDS] * 3 + [np.zeros(RATE)]
    table = scene_model.match(pictures, sounds, RATE)
    assert table.shape == (18, 19)
    assert table[17, 16] == pytest.approx(scene_model.locate(pictures[17], sounds[16], RATE).score, abs=0.02)
    assert not table[:, -1].any()
    assert scene_model.match([], sounds, RATE).shape == (0, 19)
    assert scene_model.match(pictures, []).shape == (18, 0)
    assert scene_model.embed_sounds([]).shape == (0, 128)


def test_one_thing_given_for_a_list_is_refused(scene_model):
    for call, lone in [
        (scene_model.embed_images, np.zeros((9, 9, 3), np.uint8)),
        (scene_model.embed_images, np.zeros((3, 9, 9), np.uint8)),
        (scene_model.embed_sounds, torch.zeros(100, 2)),
        (scene_model.embed_images, "a.png"),
        (scene_model.embed_sounds, np.zeros(100)),
        (scene_model.embed_sounds, np.zeros((100, 2))),
    ]:
        with pytest.raises(SoundsightError, match="Give a list"):
            call(lone)


def test_a_sound_loads_only_the_sound_side(scene_model):
    model = soundsight.load(scene_model.folder)
    model.embed_sounds([np.ones(100)])
    assert "sound_encoder" in vars(model)
    assert "picture_encoder" not in vars(model)


def test_a_model_that_has_not_learned_draws_no_box(untrained_model, rng):
    found = untrained_model.locate(scenes.Scene(rng).picture(0), scenes.voice(scenes.KINDS[0], rng), RATE)
    assert found.box is None


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").write_bytes(b"junk"), "damaged"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "model.json").unlink(), "not a finished"),
        (lambda folder: edit(folder, lambda card: card.update(format_version=99)), "Upgrade"),
        (lambda folder: edit(folder, lambda card: card["architecture"].update(bands=16)), "does not fit"),
    ],
)
def test_a_damaged_model_is_named(untrained_model, tmp_path, damage, message):
    folder = shutil.copytree(untrained_model.folder, tmp_path / "model")
    damage(folder)
    with pytest.raises(SoundsightError, match=message):
        soundsight.load(folder).embed_sounds([np.ones(100)])


def edit(folder, change):
    card = json.loads((folder / "model.json").read_text())
    change(card)
    (folder / "model.json").write_text(json.dumps(card))


def test_a_hub_id_is_fetched(untrained_model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file, **_: untrained_model.folder / file)
    assert soundsight.load("somebody/some-model").card == untrained_model.card


def test_a_device_that_is_not_here_is_refused(untrained_model):
    with pytest.raises(SoundsightError, match="no device 'cuda:99'"):
        soundsight.load(untrained_model.folder, "cuda:99")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_the_box_holds_the_peak_and_lies_in_the_picture(width, height, rows, columns, seed):
    cells = np.random.default_rng(seed).normal(size=(rows, columns)).astype(np.float32)
    found = Found((width, height), 0.9, True, cells)
    x0, y0, x1, y1 = found.box
    assert 0 <= x0 <= found.peak[0] < x1 <= width
    assert 0 <= y0 <= found.peak[1] < y1 <= height
    assert (found.heatmap.shape, found.heatmap.dtype) == ((height, width), np.float32)
    assert 0 <= found.heatmap.min() <= found.heatmap.max() <= 1
