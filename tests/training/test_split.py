from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soundsight.data.moments import Moments
from soundsight.data.split import seconds_of, split_footage
from soundsight.data.video import Video
from soundsight.media import Source


def videos(*durations):
    return [
        Video(f"{n}.mp4", Source(Path(f"{n}.mp4")), "", "ok", end=end, frame_count=1, has_sound=True)
        for n, end in enumerate(durations)
    ]


def sides(split):
    return ({segment.video for segment in part} for part in (split.train, split.held_out))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.1, 2000), min_size=1, max_size=30), st.floats(0, 60))
def test_no_moment_is_on_both_sides(durations, span):
    split, gap = split_footage(videos(*durations), span), max(span, 1) - 0.001
    assert seconds_of(split.train) >= 0.49 * sum(durations)
    for held in split.held_out:
        for trained in (segment for segment in split.train if segment.video == held.video):
            assert split.by == "time"
            assert trained.end <= held.start - gap or trained.start >= held.end + gap


@pytest.mark.parametrize("span", [0.64, 5, 12, 60])
@pytest.mark.parametrize("duration", [0.5, 6, 7, 15, 40, 140, 3600])
def test_a_split_by_time_leaves_a_span_around_each_block_and_half_to_train_on(duration, span):
    split, gap = split_footage(videos(duration), span), max(span, 1) - 0.001
    assert seconds_of(split.train) >= duration / 2
    assert split.by == ("time" if duration > max(6.7, 2.9 * span) else "none")
    for held, trained in product(split.held_out, split.train):
        assert trained.end <= held.start - gap or trained.start >= held.end + gap


def test_many_videos_are_split_by_video():
    split = split_footage(videos(*[10] * 100))
    trained, held = sides(split)
    assert (split.by, len(trained), len(held)) == ("video", 85, 15)


def test_one_long_video_is_split_by_time_even_beside_a_scrap():
    for footage in (videos(3600), videos(3600, 3)):
        split = split_footage(footage)
        assert split.by == "time"
        assert 500 < seconds_of(split.held_out) < 600


def test_a_group_or_a_file_cut_many_ways_stays_on_one_side():
    grouped = [replace(video, group=f"day {n % 5}") for n, video in enumerate(videos(*[10] * 40))]
    cut = [replace(video, source=Source(Path(f"{n % 5}.mp4"))) for n, video in enumerate(videos(*[10] * 40))]
    for footage in (grouped, cut):
        trained, held = ({number % 5 for number in side} for side in sides(split_footage(footage)))
        assert held
        assert not trained & held


def test_overlapping_cuts_of_one_file_are_split_at_the_same_times():
    first, second = videos(40, 60)
    split = split_footage([first, replace(second, source=first.source, start=20)])
    assert [(segment.start, segment.end) for segment in split.held_out] == [(51, 60)]
    assert max(segment.end for segment in split.train) == 50


def test_extraction_goes_across_videos_before_it_goes_deep():
    split = split_footage(videos(100, 4, 9, 50, 3, 30, 12))
    moments = Moments(None, split, split.train, 1.0)
    order = list(moments.breadth_first(0))
    trained, _ = sides(split)
    assert {split.train[segment].video for segment, _ in order[: len(trained)]} == trained
    assert len(set(order)) == len(order) == len(moments)
