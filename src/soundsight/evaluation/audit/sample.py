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
        has_every_video: Whether `source` takes in every video of the footage, and so need not speak for any other.
    """

    source: Moments
    moments: list[Moment]
    has_every_video: bool

    @classmethod
    def draw(cls, store: Store, split: Split, segments: Sequence[Segment], size: int, seed: int) -> "AuditSample":
        """Draw up to `size` audible moments of `segments`, taking one from every video before a second from any."""
        source = Moments(store, split, segments, per_second=1)
        moments = (source.at(*place) for place in islice(source.breadth_first(seed), size))
        has_every_video = {one.group for one in segments} >= {one.group for one in split.train + split.held_out}
        return cls(source, sorted(filter(None, moments), key=lambda moment: moment.row), has_every_video)

    @property
    def places(self) -> Iterator[tuple[Recording, float]]:
        """The recording that holds each moment, and the moment's time in it."""
        return ((self.source.recording(moment.video), moment.time) for moment in self.moments)

    @cached_property
    def videos(self) -> int:
        """The number of videos in the sample. The files of one take count as one."""
        return len({self.source.segments[moment.segment].group for moment in self.moments})

    @cached_property
    def units(self) -> NDArray[np.intp]:
        """The number of each moment's independent unit: its video, or its segment if the footage has few videos.

        The segments of a video say how the rest of that video goes, but nothing of videos outside the sample.
        """
        names = [moment.segment for moment in self.moments]
        if self.videos >= FEWEST_UNITS or not self.has_every_video:
            names = [self.source.segments[number].group for number in names]
        return np.unique(names, return_inverse=True)[1]

    @property
    def unit_count(self) -> int:
        """The number of different `units`."""
        return len(set(self.units))

    @cached_property
    def is_negative(self) -> Mask:
        """A (pictures, sounds) mask of the pairs that come from different units, and so do not correspond."""
        return self.units[:, None] != self.units

    def measure(self, name: str, statistic: Callable[[Mask], float], limit: float, lowest: float = 0.0) -> Measure:
        """Measure a statistic that is 0 without a shortcut. See `Measure` and `jackknife` for the arguments."""
        value, margin = jackknife(statistic, self.units, lowest)
        return Measure(name, round(value, 4), round(margin, 4), 0, limit)

    def correspondence(self, name: str, scores: Floats, limit: float) -> Measure:
        """Measure the AUC with which (pictures, sounds) `scores` tell true pairs from others. NaNs do not count."""
        return auc_measure(name, PairScores.of_matrix(scores, self.is_negative & ~np.isnan(scores), self.units), limit)


def auc_measure(name: str, pairs: PairScores, limit: float) -> Measure:
    """Return the AUC of `pairs` as a measure that is 0.5 without a shortcut, and may reach `limit`."""
    auc, margin = pairs.auc()
    return Measure(name, round(auc, 4), round(margin, 4), 0.5, limit)
