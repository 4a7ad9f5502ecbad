"""Finds the point of contact, by a closer look at the few frames around an onset.

The network's coarse map says which moving thing makes the sound. A tool or an arm touches with the end that is farthest
from where it enters the picture, and anything touches with the side that has only just arrived.
Nothing here is learned.
"""

import numpy as np
import scipy
from numpy.typing import NDArray
from PIL import Image

from soundsight.media.types import Pixels
from soundsight.models.found import ContactPoint, Map, resize_map

Mask = NDArray[np.bool_]

_SIDE, _LONGEST_SIDE = 128, 768  # pixels: the size at which all lengths below are measured
_FAINT, _RESTLESS = 8.0, 3.0  # a change counts from these grey levels, plus this many times the place's usual change
_SWEPT, _SOLID = 0.2, 0.3  # shares of the strongest change: of the thing's path, and of the thing at the contact
_RIM, _STILL = 4, 0.05  # pixels; the strongest change in a picture where nothing moves
_LEAST_HEAT = 0.1  # so that where the map says little, the motion decides
# A place's merit is 1 at the thing's far end. To that are added:
_LEADING, _LATER = 1.0, 0.2  # for not being covered in the frames before, and for being covered in the later frame
_HEAT, _STRAYING = 0.6, 0.5  # for the network's map there, and against the squared distance from the map's choice
_LINGERING = 1.5  # against changing in many frames, as does a place where the thing rests
_NEAR_RIM = 0.5  # against lying where the thing leaves the picture again
_SOFTNESS = 0.2  # of merit, within which places share the vote
_ALIKE, _FARTHEST = 22.0, 56  # a struck object's colours, in grey levels, and its reach from the contact


def find_contact(stack: Pixels, relief: Map) -> ContactPoint | None:
    """Return the contact in the middle of a (frames, height, width, 3) stack, or None if nothing moves there.

    `relief` is the network's map of the sound's source, from 0 to 1.
    """
    scale = min(_SIDE / min(stack.shape[1:3]), _LONGEST_SIDE / max(stack.shape[1:3]))
    size = width, height = max(round(stack.shape[2] * scale), 1), max(round(stack.shape[1] * scale), 1)
    frames = np.array([Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR) for frame in stack])
    background = np.sort(frames[::2], 0)[len(frames) // 4].astype(np.float32)
    moving, middle = _foreground(frames, background), len(frames) // 2
    # The contact falls within the middle frame's time on screen, so the next frame may be the first to show it.
    now, heat = _blur(moving[middle : middle + 2].max(0), 2), resize_map(relief, size)
    if now.max() < _STILL:
        return None
    path = _blur(moving[middle - 2 : middle + 3].max(0), 3)
    heard = np.unravel_index((_blur(now, 4) * (heat + _LEAST_HEAT) ** 2).argmax(), now.shape)
    regions, _ = scipy.ndimage.label(path >= min(_SWEPT * path.max(), path[heard] / 2))
    thing, (rows, columns) = regions == regions[heard], np.ogrid[:height, :width]
    solid = thing & (now >= _SOLID * now[thing].max())
    merit = _reach(moving, thing, solid) - _LEADING * _blur(moving[middle - 4 : middle].max(0), 4)
    merit += _LATER * _blur(moving[middle + 1] - moving[middle], 3)
    merit += _HEAT * heat - _LINGERING * _blur(moving.mean(0), 3)
    merit -= _STRAYING * ((rows - heard[0]) ** 2 + (columns - heard[1]) ** 2) / _SIDE**2
    votes = np.exp((merit - merit[solid].max()).clip(max=0) / _SOFTNESS) * solid
    row, column = divmod(int(scipy.ndimage.gaussian_filter(votes, 5, mode="constant").argmax()), width)
    return ContactPoint((column + 0.5) / width, (row + 0.5) / height, _struck_box(background, row, column))


def _foreground(frames: Pixels, background: Map) -> Map:
    """Return how surely each pixel of each frame shows something other than the background, from 0 to 1."""
    change = np.abs(frames - background) @ np.full(3, 1 / 3, np.float32)
    usual = _blur(np.sort(change, 0)[len(change) // 3], 4)  # leaves and water never keep still
    return change**2 / (change**2 + (_FAINT + _RESTLESS * usual) ** 2)


def _reach(moving: Map, thing: Mask, solid: Mask) -> Map:
    """Return how far along the thing each pixel is, from 0 where it enters the picture to 1 at its far end."""
    rows, columns = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in thing.shape), indexing="ij")
    inset = np.minimum(np.minimum(rows, rows[::-1]), np.minimum(columns, columns[:, ::-1]))
    middle = len(moving) // 2
    crossing = (inset < _RIM) * scipy.ndimage.binary_dilation(thing, iterations=_RIM)
    crossing = crossing * _blur(moving.mean(0), 3) ** 2 * _blur(moving[middle - 2 : middle + 3].mean(0), 3)
    if not crossing.any():  # it flies freely
        return np.zeros_like(rows)
    down, across = (axis - np.average(axis, weights=crossing) for axis in (rows, columns))
    distance = np.hypot(down, across)
    return distance / max(distance[solid].max(), 1) - _NEAR_RIM * np.exp(-inset / 6)


def _struck_box(background: Map, row: int, column: int) -> tuple[float, float, float, float]:
    """Return the box of the surface at a point, which is the stretch of background there that has its colour."""
    colours, (height, width) = scipy.ndimage.gaussian_filter(background, (1.5, 1.5, 0)), background.shape[:2]
    rows, columns = np.ogrid[:height, :width]
    is_alike = np.linalg.norm(colours - colours[row, column], axis=2) <= _ALIKE * 3**0.5
    regions, _ = scipy.ndimage.label(is_alike & (np.maximum(abs(rows - row), abs(columns - column)) <= _FARTHEST))
    down, across = scipy.ndimage.find_objects(regions)[regions[row, column] - 1]
    return across.start / width, down.start / height, across.stop / width, down.stop / height


def _blur(values: Map, spread: float) -> Map:
    return scipy.ndimage.gaussian_filter(values, spread)
