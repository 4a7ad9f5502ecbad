"""The rows of the paper's retrieval table: each model's embeddings, and the baselines made from them."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from safetensors import SafetensorError

from soundsight.evaluation import vgg16
from soundsight.evaluation.arrays import Floats, unit
from soundsight.evaluation.cca import fit_cca
from soundsight.evaluation.items import Cut, Item, Modality
from soundsight.evaluation.trial import PictureEncoder, Trial
from soundsight.models.model import Model

VGG16 = "VGG16-ImageNet"
_NOTHING_TO_FIT = "CCA needs training footage: give --fit-on"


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


def table_rows(trial: Trial, training: list[Item], with_vgg16: bool, device: str) -> dict[str, Embeddings]:
    """CCA is fitted on `training`. A baseline that cannot be made goes into `trial.unable`."""
    extra: dict[str, PictureEncoder] = {}
    if with_vgg16:
        try:
            extra[VGG16] = vgg16.Vgg16(device)
        except (OSError, SafetensorError) as error:
            trial.unable[VGG16] = f"cannot download {vgg16.SOURCE} ({error})"
    raw = _embed(trial, extra)
    l3 = {name: model for name, model in trial.models.items() if is_l3(model)}
    rows = {f"{name} raw" if name in l3 else name: own for name, own in raw.items()}
    pairings = {f"{name} + CCA": (name, name) for name in l3}
    pairings |= {f"VGG16 + {name} audio, CCA": (VGG16, name) for name in l3 if extra}
    if pairings and training:
        fitted = _embed(replace(trial, items=training, models=l3), extra)
        for row, (seer, hearer) in pairings.items():
            see, hear = fit_cca(fitted[seer].sides["picture"], fitted[hearer].sides["sound"])
            pictures, sounds = see(raw[seer].sides["picture"]), hear(raw[hearer].sides["sound"])
            rows[row] = Embeddings({"picture": pictures, "sound": sounds})
    else:
        trial.unable |= dict.fromkeys(pairings, _NOTHING_TO_FIT)
    keys: dict[Modality, str] = {"picture": "pictures", "sound": "sounds"}
    for name, given in trial.arrays.items():
        rows[name] = Embeddings(
            {side: unit(given.take(key, trial.items)) for side, key in keys.items() if key in given}
        )
    return rows


def _embed(trial: Trial, extra: dict[str, PictureEncoder]) -> dict[str, Embeddings]:
    heard = trial.hear()
    seen: dict[str, dict[Cut, Floats]] = defaultdict(dict)
    for cuts, codes in trial.see({**trial.models, **extra}):
        for name, code in codes.items():
            seen[name].update(zip(cuts, unit(code.embedding.cpu().numpy()), strict=True))
    rows = {
        name: Embeddings({"picture": np.array([own[i.picture] for i in trial.items])}) for name, own in seen.items()
    }
    for name, model in trial.models.items():
        sounds = unit(heard.codes[name].embedding.cpu().numpy())[[heard.rows[item.sound] for item in trial.items]]
        # The paper compares L3's two sides although nothing has aligned them.
        rows[name] = Embeddings(rows[name].sides | {"sound": sounds}, model.architecture.shares_space or is_l3(model))
    return rows


def is_l3(model: Model) -> bool:
    return getattr(model.architecture, "network", None) == "l3"
