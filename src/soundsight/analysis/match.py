"""`match`: scoring how well each video's sound goes with its picture, second by second, to find dubbed videos."""

import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.data.moments import moment_times
from soundsight.data.recording import Recording
from soundsight.data.shots import Thumbnail, is_unchanged
from soundsight.data.store import Store
from soundsight.data.video import Video, note_problem
from soundsight.data.visits import Advance, Visitor, open_footage_or_store
from soundsight.folders import PathLike
from soundsight.models.encode import cut_recording, encode_moments, measure_encoding_time
from soundsight.models.model import Model
from soundsight.progress import count, note
from soundsight.training.train import load_or_pretrained

# How far a video's scores can be trusted. See `Match.basis`.
Basis = Literal["unseen", "other heads", "optimistic"]

_TRIM = 0.2  # the fraction of seconds dropped at each extreme, so that a cutaway does not decide a video's score


class Second(NamedTuple):
    """One second of a video: its start and end, the probability that its sound belongs, and whether it is still."""

    start: float
    end: float
    score: float | None  # None where it is too quiet to count
    still: bool


@dataclass(frozen=True, eq=False)
class Match:
    """How well one video's sound goes with its picture.

    Attributes:
        video: The file that was scored.
        basis: "unseen" if the model never trained on the video. If it did, "other heads" when cross-validation heads
            gave the scores, and "optimistic" when it has none. None if the video was not scored.
        scores: (seconds,): the probability that each second's sound belongs, or NaN where it is too quiet.
        still: (seconds,): whether the picture is unchanging in each second.
    """

    video: Video
    basis: Basis | None = None
    scores: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    still: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))

    def __repr__(self) -> str:
        return f"<Match of {self.video.name}: {self.reason if self.score is None else format(self.score, '.3f')}>"

    @cached_property
    def score(self) -> float | None:
        """The trimmed mean of the audible seconds' probabilities, or None if no second is audible."""
        audible = np.sort(self.scores[~np.isnan(self.scores)])
        trimmed = int(len(audible) * _TRIM)
        return float(audible[trimmed : len(audible) - trimmed].mean()) if len(audible) else None

    @property
    def stillness(self) -> float | None:
        """The fraction of seconds in which the picture does not change, or None with fewer than two seconds."""
        return float(self.still.mean()) if len(self.still) > 1 else None

    @property
    def reason(self) -> str | None:
        """Why there is no score, or why only part of the video was read."""
        return (self.video.why_not_trainable or "silent") if self.score is None else self.video.reason

    @property
    def seconds(self) -> list[Second]:
        """The result for each second. The list is made on demand, since an archive has millions of seconds."""
        start, end = self.video.start, self.video.end
        return [
            Second(start + number, min(start + number + 1, end), None if np.isnan(score) else score, still)
            for number, (score, still) in enumerate(zip(self.scores.tolist(), self.still.tolist(), strict=True))
        ]

    def as_json(self) -> dict[str, object]:
        """Return the whole result as plain values."""
        figures = {"score": self.score, "stillness": self.stillness, "basis": self.basis}
        place = {"name": self.video.name, "video": str(self.video.path)}
        return {**place, **figures, "reason": self.reason, "seconds": [second._asdict() for second in self.seconds]}


def match(
    footage: PathLike | Store,
    model: PathLike | Model | None = None,
    *,
    sound_model: PathLike | None = None,
    workers: int | None = None,
    device: str = "auto",
) -> list[Match]:
    """Score how well the sound of each video goes with its picture.

    Args:
        footage: A folder, a file, a manifest or a store.
        model: A model or its folder. The default is the untrained model of `pretrained`.
        sound_model: The sound model of that untrained model, as for `pretrained`.
        workers: How many processes decode. The default suits the machine.
        device: A torch device such as "cpu" or "cuda", or "auto".

    Returns:
        A `Match` for every file, with the lowest score first. Files that have no score come last.

    Raises:
        SoundsightError: If the footage or the model cannot be opened, or the store does not suit the model.
    """
    source, model = open_footage_or_store(footage), load_or_pretrained(model, sound_model, device, must_pair=True)
    model.require_pairing()
    sampling = model.inputs.task.sampling()
    if isinstance(source, Store):
        source.require_usable(sampling, model.inputs.picture_size, model.folder, "Match")
    model.warn_unless_reliable("its scores are not to be trusted")
    matches: list[Match] = []

    def visit(video: Video, recording: Recording | None, advance: Advance) -> None:
        note_problem(video)
        if recording and video.trainable:
            matches.append(score_video(model, video, recording, advance))
        else:
            matches.append(Match(video))
            advance(1)

    visitor = Visitor("Matching", visit, measure_encoding_time(model))
    if isinstance(source, Store):
        visitor.through_store(source, source.videos)
    else:
        with tempfile.TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as scratch:
            visitor.through_footage(source.entries, sampling, Path(scratch), workers)
    if memorised := sum(found.basis == "optimistic" for found in matches):
        reason = "it has no cross-validation heads to score them with"
        note(f"Scores are optimistic for {count(memorised, 'video')} that the model trained on: {reason}.")
    return sorted(matches, key=lambda found: (found.score is None, found.score, found.video.name))


@torch.no_grad()
def score_video(model: Model, video: Video, recording: Recording, advance: Advance) -> Match:
    """Score a video that has both picture and sound, and call `advance` with each fraction of it that is done."""
    unbiased = model.model_without(video, recording)
    basis: Basis = "unseen" if unbiased is model else "other heads" if unbiased else "optimistic"
    scoring = unbiased or model
    times, counted = model.inputs.task.scoring_times(recording, moment_times(video.start, video.end))
    scores: list[float] = []
    unchanged: list[bool] = []
    last: list[Thumbnail] = []
    for moments, pictures, sounds in encode_moments(scoring, cut_recording(model.inputs, recording, times, times)):
        own = scoring.card.calibration(scoring.scorer(pictures, sounds).diagonal())
        scores += np.where([moment.is_audible for moment in moments], own.cpu().numpy(), np.nan).tolist()
        thumbnails = [moment.thumbnail for moment in moments if moment.thumbnail is not None]
        unchanged += [is_unchanged(*pair) for pair in pairwise(last + thumbnails)]
        last = thumbnails[-1:]
        advance(len(moments) / len(times))
    # A second is still if it looks like either neighbour, so that the cuts of a slide show do not count as motion.
    still = np.logical_or([False, *unchanged], [*unchanged, False])
    return Match(video, basis, np.where(counted, scores, np.nan).astype(np.float32), still)
