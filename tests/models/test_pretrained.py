import shutil
import sys

import numpy as np
import pytest
import torch
from pydantic import BaseModel
from tiny_trunks import write_other, write_trunks

import soundsight
from soundsight.app import scenes
from soundsight.models import trunks as registry
from soundsight.models.trunks.base import PictureFeatures, PictureTrunk


@pytest.fixture(scope="module")
def trunks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trunks")
    return folder, *write_trunks(folder)


def test_the_recipe_learns_and_its_model_needs_no_download(trunks, scene_store, tmp_path):
    shutil.copytree(trunks[0], tmp_path / "trunks")
    recipe = tmp_path / "trunks" / "tiny.toml"
    # With random weights, a whole picture's features say only what its background is, so the cells learn alone.
    cells_alone = "linear_size = 0\nwhole_weight = 0\ncentre_bias = 0"
    recipe.write_text(recipe.read_text().replace(str(trunks[0]), str(recipe.parent)) + cells_alone)
    soundsight.train(scene_store, tmp_path / "model", recipe=recipe, steps=120, batch_size=64)
    shutil.rmtree(tmp_path / "trunks")

    model = soundsight.load(tmp_path / "model")
    assert model.card.training.verdict == "learned"
    picture = scenes.Scene(np.random.default_rng(0)).picture(0)
    assert model.embed_images([picture]).shape == (1, 128)
    assert model.locate(picture, scenes.voice(scenes.KINDS[0], np.random.default_rng(0)), 16000).cells.shape == (8, 8)


def test_a_trunk_that_cannot_be_downloaded_names_the_way_out(scene_store, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(soundsight.SoundsightError, match=r"(?s)download.*whisper-tiny.*no route.*--recipe scratch"):
        soundsight.train(scene_store, tmp_path / "model", steps=1)
    assert soundsight.train(scene_store, tmp_path / "model", recipe="scratch", steps=1).card.training.steps == 1


@pytest.mark.parametrize(
    ("seer", "hearer", "size"), [("vit", "wav2vec2", 48), ("resnet", "ast", 64), ("clip", "clap", 32)]
)
def test_any_model_of_transformers_serves_with_no_other_setting(seer, hearer, size, scene_store, tmp_path):
    for name in (seer, hearer):
        write_other(name, tmp_path / name)
    (tmp_path / "brief.toml").write_text(
        'extends = "pretrained"\nsampler = { moments_per_second = 0.1, sounds_per_moment = 1 }'
    )
    chosen = {"picture_model": tmp_path / seer, "sound_model": tmp_path / hearer}
    trained = soundsight.train(scene_store, tmp_path / "model", recipe=tmp_path / "brief.toml", steps=3, **chosen)
    assert trained.inputs.picture_size == size
    assert not [name for name in trained.weights if ".trunk." in name]

    model, rng = soundsight.load(tmp_path / "model"), np.random.default_rng(0)
    pictures, sounds = (
        [scenes.Scene(rng).picture(0) for _ in range(2)],
        [scenes.voice(k, rng) for k in scenes.KINDS[:2]],
    )
    for embed, given in ((model.embed_images, pictures), (model.embed_sounds, sounds)):
        embeddings = embed(given)
        np.testing.assert_allclose(embeddings, embed(given), atol=1e-5)  # no dropout
        assert embeddings[0] @ embeddings[1] < 0.999
    assert model.embed_sounds([sounds[0] / 50])[0] @ model.embed_sounds([sounds[0]])[0] > 0.99
    rows, columns = model.locate(np.hstack(pictures), sounds[0]).cells.shape
    assert columns == 2 * rows


def test_a_new_trunk_is_one_class_and_one_line(trunks, scene_store, tmp_path, monkeypatch):
    class MeanColours(PictureTrunk):
        kind, width = "mean-colours", 3

        class Settings(BaseModel):
            picture_size: int

        @classmethod
        def reads(cls, config):
            return config["model_type"] == "colours"

        def load_published(self):
            pass

        def forward(self, pixels):
            return PictureFeatures(pixels.float().mean((2, 3)), torch.nn.functional.avg_pool2d(pixels.float(), 16))

    monkeypatch.setattr(registry, "PICTURE_TRUNKS", [MeanColours, *registry.PICTURE_TRUNKS])
    (tmp_path / "config.json").write_text('{"model_type": "colours", "size": 64}')
    chosen = {"picture_model": tmp_path, "sound_model": trunks[0] / "whisper"}
    model = soundsight.train(scene_store, tmp_path / "model", steps=2, **chosen)
    assert model.locate(np.zeros((9, 9, 3), np.uint8), np.sin(np.arange(48000))).cells.shape == (4, 4)


def test_a_trunk_that_does_not_fit_is_named(trunks, scene_store, tmp_path, monkeypatch):
    dino, whisper = trunks[0] / "dino", trunks[0] / "whisper"
    write_other("vit", tmp_path / "vit")
    for options, words in [
        ({"picture_model": whisper, "sound_model": whisper}, "whisper cannot be used as a trunk"),
        ({"picture_model": dino, "sound_model": dino}, "dino cannot be used as a trunk"),
        ({"picture_model": trunks[0], "sound_model": whisper}, "cannot be used as a trunk.*config.json"),
        ({"picture_model": dino, "recipe": "scratch"}, "uses no pretrained trunk"),
    ]:
        with pytest.raises(soundsight.SoundsightError, match=words):
            soundsight.train(scene_store, tmp_path / "model", steps=1, **options)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(soundsight.SoundsightError, match=r'pip install "\.\[transformers\]"'):
        soundsight.train(scene_store, tmp_path / "model", steps=1, picture_model=tmp_path / "vit", sound_model=whisper)
