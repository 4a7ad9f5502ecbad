"""The embeddings that retrieval compares: each model's own, and the paper's baselines.

The baselines are VGG16 trained on ImageNet's labels, and canonical correlation analysis (CCA), which aligns picture and
sound features that were not trained to share a space.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from scipy.linalg import cholesky, solve_triangular
from torch import Tensor

from soundsight.evaluation.arrays import unit_rows
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Cut, InputKind, Item
from soundsight.media.types import Pixels, Samples
from soundsight.metrics import Floats
from soundsight.models.devices import choose_device
from soundsight.models.encode import Encoders
from soundsight.models.frontends import standardise_pixels
from soundsight.models.hub import fetch
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput

VGG16 = "VGG16-ImageNet"
SOURCE = "timm/vgg16.tv_in1k"
_BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # the layer numbers in the weights' names

CCA_COMPONENTS = 128
_RIDGE = 0.1  # as a share of the features' mean variance


@dataclass(frozen=True)
class Embeddings:
    """The embeddings behind one row of the retrieval table.

    Attributes:
        vectors: An (items, size) array of unit vectors for "picture", for "sound", or for both.
        comparable: Whether a picture's embedding can be compared with a sound's.
    """

    vectors: dict[InputKind, Floats]
    comparable: bool = True

    def why_not_comparable(self, query: InputKind, gallery: InputKind) -> str | None:
        """Return why these embeddings cannot rank `gallery` by `query`, or None if they can."""
        if lacking := {query, gallery} - self.vectors.keys():
            return f"it has no embeddings of {min(lacking)}s"
        if query != gallery and not (self.comparable and self.vectors[query].shape == self.vectors[gallery].shape):
            return "its pictures and sounds are not in one space"
        return None


def embed_rows(context: EvalContext, training: list[Item], with_vgg16: bool, device: str) -> dict[str, Embeddings]:
    """Embed the items with every model and baseline. One that cannot be made is recorded in `context.skipped`.

    Args:
        context: The items, with the models and given arrays.
        training: The items on which to fit CCA for each L3-Net. If there are none, the CCA rows are skipped.
        with_vgg16: Whether to add the VGG16 baselines.
        device: Where VGG16 runs.

    Returns:
        The embeddings of each row of the table, by its name.
    """
    extra: dict[str, Encoders] = {}
    if with_vgg16:
        try:
            extra[VGG16] = Vgg16(device)
        except (OSError, SafetensorError) as error:
            context.skipped[VGG16] = f"cannot download {SOURCE} ({error})"
    raw = _embed(context, extra)
    l3 = {name: model for name, model in context.models.items() if is_l3(model)}
    rows = {f"{name} raw" if name in l3 else name: own for name, own in raw.items()}
    pairings = {f"{name} + CCA": (name, name) for name in l3}
    pairings |= {f"VGG16 + {name} audio, CCA": (VGG16, name) for name in l3 if extra}
    if pairings and training:
        fitted = _embed(replace(context, items=training, models=l3), extra)
        for row, (picture_model, sound_model) in pairings.items():
            first, second = fit_cca(fitted[picture_model].vectors["picture"], fitted[sound_model].vectors["sound"])
            pictures, sounds = first(raw[picture_model].vectors["picture"]), second(raw[sound_model].vectors["sound"])
            rows[row] = Embeddings({"picture": pictures, "sound": sounds})
    else:
        context.skipped |= dict.fromkeys(pairings, "CCA needs training footage: give --fit-on")
    keys: dict[InputKind, str] = {"picture": "pictures", "sound": "sounds"}
    for name, given in context.arrays.items():
        vectors = {kind: unit_rows(given.take(key, context.items)) for kind, key in keys.items() if key in given}
        rows[name] = Embeddings(vectors)
    return rows


def _embed(context: EvalContext, extra: dict[str, Encoders]) -> dict[str, Embeddings]:
    """Embed the items with the context's models, and their pictures also with the `extra` encoders."""
    encoded = context.encode_sounds()
    pictures: dict[str, dict[Cut, Floats]] = defaultdict(dict)
    for cuts, outputs in context.encode_pictures({**context.models, **extra}):
        for name, output in outputs.items():
            pictures[name].update(zip(cuts, unit_rows(output.embedding.cpu().numpy()), strict=True))
    sound_rows, rows = [encoded.rows[item.sound] for item in context.items], {}
    for name, own in pictures.items():
        rows[name] = Embeddings({"picture": np.array([own[item.picture] for item in context.items])})
    for name, model in context.models.items():
        sounds = unit_rows(encoded.outputs[name].embedding.cpu().numpy())[sound_rows]
        # The paper compares L3's picture and sound embeddings, although nothing has aligned them.
        rows[name] = Embeddings(rows[name].vectors | {"sound": sounds}, model.architecture.shares_space or is_l3(model))
    return rows


def is_l3(model: Model) -> bool:
    """Return whether `model` is an L3-Net, whose picture and sound embeddings need CCA to be aligned."""
    return getattr(model.architecture, "network", None) == "l3"


@dataclass(frozen=True)
class Projection:
    """One half of a fitted CCA. Calling it maps (items, features) to (items, components) unit vectors."""

    mean: Floats
    matrix: Floats  # (features, components)

    def __call__(self, features: Floats) -> Floats:
        return unit_rows((features - self.mean) @ self.matrix).astype(np.float32)


def fit_cca(first: Floats, second: Floats, components: int = CCA_COMPONENTS) -> tuple[Projection, Projection]:
    """Find the linear maps under which two sets of features agree best.

    Both sets are whitened, and the maps are the singular vectors of their cross-covariance.

    Args:
        first: (pairs, features) of one modality.
        second: (pairs, features) of the other, which may have another number of features.
        components: The most dimensions to keep.

    Returns:
        The projections for `first` and for `second`.
    """
    means = first.mean(0), second.mean(0)
    x, y = first - means[0], second - means[1]
    roots = _cholesky_of_scatter(x), _cholesky_of_scatter(y)
    whitened = solve_triangular(roots[0], solve_triangular(roots[1], y.T @ x, lower=True).T, lower=True)
    left, _, right = np.linalg.svd(whitened, full_matrices=False)
    kept = min(components, len(x) - 1)  # any more would be noise
    matrices = solve_triangular(roots[0].T, left[:, :kept]), solve_triangular(roots[1].T, right.T[:, :kept])
    return Projection(means[0], matrices[0]), Projection(means[1], matrices[1])


def _cholesky_of_scatter(centred: Floats) -> Floats:
    """Return the lower Cholesky factor of the scatter matrix, with a ridge added so that it can be inverted."""
    scatter = (centred.T @ centred).astype(float)
    scatter[np.diag_indices_from(scatter)] += _RIDGE * scatter.diagonal().mean() + 1e-9
    return cholesky(scatter, lower=True)


class Vgg16:
    """VGG16 trained on ImageNet, the paper's supervised baseline. Its weights are downloaded if they are not cached."""

    inputs = Inputs(picture_size=224)
    batch_size = 16

    def __init__(self, device: str = "auto") -> None:
        self._device = choose_device(device)
        self._weights = load_file(fetch(SOURCE, "model.safetensors"), str(self._device))

    def encode_stacks(self, stacks: list[Pixels]) -> EncoderOutput:
        """Return the (batch, 4096) last hidden layer for stacks of shape (1, 3, 224, 224)."""
        values = standardise_pixels(torch.from_numpy(np.stack(stacks)[:, 0]).to(self._device))
        for block in _BLOCKS:
            for number in block:
                values = F.conv2d(values, *self._layer(f"features.{number}"), padding=1).relu_()
            values = F.max_pool2d(values, 2)
        for name in ("fc1", "fc2"):
            weight, bias = self._layer(f"pre_logits.{name}")
            values = F.linear(values.flatten(1), weight.flatten(1), bias).relu_()
        return EncoderOutput(values)

    def encode_sounds(self, sounds: list[Samples]) -> EncoderOutput:
        """Raise `NotImplementedError`, since this baseline has no sound encoder."""
        raise NotImplementedError

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
