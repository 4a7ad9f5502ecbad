import shutil

import numpy as np
import pytest
import torch
from tiny_trunks import write_trunks

import soundsight
from soundsight.app import scenes
from soundsight.models.dinov2 import Dinov2, Dinov2Spec
from soundsight.models.pixels import imagenet_scale
from soundsight.models.spectrograms import LogMel
from soundsight.models.transformer import Block
from soundsight.models.whisper import WhisperEncoder, WhisperSpec


@pytest.fixture(scope="module")
def trunks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trunks")
    return folder, *write_trunks(folder)


@pytest.mark.parametrize("size", [(224, 224), (112, 336)])
def test_dinov2_agrees_with_transformers(trunks, size):
    folder, theirs, _ = trunks
    ours = Dinov2(Dinov2Spec(source=str(folder / "dino"), width=32, heads=2, layers=2))
    ours.download()
    pixels = torch.randint(256, (5, 3, *size), dtype=torch.uint8)
    summary, grid, attention = ours(pixels)
    assert grid.shape == (5, 32, size[0] // 14, size[1] // 14)
    tokens = torch.cat([summary[:, None], grid.flatten(2).mT], 1)
    theirs.set_attn_implementation("eager")
    expected = theirs(imagenet_scale(pixels), output_attentions=True)
    torch.testing.assert_close(tokens, expected.last_hidden_state, atol=1e-4, rtol=0)
    on_patches = expected.attentions[-1][:, :, 0, 1:]
    torch.testing.assert_close(attention.flatten(2), on_patches / on_patches.sum(2, keepdim=True))


def test_attention_in_bfloat16_is_blind_to_what_all_keys_share():
    torch.manual_seed(0)
    block, tokens = Block(32, 2, 1e-6), torch.randn(5, 40, 32)
    qkv = torch.randn(3, 5, 2, 40, 16)
    qkv[1] += 30 * torch.randn(16)
    qkv = qkv.bfloat16()
    expected = block.finish(tokens, qkv.float())
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(block.finish(tokens, qkv), expected, atol=0.02, rtol=0)


def test_what_all_tokens_share_is_not_rounded_to_bfloat16():
    torch.manual_seed(0)
    block, tokens = Block(32, 2, 1e-6), torch.randn(5, 40, 32)
    for layer in (block.attention_out, block.mlp_out):
        torch.nn.init.normal_(layer.bias, std=100)
    expected = block(tokens)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(block(tokens), expected, atol=0.02, rtol=0)


def test_smooth_pictures_reach_the_blocks_unrounded(trunks):
    ours = Dinov2(Dinov2Spec(source=str(trunks[0] / "dino"), width=32, heads=2, layers=2))
    ours.download()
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

    ours = WhisperEncoder(WhisperSpec(source=str(folder / "whisper"), width=32, heads=2, layers=2))
    ours.download()
    layers = theirs.model.encoder(log_mel, output_hidden_states=True).hidden_states[1:3]
    torch.testing.assert_close(ours(log_mel), torch.stack(layers, 1), atol=1e-4, rtol=0)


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
