"""Measure the share of one core that a live stream takes, and how long a push takes.

    python benchmarks/stream.py MODEL VIDEO [--index INDEX] [--size 640x480] [--seconds 20] [--rate R] [--ablate]

The video is decoded first. Each push is then one frame at 30 a second, with its stereo sound at 48 kHz.
`--ablate` also measures a `contact` model without each of the things that make it quick.
"""

import argparse
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import soundsight
from soundsight.media.display import fit
from soundsight.models import contact
from soundsight.models.network import Encoder

FPS, SAMPLE_RATE, DISTINCT_FRAMES = 30, 48_000, 90


def shrink_with_pillow(pixels, short_side):
    image = Image.fromarray(pixels)
    return np.array(image.resize(fit(image.size, short_side), Image.Resampling.BILINEAR))


ABLATIONS = {
    "whole stacks": patch.object(contact._MotionEncoder, "forward_overlapping", Encoder.forward_overlapping),
    "bfloat16": patch.object(contact, "full_precision", nullcontext),
    "Pillow's resize": patch("soundsight.models.stream.shrink", shrink_with_pillow),
}


def cost_of_push(stream, frame, samples):
    began = time.process_time()
    stream.push(frame, samples)
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("video")
    parser.add_argument("--index")
    parser.add_argument("--size", default="640x480")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--rate", type=float)
    parser.add_argument("--ablate", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    model, clip = soundsight.load(options.model, "cpu"), soundsight.read(options.video)
    index, size = options.index and soundsight.open_index(options.index), tuple(map(int, options.size.split("x")))
    frames = [np.array(Image.fromarray(clip.frame_at(n / FPS)).resize(size)) for n in range(DISTINCT_FRAMES)]
    pieces = np.split(clip.sound(0, options.seconds, SAMPLE_RATE)[:, None].repeat(2, 1), options.seconds * FPS)
    changes = {"stream": nullcontext()} | (ABLATIONS if options.ablate else {})
    streams = {name: model.stream(FPS, SAMPLE_RATE, rate=options.rate, index=index) for name in changes}
    costs = {name: [] for name in changes}
    for second in np.arange(len(pieces)).reshape(-1, FPS):
        for name, change in changes.items():  # in turns, so that other work on the machine slows all alike
            with change:
                costs[name] += [cost_of_push(streams[name], frames[n % len(frames)], pieces[n]) for n in second]
    for name, own in costs.items():
        pushes = f"ms a push: {1000 * np.mean(own):.1f}, 99th percentile {1000 * np.quantile(own, 0.99):.1f}"
        print(f"{name:16} {np.mean(own) * FPS:6.1%} of a core; {pushes}")


if __name__ == "__main__":
    main()
