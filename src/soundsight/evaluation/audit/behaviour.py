"""Shortcuts that show in a model's scores and maps."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from itertools import cycle

import numpy as np
import torch
import torch.nn.functional as F

from soundsight.evaluation.audit.findings import Finding, finding_from
from soundsight.evaluation.audit.sample import AuditSample, auc_measure
from soundsight.media.types import Pixels, Samples
from soundsight.metrics import Floats, Mask, PairScores
from soundsight.models.encode import MomentInputs, batched, encode_moments
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput, join

_NUDGES = (0.005, 0.007, 0.009, 0.012)  # seconds: off the grid up to 60 frames/s, and too little to count as a lag


class Responses:
    """The checks share these codes, since pictures are most of an audit's time."""

    def __init__(self, model: Model, sample: AuditSample) -> None:
        self.model, self.sample = model, sample

    @cached_property
    def seen(self) -> EncoderOutput:
        return self.see(self.model.inputs.stack_at(*place) for place in self.sample.places)

    @cached_property
    def heard(self) -> EncoderOutput:
        return self.hear(self.model.inputs.window_at(*place) for place in self.sample.places)

    @cached_property
    def scores(self) -> Floats:
        return self.score(self.seen, self.heard)

    def see(self, stacks: Iterable[Pixels]) -> EncoderOutput:
        moments = (MomentInputs(self.model.inputs.fit(stack)) for stack in stacks)
        return join([batch.pictures for batch in encode_moments(self.model, moments) if batch.pictures])

    def hear(self, windows: Iterable[Samples]) -> EncoderOutput:
        moments = (MomentInputs(windows=window[None]) for window in windows)
        return join([batch.sounds for batch in encode_moments(self.model, moments) if batch.sounds])

    def score(self, seen: EncoderOutput, heard: EncoderOutput) -> Floats:
        """(pictures, sounds)."""
        rows = batched(range(len(seen.embedding)), self.model.batch_size)
        return torch.cat([self.model.scorer(seen.take(some), heard) for some in rows]).cpu().numpy().astype(float)


def one_side(responses: Responses) -> Finding:
    """Correspondence belongs to a pair, so little of a score should be known from one half of it."""
    sample = responses.sample

    def share(kept: Mask, across: int) -> float:
        scores = responses.scores[np.ix_(kept, kept)]
        return float(scores.mean(across).var() / scores.var()) if scores.var() else 0.0

    name = "share of the scores' variance that the {} alone explains"
    return finding_from(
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
    return finding_from(
        [auc_measure(name, PairScores(on, off, sample.units, sample.units[None]), limit=0.55)],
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
    return finding_from(
        [sample.measure(name, mean_likeness, honest=0, limit=0.7)],
        passed="Another sound gives another map.",
        flagged="A picture gets much the same map whatever the sound: it shows what stands out, not what sounds.",
        remedy="Add footage with several kinds of sound, and with things in view that are not heard. Where all the "
        "footage has one kind of source, such maps are to be expected.",
    )
