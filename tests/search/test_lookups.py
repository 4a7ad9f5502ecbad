import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import soundsight
from soundsight import SoundsightError
from soundsight.data.catalogue import Catalogue
from soundsight.models.tasks import SceneTask


def test_a_file_and_its_rows_are_found_by_name(oddments):
    assert [oddments.video(video.name) for video in oddments.videos] == list(oddments.videos)
    assert oddments.vectors("long.mp4", "frames").times.tolist() == list(np.arange(18) + 0.5)
    assert oddments.vectors("radio.wav", "frames") is None
    assert oddments.vectors("cut.mp4", "sounds") is None
    with pytest.raises(SoundsightError, match="no file named 'other'"):
        oddments.video("other")


@pytest.mark.parametrize("side", ["frames", "sounds"])
def test_an_indexed_moment_finds_itself_and_loads_no_network(solos, side):
    index = soundsight.open_index(solos.folder)
    video = index.videos[4]
    best = index.search_moment(video.name, 1.2, by=side, find=side)[0]
    assert (best.name, best.video, best.score) == (video.name, video.path, pytest.approx(1, abs=0.002))
    assert best.start <= 1.5 <= best.end
    assert not {"sound_encoder", "picture_encoder", "scorer"} & vars(index.model).keys()


def test_an_embedding_of_any_length_searches_as_its_moment_does(solos):
    name = solos.videos[0].name
    vector = solos.vectors(name, "sounds").embeddings[1].numpy()
    assert solos.search_embedding(4 * vector, by="sounds") == solos.search_moment(name, 1.5, by="sounds")
    for wrong in (vector[:5], 0 * vector, np.nan * vector):
        with pytest.raises(SoundsightError, match="no embedding"):
            solos.search_embedding(wrong, by="sounds")


@pytest.mark.parametrize(
    ("name", "time", "by", "message"),
    [
        ("long.mp4", 7.6, "sounds", "silent at 7.6 s"),
        ("long.mp4", 99, "frames", "nothing at 99 s"),
        ("long.mp4", np.nan, "frames", "nothing at nan s"),
        ("radio.wav", 0, "frames", "no picture"),
        ("long.mp4", 1, "smells", "frames or sounds"),
    ],
)
def test_a_moment_without_a_row_is_explained(oddments, name, time, by, message):
    with pytest.raises(SoundsightError, match=message):
        oddments.search_moment(name, time, by=by)


def test_a_sample_is_of_distinct_rows_with_their_names(solos):
    names, rows = solos.sample("sounds", 30)
    assert len(set(zip(names, rows.times.tolist(), strict=True))) == 30
    for name, time, embedding in zip(names, rows.times, rows.embeddings, strict=True):
        assert torch.equal(solos.vectors(name, "sounds").embeddings[int(time)], embedding)
    assert names == solos.sample("sounds", 30)[0] != solos.sample("sounds", 30, seed=1)[0]
    assert [solos.sample("frames", count)[1].rows for count in (0, 1000)] == [0, 54]


def test_an_index_is_stale_only_after_a_change(solos, tmp_path):
    footage = shutil.copytree(solos.videos[0].path.parent, tmp_path / "footage")
    shutil.copytree(solos.folder, tmp_path / "index")
    index = soundsight.index(footage, solos.model, tmp_path / "index", workers=1)
    assert not index.is_stale
    index.videos[0].path.unlink()
    assert not soundsight.index(footage, solos.model, index.folder).is_stale
    assert index.is_stale


def test_asking_whether_an_index_is_stale_or_copying_it_keeps_locks(solos, tmp_path):
    write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN EXCLUSIVE')"
    catalogue = Catalogue(solos.folder, "index")
    with catalogue.transaction() as database:
        database.execute("SELECT count(*) FROM videos").fetchall()
        assert not solos.is_stale
        catalogue.copy_to(tmp_path)
        other = subprocess.run([sys.executable, "-c", write, catalogue.path], capture_output=True, check=False)
    assert b"database is locked" in other.stderr


def test_a_write_within_one_tick_of_the_clock_makes_an_index_stale(solos, tmp_path):
    index = soundsight.open_index(shutil.copytree(solos.folder, tmp_path / "index"))
    status = (catalogue := Catalogue(index.folder, "index")).path.stat()
    catalogue.remove([index.videos[0].name])
    os.utime(catalogue.path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert index.is_stale


def test_a_row_stands_for_the_models_span(solos, monkeypatch):
    monkeypatch.setattr(SceneTask, "row_span", 0.2)
    hits = soundsight.open_index(solos.folder).search_moment(solos.videos[0].name, 1.5, k=100)
    assert [hit.end - hit.start for hit in hits] == pytest.approx([0.2] * 54)


def test_threads_share_an_index(solos):
    index, names = soundsight.open_index(solos.folder), [video.name for video in solos.videos]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda name: index.search_moment(name, 1), names))
    assert found == [solos.search_moment(name, 1) for name in names]
