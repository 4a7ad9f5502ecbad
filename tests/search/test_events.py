"""The log of events, on indexes whose stored tags are set by hand."""

# ruff: noqa: F811
import csv
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from models.test_general import KINDS, command, deaf_index, desk, index, model  # noqa: F401

import soundsight
from soundsight import SoundsightError, folders
from soundsight.data.video import Video
from soundsight.media import Source
from soundsight.models.general import tag_features
from soundsight.models.trunks.audioset import audioset_names, describe_tags
from soundsight.report.contents import commonest_sounds
from soundsight.search import batches
from soundsight.search.build import open_or_create_index
from soundsight.search.runs import Runs, TagTree
from soundsight.search.shards import ShardWriter, Vectors

NAMES = audioset_names()
BARK = {"Animal": 0.9, "Domestic animals, pets": 0.9, "Dog": 0.9, "Bark": 0.7, "Bow-wow": 0.6}
SPEECH, LOUD, FAINT = {"Speech": 0.9}, -20, -60


@pytest.fixture
def heard(model, tmp_path):
    """Writes an index. A file is a list of seconds: None for silence, or the tags and perhaps "dB" and "seen"."""

    def write(pictures_go_on=0, **files):
        folder, names = tmp_path / "index", F.normalize(model.text_encoder.tags)
        with folders.claim(folder, "index"), ShardWriter(open_or_create_index(folder, model, False)) as writer:
            for name, seconds in files.items():
                times, own = zip(
                    *((at + 0.5, tags) for at, tags in enumerate(seconds) if tags is not None), strict=True
                )
                tags = torch.tensor([[second.get(tag, 1e-4) for tag in NAMES] for second in own])
                levels = torch.tensor([[1 + second.get("dB", LOUD) / 120] for second in own])
                blank = torch.tensor(times).double(), F.normalize(torch.ones(len(own), 128)).half()
                vectors = {"sounds": Vectors(*blank, F.normalize(tag_features(tags, levels)).half())}
                if frames := [second["seen"] * names[0] for second in own if "seen" in second]:
                    vectors["frames"] = Vectors(*blank, F.normalize(torch.stack(frames) + 1e-3).half())
                    rows = torch.arange(len(frames) + pictures_go_on)
                    held = vectors["frames"].take(rows.clamp(max=len(frames) - 1))
                    vectors["frames"] = held._replace(times=held.times + (rows - len(frames) + 1).relu())
                facts = {"end": len(seconds), "frame_count": len(frames), "has_sound": True}
                writer.add(Video(name, Source(tmp_path / name), name, "ok", **facts), vectors)
        return soundsight.open_index(folder)

    return write


def log(opened, **filters):
    return [(event.name, event.start, event.end, event.label) for event in soundsight.events(opened, **filters)]


def test_a_sound_is_one_event_under_its_most_specific_name(heard):
    opened = heard(a=[{}, BARK, BARK | SPEECH, None, BARK, {}, {}, {}, {"Dog": 0.8, "Animal": 0.9}], b=[BARK])
    assert log(opened) == [("a", 1, 5, "Bark"), ("a", 2, 3, "Speech"), ("a", 8, 9, "Dog"), ("b", 0, 1, "Bark")]
    first = soundsight.events(opened)[0]
    assert (first.score, first.caption, first.in_view) == (pytest.approx(0.7, abs=0.01), "dog barking", None)


def test_a_label_brings_the_names_under_it_and_none_takes_its_sounds(heard):
    opened = heard(
        a=[BARK | {"Bow-wow": 0.8}, {}, {}, {}, SPEECH | {"Jazz": 0.6}], b=[{"Crowing, cock-a-doodle-doo": 0.9}]
    )
    assert log(opened, label=" DOG") == [("a", 0, 1, "Bow-wow")]
    assert log(opened, label="bark") == [("a", 0, 1, "Bark")]
    assert [own[3] for own in log(opened, label=["rooster", "jazz"])] == ["Jazz", "Crowing, cock-a-doodle-doo"]
    assert log(opened, video="b") == log(opened, video=opened.video("b").path) == log(opened)[-1:]
    with pytest.raises(SoundsightError, match=r"no sound called 'barks'.*Bark"):
        log(opened, label="barks")
    with pytest.raises(SoundsightError, match="no file named 'c'"):
        log(opened, video="c")


def test_noise_and_room_tone_are_left_out_and_a_quiet_voice_or_a_loud_waterfall_is_not(heard):
    hiss, water = {"Waterfall": 0.8, "dB": FAINT}, {"Waterfall": 0.8}
    opened = heard(
        a=[hiss, hiss, BARK, hiss, {"Silence": 1, "Static": 1}], b=[water] * 3, c=[SPEECH | {"dB": FAINT}] * 3
    )
    assert log(opened) == [("a", 2, 3, "Bark"), ("b", 0, 3, "Waterfall"), ("c", 0, 3, "Speech")]


def test_a_faint_name_counts_only_as_the_clear_kind_of_a_likely_sound(heard):
    flying = {"Vehicle": 0.6, "Helicopter": 0.2}
    opened = heard(a=[flying], b=[flying | {"Car": 0.2}], c=[{"Helicopter": 0.2}], d=[{"Helicopter": 0.2}] * 5)
    assert [own[::3] for own in log(opened)] == [("a", "Helicopter"), ("b", "Vehicle"), ("d", "Helicopter")]


def test_in_view_is_yes_no_or_unsure_and_the_report_adds_it_up(heard):
    opened = heard(a=[SPEECH | {"seen": 1}] * 3, b=[SPEECH | {"seen": -1}], c=[SPEECH] * 2)
    assert [event.in_view for event in soundsight.events(opened)] == [True, False, None]
    assert commonest_sounds(opened) == [("Speech", 3, 6, 3, 1)]


def test_pictures_that_go_on_long_after_the_last_sound_are_not_taken_for_those_of_the_next_file(heard):
    seen = [1, -1, 1, -1, -1, 1]
    opened = heard(400, **{f"file {number}": [SPEECH | {"seen": own}] for number, own in enumerate(seen)})
    assert [event.in_view for event in soundsight.events(opened)] == [own > 0 for own in seen]


def test_every_format_holds_the_same_events_whatever_the_size_of_a_batch(heard, tmp_path, monkeypatch):
    opened = heard(**{f"=file {number}": [{}] * number + [BARK, SPEECH] for number in range(6)})
    expected = [event.as_json() for event in soundsight.events(opened)]
    monkeypatch.setattr(batches, "_ROWS_AT_ONCE", 4)
    monkeypatch.setattr("soundsight.exports.tables._ROWS_AT_ONCE", 5)
    assert json.loads(command("events", opened.folder, "--json")) == expected
    assert [*expected[0]] == ["video", "start", "end", "label", "score", "in_view"] and len(expected) == 12
    command("events", opened.folder, "--parquet", tmp_path / "log.parquet")
    assert pq.read_table(tmp_path / "log.parquet").to_pylist() == expected
    rows = list(csv.DictReader(io.StringIO(command("events", opened.folder, "--csv"))))
    assert [(row["label"], float(row["start"])) for row in rows] == [(own["label"], own["start"]) for own in expected]
    assert command("events", opened.folder).count("Bark") == 6
    assert command("events", opened.folder, "--label", "cat", "--json") == "[]\n"


def test_a_real_index_is_logged_without_its_footage_and_one_without_names_says_what_it_needs(
    index, deaf_index, monkeypatch
):
    monkeypatch.setattr("av.open", None)
    events = soundsight.events(index.folder)
    assert len(events) >= 3 and all(event.name == f"{KINDS[NAMES.index(event.label)].name}.mp4" for event in events)
    assert all(event.end - event.start >= 2 and event.in_view for event in events)
    with pytest.raises(SoundsightError, match=r"soundsight teach.*--sound-model"):
        soundsight.events(deaf_index)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.dictionaries(st.tuples(st.integers(0, 20), st.integers(67, 80)), st.floats(0.125, 1, width=32), min_size=1))
def test_naming_loses_no_family_and_never_repeats_a_short_sound(entries):
    tree, (rows, tags) = TagTree(describe_tags(NAMES)), np.array(sorted(entries)).T
    scores = np.array([entries[key] for key in sorted(entries)], np.float32)
    runs = Runs.find(rows, np.arange(21.0), tags, scores, scores > 0, 2.01)
    kept = tree.most_specific(runs)
    assert len(runs.rows) == len(entries) and len(kept.firsts)
    assert set(zip(kept.rows, kept.labels, strict=True)) <= entries.keys()
    for first in kept.firsts[kept.lengths == 1]:
        beside = kept.labels[(kept.rows == kept.rows[first]) & (kept.labels != kept.labels[first])]
        assert not tree.under([kept.labels[first]])[beside].any() or (kept.lengths > 1).any()
