"""How well one video's sound goes with its picture, second by second."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.data.recording import Recording
from soundsight.data.video import Video
from soundsight.data.visits import Advance
from soundsight.models import timeline
from soundsight.models.model import Model
from soundsight.models.thumbnails import Thumbnail, is_unchanged

# The model never trained on the video; it did, and heads that did not gave the scores; it did, and has no such heads.
Basis = Literal["unseen", "other heads", "optimistic"]

_TRIM = 0.2  # of the seconds at either extreme, so that a cutaway or a lucky moment does not decide a video


class Second(NamedTuple):
    start: float
    end: float
    score: float | None  # None where it is too quiet to count
    still: bool


@dataclass(frozen=True, eq=False)
class Match:
    """One video's scores. They are kept as arrays, since a large archive has millions of seconds."""

    video: Video
    basis: Basis | None = None
    scores: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))  # NaN where quiet
    still: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))

    def __repr__(self) -> str:
        return f"<Match of {self.video.name}: {self.reason if self.score is None else format(self.score, '.3f')}>"

    @cached_property
    def score(self) -> float | None:
        """The trimmed mean of the audible seconds' probabilities."""
        audible = np.sort(self.scores[~np.isnan(self.scores)])
        trimmed = int(len(audible) * _TRIM)
        return float(audible[trimmed : len(audible) - trimmed].mean()) if len(audible) else None

    @property
    def stillness(self) -> float | None:
        """The share of seconds in which the picture does not change. A lone second has nothing to differ from."""
        return float(self.still.mean()) if len(self.still) > 1 else None

    @property
    def reason(self) -> str | None:
        """Why there is no score, or why only part of the video was read."""
        return (self.video.why_not_trainable or "silent") if self.score is None else self.video.reason

    @property
    def seconds(self) -> list[Second]:
        start, end = self.video.start, self.video.end
        return [
            Second(start + number, min(start + number + 1, end), None if np.isnan(score) else score, still)
            for number, (score, still) in enumerate(zip(self.scores.tolist(), self.still.tolist(), strict=True))
        ]

    def as_json(self) -> dict[str, object]:
        figures = {"score": self.score, "stillness": self.stillness, "basis": self.basis}
        place = {"name": self.video.name, "video": str(self.video.path)}
        return {**place, **figures, "reason": self.reason, "seconds": [second._asdict() for second in self.seconds]}


@torch.no_grad()
def score_video(model: Model, video: Video, recording: Recording, advance: Advance) -> Match:
    """`video` has both picture and sound. `advance` hears of each share of it that is done."""
    stranger = model.unacquainted_with(video)
    basis: Basis = "unseen" if stranger is model else "other heads" if stranger else "optimistic"
    judge = stranger or model
    times = timeline.moments(video.start, video.end)
    counted = ~recording.is_hushed(times)
    if model.inputs.events:  # each second is judged at its hit
        onsets = timeline.onsets_of(recording)
        times = np.array([model.inputs.on_grid(onsets.nearest(time, 0.5) or time) for time in times])
        counted = onsets.is_sounding(times)
    seen, heard = timeline.encode_pictures(judge, recording, times), timeline.encode_sounds(judge, recording, times)
    scores: list[float] = []
    unchanged: list[bool] = []
    last: list[Thumbnail] = []
    for (pictures, thumbnails), (sounds, audible) in zip(seen, heard, strict=True):
        own = judge.card.calibration(judge.scorer(pictures, sounds).diagonal())
        scores += np.where(audible, own.cpu().numpy(), np.nan).tolist()
        unchanged += [is_unchanged(*pair) for pair in pairwise(last + thumbnails)]
        last = thumbnails[-1:]
        advance(len(audible) / len(times))
    # Being like either neighbour will do, so that the cuts of a slide show do not count as motion.
    still = np.logical_or([False, *unchanged], [*unchanged, False])
    return Match(video, basis, np.where(counted, scores, np.nan).astype(np.float32), still)
