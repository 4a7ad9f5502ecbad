"""The rows of the paper's retrieval table: each model's embeddings, and the baselines made from them."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from scipy.linalg import cholesky, solve_triangular
from torch import Tensor

from soundsight.evaluation.arrays import unit
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Cut, Item, Modality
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
_NOTHING_TO_FIT = "CCA needs training footage: give --fit-on"


COMPONENTS = 128
_RIDGE = 0.1  # of a feature's mean variance


SOURCE = "timm/vgg16.tv_in1k"
_BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # the published numbers of the convolutions


@dataclass(frozen=True)
class Embeddings:
    sides: dict[Modality, Floats]  # (items, size), each of unit length
    comparable: bool = True  # across the sides

    def why_not(self, query: Modality, gallery: Modality) -> str | None:
        if lacking := {query, gallery} - self.sides.keys():
            return f"it has no embeddings of {min(lacking)}s"
        if query != gallery and not (self.comparable and self.sides[query].shape == self.sides[gallery].shape):
            return "its pictures and sounds are not in one space"
        return None


def table_rows(context: EvalContext, training: list[Item], with_vgg16: bool, device: str) -> dict[str, Embeddings]:
    """CCA is fitted on `training`. A baseline that cannot be made goes into `trial.unable`."""
    extra: dict[str, Encoders] = {}
    if with_vgg16:
        try:
            extra[VGG16] = Vgg16(device)
        except (OSError, SafetensorError) as error:
            context.unable[VGG16] = f"cannot download {SOURCE} ({error})"
    raw = _embed(context, extra)
    l3 = {name: model for name, model in context.models.items() if is_l3(model)}
    rows = {f"{name} raw" if name in l3 else name: own for name, own in raw.items()}
    pairings = {f"{name} + CCA": (name, name) for name in l3}
    pairings |= {f"VGG16 + {name} audio, CCA": (VGG16, name) for name in l3 if extra}
    if pairings and training:
        fitted = _embed(replace(context, items=training, models=l3), extra)
        for row, (seer, hearer) in pairings.items():
            see, hear = fit_cca(fitted[seer].sides["picture"], fitted[hearer].sides["sound"])
            pictures, sounds = see(raw[seer].sides["picture"]), hear(raw[hearer].sides["sound"])
            rows[row] = Embeddings({"picture": pictures, "sound": sounds})
    else:
        context.unable |= dict.fromkeys(pairings, _NOTHING_TO_FIT)
    keys: dict[Modality, str] = {"picture": "pictures", "sound": "sounds"}
    for name, given in context.arrays.items():
        rows[name] = Embeddings(
            {side: unit(given.take(key, context.items)) for side, key in keys.items() if key in given}
        )
    return rows


def _embed(context: EvalContext, extra: dict[str, Encoders]) -> dict[str, Embeddings]:
    heard = context.hear()
    seen: dict[str, dict[Cut, Floats]] = defaultdict(dict)
    for cuts, codes in context.see({**context.models, **extra}):
        for name, code in codes.items():
            seen[name].update(zip(cuts, unit(code.embedding.cpu().numpy()), strict=True))
    rows = {
        name: Embeddings({"picture": np.array([own[i.picture] for i in context.items])}) for name, own in seen.items()
    }
    for name, model in context.models.items():
        sounds = unit(heard.codes[name].embedding.cpu().numpy())[[heard.rows[item.sound] for item in context.items]]
        # The paper compares L3's two sides although nothing has aligned them.
        rows[name] = Embeddings(rows[name].sides | {"sound": sounds}, model.architecture.shares_space or is_l3(model))
    return rows


def is_l3(model: Model) -> bool:
    return getattr(model.architecture, "network", None) == "l3"


@dataclass(frozen=True)
class Projection:
    mean: Floats
    matrix: Floats  # (features, components)

    def __call__(self, features: Floats) -> Floats:
        return unit((features - self.mean) @ self.matrix).astype(np.float32)


def fit_cca(first: Floats, second: Floats, components: int = COMPONENTS) -> tuple[Projection, Projection]:
    """From (pairs, features) of each side: whiten both, and take the singular vectors of their covariance."""
    means = first.mean(0), second.mean(0)
    x, y = first - means[0], second - means[1]
    roots = _root(x), _root(y)
    whitened = solve_triangular(roots[0], solve_triangular(roots[1], y.T @ x, lower=True).T, lower=True)
    left, _, right = np.linalg.svd(whitened, full_matrices=False)
    kept = min(components, len(x) - 1)  # any more would be noise
    one, other = (
        Projection(mean, solve_triangular(root.T, directions[:, :kept]))
        for mean, root, directions in zip(means, roots, (left, right.T), strict=True)
    )
    return one, other


def _root(centred: Floats) -> Floats:
    scatter = (centred.T @ centred).astype(float)
    scatter[np.diag_indices_from(scatter)] += _RIDGE * scatter.diagonal().mean() + 1e-9
    return cholesky(scatter, lower=True)


class Vgg16:
    inputs = Inputs(picture_size=224)
    batch_size = 16

    def __init__(self, device: str = "auto") -> None:
        self._device = choose_device(device)
        self._weights = load_file(fetch(SOURCE, "model.safetensors"), str(self._device))

    def encode_stacks(self, stacks: list[Pixels]) -> EncoderOutput:
        """The last hidden layer: (batch, 4096)."""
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
        """Raise `NotImplementedError`, since this baseline only sees."""
        raise NotImplementedError

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
