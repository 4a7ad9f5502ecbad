"""Cross-validation heads, each fitted without one fold of the training videos.

A model scores the videos that it trained on too highly. `match` scores each of them with heads that never saw it.
"""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from soundsight.data.fingerprint import ROW_BYTES, Hashes, HashTable, fingerprint, peak_times
from soundsight.data.recording import Recording
from soundsight.data.split import Split
from soundsight.data.store import Store
from soundsight.models import saved
from soundsight.models.model import Model
from soundsight.models.network import Network
from soundsight.training.cache import CachedFeatures

FOLDS = 3
SHARE_OF_TIME = 0.1  # of the time allowed for training
FEWEST_STEPS, MOST_STEPS = 25, 300
_FEWEST_ROWS, _SECONDS_PER_ROW = 8, 5  # how much of each video's fingerprint a model keeps


def assign_folds(split: Split) -> dict[int, int]:
    """Return the fold of each training video, by its index in `Split.videos`. The videos of one take share a fold."""
    by_take: dict[int, int] = {}
    return {segment.video: by_take.setdefault(segment.group, len(by_take) % FOLDS) for segment in split.train}


def pack(store: Store, split: Split, heads: list[dict[str, Tensor]], start: Model | None) -> dict[str, Tensor]:
    """Return the tensors that record what a model and its `start` trained on, and its cross-validation `heads`.

    A fingerprint survives renaming, remuxing, cutting and re-encoding, and reveals no file name.
    """
    folds, takes = assign_folds(split), {segment.video: segment.group for segment in split.train}
    rows = {number: _rows_to_keep(store.open(split.videos[number])) for number in folds}
    table = HashTable(np.concatenate([np.empty((0, ROW_BYTES), np.uint8), *rows.values()]))
    take_of_row = np.repeat([takes[number] for number in rows], [len(own) for own in rows.values()])
    kept: dict[bytes, int] = {}
    for number, own in rows.items():
        row, found = table.matches(own).T
        shared = row[take_of_row[found] != takes[number]]  # such as opening titles, which new videos have too
        kept |= dict.fromkeys(map(bytes, np.delete(own, shared, axis=0)), folds[number])
    return saved.pack_folds(kept, heads, start.weights if start else {})


def _rows_to_keep(recording: Recording) -> Hashes:
    """Return evenly spread rows of a fingerprint, which are enough to recognise any part of ten seconds or so."""
    times = peak_times(recording)
    count = min(max(int((recording.end - recording.start) / _SECONDS_PER_ROW), _FEWEST_ROWS), len(times))
    return fingerprint(recording, times[np.linspace(0, len(times) - 1, count).astype(int)])


def without_fold(cached: CachedFeatures, split: Split, fold: int) -> CachedFeatures:
    """Return `cached` without the moments of the videos in `fold`."""
    folds = assign_folds(split)
    left_out = [segment.file for segment in split.train if folds[segment.video] == fold]
    return replace(cached, chosen=np.flatnonzero(~np.isin(cached.rows["file"], left_out)))


def with_new_heads(network: Network) -> Network:
    """Return a copy of `network` whose heads are reinitialised and are the only parts that learn."""
    frozen = {id(parameter): parameter for parameter in network.parameters() if not parameter.requires_grad}
    clone = copy.deepcopy(network, frozen).requires_grad_(False)
    for name, module in clone.named_modules():
        if ".head." in name and isinstance(module, nn.Linear | nn.BatchNorm1d):
            module.requires_grad_(True).reset_parameters()
        elif isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.0  # the trunk's statistics are the saved model's
    return clone


def heads_of(network: Network) -> dict[str, torch.Tensor]:
    """Return the part of the network's state dict that is fitted anew for each fold."""
    fitted = (".head.", ".linear.", ".footage_mean")
    return {name: value for name, value in network.state_dict().items() if any(part in name for part in fitted)}
