"""A bounded, seeded sample of moments, and margins that count videos and not moments."""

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
from soundsight.metrics import Floats, Mask, PairScores, t_margin

FEWEST_UNITS = 8
_CONFIDENCE = 0.99  # an audit makes several tests, and clean footage must come through them all


@dataclass(frozen=True)
class AuditSample:
    source: Moments
    moments: list[Moment]

    @classmethod
    def draw(cls, store: Store, split: Split, segments: Sequence[Segment], size: int, seed: int) -> "AuditSample":
        """Audible moments, from every video before any video twice."""
        source = Moments(store, split, segments, per_second=1)
        moments = (source.at(*place) for place in islice(source.breadth_first(seed), size))
        return cls(source, sorted(filter(None, moments), key=lambda moment: moment.row))

    @property
    def places(self) -> Iterator[tuple[Recording, float]]:
        return ((self.source.recording(moment.video), moment.time) for moment in self.moments)

    @cached_property
    def videos(self) -> int:
        return len({moment.file for moment in self.moments})

    @cached_property
    def units(self) -> NDArray[np.intp]:
        """For each moment, the number of its video, or of its stretch where there are too few videos."""
        names = [moment.file if self.videos >= FEWEST_UNITS else moment.segment for moment in self.moments]
        return np.unique(names, return_inverse=True)[1]

    @property
    def unit_count(self) -> int:
        return len(set(self.units))

    @cached_property
    def others(self) -> Mask:
        """(pictures, sounds): the pairs that do not correspond."""
        return self.units[:, None] != self.units

    def measure(self, name: str, statistic: Callable[[Mask], float], honest: float, limit: float) -> Measure:
        """`statistic` takes the moments to count. Its margin is the jackknife's, leaving out one unit at a time."""
        count = self.unit_count
        error = np.std([statistic(self.units != unit) for unit in range(count)]) * np.sqrt(count - 1)
        margin = t_margin(error, count, _CONFIDENCE)
        return Measure(name, round(statistic(np.ones(len(self.units), bool)), 4), round(margin, 4), honest, limit)

    def correspondence(self, name: str, scores: Floats, limit: float) -> Measure:
        """The AUC of own pairs against others. `scores` is (pictures, sounds), and NaN where a pair does not count."""
        return auc_measure(name, PairScores.of_matrix(scores, self.others & ~np.isnan(scores), self.units), limit)


def auc_measure(name: str, pairs: PairScores, limit: float) -> Measure:
    """Return the AUC of `pairs` as a measure that is 0.5 without a shortcut, and may reach `limit`."""
    auc, margin = pairs.auc(_CONFIDENCE)
    return Measure(name, round(auc, 4), round(margin, 4), 0.5, limit)
