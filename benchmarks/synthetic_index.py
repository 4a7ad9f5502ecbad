"""A large index of made-up vectors, written by the product's own writer. Its videos do not exist.

python benchmarks/synthetic_index.py FOLDER MODEL HOURS VIDEOS

The vectors are clustered, with a gap between the modalities. A video is a run of shots. Each shot is about one of many
topics, which its picture and its sound share, and has much of its own besides. Within a shot the vectors drift.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import soundsight
from soundsight import folders
from soundsight.data.video import Video
from soundsight.media import Source
from soundsight.models.timeline import encode_blanks
from soundsight.search.build import open_or_begin
from soundsight.search.shards import ShardWriter
from soundsight.search.vectors import MODALITIES, Vectors

TOPICS = 2000
SHOT_SECONDS = 6
BATCH_SECONDS = 30_000
# The shares of a vector's variance.
GAP, TOPIC, SHOT, DRIFT = 0.1, 0.35, 0.35, 0.2


class Space:
    """Makes the embeddings or the features of one side. `topics` is (TOPICS, width)."""

    def __init__(self, topics, generator):
        self.generator, width = generator, topics.shape[1]
        self.topics, self.offset = topics, torch.randn(width, generator=generator)
        self.spread = torch.arange(1, width + 1) ** -0.5
        self.axes = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(width))).Q

    def draw(self, topics, shots):
        """Rows for the topic of each shot, and the shot of each row."""
        width = len(self.offset)
        own = torch.randn(len(topics), width, generator=self.generator)
        noise = torch.randn(len(shots) + 1, width, generator=self.generator)
        steady = GAP**0.5 * self.offset + TOPIC**0.5 * self.topics[topics] + SHOT**0.5 * own
        rows = steady[shots] + (DRIFT / 2) ** 0.5 * (noise[1:] + noise[:-1])
        return F.normalize(rows * self.spread @ self.axes).half()


def spaces_of(model, generator):
    """For each side, the space of its embeddings and, if it has any, of its features."""
    codes = encode_blanks(model, 1)
    shared = torch.randn(TOPICS, codes[0].embedding.shape[1], generator=generator)
    spaces = {side: [Space(shared, generator)] for side in MODALITIES}
    for side, code in zip(MODALITIES, codes, strict=True):
        if code.features is not None:
            spaces[side].append(Space(torch.randn(TOPICS, code.features.shape[1], generator=generator), generator))
    return spaces


def write_index(folder, model, hours, videos, seed=0):
    """Write `videos` videos of equal length, `hours` in all, with a row a second on each side."""
    folder, model, generator = Path(folder), soundsight.load(model), torch.Generator().manual_seed(seed)
    spaces, seconds = spaces_of(model, generator), max(round(hours * 3600 / videos), 1)
    times = torch.arange(seconds).double() + 0.5
    with folders.claim(folder, "index"), ShardWriter(open_or_begin(folder, model, replace=False)) as writer:
        at_once = max(BATCH_SECONDS // seconds, 1)
        for numbers in np.split(np.arange(videos), range(at_once, videos, at_once)):
            cuts = torch.rand(len(numbers) * seconds, generator=generator) < 1 / SHOT_SECONDS
            cuts[::seconds] = True
            shots = cuts.cumsum(0) - 1
            topics = (TOPICS * torch.rand(int(cuts.sum()), generator=generator) ** 2).long()  # some are common
            drawn = {side: [space.draw(topics, shots).split(seconds) for space in own] for side, own in spaces.items()}
            for at, number in enumerate(numbers):
                name = f"{number // 1000:03}/{number:06}.mp4"
                source = Source(folder.absolute() / name)
                video = Video(name, source, f"{number:024x}", "ok", end=seconds, frame_count=seconds, has_sound=True)
                writer.add(video, {side: Vectors(times, *(part[at] for part in own)) for side, own in drawn.items()})
    return soundsight.open_index(folder)


if __name__ == "__main__":
    print(write_index(sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4])).summary())
