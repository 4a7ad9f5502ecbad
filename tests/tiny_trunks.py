"""Small DINOv2 and Whisper models with random weights, written by `transformers` as the real ones are."""

import torch


def write_trunks(folder):
    from transformers import Dinov2Config, Dinov2Model, WhisperConfig, WhisperForConditionalGeneration

    torch.manual_seed(0)
    dino = Dinov2Model(Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=518))
    sizes = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 128, "decoder_ffn_dim": 8}
    whisper = WhisperForConditionalGeneration(
        WhisperConfig(d_model=32, encoder_layers=3, decoder_layers=1, max_source_positions=250, **sizes)
    )
    for name, model in (("dino", dino), ("whisper", whisper)):
        with torch.no_grad():
            for parameter in model.parameters():  # so that no bias is zero and no gain is one
                parameter.add_(0.05 * torch.randn_like(parameter))
        model.eval().save_pretrained(folder / name)
    (folder / "tiny.toml").write_text(f"""
        extends = "pretrained"
        [architecture]
        inputs = {{ picture_size = 112 }}
        picture_trunk = {{ source = '{folder / "dino"}', width = 32, heads = 2, layers = 2 }}
        sound_trunk = {{ source = '{folder / "whisper"}', width = 32, heads = 2, layers = 2 }}
    """)
    return dino, whisper
