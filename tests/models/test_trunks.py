import copy
import json
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny_trunks import TRANSFORMER, save, write_other, write_siglip, write_trunks, write_yamnet

from soundsight import SoundsightError
from soundsight.app import scenes
from soundsight.models import trunks as registry
from soundsight.models.frontends import LogMel, normalise_level, standardise_pixels
from soundsight.models.inputs import Inputs
from soundsight.models.trunks.base import TrunkSpec
from soundsight.models.trunks.transformer import Block, Linear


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


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    return folder, write_siglip(folder)


@pytest.mark.parametrize("size", [(64, 64), (48, 128)])
def test_siglip_agrees_with_transformers(siglip, size):
    ours, theirs = loaded(siglip[0], registry.PICTURE_TRUNKS), siglip[1].vision_model
    pixels = torch.randint(256, (5, 3, *size), dtype=torch.uint8)
    summary, grid, attention = ours.train()(pixels)
    assert (ours.kind, grid.shape, attention) == ("siglip", (5, 32, size[0] // 8, size[1] // 8), None)
    expected = theirs(pixels / 127.5 - 1, interpolate_pos_encoding=True)
    torch.testing.assert_close(summary, expected.pooler_output, atol=1e-4, rtol=0)
    each_alone = theirs.head(expected.last_hidden_state.reshape(-1, 1, 32))
    torch.testing.assert_close(grid.permute(0, 2, 3, 1).reshape(-1, 32), each_alone, atol=1e-4, rtol=0)
    with torch.autocast("cpu", torch.bfloat16):
        assert F.cosine_similarity(ours(pixels).summary, summary).min() > 0.999


def test_the_text_tower_agrees_with_transformers_and_takes_any_text(siglip):
    from transformers import PreTrainedTokenizerFast

    tower = registry.load_text_tower(registry.resolve(TrunkSpec(source=str(siglip[0])), registry.PICTURE_TRUNKS))
    texts = ["a dog", "", "\u72ac \U0001f415\0", "drum " * 10_000, *(f"siren {number}" for number in range(20))]
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(siglip[0] / "tokenizer.json"), pad_token="<pad>")
    ids = tokenizer(texts, padding="max_length", truncation=True, max_length=64, return_tensors="pt").input_ids
    torch.testing.assert_close(tower(texts), siglip[1].text_model(ids).pooler_output, atol=1e-4, rtol=0)
    torch.testing.assert_close(tower(["A Dog\udcff"]), tower(["a dog?"]))
    assert tower([]).shape == (0, 32)
    with torch.autocast("cpu", torch.bfloat16):
        assert tower(texts).dtype == torch.float32


def test_a_typed_query_imports_little(siglip):
    code = f"""if True:
        import sys
        from soundsight.models import trunks
        spec = trunks.resolve(trunks.TrunkSpec(source={str(siglip[0])!r}), trunks.PICTURE_TRUNKS)
        trunks.load_text_tower(spec)(["dog"])
        assert not {{"transformers", "h5py", "huggingface_hub.file_download", "torch._dynamo"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_siglip_reads_text(trunks, siglip):
    dino, seer = (loaded(folder, registry.PICTURE_TRUNKS).spec for folder in (trunks[0] / "dino", siglip[0]))
    assert (registry.has_text(dino), registry.has_text(seer)) == (False, True)
    with pytest.raises(SoundsightError, match="does not read text"):
        registry.load_text_tower(dino)


def test_a_frozen_weight_is_cast_once_and_stays_float32():
    layer, values = Linear(8, 4).requires_grad_(False), torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        cast = layer.fast_weight()
        assert cast.dtype == torch.bfloat16
        assert copy.deepcopy(layer, {id(layer.weight): layer.weight}).fast_weight() is cast
        layer.load_state_dict({"weight": -layer.weight, "bias": layer.bias})
        assert torch.equal(layer.fast_weight(), -cast)
    assert {value.dtype for value in layer.state_dict().values()} == {torch.float32}
    assert torch.equal(layer(values), F.linear(values, layer.weight, layer.bias))


@pytest.fixture(scope="module")
def yamnet(tmp_path_factory):
    return write_yamnet(tmp_path_factory.mktemp("yamnet") / "any name")


def plain_yamnet(path, patch):
    """Return the features and tags of 15,600 samples, in NumPy and with the axes in TensorFlow's order."""
    frames = np.stack([patch[160 * number :][:400] for number in range(96)]) * np.hanning(401)[:-1]
    bins, ends = (2595 * np.log10(1 + np.array(hertz) / 700) for hertz in (np.arange(257) * 31.25, [125, 7500]))
    edges = np.linspace(*ends, 66)
    filters = np.stack([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(64)], 1)
    planes = np.log(np.abs(np.fft.rfft(frames, 512)) @ filters + 0.001)[..., None]
    with h5py.File(path) as file:

        def read(layer, name):
            return file[f"{layer}/{layer}/{name}:0"][:]

        def finish(layer, planes):
            beta, mean, variance = (read(f"{layer}/bn", name) for name in ("beta", "moving_mean", "moving_variance"))
            return np.maximum((planes - mean) / np.sqrt(variance + 1e-4) + beta, 0)

        for number in range(1, 15):
            stride, margin = (2, (0, 1)) if number in (1, 3, 5, 7, 13) else (1, (1, 1))
            around = np.lib.stride_tricks.sliding_window_view(np.pad(planes, (margin, margin, (0, 0))), (3, 3), (0, 1))
            around = around[::stride, ::stride]
            if number == 1:
                planes = finish("layer1/conv", np.einsum("tfcyx,yxco->tfo", around, read("layer1/conv", "kernel")))
                continue
            first, second = f"layer{number}/depthwise_conv", f"layer{number}/pointwise_conv"
            planes = finish(first, np.einsum("tfcyx,yxco->tfc", around, read(first, "depthwise_kernel")))
            planes = finish(second, planes @ read(second, "kernel")[0, 0])
        features = planes.mean((0, 1))
        return features, 1 / (1 + np.exp(-features @ read("logits", "kernel") - read("logits", "bias")))


@pytest.mark.parametrize(("length", "starts"), [(16000, [200]), (32000, [0, 16400]), (4000, [0])])
def test_yamnet_agrees_with_a_plain_calculation(yamnet, length, starts):
    ours, rng = loaded(yamnet, registry.SOUND_TRUNKS), np.random.default_rng(0)
    sounds = np.stack([scenes.voice(kind, rng, 2)[:length] + rng.normal(0, 0.003, length) for kind in scenes.KINDS[:2]])
    with torch.autocast("cpu", torch.bfloat16):
        features, tags = ours(torch.from_numpy(sounds / 30).float())
    level = np.tile((sounds[1] - sounds[1].mean()) * 0.05 / sounds[1].std(), 4)
    expected = [np.mean(parts, 0) for parts in zip(*(plain_yamnet(yamnet, level[at:]) for at in starts), strict=True)]
    np.testing.assert_allclose(features[1] ** 2, expected[0], atol=1e-3)
    np.testing.assert_allclose(tags[1], expected[1], atol=1e-3)
    assert (tags[0] - tags[1]).abs().max() > 0.05


def test_yamnet_is_stored_and_names_its_tags(yamnet):
    ours = loaded(yamnet, registry.SOUND_TRUNKS)
    names = registry.tag_names(ours.spec)
    assert (len(names), names[0], names[69], names[-1]) == (521, "Speech", "Dog", "Field recording")
    assert ours.is_stored
    assert ours(torch.zeros(1, 16000)).features.isfinite().all()
    with pytest.raises(SoundsightError, match="16,000 Hz, not 48,000"):
        registry.build(ours.spec, registry.SOUND_TRUNKS, Inputs(sample_rate=48000))


@pytest.mark.parametrize("name", ["yamnet.h5", "models/yamnet.h5", "cut.h5", "page.h5", "other.h5", "wider.h5"])
def test_a_file_that_is_not_yamnet_says_where_to_get_it(yamnet, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (tmp_path / "cut.h5").write_bytes(yamnet.read_bytes()[:5_000_000])
    (tmp_path / "page.h5").write_text("<html>")
    h5py.File("other.h5", "w").close()
    with h5py.File(shutil.copy(yamnet, "wider.h5"), "r+") as file:
        del file["logits/logits/bias:0"]
        file["logits/logits/bias:0"] = np.zeros(527)
    problem = "does not exist" if "yamnet" in name else "is not YAMNet's file"
    with pytest.raises(SoundsightError, match=f"{problem}.*storage.googleapis.com/audioset/yamnet.h5"):
        registry.resolve(TrunkSpec(source=name), registry.SOUND_TRUNKS)
    with pytest.raises(SoundsightError, match=r"does not exist|not a model's folder"):
        registry.resolve(TrunkSpec(source=name), registry.PICTURE_TRUNKS)


@pytest.mark.parametrize("name", ["yamnet", "siglip"])
def test_the_new_trunks_run_as_onnx(name, yamnet, siglip):
    from onnxruntime import InferenceSession

    from soundsight.exports.onnx_graphs import _graph

    class Graph(torch.nn.Module):
        def forward(self, given):
            return tuple(self.trunk(given)[:2])

    graph = Graph()
    if name == "yamnet":
        graph.trunk, given = loaded(yamnet, registry.SOUND_TRUNKS), torch.randn(5, 16000)
    else:
        graph.trunk, given = loaded(siglip[0], registry.PICTURE_TRUNKS), 255 * torch.rand(5, 3, 48, 48)
    session = InferenceSession(_graph(graph, {"given": (given[:2], {0: "batch"})}, ["first", "second"]))
    for result, expected in zip(session.run(None, {"given": given.numpy()}), graph(given), strict=True):
        np.testing.assert_allclose(result, expected, atol=5e-3)


def write_classifier(name, folder):
    import transformers as t

    labels = {"id2label": dict(enumerate(["yes", "no", "up"]))}
    if name == "wav2vec2":
        sizes = {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2, "intermediate_size": 48, **TRANSFORMER}
        model = t.Wav2Vec2ForSequenceClassification(t.Wav2Vec2Config(**sizes, **labels))
        return save(model, folder, t.Wav2Vec2FeatureExtractor())
    if name == "whisper":
        sizes = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
        model = t.WhisperForAudioClassification(t.WhisperConfig(max_source_positions=100, **sizes, **labels))
        return save(model, folder, t.WhisperFeatureExtractor(chunk_length=2))
    return write_other(name, folder)


@pytest.mark.parametrize("name", ["ast", "wav2vec2", "whisper"])
def test_any_classifier_gives_its_tags(name, tmp_path):
    theirs, samples = write_classifier(name, tmp_path), normalise_level(torch.randn(2, 16000))
    ours = loaded(tmp_path, registry.SOUND_TRUNKS)
    assert registry.tag_names(ours.spec) == tuple(theirs.config.id2label.values())
    logits = theirs(**ours.extractor(list(samples.numpy()), sampling_rate=16000, return_tensors="pt")).logits
    features, tags = ours(samples)
    torch.testing.assert_close(tags, logits.sigmoid() if name == "ast" else logits.softmax(1), atol=1e-4, rtol=0)
    assert features.shape == (2, ours.width)


def test_placeholders_are_no_tags(trunks, tmp_path):
    write_other("ast", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["id2label"] = {number: f"LABEL_{number}" for number in range(5)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for folder in (tmp_path, trunks[0] / "whisper"):
        ours = loaded(folder, registry.SOUND_TRUNKS)
        assert (registry.tag_names(ours.spec), ours(torch.randn(1, 16000)).tags) == ((), None)
