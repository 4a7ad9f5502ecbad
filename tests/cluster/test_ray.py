import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch
from data.helpers import SAMPLING, CrashingEntry, KillingEntry, write_video

import soundsight
from soundsight import SoundsightError
from soundsight.data import visits
from soundsight.data.cluster import Cluster, Task, _plan_workers
from soundsight.data.entry import Entry
from soundsight.data.footage import find_footage
from soundsight.data.prepare import prepare_store
from soundsight.media import Source

# Without the first, Ray swaps 127.0.0.1 for the address from which it would reach the internet.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    # A socket's path must be short, and pytest's folders are not.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as sockets:
        for name, value in LOOPBACK.items():
            patch.setenv(name, value)
        patch.setenv("RAY_AUTH_MODE", "token")  # as the docs say
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        assert not import_module("ray._private.ray_constants").ENABLE_RAY_CLUSTER  # set as Ray is first imported
        here = Path(__file__).parent
        with subprocess.Popen(
            [sys.executable, here / "head.py", sockets],
            env=os.environ | {"IN_TEST_CLUSTER": "1", "PYTHONPATH": str(here.parent)},
            cwd=tmp_path_factory.mktemp("elsewhere"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            patch.setenv("RAY_ADDRESS", address)  # so that `auto` can find no other
            yield address


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    for number in range(10):
        write_video(folder / f"{number}.mp4", seconds=1 + number % 3, level=0.05 * number)
    (folder / "empty.mp4").touch()
    (folder / "notes.txt").write_text("hello")
    return folder


def with_faults(footage, mark, **kinds):
    """File 4 kills its worker once. Each of `kinds` is a further entry."""
    found = find_footage(footage)
    entries = [replace(entry, group=str(mark)) if entry.name == "4.mp4" else entry for entry in found.entries]
    killing = [KillingEntry(**vars(entry)) if entry.group else entry for entry in entries]
    more = [kind(name, Source(footage / "1.mp4")) for name, kind in kinds.items()]
    return replace(found, entries=killing + more)


def files_in(folder):
    return {path.name: path.read_bytes() for path in (folder / "recordings").iterdir()}


def vectors_in(index):
    return [index.vectors(video.name, side) for video in index.videos for side in ("frames", "sounds")]


def test_the_store_is_that_of_the_local_pool_though_a_worker_is_killed(address, footage, tmp_path, capsys):
    found = with_faults(footage, tmp_path / "killed", crash=CrashingEntry)
    local = prepare_store(found, tmp_path / "local", SAMPLING, workers=1)
    assert not (tmp_path / "killed").exists()
    remote = prepare_store(found, tmp_path / "remote", SAMPLING, ray=address)
    printed, notes = capsys.readouterr()
    assert (printed, notes.count("Lost a Ray worker"), "2 workers" in notes) == ("", 1, True)
    assert remote.videos == local.videos
    assert [video.reason[:19] for video in remote.videos if video.retry] == ["the decoder crashed"]
    assert len(files_in(remote.folder)) == 10
    assert files_in(remote.folder) == files_in(local.folder)
    assert not list(remote.folder.glob(".partial-*"))


def test_the_index_is_that_of_the_local_pool_though_a_worker_is_killed(
    address, footage, untrained_model, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(visits, "find_footage", lambda path: with_faults(path, tmp_path / "killed"))
    local = soundsight.index(footage, untrained_model, tmp_path / "local", workers=1)
    remote = soundsight.index(footage, untrained_model, tmp_path / "remote", workers=1, ray="auto")
    assert "Lost a Ray worker" in capsys.readouterr().err
    assert remote.videos == local.videos
    assert sum(own is not None for own in vectors_in(local)) == 19
    torch.testing.assert_close(vectors_in(remote), vectors_in(local), rtol=0, atol=0.02)  # batches differ
    assert not list(remote.folder.rglob("*.arrow"))

    store = soundsight.prepare(footage, tmp_path / "store", recipe="scratch", workers=1)
    from_store = soundsight.index(store, untrained_model, tmp_path / "from store", workers=1, ray=address)
    torch.testing.assert_close(vectors_in(from_store), vectors_in(local), rtol=0, atol=0.02)


def test_a_file_that_kills_every_worker_costs_only_itself(address, footage, tmp_path):
    found = find_footage(footage / "1.mp4")
    found = replace(found, entries=[KillingEntry("deadly", found.entries[0].source), *found.entries])
    good, deadly = prepare_store(found, tmp_path, SAMPLING, workers=1, ray=address).videos
    assert (good.status, deadly.status, deadly.retry) == ("ok", "skipped", True)
    assert deadly.reason.startswith("3 Ray workers were lost")


@pytest.mark.parametrize("unshared", ["footage", "output"])
def test_what_is_not_shared_is_named(address, footage, tmp_path, monkeypatch, unshared):
    monkeypatch.chdir(tmp_path)
    own = Path("/proc/self/cwd")  # another folder in each process
    shutil.copy(footage / "1.mp4", tmp_path)
    video, out = (own / "1.mp4", tmp_path / "out") if unshared == "footage" else (tmp_path / "1.mp4", own / "out")
    found = replace(find_footage(video), entries=[Entry("1.mp4", Source(video))])
    with pytest.raises(SoundsightError, match=rf"cannot (see|write to) {own}.*same paths"):
        prepare_store(found, out, SAMPLING, workers=1, ray=address)
    assert soundsight.Store(out).videos == []


def test_mistakes_are_refused_before_anything_is_written(address, footage, untrained_model, tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for wrong in ("local", f"127.0.0.1:{deaf.getsockname()[1]}"):
            with pytest.raises(SoundsightError, match="Cannot join the Ray cluster"):
                soundsight.prepare(footage, tmp_path / "out", ray=wrong)
    with pytest.raises(SoundsightError, match="has no GPU"):
        soundsight.index(footage, untrained_model.folder, tmp_path / "out", ray=address, device="cuda")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(SoundsightError, match=r'pip install "\.\[ray\]"'):
        soundsight.prepare(footage, tmp_path / "out", ray=address)
    assert not list(tmp_path.iterdir())


def test_each_gpu_gets_a_worker_and_a_share_of_the_cores():
    nodes = [{"CPU": 4}, {"CPU": 24, "GPU": 4}, {"CPU": 64, "GPU": 2}]
    assert _plan_workers(nodes, None, "auto") == _plan_workers(nodes, None, "cuda") == Cluster(6, cores=6, gpus=1)
    assert _plan_workers(nodes, None, "cpu") == Cluster(92)
    assert _plan_workers(nodes[:1], 3, "auto") == Cluster(3)


def test_small_files_travel_together_and_large_ones_alone():
    def parcels(size):
        tasks = [Task(Entry(str(number), Source(Path("a")), size=size)) for number in range(1000)]
        return [len(parcel.tasks) for parcel in Cluster(2)._batches(tasks)]

    assert parcels(10**4) == [32] * 31 + [8]
    assert parcels(10**9) == [1] * 1000
