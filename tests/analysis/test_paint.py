import numpy as np

from soundsight.analysis.paint import paint
from soundsight.models.found import Found

GREY = np.full((90, 160, 3), 90, np.uint8)


def top_right(score):
    cells = np.zeros((6, 6), np.float32)
    cells[1, 4] = 1
    return Found((640, 360), score, True, cells)


def test_the_glow_is_warm_and_lies_on_the_source_at_any_scale():
    painted = paint(GREY, top_right(0.9))
    red, _, blue = painted[22, 120].astype(int)
    assert red > 140 and red > blue + 30
    assert (painted[55:] == 90).all() and (painted[:, :80] == 90).all()
    assert (GREY == 90).all()


def test_the_object_shows_through():
    dark, light = (paint(np.full_like(GREY, level), top_right(1.0)).astype(int) for level in (0, 200))
    assert (light - dark).min() >= 80


def test_the_glow_fades_with_the_score_and_goes_out():
    sure, unsure, absent = (np.abs(paint(GREY, top_right(s)) - GREY.astype(int)).sum() for s in (0.9, 0.55, 0.45))
    assert sure > unsure > absent == 0
