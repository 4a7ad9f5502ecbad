import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from data.helpers import SAMPLING, CrashingEntry, HangingEntry, loaded_modules, work_slowly, write_video

from soundsight.data import pool
from soundsight.data.decoding import decode_entry, decode_in_pool, decoding_pool
from soundsight.data.entry import Entry
from soundsight.data.pool import WorkerPool
from soundsight.errors import SoundsightError
from soundsight.media import Source

UNGUARDED_SCRIPT = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from data.helpers import announce_and_hang
from soundsight.data.pool import WorkerPool
print("script", flush=True)
try:
    with WorkerPool(1, "os") as pool:
        list(pool.map(announce_and_hang, [0]))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_crash_and_a_hang_cost_only_their_own_files(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE", 1.5)
    good = Source(write_video(tmp_path / "good.mp4"))
    entries = [HangingEntry("hang", good), CrashingEntry("crash", good), Entry("good", good)]
    (out := tmp_path / "out").mkdir()
    with decoding_pool(2, len(entries)) as workers:
        results = {video.name: (video, path) for video, path in decode_in_pool(workers, entries, SAMPLING, out)}
    for name, reason in [("hang", "no progress"), ("crash", "crashed")]:
        video, path = results[name]
        assert (video.status, video.retry, path) == ("skipped", True, None)
        assert reason in video.reason
    assert results["good"][0].trainable
    assert list(out.iterdir()) == [results["good"][1]]


def test_steady_work_outlasts_the_patience_and_loads_no_torch():
    shares = []
    with WorkerPool(1, "soundsight.data.decoding") as workers:
        assert list(workers.map(work_slowly, [30], lambda _, share: shares.append(share), patience=1)) == [(30, "done")]
        ((_, modules),) = workers.map(loaded_modules, [0])
    assert sum(shares) == pytest.approx(1)
    assert max(shares) < 1
    assert "torch" not in modules


def test_decoding_waits_for_its_consumer(tmp_path):
    source = Source(write_video(tmp_path / "a.mp4"))
    entries = [Entry(str(number), source) for number in range(12)]
    with decoding_pool(1, len(entries)) as workers:
        for _, path in decode_in_pool(workers, entries, SAMPLING, tmp_path):
            assert len(list(tmp_path.glob("[!.]*.arrow"))) <= 2
            path.unlink()
    assert not list(tmp_path.glob("*.arrow"))


def test_a_full_disk_is_an_error_of_the_run(tmp_path, monkeypatch):
    entry = Entry("a", Source(write_video(tmp_path / "a.mp4")))
    real_open = Path.open
    monkeypatch.setattr(Path, "open", lambda path, mode: real_open(Path("/dev/full") if mode == "wb" else path, mode))
    with pytest.raises(SoundsightError, match="No space left"):
        decode_entry(entry, lambda share: None, SAMPLING, tmp_path)


def test_a_file_out_of_reach_is_retried_and_a_broken_one_is_not(tmp_path):
    (tmp_path / "broken.mp4").touch()
    for name, retry in [("unplugged.mp4", True), ("broken.mp4", False)]:
        video = decode_entry(Entry(name, Source(tmp_path / name)), lambda share: None, SAMPLING, tmp_path)
        assert (video.status, video.retry) == ("skipped", retry)


@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_workers_of_an_unguarded_script_end_with_it(tmp_path, ending):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, script if ending == "kill" else "-"]
    with script.open() as stdin:
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
    assert [process.stdout.readline(), process.stdout.readline()] == ["script\n", "working\n"]
    if ending == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=30)  # the pipes close only when the worker is gone too
    assert out == ("" if ending == "kill" else "interrupted\n")
    assert "Traceback" not in err
