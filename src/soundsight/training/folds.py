"""Cross-validation heads, each fitted without one fold of the training videos.

A model scores the videos that it trained on too highly. `match` scores each of them with heads that never saw it.
"""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from soundsight.data.split import Split
from soundsight.data.store import Store
from soundsight.models import saved
from soundsight.models.model import Model
from soundsight.models.network import Network
from soundsight.training.cache import CachedFeatures

FOLDS = 3
SHARE_OF_TIME = 0.1  # of the time allowed for training
FEWEST_STEPS, MOST_STEPS = 25, 300


def assign_folds(split: Split) -> dict[int, int]:
    """Return the fold of each training video, keyed by its file size. Videos of one group share a fold.

    A size survives copying and renaming, and reveals no file name. If an unrelated video has the same size, it is
    merely scored with cross-validation heads.
    """
    by_group: dict[object, int] = {}
    folds: dict[int, int] = {}
    for number in sorted({segment.video for segment in split.train}):
        video = split.videos[number]
        folds.setdefault(video.size, by_group.setdefault(video.group or video.path, len(by_group) % FOLDS))
    return folds


def pack(store: Store, split: Split, heads: list[dict[str, Tensor]], start: Model | None) -> dict[str, Tensor]:
    """Return the tensors that record what a model and its `start` trained on, and its cross-validation `heads`."""
    return saved.pack_folds(assign_folds(split), heads, start.weights if start else {})


def without_fold(cached: CachedFeatures, split: Split, fold: int) -> CachedFeatures:
    """Return `cached` without the moments of the videos in `fold`."""
    folds = assign_folds(split)
    left_out = [segment.file for segment in split.train if folds[split.videos[segment.video].size] == fold]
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
