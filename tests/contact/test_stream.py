"""`Model.stream`, and `embed` over a data set. They use the released `contact` model, which needs no training."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from typer.testing import CliRunner

import soundsight
from soundsight import Mark, SoundsightError, Timesteps
from soundsight.app.strikes import FRAME_RATE, PITCHES, SAMPLE_RATE, Strikes
from soundsight.cli.commands import app
from soundsight.media import VideoWriter, to_mono, write_wav
from soundsight.models import stream as stream_module
from soundsight.models.network import Encoder

RELEASED = Path(__file__).parents[1] / "formats" / "version-1-contact" / "index"
SCENES = [Strikes(np.random.default_rng(seed), 4) for seed in range(3)]
FRAMES, SOUND = np.stack(SCENES[0].frames()), SCENES[0].sound
LABELS = dict(zip(PITCHES, ("low", "middle", "high"), strict=True))


@pytest.fixture(scope="module")
def model():
    return soundsight.load(RELEASED / "model")


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    for number, scene in enumerate(SCENES):
        scene.write(folder / f"{number}.mp4")
    return folder


@pytest.fixture(scope="module")
def index(episodes, model, tmp_path_factory):
    index = soundsight.index(episodes, model, tmp_path_factory.mktemp("taught") / "index", workers=1)
    hits = [(number, *hit) for number, own in enumerate(SCENES) for hit in zip(own.times, own.pitches, strict=True)]
    soundsight.teach(index, [Mark(f"{number}.mp4", LABELS[pitch], time) for number, time, pitch in hits if time > 0.2])
    return index


def in_pieces(stream, frames, samples, rng):
    """Push pieces of random sizes in a random order, through buffers that are overwritten as a driver's are."""
    left, parts = {"frames": frames, "samples": samples}, []
    while any(map(len, left.values())):
        sizes = {"frames": int(2 ** rng.uniform(-1, 5)), "samples": int(2 ** rng.uniform(-1, 15))}
        pieces = {name: left[name][: sizes[name]].copy() for name in left if rng.random() < 0.7 and len(left[name])}
        parts.append(stream.push(**pieces))
        for name, piece in pieces.items():
            left[name], piece[:] = left[name][len(piece) :], 0
    return Timesteps.join([*parts, stream.finish()])


def assert_equal(live, offline, tolerance=1e-3):
    assert live.arrays().keys() == offline.arrays().keys()
    for name, values in offline.arrays().items():
        np.testing.assert_allclose(live.arrays()[name], values, atol=tolerance, err_msg=name)
    assert [event[:2] for event in live.events] == [event[:2] for event in offline.events]
    for one, other in zip(live.events, offline.events, strict=True):
        assert one.kinds == pytest.approx(other.kinds, abs=tolerance)


@pytest.mark.parametrize("seed", range(6))
def test_pieces_of_any_size_give_the_offline_results(seed, model, index):
    rng = np.random.default_rng(seed)
    fps, sample_rate = (25, 30, 30000 / 1001, 60, 24, 30)[seed], (16000, 48000, 44100, 8000, 22050, 48000)[seed]
    rate, sound = (None, None, 10, None, 0.4, 47)[seed], SOUND.copy()
    sound[2 * SAMPLE_RATE :][: 3 * SAMPLE_RATE // 2] += rng.normal(0, 0.05, 3 * SAMPLE_RATE // 2)  # a pour
    frames = FRAMES[(np.arange(rng.uniform(1, 4) * fps) * FRAME_RATE / fps).astype(int)]
    samples = to_mono(sound, SAMPLE_RATE, sample_rate)[: round(rng.uniform(3, 4) * sample_rate)]
    samples = np.stack([samples, samples / 2], 1) if seed % 2 else samples
    clip = soundsight.read(frames, samples, fps=fps, sample_rate=sample_rate)
    offline = soundsight.embed(clip, index=index, rate=rate)
    assert_equal(in_pieces(model.stream(fps, sample_rate, rate=rate, index=index), frames, samples, rng), offline)
    assert max(event.end - event.start for event in offline.events) > 0.5 and len(offline.kinds) == 3


def test_a_scene_model_streams_too(untrained_model, episodes, tmp_path):
    index = soundsight.index(episodes / "0.mp4", untrained_model, tmp_path / "index", workers=1)
    soundsight.teach(index, [Mark("0.mp4", "hit", float(SCENES[0].times[1]))])
    clip = soundsight.read(FRAMES, SOUND, fps=FRAME_RATE, sample_rate=SAMPLE_RATE)
    stream = untrained_model.stream(FRAME_RATE, SAMPLE_RATE, rate=2, index=index)
    offline = soundsight.embed(clip, untrained_model, rate=2, index=index)
    assert_equal(in_pieces(stream, FRAMES, SOUND, np.random.default_rng(0)), offline, 0.02)  # bfloat16
    assert offline.kinds["hit"][0] == 0 < offline.kinds["hit"].max() and not offline.events


def test_sharing_work_between_stacks_changes_nothing(model):
    frames = dict(enumerate(torch.from_numpy(model.inputs.fit(FRAMES[:40]))))
    stacks = [tuple(max(last - round(1.2 * back), 0) for back in range(23))[::-1] for last in range(24, 32)]
    encoder, kept = model.picture_encoder, {}
    shared = torch.cat([encoder.forward_overlapping(frames, [stack], kept).embedding for stack in stacks])
    torch.testing.assert_close(shared, Encoder.forward_overlapping(encoder, frames, stacks, {}).embedding)


def test_events_and_kinds_are_those_of_the_index_and_come_on_time(model, index, episodes):
    clip, stream = soundsight.read(episodes / "0.mp4"), model.stream(FRAME_RATE, SAMPLE_RATE, index=index)
    parts, begun, ended = [], {}, {}
    for number in range(len(FRAMES)):
        now = number / FRAME_RATE
        parts.append(stream.push(clip.frame_at(now), clip.sound(now, now + 1 / FRAME_RATE, SAMPLE_RATE)))
        assert parts[-1].times.tolist() == [now]
        begun.setdefault(stream.ongoing and stream.ongoing.start, now)
        ended |= {event.start: now for event in parts[-1].events}
    live = Timesteps.join([*parts, stream.finish()])
    logged = soundsight.events(index, video="0.mp4")
    named = [event for event in live.events if event.label in event.kinds]
    assert [(*event[:2], event.label) for event in live.events] == [(own.start, own.end, own.label) for own in logged]
    assert len(named) > 3
    for event, same in zip(named, (own for own in logged if own.label != "contact"), strict=True):
        assert event.kinds[event.label] == pytest.approx(same.score, abs=0.02)
        assert event.label == LABELS[SCENES[0].pitches[np.abs(SCENES[0].times - event.start).argmin()]]
    for event in named[:-1]:
        assert begun[event.start] - event.start < 0.27 + 1 / FRAME_RATE
        assert ended[event.start] - event.end < 0.92 + 1 / FRAME_RATE
        assert live.kinds[event.label][live.times.searchsorted(event.start + 0.45)] == event.kinds[event.label]
    assert not any(column[live.times < live.events[0].start + 0.3].any() for column in live.kinds.values())


def test_sound_features_show_a_click_at_once(model):
    hum = np.random.default_rng(0).normal(0, 0.001, 2 * SAMPLE_RATE)
    clicked = hum.copy()
    clicked[SAMPLE_RATE:][:80] += 0.5 * np.sin(np.arange(80))
    quiet, loud = (model.stream(sample_rate=SAMPLE_RATE, rate=100).push(samples=own) for own in (hum, clicked))
    shown = loud.times[np.abs(loud.sound_features - quiet.sound_features).mean(1) > 0.2]
    assert loud.pictures is None and 1 < shown[0] <= 1.02 and 0.11 < np.ptp(shown) < 0.17


def test_frames_may_bring_their_own_times(model):
    kept = np.flatnonzero(np.arange(30) % 7 != 3)
    held = FRAMES[kept[kept.searchsorted(np.arange(30), "right") - 1]]
    live = model.stream(FRAME_RATE).push(torch.from_numpy(FRAMES[kept]), times=kept / FRAME_RATE)
    offline = soundsight.embed(soundsight.read(held, fps=FRAME_RATE), model, times=kept / FRAME_RATE)
    assert_equal(live, offline)


def test_memory_does_not_grow(model, index):
    stream, second = model.stream(FRAME_RATE, SAMPLE_RATE, rate=1, index=index), np.s_[:SAMPLE_RATE]

    def held_after(seconds):
        for _ in range(seconds):
            stream.push(FRAMES[:FRAME_RATE, :32, :32], SOUND[second])
        kept = sum(map(len, stream._stepper._kept.values()))
        return tracemalloc.get_traced_memory()[0], kept, len(stream._stepper.frames)

    tracemalloc.start()
    try:
        before, after = held_after(5), held_after(15)
    finally:
        tracemalloc.stop()
    # The detector's background fills up for a minute. A second of sound alone would be 64 kB.
    assert after[0] - before[0] < 200_000 and after[1:] == before[1:]


def test_a_mistake_is_named_and_loses_nothing(model, index, untrained_model, monkeypatch):
    for options in ({}, {"fps": 0}, {"sample_rate": 0.5}, {"fps": 30, "rate": -1}, {"fps": 30, "index": "out"}):
        with pytest.raises(SoundsightError):
            model.stream(**options)
    with pytest.raises(SoundsightError, match="another model"):
        untrained_model.stream(30, index=index)
    with pytest.raises(SoundsightError, match="no taught kinds"):
        model.stream(30, index=soundsight.open_index(RELEASED))
    monkeypatch.setattr(stream_module, "_LONGEST_LEAD", 0.1)
    stream, sound = model.stream(FRAME_RATE, SAMPLE_RATE), SOUND[: SAMPLE_RATE * 8 // FRAME_RATE]
    first = stream.push(FRAMES[:5], sound[:10])
    for wrong in (
        {"frames": FRAMES[5]},  # the microphone has stopped
        {"frames": [FRAMES[5], "missing.png"], "samples": sound[10:]},
        {"frames": FRAMES[5], "samples": np.zeros((100, 2))},
        {"frames": FRAMES[5], "samples": sound[10:], "times": [0.0]},
        {"frames": FRAMES[5], "samples": sound[10:], "times": [1.7e9]},
    ):
        with pytest.raises(SoundsightError):
            stream.push(**wrong)
    live = Timesteps.join([first, stream.push(FRAMES[5:8], sound[10:]), stream.finish()])
    assert_equal(live, soundsight.embed(soundsight.read(FRAMES[:8], sound, fps=25, sample_rate=SAMPLE_RATE), model))
    with pytest.raises(SoundsightError, match="finished"):
        stream.push(FRAMES[0])


def test_a_folder_becomes_one_table_with_a_row_for_each_frame(index, episodes, tmp_path, monkeypatch):
    monkeypatch.setattr("soundsight.analysis.step_table._ROWS_AT_ONCE", 37)
    (footage := tmp_path / "footage").mkdir()
    shutil.copy(episodes / "1.mp4", footage)
    write_wav(footage / "mic.wav", SOUND[:SAMPLE_RATE], SAMPLE_RATE)
    (footage / "broken.mp4").write_bytes((episodes / "0.mp4").read_bytes()[:40])
    (footage / "notes.txt").write_text("Not an episode.")
    words = ["embed", footage, "--index", index.folder, "--out", out := tmp_path / "steps.parquet", "--json"]
    said = json.loads(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout)
    assert (said["episodes"], list(said["problems"])) == ({"1.mp4": 100, "mic.wav": 10}, ["broken.mp4"])
    assert pq.ParquetFile(out).num_row_groups > 1
    table = {name: np.array(values) for name, values in pq.read_table(out).to_pydict().items()}
    assert table["step"].tolist() == [*range(100), *range(10)] and np.isnan(table["pictures"][100:]).all()
    for name, values in soundsight.embed(episodes / "1.mp4", index=index).arrays().items():
        np.testing.assert_allclose(table["time" if name == "times" else name][:100], values[:100], atol=1e-4)
    assert min(table[f"p_{LABELS[pitch]}"].max() for pitch in SCENES[1].pitches[1:-1]) > 0.5


def test_a_manifest_gives_its_cuts_and_nothing_else_is_overwritten(model, episodes, tmp_path):
    (manifest := tmp_path / "cuts.csv").write_text(
        f"video,start,end\n{episodes}/0.mp4,1,2\n{episodes}/1.mp4,9,\nno.mp4,,"
    )
    for rate, rows in ((None, FRAME_RATE), (5, 5)):
        written = soundsight.embed(manifest, model, out := tmp_path / "steps.parquet", rate=rate)
        assert pq.read_table(out)["time"].to_pylist() == pytest.approx(1 + np.arange(rows) / rows)
        assert len(written.problems) == 2
    assert soundsight.embed(soundsight.read(FRAMES[:3], fps=30), model, out).episodes == {"<arrays>": 3}
    pq.write_table(pq.read_table(out).replace_schema_metadata(), mine := tmp_path / "mine.parquet")
    for footage, path, options, why in [
        (manifest, mine, {}, "did not make it"),
        (episodes, episodes / "steps.parquet", {}, "inside the footage"),
        (episodes, tmp_path / "steps.npz", {}, r"\.parquet"),
        (manifest, out, {"channel": 0}, "manifest's columns"),
    ]:
        with pytest.raises(SoundsightError, match=why):
            soundsight.embed(footage, model, path, **options)


def test_steps_are_at_the_frames_that_a_camera_kept(model, tmp_path):
    kept = [*range(20), *range(35, 60)]
    with VideoWriter(tmp_path / "dropped.mp4", FRAMES.shape[2:0:-1], FRAME_RATE, SAMPLE_RATE) as video:
        video.add_sound(SOUND)
        for number in kept:
            video.add_frame(number / FRAME_RATE, FRAMES[number])
    assert soundsight.embed(tmp_path / "dropped.mp4", model).times * FRAME_RATE == pytest.approx(kept, abs=0.05)


def test_events_are_kept_if_no_frame_ever_comes(model):
    results = []
    for fps in (FRAME_RATE, None):
        stream = model.stream(fps=fps, sample_rate=SAMPLE_RATE)
        results.append(Timesteps.join([stream.push(samples=SOUND), stream.finish()]).events)
    assert results[0] == results[1] != []
