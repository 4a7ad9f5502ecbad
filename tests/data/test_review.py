"""Stores that an earlier reader wrote, and the `track` column."""

from dataclasses import replace

import numpy as np
import pytest
from data.helpers import SAMPLING
from media.archive_files import cropped, joined, sized, with_ids, with_tracks
from media_files import RATE, beep, onset, write_media

import soundsight
from soundsight.analysis.reading import open_clip
from soundsight.data import review
from soundsight.data.catalogue import Catalogue
from soundsight.data.manifest import read_manifest
from soundsight.data.prepare import prepare_store
from soundsight.errors import SoundsightError
from soundsight.media import Source
from soundsight.media.revisions import was_misread

SILENT, BEEP = np.zeros((2, 3 * RATE)), np.stack([beep()] * 2)


@pytest.mark.parametrize(
    ("name", "write", "is_misread"),
    [
        ("a.mp4", write_media, False),
        ("a.ts", lambda path: joined(path, {}, {}), False),
        ("a.mkv", lambda path: with_tracks(path, [BEEP, SILENT]), False),
        ("a.mkv", lambda path: write_media(path, sound=np.roll(beep(), RATE)), False),
        ("a.mkv", lambda path: with_tracks(path, [SILENT, BEEP]), True),
        ("a.mov", lambda path: with_tracks(path, BEEP), True),
        ("a.mp4", lambda path: write_media(path, sound=np.full(RATE, 0.01)), True),
        ("a.mkv", lambda path: write_media(path, sound_clock=lambda time: time + 5000), True),
        ("a.ts", lambda path: joined(path, with_ids(256), with_ids(512)), True),
        ("a.ts", lambda path: joined(path, sized(96, 64), sized(64, 96)), True),
        ("a.mov", cropped, True),
    ],
)
def test_which_files_were_misread(tmp_path, name, write, is_misread):
    assert was_misread(Source(write(tmp_path / name)), had_sound=True) == is_misread


def test_only_misread_files_are_decoded_again_and_each_is_reviewed_once(tmp_path, monkeypatch):
    good = write_media(tmp_path / "footage" / "good.mp4")
    with_tracks(tmp_path / "tracks.mkv", [SILENT, BEEP]).rename(good.with_name("tracks.mkv"))
    store = prepare_store(good.parent, tmp_path / "store", SAMPLING, workers=1)
    kept = store.open(store.videos[0]).path
    written = kept.stat().st_mtime_ns
    catalogue = Catalogue(tmp_path / "store", "store")
    catalogue.put((replace(row, reader=0, has_sound=row.name == "good.mp4"), at) for row, at in catalogue.rows())

    store = prepare_store(good.parent, tmp_path / "store", SAMPLING, workers=1)
    assert [video.trainable for video in store.videos] == [True, True]
    assert kept.stat().st_mtime_ns == written
    monkeypatch.setattr(review, "was_misread", lambda *arguments: pytest.fail("reviewed twice"))
    prepare_store(good.parent, tmp_path / "store", SAMPLING, workers=1)


def test_manifest_chooses_tracks(tmp_path):
    with_tracks(tmp_path / "a.mkv", [BEEP, np.roll(BEEP, RATE, 1)])
    (manifest := tmp_path / "list.csv").write_text("video,track\na.mkv,0\na.mkv,1\na.mkv,2\n")
    store = prepare_store(manifest, tmp_path / "store", SAMPLING, workers=1)
    *read, missing = store.videos
    assert [(video.name, video.source.track) for video in read] == [("a.mkv#track=0", 0), ("a.mkv#track=1", 1)]
    assert [onset(store.open(video).sound(0, 3, RATE)) for video in read] == pytest.approx([1, 2], abs=0.03)
    assert missing.reason == "it has no sound track 2"
    manifest.write_text("video,track\na.mkv,-1\n")
    with pytest.raises(SoundsightError, match="row 2, column track"):
        read_manifest(manifest)


def test_commands_pass_the_track_on(tmp_path):
    path = with_tracks(tmp_path / "a.mkv", [BEEP, np.roll(BEEP, RATE, 1)])
    clip = open_clip(path, track=1)
    assert onset(open_clip(clip, channel=0).sound(0, 3)) == pytest.approx(2, abs=0.03)
    assert onset(open_clip(clip, path).sound(0, 3)) == pytest.approx(1, abs=0.03)
    for command, options in [(soundsight.sync, {}), (soundsight.locate, {}), (soundsight.embed, {"model": "unused"})]:
        with pytest.raises(SoundsightError, match="no sound track 2"):
            command(path, track=2, **options)
