"""A changed byte in a shard gives no false hit, and `index` puts it right."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from formats.write_contact import episode
from formats.write_sketched import MODEL, RARE

import soundsight
from soundsight import SoundsightError
from soundsight.data.catalogue import Catalogue
from soundsight.search import shards

RELEASED = Path(__file__).parents[1] / "formats"
REMEDY = "Repeat `soundsight index`"


@pytest.fixture
def large(monkeypatch):
    """No index is small enough to be checked in full when it is opened."""
    monkeypatch.setattr(shards, "_SMALL_INDEX", 0)


@pytest.fixture
def sketched(tmp_path):
    """The one shard of an index of format version 1 that has a sketch."""
    return next(shutil.copytree(RELEASED / "version-1-sketched", tmp_path / "index").glob("shards/*"))


def places(data):
    """The range of bytes of the header and of each tensor."""
    start = 8 + int.from_bytes(data[:8], "little")
    offsets = {name: own["data_offsets"] for name, own in json.loads(data[8:start]).items()}
    return {"header": (0, start)} | {name: (start + first, start + stop) for name, (first, stop) in offsets.items()}


def change(shard, place, bits):
    data = bytearray(shard.read_bytes())
    data[place] ^= bits
    shard.unlink()  # an open index may have the old file mapped
    shard.write_bytes(data)


def test_no_changed_byte_gives_a_false_hit_or_goes_unrepaired(sketched, large):
    folder, model = sketched.parents[1], soundsight.load(MODEL)
    assert not shards.repair(catalogue := Catalogue(folder, "index"))
    (shard,), rng, refused = folder.glob("shards/*"), np.random.default_rng(0), set()
    whole, truth = shard.read_bytes(), soundsight.open_index(folder, model).vectors("long.mp4", "frames")
    query = truth.embeddings[RARE[0]].float()
    scores = dict(zip(truth.times.tolist(), (truth.embeddings.float() @ query).tolist(), strict=True))
    for name, (first, stop) in places(whole).items():
        width = (stop - first) // truth.rows
        for place in [*rng.integers(first, stop, 8), *range(first + RARE[0] * width, stop)[: min(width, 8)]]:
            change(shard, place, bits := 1 << rng.integers(5, 8))
            assert not shards._is_as_written(shard)
            try:
                hits = soundsight.open_index(folder, model).search_embedding(query, by="frames", k=3)
                assert all(hit.score == pytest.approx(scores[hit.time], abs=0.002) for hit in hits), name
            except SoundsightError as error:
                assert REMEDY in str(error)
                refused.add(name)
            change(shard, place, bits)
    assert refused == places(whole).keys() - {"frames.embeddings.columns"}

    change(shard, places(whole)["frames.embeddings.columns"][0] + 2 * RARE[0] + 1, 0x80)
    assert shards.repair(catalogue)
    assert soundsight.open_index(folder, model).search_embedding(query, by="frames")[0].time == RARE[0] + 0.5


def test_only_the_damaged_file_is_indexed_again(solos, tmp_path, monkeypatch, capsys):
    folder, video = shutil.copytree(solos.folder, tmp_path / "index"), solos.videos[0]
    (shard,) = folder.glob("shards/*")
    row = Catalogue(folder, "index").column("location")[video.name]["frames"][0]
    change(shard, places(shard.read_bytes())["frames.embeddings"][0] + 256 * row + 1, 0x40)
    with pytest.raises(SoundsightError, match=REMEDY):
        soundsight.open_index(folder)
    monkeypatch.setattr(shards, "_SMALL_INDEX", 0)
    index = soundsight.open_index(folder)
    for use in (lambda: index.search_moment(video.name, 1.5), lambda: index.sample("frames", 1000)):
        with pytest.raises(SoundsightError, match=REMEDY):
            use()
    repaired, notes = soundsight.index(video.path.parent, out=folder, workers=1), capsys.readouterr().err
    assert ("1 file will be indexed again" in notes, "up to date" in notes) == (True, False)
    torch.testing.assert_close(*(own.vectors(video.name, "frames") for own in (repaired, solos)), rtol=0, atol=0.02)


def test_a_row_of_version_1_that_has_grown_is_no_hit_and_gets_no_checksum(sketched):
    folder = sketched.parents[1]
    query = soundsight.open_index(folder, MODEL).vectors("long.mp4", "frames").embeddings[RARE[0]].float()
    change(sketched, places(sketched.read_bytes())["frames.embeddings"][0] + 256 * RARE[0] + 1, 0x40)
    with pytest.raises(SoundsightError, match=REMEDY):
        soundsight.open_index(folder, MODEL).search_embedding(query, by="frames")
    assert shards.repair(catalogue := Catalogue(folder, "index"))
    assert not catalogue.videos()


def test_version_1_is_upgraded_without_reading_anything_again(tmp_path, capsys):
    old = RELEASED / "version-1-contact"
    copy = shutil.copytree(old, tmp_path / "copy")
    store = soundsight.prepare({"episode": episode()[1]}, copy / "store", recipe="contact")
    index = soundsight.index(store, out=copy / "index")
    assert capsys.readouterr().err.count("is up to date") == 2
    for part in ("store", "index"):
        assert json.loads((copy / part / f"{part}.json").read_text())["format_version"] == 2
    then = soundsight.open_index(old / "index").vectors("episode", "sounds")
    torch.testing.assert_close(index.vectors("episode", "sounds"), then, rtol=0, atol=0)
    (shard,) = copy.glob("index/shards/*")
    change(shard, -1, 1)
    with pytest.raises(SoundsightError, match=REMEDY):
        soundsight.open_index(copy / "index")
