"""Shortcuts that show in a model's scores and maps."""

import math
from functools import partial
from itertools import cycle

import numpy as np
import torch.nn.functional as F

from soundsight.evaluation.audit.findings import Finding, judge
from soundsight.evaluation.audit.responses import Responses
from soundsight.evaluation.audit.sample import Mask, auc

_NUDGES = (0.005, 0.007, 0.009, 0.012)  # seconds: off the grid up to 60 frames/s, and too little to count as a lag


def one_side(responses: Responses) -> Finding:
    """Correspondence belongs to a pair, so little of a score should be known from one half of it."""
    sample = responses.sample

    def share(kept: Mask, across: int) -> float:
        scores = responses.scores[np.ix_(kept, kept)]
        return float(scores.mean(across).var() / scores.var()) if scores.var() else 0.0

    name = "share of the scores' variance that the {} alone explains"
    return judge(
        [
            sample.measure(name.format(side), partial(share, across=across), honest=0, limit=0.6)
            for across, side in enumerate(("sound", "picture"))
        ],
        passed="A score depends on the picture and the sound together.",
        flagged="One side decides most of a score, whatever it is paired with.",
        remedy="Train with `--recipe pretrained` or `scratch`, in which every picture and sound is both a positive and "
        "a negative. If you did, train for longer, and leave out title cards and near silence.",
    )


def frame_grid(responses: Responses) -> Finding:
    """The paper's shortcut: coding artefacts tell whether a sound is centred on a frame."""
    inputs, sample = responses.model.inputs, responses.sample
    nudged = responses.hear(
        # Towards the middle, since a window that crossed an end of the recording would be moved back.
        inputs.window_at(at, time + math.copysign(nudge, (at.start + at.end) / 2 - time))
        for (at, time), nudge in zip(sample.places, cycle(_NUDGES))
    )
    on, off = responses.scores.diagonal(), responses.score(responses.seen, nudged).diagonal()
    name = "AUC of true pairs centred on a frame against the same a few ms off"
    return judge(
        [sample.measure(name, lambda kept: auc(on[kept], off[kept]), honest=0.5, limit=0.55)],
        passed="Moving a sound off the frame grid does not lower its score.",
        flagged="A sound scores higher for being centred on a frame.",
        remedy="Train again with `negatives_on_grid = true` under [sampler], and `misalignment` above 0 under "
        "[augmentation], as the built-in recipes have them.",
    )


def deaf_maps(responses: Responses) -> Finding:
    """A model that has only learned what stands out draws the same map for every sound."""
    model, sample = responses.model, responses.sample
    if not model.architecture.locates:
        return Finding("not applicable", "This network makes no maps.")
    likeness = np.empty(sample.others.shape)
    for number in range(len(likeness)):
        maps = model.scorer.maps(responses.seen.take([number]), responses.heard)[0].flatten(1)
        shapes = F.normalize(maps - maps.mean(1, keepdim=True))
        # Their correlation, written so that two flat maps count as alike.
        likeness[number] = (1 - (shapes - shapes[number]).square().sum(1) / 2).cpu().numpy()

    def mean_likeness(kept: Mask) -> float:
        return float(likeness[sample.others & kept & kept[:, None]].mean())

    name = "correlation of a picture's maps for its own sound and another"
    return judge(
        [sample.measure(name, mean_likeness, honest=0, limit=0.7)],
        passed="Another sound gives another map.",
        flagged="A picture gets much the same map whatever the sound: it shows what stands out, not what sounds.",
        remedy="Add footage with several kinds of sound, and with things in view that are not heard. Where all the "
        "footage has one kind of source, such maps are to be expected.",
    )
