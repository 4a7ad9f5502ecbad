import shutil
import sys

import numpy as np
import pytest
import torch
from pydantic import BaseModel
from tiny_trunks import TRANSFORMER, save, write_other, write_trunks

import soundsight
from soundsight.app import scenes
from soundsight.models import trunks as registry
from soundsight.models.frontends import LogMel, standardise_pixels
from soundsight.models.inputs import Inputs
from soundsight.models.trunks.base import PictureFeatures, PictureTrunk, TrunkSpec
from soundsight.models.trunks.transformer import Block


def loaded(folder, classes):
    trunk = registry.build(registry.resolve(TrunkSpec(source=str(folder)), classes), classes, Inputs())
    trunk.load_published()
    return trunk


@pytest.fixture(scope="module")
def trunks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trunks")
    return folder, *write_trunks(folder)


@pytest.mark.parametrize("registers", [0, 4])
@pytest.mark.parametrize("size", [(224, 224), (112, 336)])
def test_dinov2_agrees_with_transformers(trunks, size, registers, tmp_path):
    from transformers import Dinov2WithRegistersConfig, Dinov2WithRegistersModel

    folder, theirs = trunks[0] / "dino", trunks[1]
    if registers:
        config = Dinov2WithRegistersConfig(image_size=518, patch_size=14, num_register_tokens=registers, **TRANSFORMER)
        theirs = save(Dinov2WithRegistersModel(config), folder := tmp_path)
    ours = loaded(folder, registry.PICTURE_TRUNKS)
    assert ours.kind == "dinov2"
    pixels = torch.randint(256, (5, 3, *size), dtype=torch.uint8)
    summary, grid, attention = ours(pixels)
    assert grid.shape == (5, 32, size[0] // 14, size[1] // 14)
    tokens = torch.cat([summary[:, None], grid.flatten(2).mT], 1)
    theirs.set_attn_implementation("eager")
    expected = theirs(standardise_pixels(pixels), output_attentions=True)
    torch.testing.assert_close(
        tokens,
        expected.last_hidden_state[:, [0, *range(1 + registers, tokens.shape[1] + registers)]],
        atol=1e-4,
        rtol=0,
    )
    on_patches = expected.attentions[-1][:, :, 0, 1 + registers :]
    torch.testing.assert_close(attention.flatten(2), on_patches / on_patches.sum(2, keepdim=True))


def test_attention_in_bfloat16_is_blind_to_what_all_keys_share():
    torch.manual_seed(0)
    block, tokens = Block(32, 2, 1e-6, 128), torch.randn(5, 40, 32)
    qkv = torch.randn(3, 5, 2, 40, 16)
    qkv[1] += 30 * torch.randn(16)
    qkv = qkv.bfloat16()
    expected = block.finish(tokens, qkv.float())
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(block.finish(tokens, qkv), expected, atol=0.02, rtol=0)


def test_what_all_tokens_share_is_not_rounded_to_bfloat16():
    torch.manual_seed(0)
    block, tokens = Block(32, 2, 1e-6, 128), torch.randn(5, 40, 32)
    for layer in (block.attention_out, block.mlp_out):
        torch.nn.init.normal_(layer.bias, std=100)
    expected = block(tokens)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(block(tokens), expected, atol=0.02, rtol=0)


def test_smooth_pictures_reach_the_blocks_unrounded(trunks):
    ours = loaded(trunks[0] / "dino", registry.PICTURE_TRUNKS)
    slope, reached = torch.arange(224, dtype=torch.uint8).expand(1, 3, 224, 224), []
    ours.blocks[0].register_forward_pre_hook(lambda _, inputs: reached.append(inputs[0]))
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            ours(slope)
    torch.testing.assert_close(*reached)


def test_whisper_and_its_front_end_agree_with_transformers(trunks):
    from transformers import WhisperFeatureExtractor

    folder, _, theirs = trunks
    samples = scenes.voice(scenes.KINDS[4], np.random.default_rng(0), 5)
    samples = (samples - samples.mean()) * 0.05 / samples.std()
    log_mel = LogMel(16000, 80, 0.025, 0.01)(torch.from_numpy(samples)[None] * 0.01)
    expected = WhisperFeatureExtractor(chunk_length=5)(samples, sampling_rate=16000, return_tensors="pt").input_features
    torch.testing.assert_close(log_mel, expected, atol=2e-3, rtol=0)

    ours = loaded(folder / "whisper", registry.SOUND_TRUNKS)
    layers = theirs.model.encoder(log_mel, output_hidden_states=True).hidden_states[1:3]
    torch.testing.assert_close(ours.layer_outputs(log_mel), torch.stack(layers, 1), atol=1e-4, rtol=0)


def test_the_recipe_learns_and_its_model_needs_no_download(trunks, scene_store, tmp_path):
    shutil.copytree(trunks[0], tmp_path / "trunks")
    recipe = tmp_path / "trunks" / "tiny.toml"
    recipe.write_text(recipe.read_text().replace(str(trunks[0]), str(recipe.parent)))
    soundsight.train(scene_store, tmp_path / "model", recipe=recipe, steps=120, batch_size=64)
    shutil.rmtree(tmp_path / "trunks")

    model = soundsight.load(tmp_path / "model")
    assert model.card.training.verdict == "learned"
    picture = scenes.Scene(np.random.default_rng(0)).picture(0)
    assert model.embed_images([picture]).shape == (1, 128)
    assert model.locate(picture, scenes.voice(scenes.KINDS[0], np.random.default_rng(0)), 16000).cells.shape == (8, 8)


def test_a_trunk_that_cannot_be_downloaded_names_the_way_out(scene_store, tmp_path, monkeypatch):
    def offline(*arguments):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(soundsight.SoundsightError, match=r"(?s)download.*dinov2-small.*no route.*--recipe scratch"):
        soundsight.train(scene_store, tmp_path / "model", steps=1)
    assert soundsight.train(scene_store, tmp_path / "model", recipe="scratch", steps=1).card.training.steps == 1


def test_whisper_takes_a_window_of_over_five_seconds(trunks):
    whisper, samples = loaded(trunks[0] / "whisper", registry.SOUND_TRUNKS), torch.randn(1, 12 * 16000)
    changed = torch.cat([samples[:, :-16000], torch.sin(torch.arange(16000.0))[None] * 2**0.5], 1)
    before, after = (whisper(one).features[:, -whisper.summary_width :] for one in (samples, changed))
    assert before.isfinite().all()
    assert not torch.allclose(before, after, atol=1e-3)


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


def test_the_adapter_standardises_pixels_as_the_preprocessor_says(tmp_path):
    theirs, pixels = write_other("vit", tmp_path), torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8)
    spec = registry.resolve(TrunkSpec(source=str(tmp_path)), registry.PICTURE_TRUNKS)
    summary, grid, _ = registry.build(spec, registry.PICTURE_TRUNKS, Inputs(picture_size=48)).train()(pixels)
    expected = theirs.vit((pixels / 255 - 0.5) / 0.25).last_hidden_state
    torch.testing.assert_close(torch.cat([summary[:, None], grid.flatten(2).mT], 1), expected, atol=1e-4, rtol=0)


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
