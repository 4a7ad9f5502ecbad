"""What a recipe writes to disk, worked out before there is a model."""

from dataclasses import dataclass

import numpy as np
import torch

from soundsight.models.network import Network
from soundsight.search.embedding import bytes_of_a_second
from soundsight.training.extraction import extract
from soundsight.training.recipe import Recipe

_CHECKPOINT_COPIES = 8  # the latest, the best and two of the optimiser's; twice, while one file replaces the other


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    model: float
    training: float  # the checkpoint and the held-out moments, which go when training ends
    cache: float  # for a second of footage, if no picture repeats; it goes too
    index: float  # for a second of footage


def footprint_of(recipe: Recipe) -> Footprint:
    """From an untrained network's view of one blank moment."""
    inputs, sampler, cpu = recipe.architecture.inputs, recipe.sampler, torch.device("cpu")
    with torch.random.fork_rng(devices=[]):
        network = Network(recipe.architecture).eval()
    stack = np.zeros((inputs.frames + sampler.run - 1, 3, inputs.picture_size, inputs.picture_size), np.uint8)
    window = np.zeros(inputs.window_samples, np.float32)
    picture, sound = extract(network.picture, [stack], cpu), extract(network.sound, [window], cpu)
    with torch.no_grad():
        codes = network.picture(torch.from_numpy(stack[None])), network.sound(torch.from_numpy(window[None]))
    learned = sum(value.nbytes for value in network.learned_state().values())
    moment = picture.nbytes + sound.nbytes * sampler.sounds_per_moment * sampler.run
    return Footprint(
        model=sum(value.nbytes for value in network.state_dict().values()),
        training=learned * _CHECKPOINT_COPIES + sampler.held_out_moments * (picture.nbytes + sound.nbytes),
        cache=moment * sampler.moments_per_second if sampler.cached else 0.0,
        index=bytes_of_a_second([code.take([0]) for code in codes]),
    )
