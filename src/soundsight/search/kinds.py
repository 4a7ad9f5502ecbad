"""An index's taught kinds, applied to moments that are not in it."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.models.network import EncoderOutput
from soundsight.search.classifier import Kind, Rows, as_row


class TaughtKinds:
    """Scores encoded moments as `events` scores the rows of the index.

    Attributes:
        labels: The name of each kind.
        use_pictures: Whether any of them looks at the picture too.
    """

    def __init__(self, kinds: Mapping[str, Kind], with_timing: bool) -> None:
        self._with_timing = with_timing
        self.labels, self._kinds = list(kinds), list(kinds.values())
        self._picture_width = max(len(kind.picture) - 1 for kind in self._kinds)
        self.use_pictures = self._picture_width > 0

    def probabilities(self, sounds: EncoderOutput, pictures: EncoderOutput | None) -> NDArray[np.float32]:
        """Return the (moments, kinds) probabilities of some encoded moments, whose pictures may be unknown."""
        unknown = torch.full((len(sounds.embedding), max(self._picture_width, 0)), torch.nan)
        rows = Rows(as_row(sounds, self._with_timing), unknown if pictures is None else as_row(pictures))
        return torch.stack([kind.probabilities(kind.odds(rows)) for kind in self._kinds], 1).numpy()
