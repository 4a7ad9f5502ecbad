"""Indexes large enough to have sketches give the hits that scoring every row gives. The vectors are made up."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import soundsight
from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.video import Video
from soundsight.media import Source
from soundsight.search import shards
from soundsight.search.build import open_or_create_index
from soundsight.search.rows import IndexRows
from soundsight.search.scan import Scan
from soundsight.search.shards import Vectors
from soundsight.search.sketch import Sketch, Sketches

ROWS = 24_000
FALLING = (torch.arange(128) + 9.0) ** -1.5


def noise(rows, width=128):
    return torch.randn(rows, width)


LOOKS = {
    "like real ones": lambda: (noise(ROWS // 6).repeat_interleave(6, 0) + noise(ROWS) / 2) * FALLING,
    "unclustered": lambda: noise(ROWS),
    "long steady scenes": lambda: (noise(ROWS // 600).repeat_interleave(600, 0) + noise(ROWS) / 20) * FALLING,
    "all alike": lambda: noise(1) + noise(ROWS) / 10,
    "with rare outliers": lambda: noise(ROWS) * torch.where(torch.rand(ROWS, 1) < 0.001, 1, FALLING),
}


def write(folder, model, embeddings, files, cuts=1):
    """An index of sounds, in three shards. Each video is `cuts` files that overlap."""
    features = torch.cat([embeddings, noise(ROWS) * embeddings.std()], 1)
    rows = Vectors(torch.arange(ROWS).double() % (ROWS // files) + 0.5, F.normalize(embeddings), F.normalize(features))
    with folders.claim(folder, "index"):
        catalogue = open_or_create_index(folder, model, replace=False)
        for numbers in np.array_split(np.random.default_rng(0).permutation(files), 3):
            with shards.ShardWriter(catalogue) as writer:
                for number in numbers.tolist():
                    times, *parts, _ = rows.take(slice(number * ROWS // files, (number + 1) * ROWS // files))
                    start, source = 0.75 * len(times) * (number % cuts), Source(folder / f"{number // cuts}.mp4")
                    video = Video(f"{number:04}", source, "", "ok", start=start, end=start + len(times))
                    writer.add(video, {"sounds": Vectors(start + times, *(part.half() for part in parts))})
    return soundsight.open_index(folder, model)


def answers(index):
    rng, (names, rows) = np.random.default_rng(0), index.sample("sounds", 3)
    vectors = [*rows.embeddings.numpy(), -rows.embeddings[0].numpy(), rng.normal(size=128)]
    found = [index.search_embedding(vector, by="sounds", find="sounds", k=k) for vector in vectors for k in (1, 30)]
    found += [index.search_moment(name, index.video(name).end, by="sounds", find="sounds") for name in names]
    return [[(hit.name, hit.start, hit.end, round(hit.score, 2)) for hit in hits] for hits in found]


@pytest.mark.parametrize(("files", "cuts"), [(3, 1), (12, 1), (1200, 1), (240, 3)])
@pytest.mark.parametrize("look", LOOKS)
def test_the_hits_are_those_of_scoring_every_row(scene_model, tmp_path, monkeypatch, look, files, cuts):
    torch.manual_seed(0)
    write(tmp_path, scene_model, LOOKS[look](), files, cuts)
    Catalogue(tmp_path, "index").remove(f"{number:04}" for number in range(4, files, 5))  # their rows stay, dead
    index = soundsight.open_index(tmp_path)
    quick = answers(index)
    monkeypatch.setattr(Scan, "best", lambda scan, blocks: (scan._rows.all(), -np.inf))
    assert all(quick) and quick == answers(index)


def test_few_rows_are_read_and_few_files_decoded(scene_model, tmp_path, monkeypatch):
    torch.manual_seed(0)
    embeddings, rows, names, read, decode = LOOKS["like real ones"](), [], [], IndexRows.read, shards.decode_row
    monkeypatch.setattr(shards, "decode_row", lambda name, *rest: names.append(name) or decode(name, *rest))
    monkeypatch.setattr(IndexRows, "read", lambda self, field, some: rows.append(len(some)) or read(self, field, some))
    index = write(tmp_path, scene_model, embeddings, 1200)
    assert index.search_embedding(embeddings[7], by="sounds", find="sounds", k=3)[0].time == 7.5
    assert len(names) < 10
    rows.clear()
    index.search_embedding(embeddings[9000], by="sounds", find="sounds", k=3)
    assert sum(rows) < ROWS / 20


@pytest.mark.parametrize("look", LOOKS)
def test_no_row_scores_above_its_bound(look):
    torch.manual_seed(1)
    rows = F.normalize(LOOKS[look]()[:5000]).half()
    sketches = Sketches({0: Sketch.of(rows)})
    for query in torch.cat([rows[:5].float(), F.normalize(noise(5))]):
        for looseness in (9, 0.6, 0):
            ((_, bounds),) = sketches.bounds(query.numpy(), looseness)
            assert ((rows.float() @ query).numpy() - bounds[:5000]).max() < 0.0015


def test_shards_without_sketches_give_the_same_hits_and_gain_them_when_merged(scene_model, tmp_path, monkeypatch):
    torch.manual_seed(0)
    embeddings, calls, sketch = LOOKS["like real ones"](), itertools.count(), Sketch.of
    with monkeypatch.context() as patch:  # two calls for each of the three shards
        patch.setattr(Sketch, "of", lambda vectors: sketch(vectors) if next(calls) >= 4 else None)
        expected = answers(write(tmp_path, scene_model, embeddings, 120))
    assert sum("sounds.features.columns" in load_file(file) for file in tmp_path.glob("shards/*")) == 1
    shards.compact(Catalogue(tmp_path, "index"))
    shards.sweep(Catalogue(tmp_path, "index"))
    assert load_file(*tmp_path.glob("shards/*"))["sounds.features.columns"].shape == (71, 27, 896)
    assert answers(soundsight.open_index(tmp_path)) == expected
