import shutil
import weakref

import numpy as np
import pytest
from data.helpers import RATE, SAMPLING, tone, touch, write_video
from PIL import Image
from scipy.io import wavfile

import soundsight
from soundsight.data.entry import Entry, digest, stamp
from soundsight.data.footage import find_footage
from soundsight.data.prepare import prepare_store
from soundsight.data.recording import Recording, write_recording
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.media import read


def episode(seed):
    random = np.random.default_rng(seed)
    frames = random.integers(256, size=(8, 32, 48, 3), dtype=np.uint8)
    return read(frames, random.normal(0, 0.1, 16000), fps=4, sample_rate=8000)


def recordings(store):
    return {video.name: store.open(video).path.stat().st_mtime_ns for video in store.videos}


def test_a_generator_is_stored_one_episode_at_a_time(tmp_path):
    held = []

    def episodes():
        for seed in range(6):
            assert sum(frames() is not None for frames in held) <= 2
            clip = episode(seed)
            held.append(weakref.ref(clip.source.arrays.frames))
            yield clip

    store = prepare_store(episodes(), tmp_path, SAMPLING)
    assert [(video.name, video.trainable) for video in store.videos] == [(f"00000{n}", True) for n in range(6)]
    np.testing.assert_allclose(store.open(store.videos[3]).sound(0, 2), episode(3).sound(0, 2, 8000), atol=1e-4)


def test_a_second_call_stores_only_what_changed(tmp_path, capsys):
    episodes = {"a": episode(0), "b": episode(1), "c": episode(2), "file": read(write_video(tmp_path / "x.mp4"))}
    before = recordings(prepare_store(episodes, tmp_path / "store", SAMPLING))
    assert "up to date" not in capsys.readouterr().err
    assert recordings(prepare_store(episodes.items(), tmp_path / "store", SAMPLING)) == before
    assert "up to date" in capsys.readouterr().err
    del episodes["c"]
    episodes["b"].source.arrays.frames[5, 0, 0] ^= 1
    after = recordings(prepare_store(episodes, tmp_path / "store", SAMPLING))
    assert {name: after[name] == before[name] for name in after} == {"a": True, "b": False, "file": True}
    assert len(list((tmp_path / "store/recordings").iterdir())) == 3


def test_mistakes_cost_no_stored_episode(tmp_path):
    with pytest.raises(SoundsightError, match="Episode 1 is a str"):
        prepare_store([episode(0), "b.mp4"], tmp_path, SAMPLING)
    assert Store(tmp_path).unfinished
    before = recordings(prepare_store([episode(0), episode(1)], tmp_path, SAMPLING))
    twice = [("000000", episode(0))] * 2
    for wrong, message in [
        ({"x": episode(2)}, "would lose 2 of its 2"),
        ([], "no episodes"),
        (twice, "Two"),
        (episode(0), "dict"),
    ]:
        with pytest.raises(SoundsightError, match=message):
            prepare_store(wrong, tmp_path, SAMPLING)
        assert (recordings(Store(tmp_path)), Store(tmp_path).unfinished) == (before, 0)


def test_arrays_are_trained_on_and_indexed(tmp_path):
    store = soundsight.prepare(
        {f"take {seed}": episode(seed) for seed in range(4)}, tmp_path / "store", recipe="scratch"
    )
    model = soundsight.train(store, tmp_path / "model", recipe="scratch", steps=1)
    index = soundsight.index(store, model, tmp_path / "index")
    assert {hit.video.name for hit in index.search(sound=episode(1))} == {f"take {seed}" for seed in range(4)}


def test_numbered_images_are_read_through_a_manifest(tmp_path, capsys, untrained_model):
    (frames := tmp_path / "footage/frames").mkdir(parents=True)
    for number in range(12):
        Image.new("RGB", (48, 32), (20 * number,) * 3).save(frames / f"{number}.png")
    wavfile.write(tmp_path / "footage/mic.wav", RATE, tone(2))
    find_footage(tmp_path / "footage")
    assert "video,audio,fps and rows such as footage/frames," in capsys.readouterr().err

    manifest = tmp_path / "list.csv"
    manifest.write_text("video,audio,fps\nfootage/frames,footage/mic.wav,6\n")
    store = prepare_store(manifest, tmp_path / "store", SAMPLING)
    (video,) = store.videos
    assert (video.status, video.trainable, video.source.fps, video.duration) == ("ok", True, 6, 2)
    assert [round(store.open(video).frame(index).mean() / 20) for index in range(4)] == [1, 4, 7, 10]
    assert soundsight.index(manifest, untrained_model, tmp_path / "index").videos[0].trainable

    (frames / "3.png").unlink()
    changed = prepare_store(manifest, tmp_path / "store", SAMPLING)
    assert (changed.videos[0].status, changed.videos[0].retry) == ("partial", False)
    for fps, message in [("", "Give their frame rate"), ("0", "not a frame rate"), ("30/0", "not a number")]:
        manifest.write_text(f"video,fps\nfootage/frames,{fps}\n")
        with pytest.raises(SoundsightError, match=f"row 2, column fps: .*{message}"):
            find_footage(manifest)


def test_fps_is_read_as_people_write_it_and_leaves_other_fingerprints_alone(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4", "c.mp4")
    (tmp_path / "list.csv").write_text("\ufeffVideo;FPS;Start\na.mp4;29,97;\nb.mp4;30000/1001;\nc.mp4;;1\n")
    entries = find_footage(tmp_path / "list.csv").entries
    assert [entry.source.fps for entry in entries] == [29.97, 30000 / 1001, None]
    assert entries[2].fingerprint == digest([stamp(entries[2].path.stat())], "start=1.0", None)


def test_episodes_of_one_name_are_neither_lost_nor_doubled(tmp_path):
    root = tmp_path / "footage"
    touch(tmp_path, *(f"{'footage' if n < 100 else 'far'}/{n}/raw_video.mp4" for n in range(300)))
    for n in range(100, 200):
        (root / str(n)).symlink_to(tmp_path / f"far/{n}")
        (root / str(n + 100)).mkdir()
        (root / f"{n + 100}/raw_video.mp4").symlink_to(tmp_path / f"far/{n + 100}/raw_video.mp4")
    (root / "latest").symlink_to("150")
    shutil.move(root / "0/raw_video.mp4", root / "camera.mp4")
    (root / "0/raw_video.mp4").symlink_to("../camera.mp4")
    touch(root, "0/raw_video.wav")
    names = [f"{n}/raw_video.mp4" for n in range(300)]
    (root / "list.csv").write_text("\n".join(["video", *names, "latest/raw_video.mp4"]))
    for footage in (root, root / "list.csv"):
        found = [entry.name for entry in find_footage(footage).entries if entry.needs_opening]
        assert [name for name in found if name.endswith(".mp4")] == sorted(names)


@pytest.mark.parametrize("kind", ["float", "24-bit", "array"])
def test_a_dc_offset_does_not_swamp_a_quiet_microphone(tmp_path, kind):
    quiet = tone(3.4, 44100, 1e-5) * np.where(np.arange(149940) // 44100 == 1, 1, 3)
    samples = np.stack([quiet + 0.2, np.full_like(quiet, -0.3)], axis=1)
    stored = np.rint(samples * 2**23).astype(np.int32) << 8 if kind == "24-bit" else samples.astype(np.float32)
    wavfile.write(tmp_path / "mic.wav", 44100, stored)
    sound = {"audio": samples, "sample_rate": 44100} if kind == "array" else {"audio": tmp_path / "mic.wav"}
    clip = read(np.zeros((4, 8, 8, 3), np.uint8), fps=1, offset=-0.5, **sound)
    assert write_recording(Entry("a", clip.source), SAMPLING, tmp_path / "a.arrow").trainable
    recording = Recording(tmp_path / "a.arrow")
    assert 1e-5 < recording.loudness.min() < recording.loudness.max() < 2.2e-5
    heard = recording.sound(1.6, 2.4)
    np.testing.assert_allclose(heard - heard.mean(), tone(0.8, 8000, 1e-5), atol=1e-7)
