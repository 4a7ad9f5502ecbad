from collections import Counter, namedtuple
from itertools import combinations
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from soundsight.search.hits import Hit, Scored
from soundsight.search.hits import rank as rank_rows

quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)


Seconds = namedtuple("Seconds", "video times starts ends scores")


def seconds(name, scores, times=None):
    times = np.arange(len(scores)) + 0.5 if times is None else np.array(times, float)
    return Seconds(Path(name), times, times - 0.5, times + 0.5, np.array(scores, float))


def rank(videos, k, typical, floor=-np.inf):
    videos = sorted(videos, key=lambda video: video.video)
    numbers = np.repeat(range(len(videos)), [len(video.times) for video in videos])
    times, starts, ends, scores = np.concatenate([video[1:] for video in videos], axis=1)
    found = rank_rows(Scored(numbers, starts, ends, scores), k, typical, floor)
    paths = [videos[number].video for number in numbers]
    return [Hit(paths[at], start, end, scores[at], times[at], paths[at].name) for at, _, _, start, end in found]


def spans(hits):
    return [(hit.start, hit.end) for hit in hits]


@st.composite
def archives(draw):
    """Steps of less than a second are overlapping cuts, and longer ones are silence."""
    score = st.floats(-1, 1) | st.sampled_from([0.0, 0.5, 0.505])
    rows = st.lists(st.tuples(score, st.sampled_from([1, 1, 1, 1, 0, 0.25, 2])), min_size=1, max_size=25)
    videos = draw(st.lists(rows, min_size=1, max_size=6))
    return [seconds(str(n), [s for s, _ in own], 0.5 + np.cumsum([t for _, t in own])) for n, own in enumerate(videos)]


def test_seconds_near_a_peak_merge_and_its_slopes_are_no_hits():
    hits = rank([seconds("a", [0.1, 0.2, 0.5, 0.85, 0.9, 0.8, 0.4, 0.3, 0.0, 0.6, 0.0])], 10, typical=0.0)
    assert hits == [Hit(Path("a"), 3, 6, 0.9, 4.5, "a"), Hit(Path("a"), 9, 10, 0.6, 9.5, "a")]
    assert hits[0].as_json() == {"video": "a", "start": 3, "end": 6, "score": 0.9}


def test_nearness_follows_the_spread_of_the_scores():
    video = seconds("a", [0.99, 0.98, 0.9, 0.9, 0.97])
    assert spans(rank([video], 5, typical=0.0)) == [(0, 5)]
    assert spans(rank([video], 5, typical=0.9)) == [(0, 2), (4, 5)]


def test_a_hit_does_not_cross_a_gap():
    assert spans(rank([seconds("a", [0.9, 0.9, 0.9], [0.5, 1.5, 7.5])], 5, 0.0)) == [(0, 2), (7, 8)]


def test_one_video_cannot_fill_the_list_unless_it_is_alone():
    long, others = seconds("long", [0.9, 0, 0] * 20), [seconds(str(n), [0.1]) for n in range(9)]
    assert [hit.video.name for hit in rank([long, *others], 10, 0.0)] == ["long"] * 3 + list("0123456")
    assert [hit.video.name for hit in rank([long, others[0]], 10, 0.0)] == ["long"] * 9 + ["0"]
    assert len(rank([long], 10, 0.0)) == 10


@quick
@given(archives(), st.integers(1, 12), st.floats(-1, 1))
def test_hits_are_apart_and_scored_by_their_best_second(videos, k, typical):
    hits = rank(videos, k, typical)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert hits[0].score == max(video.scores.max() for video in videos)
    for a, b in combinations(hits, 2):
        assert a.video != b.video or a.end < b.start or b.end < a.start
    for hit in hits:
        video = videos[int(hit.video.name)]
        assert video.starts.min() <= hit.start < hit.time < hit.end <= video.ends.max()
        assert hit.score in video.scores[video.times == hit.time]


@quick
@given(archives(), st.integers(1, 12))
def test_the_list_is_full_and_shared_fairly(videos, k):
    hits, most = rank(videos, k, 0.0), -(-3 * k // 10)
    on_offer = {video.video: len(rank([video], 99, 0.0)) for video in videos}
    taken = Counter(hit.video for hit in hits)
    assert len(hits) == min(k, sum(on_offer.values()))
    if max(taken.values()) > most:
        assert all(taken[video] >= min(number, most) for video, number in on_offer.items())


@quick
@given(archives(), st.integers(1, 8), st.floats(-1, 1))
def test_a_floor_gives_only_hits_that_are_certain(videos, k, floor):
    certain, every = rank(videos, k, 0.0, floor), rank(videos, k, 0.0)
    assert set(certain) <= set(every)
    assert len(certain) < k or certain == every
