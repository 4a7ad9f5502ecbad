"""Small models with random weights, written by `transformers` in the same way as the real ones."""

import json
import string
from itertools import pairwise

import numpy as np
import torch

TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def save(model, folder, preprocessor=None):
    """Save `model`, changed so that no bias is zero and no gain is one. `preprocessor` is a dict or an extractor."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.eval().save_pretrained(folder)
    if isinstance(preprocessor, dict):
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    elif preprocessor:
        preprocessor.save_pretrained(folder)
    return model


def write_trunks(folder):
    """Write DINOv2, Whisper, and the recipe `tiny.toml` that uses them. Returns the two models."""
    from transformers import Dinov2Config, Dinov2Model, WhisperConfig, WhisperForConditionalGeneration

    torch.manual_seed(0)
    dino = Dinov2Model(Dinov2Config(image_size=518, **TRANSFORMER))
    sizes = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 128, "decoder_ffn_dim": 8}
    whisper = WhisperForConditionalGeneration(
        WhisperConfig(d_model=32, encoder_layers=3, decoder_layers=1, max_source_positions=250, **sizes)
    )
    save(dino, folder / "dino")
    save(whisper, folder / "whisper")
    (folder / "tiny.toml").write_text(f"""
        extends = "pretrained"
        [architecture]
        inputs = {{ picture_size = 112 }}
        picture_trunk = {{ source = '{folder / "dino"}', width = 32, heads = 2, layers = 2 }}
        sound_trunk = {{ source = '{folder / "whisper"}', width = 32, heads = 2, layers = 2 }}
    """)
    return dino, whisper


def general_recipe(folder, base):
    """Write a SigLIP, a DINOv2 and a Whisper, and return the text of a recipe that extends `base` with them."""
    write_trunks(folder)
    write_siglip(folder / "siglip")
    return f"""
        extends = '{base}'
        [architecture]
        picture_trunk.source = '{folder / "siglip"}'
        shape_trunk.source = '{folder / "dino"}'
        sound_trunk.source = '{folder / "whisper"}'
    """


def write_siglip(folder):
    """Write a SigLIP of width 32 for 64 px in patches of 8, with a token for each ASCII letter. Returns the model."""
    from tokenizers import Tokenizer, models, processors
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    tokens = ["<pad>", "<eos>", "<unk>", *string.ascii_lowercase, *string.digits, *string.punctuation, " "]
    tower = {**TRANSFORMER, "intermediate_size": 48}
    special = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = SiglipConfig(
        text_config={"vocab_size": len(tokens), **special, **tower},
        vision_config={"image_size": 64, "patch_size": 8, **tower},
    )
    preprocessor = {"size": {"height": 64, "width": 64}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    model = SiglipModel(config)
    with torch.no_grad():  # so that a few letters are not lost among the padding
        model.text_model.embeddings.token_embedding.weight[3:] *= 10
    save(model, folder, preprocessor)
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, [], unk_token="<unk>"))
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    return model


def write_yamnet(path):
    """Write random weights in the layout of Google's yamnet.h5. Returns `path`."""
    import h5py

    rng = np.random.default_rng(0)
    channels = (32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024)
    kernels = {"layer1/conv": rng.normal(0, 0.2, (3, 3, 1, 32))}
    for number, (before, after) in enumerate(pairwise(channels), 2):
        # Each layer passes most of its input on, because 27 wholly random ones would make all sounds alike.
        depthwise = rng.normal(0, 0.1, (3, 3, before, 1))
        depthwise[1, 1] += 1
        kernels[f"layer{number}/depthwise_conv"] = depthwise
        mixing = rng.normal(0, 0.3 * before**-0.5, (1, 1, before, after))
        kernels[f"layer{number}/pointwise_conv"] = mixing + np.tile(np.eye(before), after // before)
    with h5py.File(path, "w") as file:

        def write(layer, name, values):
            file[f"{layer}/{layer}/{name}:0"] = values.astype(np.float32)

        file.create_group("layer1/relu")
        for layer, kernel in kernels.items():
            size = kernel.shape[2 if "depthwise" in layer else 3]
            write(layer, "depthwise_kernel" if "depthwise" in layer else "kernel", kernel)
            write(f"{layer}/bn", "beta", rng.normal(0, 0.02, size))
            write(f"{layer}/bn", "moving_mean", rng.normal(0, 0.02, size))
            write(f"{layer}/bn", "moving_variance", rng.uniform(0.9, 1.2, size))
        write("logits", "kernel", rng.normal(0, 0.04, (1024, 521)))
        write("logits", "bias", rng.normal(-4, 0.5, 521))
    return path


def write_other(name, folder):
    """Write one of the models that only the adapter over `transformers` runs."""
    import transformers as t

    torch.manual_seed(0)
    narrow = {**TRANSFORMER, "intermediate_size": 48}
    halves = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    if name == "vit":
        config = t.ViTConfig(image_size=48, patch_size=8, hidden_dropout_prob=0.5, **narrow)
        return save(t.ViTForImageClassification(config), folder, {"size": {"height": 48, "width": 48}, **halves})
    if name == "resnet":
        config = t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        return save(t.ResNetModel(config), folder, {"size": {"shortest_edge": 64}, **halves})
    if name == "clip":
        config = t.CLIPConfig(text_config=narrow, vision_config={"image_size": 32, "patch_size": 8, **narrow})
        return save(t.CLIPModel(config), folder, {"size": 40, "crop_size": 32, **halves})
    if name == "wav2vec2":
        config = t.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **narrow)
        return save(t.Wav2Vec2ForCTC(config), folder, t.Wav2Vec2FeatureExtractor())
    if name == "ast":
        tags = dict(enumerate(["Dog", "Drum", "Siren", "Speech", "Violin, fiddle"]))
        config = t.ASTConfig(max_length=104, num_mel_bins=32, id2label=tags, **narrow)
        return save(t.ASTForAudioClassification(config), folder, t.ASTFeatureExtractor(num_mel_bins=32, max_length=104))
    assert name == "clap"
    sizes = {"patch_embeds_hidden_size": 8, "depths": [1, 1], "num_attention_heads": [1, 2], "hidden_size": 16}
    config = t.ClapConfig(text_config=narrow, audio_config={"spec_size": 64, "num_mel_bins": 16, **sizes})
    extractor = t.ClapFeatureExtractor(feature_size=16, max_length_s=2, truncation="rand_trunc")
    return save(t.ClapModel(config), folder, extractor)
