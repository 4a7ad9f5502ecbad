import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from onnxruntime import InferenceSession
from PIL import Image
from tiny_trunks import general_recipe, write_yamnet

import soundsight
from soundsight.app import scenes
from soundsight.exports.onnx_export import Float32Model
from soundsight.exports.onnx_graphs import Resample
from soundsight.media import to_mono
from soundsight.models.saved import read_card, save_model

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module", params=["scratch", "pretrained", "general"])
def exported(request, scene_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "scratch":
        model = request.getfixturevalue("scene_model")
    else:
        (recipe := folder / "general.toml").write_text(general_recipe(folder, "pretrained"))
        options = {"sound_model": write_yamnet(folder / "yamnet.h5")} if request.param == "general" else {}
        model = soundsight.train(scene_store, folder / "model", recipe=recipe, steps=20, batch_size=32, **options)
    return soundsight.export(model, folder / "exported").folder


def pictures(size):
    return np.array([Image.fromarray(scenes.Scene(np.random.default_rng(n)).picture(0)).resize(size) for n in (1, 2)])


def sounds(seconds):
    voices = (scenes.voice(kind, np.random.default_rng(1), seconds) for kind in scenes.KINDS[3:5])
    return np.array([to_mono(voice, scenes.SAMPLE_RATE, 48000) for voice in voices])


def test_pictures_of_any_size_agree(exported):
    model, session = Float32Model(exported, "cpu"), InferenceSession(exported / "picture.onnx")
    for size in [(1, 1), (50, 31), (480, 854), (1920, 1080)]:
        (embeddings,) = session.run(["embedding"], {"pictures": pictures(size)})
        assert (embeddings * model.embed_images(pictures(size))).sum(1).min() > 0.9999


def test_sounds_of_any_length_agree(exported):
    model, session = Float32Model(exported, "cpu"), InferenceSession(exported / "sound.onnx")
    for seconds in (0.3, 1, 1.01, 20):
        samples = sounds(seconds) * np.linspace(0.2, 1, round(seconds * 48000), dtype=np.float32)
        (embeddings,) = session.run(["embedding"], {"samples": samples})
        assert (embeddings * model.embed_sounds(samples)).sum(1).min() > 0.9999


def test_the_manual_locates_without_soundsight(exported, monkeypatch):
    monkeypatch.chdir(exported.parent)
    names = {}
    exec(re.search(r"```python\n([^`]*InferenceSession[^`]*)```", (ROOT / "docs/models.md").read_text())[1], names)
    picture, model = pictures((320, 200))[0], Float32Model(exported, "cpu")
    for samples in (*sounds(2), np.zeros(48000, np.float32)):
        (probability, heatmap), found = names["locate"](picture, samples), model.locate(picture, samples)
        assert probability == pytest.approx(found.score, abs=2e-3)
        np.testing.assert_allclose(heatmap, found.heatmap, atol=5e-3)


def test_an_export_names_no_paths(exported):
    assert "picture.onnx" in (exported / "README.md").read_text()
    for file in (exported / "README.md", *exported.glob("*.onnx")):
        assert not any(str(folder).encode() in file.read_bytes() for folder in (ROOT, exported.parent))


def test_new_weights_take_the_old_graphs_away(exported, tmp_path):
    model = soundsight.load(shutil.copytree(exported, tmp_path / "model"))
    save_model(model.folder, model.card, model.weights)
    assert not list(model.folder.glob("*.onnx"))
    assert "onnx" not in (model.folder / "README.md").read_text()


def test_graphs_that_disagree_are_not_written(exported, untrained_model, tmp_path, monkeypatch):
    others = {file.stem: file.read_bytes() for file in exported.glob("*.onnx")}
    monkeypatch.setattr("soundsight.exports.onnx_graphs.trace", lambda model: others)
    monkeypatch.setattr(Float32Model, "match", lambda *pairs: 0.5)
    with pytest.raises(soundsight.SoundsightError, match="does not give the same results"):
        soundsight.export(untrained_model, tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


def test_a_released_paper_model_exports_into_its_own_folder(tmp_path):
    folder = shutil.copytree(ROOT / "tests/formats/version-1/paper", tmp_path / "paper")
    assert soundsight.export(folder, folder).agreement.pictures > 0.9999
    assert soundsight.load(folder).card == soundsight.load(ROOT / "tests/formats/version-1/paper").card


def test_a_released_contact_model_exports(tmp_path):
    assert soundsight.export(ROOT / "tests/formats/version-1-contact/index/model", tmp_path).agreement.pictures > 0.9999


def test_refusals(untrained_model, tmp_path, monkeypatch):
    other = shutil.copytree(ROOT / "tests/formats/version-1/paper", tmp_path / "paper")
    with pytest.raises(soundsight.SoundsightError, match="holds another model"):
        soundsight.export(untrained_model, other)
    shutil.copy(untrained_model.folder / "model.safetensors", other)
    with pytest.raises(soundsight.SoundsightError, match="is damaged"):
        soundsight.export(other, tmp_path / "out")
    header = json.loads((other / "model.json").read_text())
    header["architecture"] |= {"network": "ave-of", "inputs": {"frames": 11}}
    (other / "model.json").write_text(json.dumps(header))
    save_model(other, read_card(other), untrained_model.weights)
    with pytest.raises(soundsight.SoundsightError, match="optical flow"):
        soundsight.export(other, tmp_path / "out")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(soundsight.SoundsightError, match=r'pip install "\.\[onnx\]"'):
        soundsight.export(untrained_model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("rate", [8000, 16000, 32000, 96000])
def test_resampling_is_ffmpegs(rate):
    samples = np.random.default_rng(0).uniform(-1, 1, 5000).astype(np.float32)
    resampled = Resample(rate)(torch.from_numpy(samples)[None])[0]
    np.testing.assert_allclose(resampled, to_mono(samples, 48000, rate), atol=1e-5)
