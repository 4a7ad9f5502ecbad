"""What a model makes of a sample, as it is and with something changed."""

from collections.abc import Iterable
from functools import cached_property

import torch

from soundsight.evaluation.audit.sample import Sample
from soundsight.media.types import Pixels, Samples
from soundsight.models.model import Model, batched
from soundsight.models.network import Code, join
from soundsight.training.held_out import Scores


class Responses:
    """The checks share these codes, since pictures are most of an audit's time."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self.model, self.sample = model, sample

    @cached_property
    def seen(self) -> Code:
        return self.see(self.model.inputs.stack_at(*place) for place in self.sample.places)

    @cached_property
    def heard(self) -> Code:
        return self.hear(self.model.inputs.window_at(*place) for place in self.sample.places)

    @cached_property
    def scores(self) -> Scores:
        return self.score(self.seen, self.heard)

    def see(self, stacks: Iterable[Pixels]) -> Code:
        fitted = map(self.model.inputs.fit, stacks)
        return join([self.model.encode_stacks(some) for some in batched(fitted, self.model.batch_size)])

    def hear(self, windows: Iterable[Samples]) -> Code:
        return join([self.model.encode_windows(some) for some in batched(windows, self.model.batch_size)])

    def score(self, seen: Code, heard: Code) -> Scores:
        """(pictures, sounds)."""
        rows = batched(range(len(seen.embedding)), self.model.batch_size)
        return torch.cat([self.model.scorer(seen.take(some), heard) for some in rows]).cpu().numpy().astype(float)
