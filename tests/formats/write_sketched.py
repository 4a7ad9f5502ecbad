"""Write an index just large enough to have a sketch: python tests/formats/write_sketched.py NEW_FOLDER

Its vectors are made up, and repeat so that git keeps them small. Its model is that of version-1, and is left out.
A folder that has been released is never written again.
"""

import shutil
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

import soundsight
from soundsight import folders
from soundsight.data.video import Video
from soundsight.media import Source
from soundsight.search.build import open_or_create_index
from soundsight.search.shards import ShardWriter, Vectors

MODEL = Path(__file__).parent / "version-1/index/model"
ROWS, RARE = 4096, [100, 2000, 4095]


def write(out):
    torch.manual_seed(0)
    distinct = F.normalize(torch.randn(64 + len(RARE), 128) / torch.arange(4, 132)).half()
    embeddings = distinct[:64].repeat(ROWS // 64, 1)
    embeddings[RARE] = distinct[64:]
    with folders.claim(out, "index"), ShardWriter(open_or_create_index(out, soundsight.load(MODEL), False)) as writer:
        video = Video("long.mp4", Source(Path("long.mp4")), "", "ok", end=ROWS, frame_count=ROWS)
        writer.add(video, {"frames": Vectors(torch.arange(ROWS).double() + 0.5, embeddings)})
    shutil.rmtree(out / "model")
    for lock in out.glob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
