"""A sketch that a released soundsight wrote must lead every later one to the right rows."""

from pathlib import Path

import pytest
from formats.write_sketched import MODEL, RARE

import soundsight


@pytest.mark.parametrize("row", RARE)
def test_a_rare_row_is_found_through_the_sketch(row):
    index = soundsight.open_index(Path(__file__).parent / "version-1-sketched", MODEL)
    assert index._rows("frames").sketches
    (hit,) = index.search_moment("long.mp4", row + 0.5, k=1)
    assert (hit.time, hit.score) == (row + 0.5, pytest.approx(1, abs=0.002))
