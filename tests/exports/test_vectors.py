import os

import numpy as np
import pyarrow.parquet as pq
import pytest
from media_files import write_media

import soundsight

NOT_UTF8 = os.fsdecode(b"caf\xe9.mp4")


@pytest.fixture(scope="module")
def index(untrained_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 5 * 48000)
    write_media(folder / "footage" / "both.mp4", 5, sound=noise)
    write_media(folder / "footage" / "silent.mp4", audio=None).rename(folder / "footage" / NOT_UTF8)
    (folder / "footage" / "broken.mp4").touch()
    return soundsight.index(folder / "footage", untrained_model, folder / "index", workers=1)


def read(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    with np.load(path, allow_pickle=False) as arrays:
        return {**arrays, "video": arrays["videos"][arrays["video"]], "name": arrays["names"][arrays["video"]]}


@pytest.mark.parametrize("suffix", [".parquet", ".npz"])
@pytest.mark.parametrize("rows_at_once", [2, 100])
def test_every_embedding_comes_with_its_video_side_and_time(index, tmp_path, monkeypatch, suffix, rows_at_once):
    monkeypatch.setattr("soundsight.exports.vectors._ROWS_AT_ONCE", rows_at_once)
    path = tmp_path / "new" / f"all{suffix}"
    assert soundsight.export_vectors(index.folder, path) == 13
    table = read(path)
    parts = [("both.mp4", "frames", 5), ("both.mp4", "sounds", 5), (r"caf\udce9.mp4", "frames", 3)]
    expected = [(name, side, second + 0.5) for name, side, seconds in parts for second in range(seconds)]
    assert list(zip(table["name"], table["side"], table["time"], strict=True)) == expected
    heard = index.model.embed_sounds([soundsight.read(table["video"][7]).sound(2, 3)])
    assert (np.array(table["embedding"]) @ heard[0]).argmax() == 7
    np.testing.assert_array_equal(table["embedding"][10:], index.vectors(NOT_UTF8, "frames").embeddings)


@pytest.mark.parametrize("suffix", [".parquet", ".npz"])
def test_only_its_own_file_is_replaced(index, tmp_path, suffix):
    path = tmp_path / f"all{suffix}"
    assert soundsight.export_vectors(index, path) == soundsight.export_vectors(index, path)
    if suffix == ".npz":
        np.savez(path, mine=[1])
    else:
        pq.write_table(pq.read_table(path).replace_schema_metadata(), path)
    for theirs in (path.read_bytes(), b"text"):
        path.write_bytes(theirs)
        with pytest.raises(soundsight.SoundsightError, match="did not make it"):
            soundsight.export_vectors(index, path)
        assert path.read_bytes() == theirs
