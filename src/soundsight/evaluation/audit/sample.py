"""The sample of moments that an audit examines, and confidence intervals that count videos and not moments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from soundsight.data.moments import Moment, Moments
from soundsight.data.recording import Recording
from soundsight.data.split import Segment, Split
from soundsight.data.store import Store
from soundsight.evaluation.audit.findings import Measure
from soundsight.metrics import Floats, Mask, PairScores, jackknife

FEWEST_UNITS = 8  # videos or stretches; fewer give no useful confidence interval


@dataclass(frozen=True)
class AuditSample:
    """A random sample of audible moments.

    Attributes:
        source: All the moments that the sample was drawn from.
        moments: The moments that were drawn.
        has_every_video: Whether `source` takes in every video of the footage.
    """

    source: Moments
    moments: list[Moment]
    has_every_video: bool

    @classmethod
    def draw(cls, store: Store, split: Split, segments: Sequence[Segment], size: int, seed: int) -> "AuditSample":
        """Draw up to `size` audible moments of `segments`, taking one from every video before a second from any."""
        source = Moments(store, split, segments, per_second=1)
        moments = (source.at(*place) for place in islice(source.breadth_first(seed), size))
        has_every_video = {one.file for one in segments} >= {one.file for one in split.train + split.held_out}
        return cls(source, sorted(filter(None, moments), key=lambda moment: moment.row), has_every_video)

    @property
    def places(self) -> Iterator[tuple[Recording, float]]:
        """The recording that holds each moment, and the moment's time in it."""
        return ((self.source.recording(moment.video), moment.time) for moment in self.moments)

    @cached_property
    def videos(self) -> int:
        """The number of videos in the sample."""
        return len({moment.file for moment in self.moments})

    @cached_property
    def units(self) -> NDArray[np.intp]:
        """The number of each moment's independent unit, which its intervals count.

        A sample that must speak for other videos counts whole takes. One that is drawn from every video speaks only for
        this footage, so it counts videos, or segments if there are too few videos.
        """
        if self.has_every_video:
            names = [moment.file if self.videos >= FEWEST_UNITS else moment.segment for moment in self.moments]
        else:
            names = [self.source.segments[moment.segment].group for moment in self.moments]
        return np.unique(names, return_inverse=True)[1]

    @property
    def unit_count(self) -> int:
        """The number of different `units`."""
        return len(set(self.units))

    @cached_property
    def is_negative(self) -> Mask:
        """A (pictures, sounds) mask of the pairs that come from different units, and so do not correspond."""
        return self.units[:, None] != self.units

    def measure(self, name: str, statistic: Callable[[Mask], float], limit: float) -> Measure:
        """Measure a statistic that is 0 without a shortcut. The arguments are as for `Measure` and `jackknife`."""
        value, margin = jackknife(statistic, self.units)
        return Measure(name, round(value, 4), round(margin, 4), 0, limit)

    def correspondence(self, name: str, scores: Floats, limit: float) -> Measure:
        """Measure the AUC with which (pictures, sounds) `scores` tell true pairs from others.

        In cross-validated `scores`, the pairs of two different folds are NaN and do not count.
        """
        pairs = PairScores.of_matrix(scores, self.is_negative & ~np.isnan(scores), self.units)
        return auc_measure(name, pairs, limit, is_cross_validated=bool(np.isnan(scores).any()))


def auc_measure(name: str, pairs: PairScores, limit: float, is_cross_validated: bool = False) -> Measure:
    """Return the AUC of `pairs` as a measure that is 0.5 without a shortcut, and may reach `limit`."""
    # Folds are fitted on each other and so err together. The usual interval is about a fifth too narrow.
    auc, margin = pairs.auc(0.98 if is_cross_validated else 0.95)
    return Measure(name, round(auc, 4), round(margin, 4), 0.5, limit)
