"""A bounded, seeded sample of moments, and margins that count videos and not moments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from soundsight.data.recording import Recording
from soundsight.data.store import Store
from soundsight.evaluation.audit.findings import Measure
from soundsight.training.held_out import Scores, share_below
from soundsight.training.moments import Moment, Moments
from soundsight.training.split import Segment, Split

Mask = NDArray[np.bool_]

FEWEST_UNITS = 8
_CONFIDENCE = 0.99  # an audit makes several tests, and clean footage must come through them all


@dataclass(frozen=True)
class Sample:
    source: Moments
    moments: list[Moment]

    @classmethod
    def draw(cls, store: Store, split: Split, segments: Sequence[Segment], size: int, seed: int) -> "Sample":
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
        margin = float(error * stdtrit(count - 1, (1 + _CONFIDENCE) / 2))
        return Measure(name, round(statistic(np.ones(len(self.units), bool)), 4), round(margin, 4), honest, limit)

    def correspondence(self, name: str, scores: Scores, limit: float) -> Measure:
        """The AUC of own pairs against others. `scores` is (pictures, sounds), and NaN where a pair does not count."""
        others = self.others & ~np.isnan(scores)
        return self.measure(
            name, lambda kept: auc(scores.diagonal()[kept], scores[others & kept & kept[:, None]]), 0.5, limit
        )


def auc(higher: Scores, lower: Scores) -> float:
    return float(share_below(np.sort(lower), higher).mean())
