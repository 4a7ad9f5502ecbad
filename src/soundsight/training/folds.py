"""Spare heads, each fitted without some of the training videos, so that `match` can judge those fairly."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from soundsight.data.split import Split
from soundsight.data.video import Video
from soundsight.models.network import Network
from soundsight.training.cache import Cached

FOLDS = 3
SHARE_OF_TIME = 0.1  # of the whole stage
FEWEST_STEPS, MOST_STEPS = 25, 300


def assign_folds(split: Split) -> dict[int, int]:
    """The fold of each training video, by the size of its file. A group stays together.

    A size survives copying and renaming and gives no name away. Another video of the same size only gets spare heads.
    """
    by_group: dict[object, int] = {}
    folds: dict[int, int] = {}
    for video in _trained_on(split):
        folds.setdefault(video.size, by_group.setdefault(video.group or video.path, len(by_group) % FOLDS))
    return folds


def without_fold(cached: Cached, split: Split, fold: int) -> Cached:
    folds = assign_folds(split)
    left_out = [segment.file for segment in split.train if folds[split.videos[segment.video].size] == fold]
    return replace(cached, chosen=np.flatnonzero(~np.isin(cached.rows["file"], left_out)))


def with_new_heads(network: Network) -> Network:
    """A copy in which only the heads learn, and they start again."""
    frozen = {id(parameter): parameter for parameter in network.parameters() if not parameter.requires_grad}
    spare = copy.deepcopy(network, frozen).requires_grad_(False)
    for name, module in spare.named_modules():
        if ".head." in name and isinstance(module, nn.Linear | nn.BatchNorm1d):
            module.requires_grad_(True).reset_parameters()
        elif isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.0  # the trunk's statistics are the saved model's
    return spare


def heads_of(network: Network) -> dict[str, torch.Tensor]:
    return {name: value for name, value in network.state_dict().items() if ".head." in name}


def _trained_on(split: Split) -> Sequence[Video]:
    return [split.videos[number] for number in sorted({segment.video for segment in split.train})]
