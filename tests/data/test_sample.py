from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from soundsight.data.entry import Entry
from soundsight.data.sample import draw, earlier_pieces
from soundsight.data.video import Video
from soundsight.media import Source


class Lengths:
    """In place of the workers. A byte of footage lasts a second."""

    def __init__(self):
        self.opened = 0

    def map(self, function, entries):
        self.opened += len(entries)
        return [(entry, 0.0 if entry.name.endswith(".txt") else float(entry.size)) for entry in entries]


def archive(lengths, suffix=".mp4"):
    names = [f"{number}{suffix}" for number in range(len(lengths))]
    return [Entry(name, Source(Path(name)), name, int(length)) for name, length in zip(names, lengths, strict=True)]


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_is_spread_over_the_videos_and_their_length(seed):
    entries = archive([*np.random.default_rng(seed).integers(20, 7200, 40), 36000])
    pieces = draw(Lengths(), entries + archive([10**6] * 50, ".txt"), 18000)
    assert 18000 <= sum((piece.end or piece.size) - piece.start for piece in pieces) < 18060
    assert {piece.path for piece in pieces} == {entry.path for entry in entries}
    longest = sorted((piece.start, piece.end) for piece in pieces if piece.size == 36000)
    assert all(0 <= after[0] - before[1] < 3600 for before, after in pairwise([(0, 0), *longest, (36000, 0)]))
    rows = [Video.unread(piece, "ok", "") for piece in pieces]
    assert earlier_pieces(rows, entries) == pieces
    renamed = [replace(entry, name=f"new/{entry.name}") for entry in entries]
    assert earlier_pieces(rows, renamed) == [replace(piece, name=f"new/{piece.name}") for piece in pieces]


def test_a_larger_sample_holds_a_smaller_and_added_footage_moves_no_piece():
    entries = archive(np.random.default_rng(0).integers(5, 3000, 300))
    small, large = (set(draw(Lengths(), entries[:200], seconds)) for seconds in (3000, 9000))
    assert small < large
    assert {piece for piece in draw(Lengths(), entries, 9000) if int(piece.path.stem) < 200} < large


def test_few_of_many_files_are_opened_and_one_long_video_is_not_drowned():
    pool, entries = Lengths(), archive([10] * 10_000 + [3_600_000])
    pieces = Counter(piece.size for piece in draw(pool, entries, 18000))
    assert pool.opened < 3000
    assert pieces[10] > 1000
    assert pieces[3_600_000] > 2


def test_footage_that_is_less_than_the_sample_is_all_taken():
    assert len(draw(Lengths(), archive([5, 59, 90]), 1000)) == 5


def test_footage_with_nothing_to_train_on_gives_one_piece():
    (piece,) = draw(Lengths(), archive([10**6] * 99, ".txt"), 1000)
    assert (piece.start, piece.end) == (0, 30)
