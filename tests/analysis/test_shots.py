import numpy as np
import pytest

from soundsight.data.shots import Shots


@pytest.mark.parametrize(
    ("levels", "cuts"),
    [
        ([80], []),
        ([80, 110], [0]),
        ([80, 82, 81, 110, 111, 109], [2]),
        ([0, 20, 40, 60, 80, 100, 120, 140], []),  # a pan changes every picture alike
        ([0, 20, 40, 60, 180, 200, 220, 240], [3]),
        ([0, 200, 0, 200, 0], [0, 1, 2, 3]),
    ],
)
def test_a_cut_is_a_change_that_stands_out(levels, cuts):
    shots = Shots(np.full((1, 24, 24, 3), level, np.int16) for level in levels)
    assert np.flatnonzero(shots.cuts).tolist() == cuts


def test_times_are_kept_away_from_the_ends_of_their_shots():
    shots = Shots(np.full((1, 24, 24, 3), level, np.int16) for level in [0] * 5 + [200] * 2)
    assert shots.keep_inside(np.arange(7.0), margin=1).tolist() == [1, 1, 2, 3, 3, 5.5, 5.5]
