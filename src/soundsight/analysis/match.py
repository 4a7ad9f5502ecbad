"""`match`: scoring how well each video's sound goes with its picture, second by second, to find dubbed videos.

A low score alone does not show that a sound is wrong, since a sound that the model does not know scores low with every
picture. So each sound is also scored with a cohort of pictures from the other videos, as in speaker verification. It
is a mismatch only if it suits some of those far better than its own.
"""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.data.entry import digest
from soundsight.data.moments import moment_times
from soundsight.data.recording import Recording
from soundsight.data.shots import Thumbnail, is_unchanged
from soundsight.data.store import Store
from soundsight.data.video import Video, note_problem
from soundsight.data.visits import Advance, Visitor, open_footage_or_store
from soundsight.folders import PathLike
from soundsight.models.card import HeldOut
from soundsight.models.devices import taking_turns
from soundsight.models.encode import batched, cut_recording, encode_moments, measure_encoding_time
from soundsight.models.found import PRESENCE_THRESHOLD
from soundsight.models.general import best_tag_probability
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput, join
from soundsight.progress import count, note
from soundsight.training.train import load_or_pretrained

# How far a video's scores can be trusted. See `Match.basis`.
Basis = Literal["unseen", "other heads", "optimistic"]
Verdict = Literal["match", "mismatch", "unsure"]

_TRIM = 0.2  # the fraction of seconds dropped at each extreme, so that a cutaway does not decide a video's score
_FEWEST_SECONDS = 2  # audible ones, for any verdict but "unsure"
_BETTER_SECONDS = 0.75  # the quantile of a video's seconds that must score low for it to be a mismatch
# In a mismatch, the odds of the sound are this many times higher elsewhere than with its own picture. It was set on web
# clips, of which about one in thirty is then a mismatch with its own sound. Cross-validation heads learn from less
# footage and err more, so they must be surer.
_MISMATCH_ODDS, _MISMATCH_ODDS_BY_OTHER_HEADS = 4.5, 5.5
_WORST_TRUE_PAIRS = 0.1  # the share of held-out true pairs that may score below `Match.expected`
_BEST_OF_COHORT = 0.95  # the quantile that stands for the pictures that suit a sound; a maximum would grow with size
# If a sound's best tag reaches the second figure, some picture would earn the first, even if the footage holds none.
_LEAST_ELSEWHERE, _SURE_TAG = 0.4, 0.2
_COHORT_VIDEOS, _PICTURES_EACH, _SOUNDS_EACH = 100, 3, 8
_VIDEOS_AT_ONCE = 64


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
        is_reliable: Whether the model can tell at all. It cannot if it has neither learned nor a sound model.
        is_named: Whether a sound model knows this kind of sound, whatever else the footage holds.
        expected: A score that nine in ten true pairs reached in held-out footage, or 0 if that is unknown. A sound that
            reaches it with no picture is unfamiliar.
        elsewhere: The score of this sound with the pictures of other videos that suit it best. It is 0 if there
            was nothing to compare with.
    """

    video: Video
    basis: Basis | None = None
    scores: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    still: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))
    is_reliable: bool = False
    is_named: bool = False
    expected: float = 0.0
    elsewhere: float = 0.0

    def __repr__(self) -> str:
        return f"<Match of {self.video.name}: {self.reason if self.score is None else format(self.score, '.3f')}>"

    @cached_property
    def score(self) -> float | None:
        """The trimmed mean of the audible seconds' probabilities, or None if no second is audible."""
        audible = np.sort(self.scores[~np.isnan(self.scores)])
        trimmed = int(len(audible) * _TRIM)
        return float(audible[trimmed : len(audible) - trimmed].mean()) if len(audible) else None

    @property
    def verdict(self) -> Verdict:
        """Whether the sound belongs to the picture: "match", "mismatch", or "unsure" where the evidence is thin."""
        audible = self.scores[~np.isnan(self.scores)]
        if self.score is None or not self.is_reliable or len(audible) < _FEWEST_SECONDS:
            return "unsure"
        if self.score >= max(PRESENCE_THRESHOLD, self.expected):
            return "unsure" if self.basis == "optimistic" else "match"  # a model learns a dub by heart too
        # Better seconds decide, so a video whose source `locate` finds for a quarter of the time is never a mismatch.
        here = float(np.quantile(audible, _BETTER_SECONDS, method="higher"))
        is_familiar = self.elsewhere >= self.expected
        elsewhere = max(self.elsewhere if is_familiar else 0, _LEAST_ELSEWHERE if self.is_named else 0)
        odds = _MISMATCH_ODDS_BY_OTHER_HEADS if self.basis == "other heads" else _MISMATCH_ODDS
        belongs_elsewhere = elsewhere * (1 - here) > odds * here * (1 - elsewhere)
        return "mismatch" if here < PRESENCE_THRESHOLD and belongs_elsewhere else "unsure"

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
        seconds = [second._asdict() for second in self.seconds]
        return {**place, **figures, "reason": self.reason, "verdict": self.verdict, "seconds": seconds}


@taking_turns()
def match(
    footage: PathLike | Store,
    model: PathLike | Model | None = None,
    *,
    sound_model: PathLike | None = None,
    workers: int | None = None,
    device: str = "auto",
) -> list[Match]:
    """Score how well the sound of each video goes with its picture, and give a verdict on it.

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
    matcher, unscored = Matcher(model), list[Match]()

    def visit(video: Video, recording: Recording | None, advance: Advance) -> None:
        note_problem(video)
        if recording and video.trainable:
            matcher.add(video, recording, advance)
        else:
            unscored.append(Match(video))
            advance(1)

    visitor = Visitor("Matching", visit, measure_encoding_time(model))
    if isinstance(source, Store):
        visitor.through_store(source, source.videos)
    else:
        with tempfile.TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as scratch:
            visitor.through_footage(source.entries, sampling, Path(scratch), workers)
    matches = matcher.matches() + unscored
    if memorised := sum(found.basis == "optimistic" for found in matches):
        reason = "it has no cross-validation heads to score them with"
        note(f"Scores are optimistic for {count(memorised, 'video')} that the model trained on: {reason}.")
    return sorted(matches, key=lambda found: (found.score is None, found.score, found.video.name))


class Matcher:
    """Scores videos one at a time, and keeps a little of each so that they can be judged against each other."""

    def __init__(self, model: Model) -> None:
        self._model = model
        # Each set of cross-validation heads has its own space of embeddings, and so its own cohort.
        self._cohorts: dict[Model, dict[int, EncoderOutput]] = defaultdict(dict)
        self._scored: list[_Scored] = []

    def add(self, video: Video, recording: Recording, advance: Advance) -> None:
        """Score a video that has both picture and sound, and call `advance` with each fraction of it that is done."""
        scored, pictures = _score_video(self._model, video, recording, advance)
        cohort = self._cohorts[scored.model]
        cohort[len(self._scored)] = pictures
        self._scored.append(scored)
        if len(cohort) > _COHORT_VIDEOS:  # the hash makes a fair sample, whatever the order of decoding
            del cohort[max(cohort, key=lambda number: digest(self._scored[number].match.video.name))]

    def matches(self) -> list[Match]:
        """Return the result for each video so far, in the order in which they were added."""
        elsewhere = {number: score for model in self._cohorts for number, score in self._scores_elsewhere(model)}
        return [replace(own.match, elsewhere=elsewhere.get(number, 0.0)) for number, own in enumerate(self._scored)]

    @torch.no_grad()
    def _scores_elsewhere(self, model: Model) -> Iterator[tuple[int, float]]:
        """Yield the number and the `Match.elsewhere` of each video that `model` scored, if there are others."""
        cohort = self._cohorts[model]
        heard = [(number, own.sounds) for number, own in enumerate(self._scored) if own.model is model and own.sounds]
        for some in batched(heard, _VIDEOS_AT_ONCE):
            sounds, sizes = join([own for _, own in some]), [len(own.embedding) for _, own in some]
            scores = torch.stack([model.scorer(pictures, sounds).mean(0) for pictures in cohort.values()]).cpu()
            for (number, _), own in zip(some, scores.split(sizes, 1), strict=True):
                if len(others := own.mean(1)[[other != number for other in cohort]]):
                    best = others.quantile(_BEST_OF_COHORT, interpolation="higher")
                    yield number, float(model.card.calibration(best))


class _Scored(NamedTuple):
    """A video's scores, the model that gave them, and a few of its audible sounds, encoded, if it has any."""

    match: Match
    model: Model
    sounds: EncoderOutput | None


@torch.no_grad()
def _score_video(model: Model, video: Video, recording: Recording, advance: Advance) -> tuple[_Scored, EncoderOutput]:
    """Score each second with the heads that `locate` would use. Also return a few of the pictures, encoded."""
    unbiased = model.model_without(video, recording)
    basis: Basis = "unseen" if unbiased is model else "other heads" if unbiased else "optimistic"
    scoring = unbiased or model
    times, counted = model.inputs.task.scoring_times(recording, moment_times(video.start, video.end))
    to_show, to_hear = _spread(np.arange(len(times)), _PICTURES_EACH), _spread(np.flatnonzero(counted), _SOUNDS_EACH)
    shown: list[EncoderOutput] = []
    heard: list[EncoderOutput] = []
    scores: list[float] = []
    best_tags: list[float] = []
    unchanged: list[bool] = []
    last: list[Thumbnail] = []
    inputs = cut_recording(model.inputs, recording, times, times, keep_shape=True)
    for moments, pictures, sounds in encode_moments(scoring, inputs):
        assert pictures and sounds
        for row, moment in enumerate(moments):
            if len(scores) + row in to_show:
                shown.append(pictures._replace(features=None).take([row]))
            if len(scores) + row in to_hear and moment.is_audible:
                heard.append(sounds._replace(features=None).take([row]))
                if model.architecture.has_general_part and sounds.features is not None:
                    best_tags.append(float(best_tag_probability(sounds.features)[row]))
        own = scoring.card.calibration(scoring.scorer(pictures, sounds).diagonal())
        scores += np.where([moment.is_audible for moment in moments], own.cpu().numpy(), np.nan).tolist()
        thumbnails = [moment.thumbnail for moment in moments if moment.thumbnail is not None]
        unchanged += [is_unchanged(*pair) for pair in pairwise(last + thumbnails)]
        last = thumbnails[-1:]
        advance(len(moments) / len(times))
    # A second is still if it looks like either neighbour, so that the cuts of a slide show do not count as motion.
    still = np.logical_or([False, *unchanged], [*unchanged, False])
    seconds = np.where(counted, scores, np.nan).astype(np.float32)
    expected = _expected_score(model.card.training.held_out)
    is_named = bool(best_tags) and fmean(best_tags) >= _SURE_TAG
    found = Match(video, basis, seconds, still, model.is_reliable, is_named, expected)
    return _Scored(found, scoring, join(heard) if heard else None), join(shown)


def _expected_score(held_out: HeldOut | None) -> float:
    """Return a score that most true pairs reached in held-out footage, or 0 if none were scored."""
    bins = held_out.reliability if held_out else ()
    shares = np.cumsum([one.share * one.observed for one in bins])
    if not len(shares):
        return 0.0
    # The scores are kept in bins a tenth wide, of which the lower edge is taken.
    return min(math.floor(10 * bins[shares.searchsorted(_WORST_TRUE_PAIRS * shares[-1])].predicted), 9) / 10


def _spread(numbers: NDArray[np.intp], most: int) -> set[int]:
    """Return at most `most` of `numbers`, evenly spread."""
    return {int(part[len(part) // 2]) for part in np.array_split(numbers, most) if len(part)}
