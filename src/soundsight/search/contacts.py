"""The events of a `contact` index. Their starts and ends are stored with its rows, and a kind only names them."""

import numpy as np
from numpy.typing import NDArray

from soundsight.models.tasks import SceneTask
from soundsight.search.batches import SoundBatch
from soundsight.search.classifier import Kind
from soundsight.search.runs import Runs


def contact_runs(batch: SoundBatch, scores: NDArray[np.float32] | None = None) -> Runs:
    """Return a run for every event in a batch. `scores` has a value for each row, which is 1 by default."""
    rows, numbers = np.flatnonzero(np.isfinite(batch.ends)), np.zeros(len(batch.ends))
    numbers[rows] = np.cumsum(
        (np.diff(batch.ends[rows], prepend=0) != 0) | (np.diff(batch.files[rows], prepend=0) != 0)
    )
    own = np.ones(len(rows), np.float32) if scores is None else scores[rows]
    return Runs.find(rows, numbers, np.zeros_like(rows), own, own >= 0.5, gap=0)


def occurrences(kind: Kind, batch: SoundBatch, scores: NDArray[np.float32], task: SceneTask) -> Runs:
    """Return the runs in which a kind is heard, given its `scores`. For an event model, each is one whole event."""
    if not task.compares_timing:
        return kind.runs(batch, scores, task.event_gap)
    runs = contact_runs(batch, scores)
    return runs.keep(runs.has_sure_row)
