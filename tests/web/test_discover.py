import time
from unittest.mock import Mock

import numpy as np
import pytest

import soundsight
from soundsight.web import dubbed
from soundsight.web.clusters import KMeans


def cluster(rows):
    return KMeans.fit(rows).groups(rows)


def finished(client):
    while not (progress := client.get("/api/dubbed").json())["done"]:
        time.sleep(0.05)
    return progress


@pytest.mark.parametrize("seed", range(3))
def test_clusters_hold_every_row_once_and_do_not_mix_clear_groups(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(8, size=400)
    rows = (rng.normal(size=(8, 50))[truth] + rng.normal(0, 0.2, (400, 50))).astype(np.float32)
    groups = cluster(rows)
    assert sorted(np.concatenate(groups)) == list(range(400))
    assert {len(set(truth[members])) for members in groups} == {1}
    assert len(groups) <= 12


@pytest.mark.parametrize(("rows", "sizes"), [([0], [1]), ([0] * 50, [50]), ([0] * 30 + [1] * 20, [30, 20])])
def test_few_or_identical_rows_make_few_clusters(rows, sizes):
    assert [len(members) for members in cluster(np.eye(4, dtype=np.float32)[rows])] == sizes


def test_a_cluster_of_sounds_has_examples_of_one_kind_from_several_videos(client):
    clusters = client.get("/api/clusters/sounds").json()["clusters"]
    assert sum(group["share"] for group in clusters) == pytest.approx(1)
    names = [{example["video"]["name"] for example in group["examples"]} for group in clusters]
    kinds = [{name.partition("-")[0] for name in own if "-" in name} for own in names]
    assert sum(len(own) == 1 for own in kinds) >= 4
    assert any({"blue square-0.mp4", "blue square-1.mp4"} <= own for own in names)


def test_the_mismatches_of_match_are_listed_and_nothing_else(client, archive, scene_model):
    listed = {found["video"]["name"]: found["score"] for found in finished(client)["videos"]}
    matches = soundsight.match(archive.out, scene_model)
    assert listed == pytest.approx({found.video.name: found.score for found in matches if found.verdict == "mismatch"})
    assert finished(client)["unsure"] == sum(found.verdict == "unsure" for found in matches if found.basis) > 0
    assert list(listed.values()) == sorted(listed.values())
    assert "dub.mp4" in listed and "duet.mp4" not in listed


def test_a_large_archive_is_shortlisted_by_its_stored_vectors(archive, connect, monkeypatch):
    monkeypatch.setattr(dubbed, "SHORTLIST", 5)
    with connect(archive.out) as client:
        progress = finished(client)
    assert progress["scored"] == 5 < progress["screened"]
    assert "dub.mp4" in [found["video"]["name"] for found in progress["videos"]]


@pytest.mark.parametrize(("step", "failed"), [("Matcher.add", 2), ("agreement", 1)])
def test_a_failing_disk_does_not_look_like_none_found(archive, connect, monkeypatch, step, failed):
    monkeypatch.setattr(dubbed, "SHORTLIST", 2)
    monkeypatch.setattr(f"soundsight.web.dubbed.{step}", Mock(side_effect=OSError(5, "Input/output error")))
    with connect(archive.out) as client:
        progress = finished(client)
    assert (progress["failed"], "Input/output error" in progress["problem"]) == (failed, True)
