"""The audit's checks for shortcuts that show in a model's scores and heatmaps."""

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

_NUDGES = (0.005, 0.007, 0.009, 0.012)  # seconds; between frames at up to 60 frames/s, yet too small to be a lag


class ModelResponses:
    """A model's outputs for an audit's sample. The checks share them, since encoding takes most of the time."""

    def __init__(self, model: Model, sample: AuditSample) -> None:
        self.model, self.sample = model, sample

    @cached_property
    def pictures(self) -> EncoderOutput:
        """The picture encoder's output, with a row for each moment of the sample."""
        return self.encode_pictures(self.model.inputs.stack_at(*place) for place in self.sample.places)

    @cached_property
    def sounds(self) -> EncoderOutput:
        """The sound encoder's output, with a row for each moment of the sample."""
        return self.encode_sounds(self.model.inputs.window_at(*place) for place in self.sample.places)

    @cached_property
    def scores(self) -> Floats:
        """The (pictures, sounds) scores of all pairs in the sample. The true pairs are on the diagonal."""
        return self.score(self.pictures, self.sounds)

    def encode_pictures(self, stacks: Iterable[Pixels]) -> EncoderOutput:
        """Resize and encode (frames, height, width, 3) stacks."""
        moments = (MomentInputs(self.model.inputs.fit(stack)) for stack in stacks)
        return join([batch.pictures for batch in encode_moments(self.model, moments) if batch.pictures])

    def encode_sounds(self, windows: Iterable[Samples]) -> EncoderOutput:
        """Encode windows of sound, each of shape (samples,)."""
        moments = (MomentInputs(windows=window[None]) for window in windows)
        return join([batch.sounds for batch in encode_moments(self.model, moments) if batch.sounds])

    def score(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Floats:
        """Return the (pictures, sounds) scores of every picture with every sound."""
        rows = batched(range(len(pictures.embedding)), self.model.batch_size)
        return torch.cat([self.model.scorer(pictures.take(some), sounds) for some in rows]).cpu().numpy().astype(float)


def single_modality_cue(responses: ModelResponses) -> Finding:
    """Check whether the picture alone, or the sound alone, explains most of the variance of the scores.

    Correspondence is a property of a pair, so one half of a pair should say little about its score.
    """
    sample = responses.sample

    def share(kept: Mask, across: int) -> float:
        scores = responses.scores[np.ix_(kept, kept)]
        return float(scores.mean(across).var() / scores.var()) if scores.var() else 0.0

    name = "share of the scores' variance that the {} alone explains"
    axes = enumerate(("sound", "picture"))
    return finding_from(
        [sample.measure(name.format(kind), partial(share, across=axis), limit=0.6) for axis, kind in axes],
        passed="A score depends on the picture and the sound together.",
        flagged="The picture or the sound alone decides most of a score, whatever it is paired with.",
        remedy="Train with `--recipe pretrained` or `scratch`, in which every picture and sound is both a positive and "
        "a negative. If you did, train for longer, and leave out title cards and near silence.",
    )


def frame_grid(responses: ModelResponses) -> Finding:
    """Check whether a sound scores higher when it is centred exactly on a frame.

    This is the shortcut that the paper describes. Coding artefacts reveal that alignment, which gives the positives
    away if only they have it.
    """
    inputs, sample = responses.model.inputs, responses.sample
    nudged = responses.encode_sounds(
        # Shift towards the middle, since a window that crossed an end of the recording would be moved back.
        inputs.window_at(recording, time + math.copysign(nudge, (recording.start + recording.end) / 2 - time))
        for (recording, time), nudge in zip(sample.places, cycle(_NUDGES))
    )
    on, off = responses.scores.diagonal(), responses.score(responses.pictures, nudged).diagonal()
    name = "AUC of true pairs centred on a frame against the same a few ms off"
    return finding_from(
        [auc_measure(name, PairScores(on, off, sample.units, sample.units[None]), limit=0.55)],
        passed="Moving a sound off the frame grid does not lower its score.",
        flagged="A sound scores higher for being centred on a frame.",
        remedy="Train again with `negatives_on_grid = true` under [sampler], and `misalignment` above 0 under "
        "[augmentation], as the built-in recipes have them.",
    )


def maps_ignoring_sound(responses: ModelResponses) -> Finding:
    """Check whether a picture gets the same heatmap for every sound, as when a model only finds what stands out."""
    model, sample = responses.model, responses.sample
    if not model.architecture.locates:
        return Finding("not applicable", "This network makes no maps.")
    correlations = np.empty(sample.is_negative.shape)
    for number in range(len(correlations)):
        maps = model.scorer.maps(responses.pictures.take([number]), responses.sounds)[0].flatten(1)
        shapes = F.normalize(maps - maps.mean(1, keepdim=True))
        # Their correlation, written so that two flat maps count as alike.
        correlations[number] = (1 - (shapes - shapes[number]).square().sum(1) / 2).cpu().numpy()

    def mean_correlation(kept: Mask) -> float:
        return float(correlations[sample.is_negative & kept & kept[:, None]].mean())

    name = "correlation of a picture's maps for its own sound and another"
    return finding_from(
        [sample.measure(name, mean_correlation, limit=0.7)],
        passed="Another sound gives another map.",
        flagged="A picture gets much the same map whatever the sound: it shows what stands out, not the source.",
        remedy="Add footage with several kinds of sound, and with things in view that are not heard. Where all the "
        "footage has one kind of source, such maps are to be expected.",
    )
