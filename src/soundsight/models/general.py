"""General knowledge: what a picture trunk's text tower says about words, and about the tags of a sound trunk.

A trunk such as SigLIP puts pictures and text in one space. The name of a sound's tag is text, so the tags reach the
picture with no training at all. The same space serves typed search.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from soundsight import folders
from soundsight.errors import SoundsightError
from soundsight.models import hub, trunks
from soundsight.models.devices import fast_precision
from soundsight.models.trunks.audioset import audioset_names
from soundsight.models.trunks.base import TrunkSpec
from soundsight.progress import track
from soundsight.spelling import plain_name

# A name's vector is the mean of the vectors of these phrases.
_PROMPTS = ("a photo of {}.", "{}", "the sound of {}.")
# A cell that looks more like the first list than the second may make a sound.
_THINGS = (
    *("a person", "a face", "hands", "an animal", "a bird", "a musical instrument", "a vehicle"),
    *("a machine", "a tool", "an appliance", "a weapon", "water", "fire", "a toy"),
)
_SCENERY = (
    *("a wall", "the floor", "the ceiling", "the sky", "grass", "trees", "a road"),
    *("furniture", "a curtain", "a window", "a building", "the ground", "a blank background", "text"),
)
_THING_SHARPNESS, _TAG_SHARPNESS = 50.0, 15.0  # inverse temperatures for cosines
_NAMES_FOR_A_MEAN = slice(None, None, 8)  # of AudioSet's names, where the sound trunk has too few of its own
_FEWEST_NAMES_FOR_A_MEAN = 50
_COMMON_TAGS, _COMMON_WEIGHT = ("Speech", "Music"), 0.25  # these are heard over all kinds of picture
_BRIDGE_POWER, _FEATURE_POWER = 0.35, 0.25  # roots of the probabilities, so that a faint, specific tag counts too
_HALF_TRUSTED_VIDEOS = 10  # the means of n videos count for n / (n + this)
_YARDSTICK = 0.005  # small, so that it has no say in a cosine
_QUIETEST = -120.0  # dB
_NAMES_AT_ONCE = 8
_LONGEST_TEXT = 1000  # characters; the tower reads only the first 60 words or so


class Vocabulary(nn.Module):
    """The text vectors that a model keeps, so that only a typed query has to load the text tower.

    Attributes:
        mean: (width,) the mean vector of many names, which is taken from each text to leave what is particular to it.
        things: (28, width) unit vectors of things that make sounds, followed by those of scenery.
        tags: (tags, width) the vector of each tag of the sound trunk, less `mean`.
    """

    def __init__(self, width: int, tag_count: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))
        self.things = nn.Buffer(torch.zeros(len(_THINGS + _SCENERY), width))
        self.tags = nn.Buffer(torch.zeros(tag_count, width))

    def fill(self, spec: TrunkSpec, tag_names: Sequence[str], device: torch.device) -> None:
        """Compute the vectors with the text tower of the picture trunk `spec`, or take them from the disk cache."""
        digest = hashlib.sha256(repr((spec, tag_names, _PROMPTS, _THINGS, _SCENERY)).encode()).hexdigest()
        path = hub.cache_folder() / f"vocabulary-{digest[:24]}.safetensors"
        with suppress(OSError, SafetensorError):  # a missing or damaged file is made again
            self.load_state_dict(load_file(path))
            return
        tower = trunks.load_text_tower(spec).to(device)
        others = () if len(tag_names) >= _FEWEST_NAMES_FOR_A_MEAN else audioset_names()[_NAMES_FOR_A_MEAN]
        names, parts = [*tag_names, *others], []
        with track("Embedding the names of sounds, once for this machine", len(names)) as advance:
            for first in range(0, len(names), _NAMES_AT_ONCE):
                parts.append(_embed_names(tower, names[first : first + _NAMES_AT_ONCE], _PROMPTS, device))
                advance(len(parts[-1]))
        vectors = torch.cat(parts)
        self.mean.copy_(vectors.mean(0))
        self.tags.copy_(vectors[: len(tag_names)] - vectors.mean(0))
        self.things.copy_(_embed_names(tower, _THINGS + _SCENERY, _PROMPTS[:1], device))
        with suppress(OSError), folders.atomic(path) as partial:  # a read-only cache only costs time
            partial.write_bytes(save({name: value.cpu() for name, value in self.state_dict().items()}))

    def thingness(self, grid: Tensor) -> Tensor:
        """Return how likely each cell of (..., width) is to show a thing and not scenery, as (..., 1)."""
        shares = (F.normalize(grid, dim=-1) @ self.things.T * _THING_SHARPNESS).softmax(-1)
        return shares[..., : len(_THINGS)].sum(-1, keepdim=True)


class Projection(nn.Module):
    """One modality's way into the space that tags and pictures share: a matrix, and the mean of the footage."""

    def __init__(self, width: int, size: int, mean_size: int) -> None:
        super().__init__()
        self.matrix = nn.Buffer(torch.zeros(width, size))
        self.footage_mean = nn.Buffer(torch.zeros(mean_size))

    def set_mean(self, values: Tensor, videos: int) -> None:
        """Take the mean of (samples, mean_size) `values`, trusting it more the more `videos` they come from."""
        self.footage_mean.copy_(values.mean(0) * videos / (videos + _HALF_TRUSTED_VIDEOS))


def build_bridge(vocabulary: Vocabulary, names: Sequence[str], pictures: Projection, sounds: Projection) -> None:
    """Set both matrices, so that summaries and tags both land on the principal axes of the tags' names."""
    tags, size = vocabulary.tags.cpu(), pictures.matrix.shape[1]
    _, spread, axes = torch.linalg.svd(tags, full_matrices=False)
    # An axis along which the names do not vary at all, as when there are few of them, is left empty.
    matrix = F.pad(axes.T * (spread > 1e-3 * spread[0]) / spread.clamp(min=1e-9).sqrt(), (0, size))[:, :size]
    weights = torch.tensor([_COMMON_WEIGHT if name in _COMMON_TAGS else 1.0 for name in names])
    pictures.matrix.copy_(matrix)
    sounds.matrix.copy_(weights[:, None] * tags @ matrix)


def bridge_tags(tags: Tensor, sounds: Projection) -> Tensor:
    """Turn tag probabilities (batch, tags) into unit vectors in the shared space."""
    return F.normalize(tags**_BRIDGE_POWER @ sounds.matrix, dim=-1)


def loudness(samples: Tensor) -> Tensor:
    """Return the level of each row of (batch, samples) as (batch, 1), from 0 for silence to 1 for full scale."""
    decibels = 10 * samples.float().var(1, keepdim=True).clamp(min=1e-20).log10()
    return (1 - decibels / _QUIETEST).clamp(0, 1)


def tag_features(tags: Tensor, levels: Tensor) -> Tensor:
    """Turn tag probabilities (batch, tags) and `loudness` into the (batch, tags + 2) features that an index stores.

    The last is a constant, by which the others can be read again after the row has been scaled to unit length.
    """
    return torch.cat([tags**_FEATURE_POWER, _YARDSTICK * F.pad(levels, (0, 1), value=1.0)], 1)


def stored_decibels(stored: np.ndarray) -> np.ndarray:
    """Return the level of each row of an index's features, in dB below full scale."""
    return _QUIETEST * (1 - stored[:, -2].astype(np.float32) / stored[:, -1].clip(min=1e-7))


def best_tag_probability(features: Tensor) -> Tensor:
    """Return the probability of each sound's likeliest tag, from the result of `tag_features`."""
    return (features[:, :-2].float().amax(1) * _YARDSTICK / features[:, -1]) ** (1 / _FEATURE_POWER)


def likely_tags(stored: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the tag and the probability of each tag that reaches `least` in an index's float16 features."""
    scales = stored[:, -1].astype(np.float32) / _YARDSTICK
    limits = np.where(scales > 0, scales * least**_FEATURE_POWER, np.inf).astype(np.float16)
    # Positive float16 numbers are in the order of their bits, which are far quicker to compare.
    rows, tags = np.divmod(np.flatnonzero(stored.view(np.int16) >= limits.view(np.int16)[:, None]), stored.shape[1])
    return rows, tags, ((stored[rows, tags] / scales[rows]) ** (1 / _FEATURE_POWER)).clip(max=1)


class TextEncoder:
    """Turns typed words into vectors that can be compared with what an index stores.

    Args:
        spec: The picture trunk, whose text tower is loaded on first use.
        mean: `Vocabulary.mean` of the model.
        tags: Its `Vocabulary.tags`.
        device: Where the tower runs.
    """

    def __init__(self, spec: TrunkSpec, mean: Tensor, tags: Tensor, device: torch.device) -> None:
        self._spec, self._mean, self.tags, self._device = spec, mean, tags, device

    @cached_property
    def _tower(self) -> nn.Module:
        return trunks.load_text_tower(self._spec).to(self._device)

    def for_pictures(self, text: str) -> Tensor:
        """Return a unit vector (width,) to compare with the picture trunk's summaries.

        Raises:
            SoundsightError: If the text is blank or very long.
        """
        words = " ".join(plain_name(text).split()).rstrip(".")
        if not words or len(words) > _LONGEST_TEXT:
            raise SoundsightError(f'The text is {"too long" if words else "empty"}. Give a few words, such as "dog".')
        return F.normalize(_embed_names(self._tower, [words], _PROMPTS, self._device)[0] - self._mean, dim=0)

    def for_names(self, names: Sequence[str]) -> Tensor:
        """Return unit vectors (names, width) like those of `for_pictures`, from one prompt each to save time."""
        return F.normalize(_embed_names(self._tower, names, _PROMPTS[:1], self._device) - self._mean)

    def for_tags(self, text: str) -> Tensor:
        """Return a unit vector (tags + 2,) to compare with `tag_features`. Tags named like `text` weigh most."""
        shares = (F.normalize(self.tags) @ self.for_pictures(text) * _TAG_SHARPNESS).softmax(0)
        return F.pad(F.normalize(shares - shares.mean(), dim=0), (0, 2))


@torch.no_grad()
def _embed_names(tower: nn.Module, names: Sequence[str], prompts: Sequence[str], device: torch.device) -> Tensor:
    """Return (names, width) unit vectors on the CPU, each the mean over the prompts."""
    with fast_precision(device):
        vectors = tower([prompt.format(name) for name in names for prompt in prompts])
    return F.normalize(F.normalize(vectors.float()).unflatten(0, (len(names), -1)).sum(1)).cpu()
