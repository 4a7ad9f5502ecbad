"""The alternative to `index`: PyAV and transformers in float32, with nothing of soundsight.

    python benchmarks/speed_plain_loop.py FOOTAGE OUT

It gives a vector for each second of picture and of sound. A file's pictures go through SigLIP 2 and DINOv2 in
batches. Whisper's encoder takes only pieces of 30 s, so it hears the sound once, in such pieces.
"""

import sys
from pathlib import Path

import av
import numpy as np
import torch
from transformers import AutoModel, WhisperFeatureExtractor

RATE, PIECE, STEPS_PER_SECOND, BATCH = 16_000, 30, 50, 16
DINO_SIZE = 196  # which gives SigLIP's grid
MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def decode(path):
    pictures, blocks, resampler = [], [], av.AudioResampler("flt", "mono", RATE)
    with av.open(path) as file:
        file.streams.video[0].thread_type = "AUTO"
        for frame in file.decode(video=0, audio=0):
            if isinstance(frame, av.AudioFrame):
                blocks += [block.to_ndarray()[0] for block in resampler.resample(frame)]
            elif frame.time >= len(pictures) + 0.5:
                pictures.append(frame.to_ndarray(width=224, height=224, format="rgb24"))
    return torch.from_numpy(np.stack(pictures)), np.concatenate(blocks)


@torch.inference_mode()
def main(footage, out):
    siglip = AutoModel.from_pretrained("google/siglip2-base-patch16-224", dtype=torch.float32).vision_model
    dino = AutoModel.from_pretrained("facebook/dinov2-with-registers-small", dtype=torch.float32)
    whisper = AutoModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32).encoder
    log_mel = WhisperFeatureExtractor()
    for path in sorted(footage.iterdir()):
        pictures, sound = decode(path)
        seen = []
        for some in pictures.split(BATCH):
            centred, standard = ((own.permute(0, 3, 1, 2)) for own in (some / 127.5 - 1, (some / 255 - MEAN) / SPREAD))
            smaller = torch.nn.functional.interpolate(standard, DINO_SIZE, mode="bilinear")
            seen.append(torch.cat([siglip(centred).pooler_output, dino(smaller).pooler_output], 1))
        pieces = np.split(sound, range(PIECE * RATE, len(sound), PIECE * RATE))
        features = log_mel(pieces, sampling_rate=RATE, return_tensors="pt").input_features
        heard = whisper(features).last_hidden_state.flatten(0, 1).unflatten(0, (-1, STEPS_PER_SECOND)).mean(1)
        np.savez(out / path.stem, pictures=torch.cat(seen).numpy(), sounds=heard[: len(pictures)].numpy())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
