import numpy as np
import pytest
import torch
from tiny_trunks import TRANSFORMER, save, write_other, write_trunks

from soundsight.app import scenes
from soundsight.models import trunks as registry
from soundsight.models.frontends import LogMel, standardise_pixels
from soundsight.models.inputs import Inputs
from soundsight.models.trunks.base import TrunkSpec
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


def test_whisper_takes_a_window_of_over_five_seconds(trunks):
    whisper, samples = loaded(trunks[0] / "whisper", registry.SOUND_TRUNKS), torch.randn(1, 12 * 16000)
    changed = torch.cat([samples[:, :-16000], torch.sin(torch.arange(16000.0))[None] * 2**0.5], 1)
    before, after = (whisper(one).features[:, -whisper.summary_width :] for one in (samples, changed))
    assert before.isfinite().all()
    assert not torch.allclose(before, after, atol=1e-3)


def test_the_adapter_standardises_pixels_as_the_preprocessor_says(tmp_path):
    theirs, pixels = write_other("vit", tmp_path), torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8)
    spec = registry.resolve(TrunkSpec(source=str(tmp_path)), registry.PICTURE_TRUNKS)
    summary, grid, _ = registry.build(spec, registry.PICTURE_TRUNKS, Inputs(picture_size=48)).train()(pixels)
    expected = theirs.vit((pixels / 255 - 0.5) / 0.25).last_hidden_state
    torch.testing.assert_close(torch.cat([summary[:, None], grid.flatten(2).mT], 1), expected, atol=1e-4, rtol=0)
