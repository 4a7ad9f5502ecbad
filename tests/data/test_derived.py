"""Proxies, thumbnails, caches and bins are passed over, and real footage never is."""

import shutil

import numpy as np
import pytest
from data.helpers import RATE, SAMPLING, tone, touch

from soundsight.data import derived
from soundsight.data.catalogue import Catalogue
from soundsight.data.changes import Survey
from soundsight.data.footage import find_footage
from soundsight.data.prepare import prepare_store
from soundsight.data.video import Video
from soundsight.media import VideoWriter

PAIRS = {
    "100GOPRO/GL010001.LRV": "100GOPRO/GX010001.MP4",
    "100GOPRO/GL020001.LRV": "100GOPRO/GH020001.MP4",
    "100GOPRO/GL010002.LRV": "100GOPRO/GS010002.360",
    "100GOPRO/GOPR0003.LRV": "100GOPRO/GOPR0003.MP4",
    "DJI_001/DJI_20240101120000_0001_D.LRF": "DJI_001/DJI_20240101120000_0001_D.MP4",
    "Camera01/LRV_20240101_120000_11_001.insv": "Camera01/VID_20240101_120000_00_001.insv",
    "Camera01/PRO_LRV_20240101_120500_01_002.mp4": "Camera01/PRO_VID_20240101_120500_00_002.mp4",
    "M4ROOT/SUB/C0001S03.MP4": "M4ROOT/CLIP/C0001.MP4",
    "XDROOT/Sub/A001C001_240101ABS03.MP4": "XDROOT/Clip/A001C001_240101AB.MXF",
    "day/Proxies/walk_Proxy.mov": "day/walk.mp4",
    "day/Proxy/run.mov": "day/run.mp4",
    "ProxyMedia/card2/C0007.mov": "card2/C0007.MP4",
    "Trip.fcpbundle/Day/Transcoded Media/Proxy Media/sea.mov": "Trip.fcpbundle/Day/Original Media/sea.mov",
    "Proxy war/Proxies/tank_Proxy.mov": "Proxy war/tank.mp4",
}
PASSED_OVER = [
    *("#recycle", "trip/@eaDir", "#snapshot", "@Recycle", "@Recently-Snapshot", "trip/@Transcode", "$RECYCLE.BIN"),
    *("RECYCLER/S-1-5-21-100", "edit/Adobe Premiere Pro Video Previews", "CacheClip", "A.fcpbundle/Day/Render Files"),
]


def film(path, seed=0, size=(64, 48), seconds=2):
    """Any suffix will do, since media is known by its content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    with VideoWriter(written := path.with_name("new.mp4"), size, 2, RATE, True) as writer:
        for index in range(2 * seconds):
            writer.add_frame(index / 2, blocks.repeat(size[1] // 3, 0).repeat(size[0] // 4, 1))
        writer.add_sound(tone(seconds))
    return written.rename(path)


def read_names(store):
    return {video.name for video in store.videos if video.readable}


def test_proxies_are_paired_with_their_originals_by_each_makers_names(tmp_path):
    touch(tmp_path, *PAIRS, *PAIRS.values(), "100GOPRO/GL010009.LRV", "show.mp4", "showS03.mp4")
    found = {entry.name: entry.proxy_of for entry in find_footage(tmp_path).entries if entry.proxy_of}
    assert found == {proxy: (tmp_path / original,) for proxy, original in PAIRS.items()}


def test_bins_and_caches_are_listed_and_not_entered(tmp_path):
    real = [f"{folder}/a.mp4" for folder in ("Recycler", "recycle", "snapshots", "Cache", "3d/Render Files", "#1")]
    touch(tmp_path, *real, *(f"{folder}/a.mp4" for folder in PASSED_OVER), "a.THM", "THMBNL/C0001T01.JPG")
    entries = find_footage(tmp_path).entries
    assert {entry.name for entry in entries if entry.needs_opening} == set(real)
    assert {entry.name for entry in entries if entry.ignored} == {*PASSED_OVER, "a.THM", "THMBNL/C0001T01.JPG"}
    assert [entry.name for entry in find_footage(tmp_path / "#recycle").entries] == ["a.mp4"]
    assert "trip" in find_footage(tmp_path).empty


def test_a_proxy_is_footage_unless_its_original_stands_for_it(tmp_path):
    root, small = tmp_path / "footage", (32, 24)
    for name in ("GX010001.MP4", "a.mp4", "other.mp4", "longer.mp4", "card/b.mp4", "Proxy war/large.mp4"):
        film(root / name)
    proxies = ["GL010001.LRV", "Proxies/a_Proxy.mov", "edit/Proxies/b_Proxy.mov"]
    for name in (*proxies, "GL010002.LRV", "GL010003.LRV", "large.mp4"):
        film(root / name, size=small)
    film(root / "Proxies/other.mp4", seed=1, size=small)
    film(root / "Proxies/longer.mp4", size=small, seconds=4)
    touch(root, "GX010003.MP4", "GX010001.THM", "#recycle/old.mp4")
    store = prepare_store(root, tmp_path / "store", SAMPLING, workers=1)
    assert {video.name for video in store.videos if not video.readable} == {
        *proxies,
        *("GX010003.MP4", "GX010001.THM", "#recycle"),
    }
    assert "Passed over: proxies (3), recycle bins (1), thumbnails (1)." in store.summary()

    (root / "GX010001.MP4").unlink()
    shutil.copy(root / "a.mp4", root / "GX010002.MP4")
    after = read_names(prepare_store(root, store.folder, SAMPLING, workers=1))
    assert after ^ read_names(store) == {"GX010001.MP4", "GL010001.LRV", "GX010002.MP4", "GL010002.LRV"}


@pytest.mark.parametrize("through_store", [False, True])
def test_a_catalogue_that_holds_such_files_drops_them_unasked(tmp_path, monkeypatch, capsys, through_store):
    root, catalogue = tmp_path / "footage", Catalogue(tmp_path, "index")
    for number in range(4):
        film(root / f"GX01000{number}.MP4", number)
        film(root / f"GL01000{number}.LRV", number, (32, 24))
    touch(root, *(f"#snapshot/{number}/a.mp4" for number in range(20)))
    with monkeypatch.context() as earlier:
        earlier.setattr(derived, "why_folder_is_passed_over", lambda folder: None)
        earlier.setattr(derived, "possible_originals", lambda files, root: {})
        catalogue.create()
        pending = catalogue.sync_with_footage(find_footage(root)).pending
    catalogue.put((Video.unread(entry, "ok", None), None) for entry in pending)
    if through_store:
        changes = catalogue.follow(Survey(prepare_store(root, tmp_path / "store", SAMPLING, 1).videos, root, root))
    else:
        changes = catalogue.sync_with_footage(find_footage(root))
    changes.announce(tmp_path)
    assert [video.name for video in catalogue.videos()] == [f"GX01000{number}.MP4" for number in range(4)]
    assert "Dropped 20 files in recycle bins" in capsys.readouterr().err
