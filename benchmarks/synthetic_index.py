"""A large index of made-up vectors, written by the product's own writer. Its videos do not exist.

python benchmarks/synthetic_index.py FOLDER MODEL HOURS VIDEOS

The vectors are clustered, with a gap between the modalities. A video is a run of shots. Each shot is about one of many
topics, which its picture and its sound share, and has much of its own besides. Within a shot the vectors drift.

How hard they are to search depends on how many axes their variance is spread over, which the `Look` sets. `REAL` is
like the most spread that indexes of real web video were, with `scratch` and `pretrained` models:

    share of the variance in the first     4    8    16   32   64 axes
    embeddings, real                      .53  .71  .86  .98  1.0
    embeddings, REAL                      .54  .73  .88  .96  .99
    features, real                        .15  .22  .31  .43  .59
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import soundsight
from soundsight import folders
from soundsight.data.video import Video
from soundsight.media import Source
from soundsight.models.encode import encode_blanks
from soundsight.search.build import open_or_create_index
from soundsight.search.shards import MODALITIES, ShardWriter, Vectors

TOPICS = 2000
SHOT_SECONDS = 6
BATCH_SECONDS = 30_000


class Look(NamedTuple):
    embeddings: Callable  # the variance along axes 1, 2, 3 ...
    features: Callable
    shares: tuple = (0.05, 0.35, 0.35, 0.25)  # of the variance: the side's own offset, the topic, the shot, the drift


REAL = Look(lambda axis: (axis + 8) ** -3, lambda axis: axis**-0.7)
WIDE = REAL._replace(embeddings=lambda axis: 1 / axis)  # .62 in 16 axes, as a model of far more footage might be
NOISE = Look(torch.ones_like, torch.ones_like, (0, 0, 0, 1))  # no clusters, and no axis is better than another


class Space:
    """Makes the embeddings or the features of one side. `topics` is (TOPICS, width)."""

    def __init__(self, topics, variance, shares, generator):
        self.generator, width = generator, topics.shape[1]
        gap, topic, self.shot, self.drift = np.sqrt(shares).tolist()
        self.centres = topic * topics + gap * torch.randn(width, generator=generator)
        axes = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(width))).Q
        self.axes = variance(torch.arange(1.0, width + 1)).sqrt()[:, None] * axes

    def draw(self, topics, shots):
        """Rows for the topic of each shot, and the shot of each row."""
        width = len(self.axes)
        steady = self.centres[topics] + self.shot * torch.randn(len(topics), width, generator=self.generator)
        rows = steady[shots] + self.drift * torch.randn(len(shots), width, generator=self.generator)
        return F.normalize(rows @ self.axes).half()


def spaces_of(model, look, generator):
    """For each side, the space of its embeddings and, if it has any, of its features."""
    codes = encode_blanks(model, 1)
    shared = torch.randn(TOPICS, codes[0].embedding.shape[1], generator=generator)
    spaces = {side: [Space(shared, look.embeddings, look.shares, generator)] for side in MODALITIES}
    for side, code in zip(MODALITIES, codes, strict=True):
        if code.features is not None:
            topics = torch.randn(TOPICS, code.features.shape[1], generator=generator)
            spaces[side].append(Space(topics, look.features, look.shares, generator))
    return spaces


def write_index(folder, model, hours, videos, look=REAL, seed=0):
    """Write `videos` videos of equal length, `hours` in all, with a row a second on each side."""
    folder, model, generator = Path(folder), soundsight.load(model), torch.Generator().manual_seed(seed)
    spaces, seconds = spaces_of(model, look, generator), max(round(hours * 3600 / videos), 1)
    times = torch.arange(seconds).double() + 0.5
    with folders.claim(folder, "index"), ShardWriter(open_or_create_index(folder, model, replace=False)) as writer:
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
