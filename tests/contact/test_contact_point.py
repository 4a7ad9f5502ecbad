import numpy as np
import pytest

from soundsight.app.strikes import FRAME_RATE, SIZE, Strikes, Taps
from soundsight.models.contact_point import find_contact
from soundsight.models.found import ContactPoint, Found

EVERYWHERE = np.ones((12, 12), np.float32)


def stack_of(scene, time):
    return np.stack([scene.picture(((time * FRAME_RATE) // 1 + 0.5 + step) / FRAME_RATE) for step in range(-11, 12)])


def test_the_point_is_at_the_tip_of_a_tool_from_any_side_and_the_box_is_the_blocks():
    errors, box_errors = [], []
    for seed in range(12):
        scene = Taps(np.random.default_rng(seed), 3)
        x, y, box = find_contact(stack_of(scene, scene.times[1]), EVERYWHERE)
        errors.append(np.linalg.norm(np.multiply((x, y), SIZE) - scene.points[1]))
        box_errors.append(np.abs(np.multiply(box, 2 * SIZE) - scene.boxes[1]).max())
    assert np.mean(np.array(errors) < SIZE[0] / 10) >= 0.9
    assert np.mean(np.array(box_errors) < 5) >= 0.6


def test_a_ball_touches_with_its_underside_and_the_map_chooses_the_ball():
    right = []
    for seed in range(6):
        scene = Strikes(np.random.default_rng(seed), 3)
        ball = scene.heard
        side = np.abs((np.arange(12) + 0.5) / 12 - ball.x / SIZE[0]) < 0.15
        x, y, _ = find_contact(stack_of(scene, scene.times[1]), EVERYWHERE * side)
        right.append(np.hypot(x * SIZE[0] - ball.x, y * SIZE[1] - ball.floor) < ball.radius)
    assert sum(right) >= 5  # a slow ball may look the same in the frames on both sides of its contact


def test_a_mirrored_scene_gives_the_mirrored_point():
    scene = Taps(np.random.default_rng(5), 3)
    stack = stack_of(scene, scene.times[1])
    plain, mirrored = find_contact(stack, EVERYWHERE), find_contact(stack[:, ::-1, ::-1], EVERYWHERE)
    assert (1 - mirrored.x, 1 - mirrored.y) == pytest.approx((plain.x, plain.y), abs=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (64, 48)])
def test_any_shape_of_picture_is_taken_and_a_still_one_has_no_contact(shape):
    stack = np.random.default_rng(0).integers(0, 255, (1, *shape, 3), np.uint8).repeat(23, 0)
    assert find_contact(stack, EVERYWHERE) is None
    stack[11] += 128
    x, y, (left, top, right, bottom) = find_contact(stack, EVERYWHERE)
    assert 0 <= left <= x <= right <= 1
    assert 0 <= top <= y <= bottom <= 1


def test_a_contact_is_the_peak_of_the_heatmap():
    cells = np.random.default_rng(0).random((12, 12), np.float32)
    found = Found((400, 200), 0.8, True, cells, contact=ContactPoint(0.25, 0.75, (0.125, 0.5, 0.5, 1)))
    assert (found.peak, found.box) == ((100, 150), (50, 100, 200, 200))
    assert np.unravel_index(found.heatmap.argmax(), (200, 400)) == pytest.approx((150, 100), abs=4)
    assert found.heatmap.max() == pytest.approx(0.8, abs=0.01)
