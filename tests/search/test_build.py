import errno
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import soundsight
from soundsight import SoundsightError
from soundsight.app.scenes import KINDS, SAMPLE_RATE, voice
from soundsight.data.catalogue import Catalogue
from soundsight.data.prepare import prepare_store
from soundsight.data.recording import Sampling
from soundsight.search import embedding, shards
from soundsight.search.embedding import Embedder, embed

pytestmark = pytest.mark.usefixtures("shared_worker")

QUERY = {"sound": voice(KINDS[0], np.random.default_rng(99), 1), "sample_rate": SAMPLE_RATE, "k": 100}


def vectors_in(folder):
    index = soundsight.open_index(folder)
    return {video.name: [index.vectors(video.name, side) for side in ("frames", "sounds")] for video in index.videos}


def shard_files(folder):
    return sorted((folder / "shards").iterdir())


@pytest.fixture(scope="module")
def store(film, tmp_path_factory):
    folder = tmp_path_factory.mktemp("four")
    for number, name in enumerate("abcd"):
        film(folder / "footage" / f"{name}.mp4", [KINDS[number]], seed=number)
    return soundsight.prepare(folder / "footage", folder / "store", recipe="scratch", workers=1)


@pytest.fixture
def embedded(monkeypatch):
    """The names of the videos that have been embedded."""
    names, add = [], Embedder.add
    monkeypatch.setattr(Embedder, "add", lambda self, video, *rest: names.append(video.name) or add(self, video, *rest))
    return names


def test_footage_and_its_store_give_the_same_index(store, scene_model, tmp_path, capsys, embedded):
    before = sorted(store.root.rglob("*"))
    soundsight.index(store.root, scene_model.folder, tmp_path / "one", workers=1)
    assert "Indexing 4 files, about 12 s of footage. Expect" in capsys.readouterr().err
    soundsight.index(store.folder.parent, scene_model, tmp_path / "two")
    torch.testing.assert_close(vectors_in(tmp_path / "one"), vectors_in(tmp_path / "two"), rtol=0, atol=0)
    assert sorted(store.root.rglob("*")) == before
    assert not list(tmp_path.rglob("*.arrow"))

    soundsight.index(store, scene_model, tmp_path / "one")
    assert len(embedded) == 8
    assert "up to date" in capsys.readouterr().err


def test_files_share_batches_and_get_the_vectors_that_they_get_alone(store, scene_model, monkeypatch):
    alone = [embed(scene_model, video, store.open(video)) for video in store.videos]
    sizes, together, encode = [], [], scene_model.encode_windows
    monkeypatch.setattr(scene_model, "encode_windows", lambda windows: sizes.append(len(windows)) or encode(windows))
    monkeypatch.setattr(scene_model, "batch_size", 2)
    with pytest.raises(KeyboardInterrupt), Embedder(scene_model, lambda _, sides: together.append(sides)) as embedder:
        for video in store.videos * 2:
            embedder.add(video, store.open(video))
        raise KeyboardInterrupt
    assert sizes == [2] * 12
    torch.testing.assert_close(together, alone * 2, rtol=0, atol=0.02)


def test_the_format(store, scene_model, tmp_path):
    soundsight.index(store, scene_model, tmp_path)
    header = {"format": "soundsight-index", "format_version": 2, "model": scene_model.card.fingerprint}
    assert json.loads((tmp_path / "index.json").read_text()) == header
    (file,) = shard_files(tmp_path)
    assert Catalogue(tmp_path, "index").rows()[1][1] == {"shard": file.stem, "frames": [3, 6], "sounds": [3, 6]}
    tensors = load_file(file)
    assert {"frames.times", "frames.embeddings", "sounds.times", "sounds.embeddings", "sounds.features"} <= set(tensors)
    for name, tensor in tensors.items():
        if name.endswith("times"):
            assert (tensor.dtype, tensor.tolist()) == (torch.float64, [0.5, 1.5, 2.5] * 4)
        elif not name.endswith("checksums"):
            assert (tensor.dtype, tensor.norm(dim=1).tolist()) == (torch.float16, pytest.approx([1] * 12, abs=0.002))
    row = b"".join(tensors[f"sounds.{field}"][5].numpy().tobytes() for field in ("times", "embeddings", "features"))
    assert int(tensors["sounds.checksums"][5]) % 2**32 == zlib.crc32(row)
    assert file.stem.endswith(f"-{zlib.crc32(file.read_bytes()):08x}")


@pytest.mark.parametrize("through_store", [False, True])
def test_renamed_files_keep_their_rows(store, scene_model, tmp_path, embedded, through_store):
    def update():
        root, out = tmp_path / "footage", tmp_path / "store"
        source = soundsight.prepare(root, out, recipe="scratch", workers=1) if through_store else root
        return vectors_in(soundsight.index(source, scene_model, tmp_path / "index", workers=1).folder)

    day = shutil.copytree(store.root, tmp_path / "footage/day")
    before = update()
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        (day / f"{old}.mp4").rename(day / f"{new}.mp4")
    day.rename(day.with_name("new"))
    expected = {f"new/{new}.mp4": before[f"day/{old}.mp4"] for old, new in zip("abcd", "bacd", strict=True)}
    torch.testing.assert_close(update(), expected, rtol=0, atol=0)
    assert len(embedded) == 4


def test_embedding_that_is_stopped_inside_a_video_carries_on(scene_model, film, tmp_path, monkeypatch):
    video, cut, pieces = film(tmp_path / "footage/long.mp4", KINDS[:4], quiet=[1]), embedding.cut_recording, []
    whole = vectors_in(soundsight.index(video, scene_model, tmp_path / "whole", workers=1).folder)

    def stop_once(inputs, recording, times, *rest):
        pieces.append(times[0])
        if len(pieces) == 3:
            raise KeyboardInterrupt
        return cut(inputs, recording, times, *rest)

    monkeypatch.setattr(embedding, "_MOMENTS_PER_PIECE", 3)
    monkeypatch.setattr(embedding, "cut_recording", stop_once)
    with pytest.raises(KeyboardInterrupt):
        soundsight.index(video, scene_model, tmp_path / "index", workers=1)
    assert soundsight.open_index(tmp_path / "index").unfinished == 1
    soundsight.index(video, scene_model, tmp_path / "index", workers=1)
    assert pieces == [0.5, 3.5, 6.5, 6.5, 9.5]
    torch.testing.assert_close(vectors_in(tmp_path / "index"), whole, rtol=0, atol=0.02)
    assert {path.name for path in tmp_path.glob("index/*/")} == {"model", shards.SHARDS}


def test_the_index_follows_its_footage(store, scene_model, film, tmp_path, embedded):
    shutil.copytree(store.root, tmp_path / "footage")
    soundsight.index(tmp_path / "footage", scene_model, tmp_path / "index", workers=1)
    embedded.clear()
    footage = (tmp_path / "footage").rename(tmp_path / "moved")
    (footage / "b.mp4").unlink()
    film(footage / "a.mp4", [KINDS[5]])
    film(footage / "e.mp4", [KINDS[0]])
    hits = soundsight.index(footage, scene_model, tmp_path / "index", workers=1).search(**QUERY, find="sounds")
    assert sorted(embedded) == ["a.mp4", "e.mp4"]
    assert {hit.video for hit in hits} == set(footage.iterdir())
    assert {hit.video.name for hit in hits if hit.score > 0.4} == {"e.mp4"}
    assert len(shard_files(tmp_path / "index")) == 1

    for file in footage.iterdir():
        file.unlink()
    with pytest.raises(SoundsightError, match="no footage"):
        soundsight.index(footage, scene_model, tmp_path / "index")
    assert soundsight.open_index(tmp_path / "index").search(**QUERY, find="sounds") == hits


def test_dead_rows_give_no_hits_and_cuts_of_one_video_merge(scene_model, film, tmp_path):
    film(tmp_path / "v.mp4", [KINDS[0], KINDS[1], KINDS[0], KINDS[2]])
    manifest = tmp_path / "cuts.csv"
    for cuts, expected in [(["0,1", "1,3", "3,6", "6,9", "9,12"], 2), (["0,1", "1,3", "3,6", "9,12"], 1)]:
        manifest.write_text("\n".join(["video,start,end", *(f"v.mp4,{cut}" for cut in cuts)]))
        hits = soundsight.index(manifest, scene_model, tmp_path / "index", workers=1).search(**QUERY, find="frames")
        assert sorted((hit.start, hit.end) for hit in hits if hit.score > 0.4) == [(0, 3), (6, 9)][:expected]
    assert len(load_file(*shard_files(tmp_path / "index"))["sounds.times"]) == 12


def test_a_run_that_stops_is_searchable_and_is_carried_on(store, scene_model, tmp_path, monkeypatch, embedded):
    put = Catalogue.put

    def fail_at_c(catalogue, rows):
        if any(video.name == "c.mp4" for video, _ in rows):
            raise OSError(errno.ENOSPC, "No space left on device")
        put(catalogue, rows)

    with monkeypatch.context() as patch, pytest.raises(SoundsightError, match="No space left"):
        patch.setattr(shards, "_SECONDS_PER_SHARD", 0)
        patch.setattr(Catalogue, "put", fail_at_c)
        soundsight.index(store, scene_model, tmp_path)
    assert len(shard_files(tmp_path)) == 3
    stopped = soundsight.open_index(tmp_path)
    assert "2 more files" in stopped.summary()

    assert len({hit.video for hit in soundsight.index(store, scene_model, tmp_path).search(**QUERY)}) == 4
    assert embedded == ["a.mp4", "b.mp4", "c.mp4", "d.mp4", "c.mp4", "d.mp4"]
    assert len(shard_files(tmp_path)) == 1
    assert {hit.video.name for hit in stopped.search(**QUERY)} == {"a.mp4", "b.mp4"}


def test_a_reader_survives_a_merge_while_it_opens(store, scene_model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shards, "_ROWS_PER_SHARD", 12)
        expected = soundsight.index(store, scene_model, tmp_path).search(**QUERY)
    assert len(shard_files(tmp_path)) == 2

    def merge_first(*arguments):
        monkeypatch.undo()
        soundsight.index(store, scene_model, tmp_path)
        return shards.mmap_tensors(*arguments)

    monkeypatch.setattr(shards, "mmap_tensors", merge_first)
    hits = soundsight.open_index(tmp_path).search(**QUERY)
    assert [(hit.video, hit.start) for hit in hits] == [(hit.video, hit.start) for hit in expected]
    assert len(shard_files(tmp_path)) == 1


@pytest.mark.parametrize("part", ["shards/*", "model/model.safetensors", "model/model.json"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-9])])
def test_damage_is_explained_and_repaired(store, scene_model, tmp_path, part, harm):
    expected = soundsight.index(store, scene_model, tmp_path).search(**QUERY)
    harm(*tmp_path.glob(part))
    with pytest.raises(SoundsightError, match="`soundsight index`"):
        soundsight.open_index(tmp_path)
    soundsight.index(store, scene_model, tmp_path)
    assert soundsight.open_index(tmp_path).search(**QUERY) == expected


def test_another_model_is_refused_unless_it_replaces(store, scene_model, untrained_model, tmp_path):
    shutil.copytree(untrained_model.folder, tmp_path / "first")
    expected = soundsight.index(store, tmp_path / "first", tmp_path / "index").search(**QUERY)
    shutil.rmtree(tmp_path / "first")
    with pytest.raises(SoundsightError, match=r"another model.*--out"):
        soundsight.index(store, scene_model, tmp_path / "index")
    assert soundsight.open_index(tmp_path / "index").search(**QUERY) == expected

    soundsight.index(store, scene_model, tmp_path / "index", replace=True)
    fresh = soundsight.index(store, scene_model, tmp_path / "fresh")
    assert soundsight.open_index(tmp_path / "index").search(**QUERY) == fresh.search(**QUERY) != expected


def test_a_sparse_store_and_an_output_in_the_footage_are_refused(store, scene_model, tmp_path):
    sparse = prepare_store(store.root / "a.mp4", tmp_path / "store", Sampling(frame_rate=0.5), workers=1)
    with pytest.raises(SoundsightError, match="Index the footage itself"):
        soundsight.index(sparse, scene_model, tmp_path / "index")
    for source in (store, store.root):
        with pytest.raises(SoundsightError, match="inside the footage"):
            soundsight.index(source, scene_model, store.root / "index")
