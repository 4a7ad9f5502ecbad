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
from soundsight.metrics import Floats, Mask, PairScores, t_margin

FEWEST_UNITS = 8  # videos or stretches; fewer give no useful confidence interval
_CONFIDENCE = 0.99  # high, because an audit makes several tests and clean footage must pass them all


@dataclass(frozen=True)
class AuditSample:
    """A random sample of audible moments.

    Attributes:
        source: All the moments that the sample was drawn from.
        moments: The moments that were drawn.
    """

    source: Moments
    moments: list[Moment]

    @classmethod
    def draw(cls, store: Store, split: Split, segments: Sequence[Segment], size: int, seed: int) -> "AuditSample":
        """Draw up to `size` audible moments of `segments`, taking one from every video before a second from any."""
        source = Moments(store, split, segments, per_second=1)
        moments = (source.at(*place) for place in islice(source.breadth_first(seed), size))
        return cls(source, sorted(filter(None, moments), key=lambda moment: moment.row))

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
        """The number of each moment's independent unit: its video, or its segment if there are too few videos."""
        names = [moment.file if self.videos >= FEWEST_UNITS else moment.segment for moment in self.moments]
        return np.unique(names, return_inverse=True)[1]

    @property
    def unit_count(self) -> int:
        """The number of different `units`."""
        return len(set(self.units))

    @cached_property
    def is_negative(self) -> Mask:
        """A (pictures, sounds) mask of the pairs that come from different units, and so do not correspond."""
        return self.units[:, None] != self.units

    def measure(self, name: str, statistic: Callable[[Mask], float], honest: float, limit: float) -> Measure:
        """Measure a statistic, with a jackknife margin that leaves out one unit at a time.

        `statistic` is called with a (moments,) mask of the moments to count. The other arguments are as in `Measure`.
        """
        count = self.unit_count
        error = np.std([statistic(self.units != unit_rows) for unit_rows in range(count)]) * np.sqrt(count - 1)
        margin = t_margin(error, count, _CONFIDENCE)
        return Measure(name, round(statistic(np.ones(len(self.units), bool)), 4), round(margin, 4), honest, limit)

    def correspondence(self, name: str, scores: Floats, limit: float) -> Measure:
        """Measure the AUC with which (pictures, sounds) `scores` tell true pairs from others. NaNs do not count."""
        return auc_measure(name, PairScores.of_matrix(scores, self.is_negative & ~np.isnan(scores), self.units), limit)


def auc_measure(name: str, pairs: PairScores, limit: float) -> Measure:
    """Return the AUC of `pairs` as a measure that is 0.5 without a shortcut, and may reach `limit`."""
    auc, margin = pairs.auc(_CONFIDENCE)
    return Measure(name, round(auc, 4), round(margin, 4), 0.5, limit)
