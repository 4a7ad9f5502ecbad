"""`Taught`, which tells the user how a kind has turned out and what to mark next."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from soundsight.progress import count, printable
from soundsight.search.classifier import Check
from soundsight.search.contacts import occurrences
from soundsight.search.examples import is_marked
from soundsight.search.hits import Hit
from soundsight.search.index import Index
from soundsight.search.lessons import Fitted, Lessons
from soundsight.search.marks import indexed_video

_SUGGESTIONS = 5
_MOST_OF_A_RECORDING = 0.5


@dataclass(frozen=True)
class Taught:
    """What `teach` made of one kind of sound.

    Attributes:
        label: Its name.
        examples: How many marks show it.
        counter_examples: How many say that it is absent.
        recordings: How many recordings its examples are in.
        uses_picture: Whether the picture counts as well as the sound.
        check: How it does on recordings that it was not fitted on, or None if there is only one.
        events: How often it occurs in the index.
        share: The share of the index's sound in which it is heard, which is what a guess would find of its examples.
        knows_only_recordings: Whether it seems to tell the examples' recordings from the rest, and not the sound.
        suggestions: The unmarked moments that it is least sure of, from different files where it can.
    """

    label: str
    examples: int
    counter_examples: int
    recordings: int
    uses_picture: bool
    check: Check | None
    events: int
    share: float
    knows_only_recordings: bool
    suggestions: tuple[Hit, ...]

    def summary(self) -> str:
        """Return a few lines for the user."""
        marks = f"{count(self.examples, 'example')} in {count(self.recordings, 'recording')}"
        marks += f" and {count(self.counter_examples, 'counter-example')}" * bool(self.counter_examples)
        senses = "sound and picture" if self.uses_picture else "sound"
        lines = [f"{self.label}: {count(self.events, 'event')} in the index, by {senses}, from {marks}."]
        if (check := self.check) is None:
            lines.append("How it does on other recordings cannot be known. Mark it in a second one.")
        else:
            wrong = f", and wrongly {check.false_alarms} of {count(check.others, 'other mark')}" * bool(check.others)
            found = f"{check.found} of {count(check.examples, 'example')} (chance {self.share:.0%})"
            lines.append(f"With each recording held out in turn, it finds {found}{wrong}.")
        if self.knows_only_recordings:
            lines.append(
                "Warning: it finds most of the examples' own recordings and little else, so it may know only those. "
                "Mark it in other recordings, and mark moments without it in these as present = 0."
            )
        lines += ["Most worth marking next:"] * bool(self.suggestions)
        lines += [f"  {hit.time:8.1f} s  {hit.name}" for hit in self.suggestions]
        return printable("\n  ".join(lines))

    def as_json(self) -> dict[str, object]:
        """Return the attributes as plain values."""
        suggestions = [{"video": str(hit.video), "time": hit.time, "score": hit.score} for hit in self.suggestions]
        return vars(self) | {"check": self.check and self.check._asdict(), "suggestions": suggestions}


def describe(index: Index, lessons: Lessons, fitted: dict[str, Fitted]) -> list[Taught]:
    """Go through the index once, to count each kind's occurrences and to find the moments that it is least sure of."""
    task, marked = index.model.inputs.task, defaultdict(list)
    for mark in lessons.marks:
        if video := indexed_video(mark, index):
            marked[mark.label, index.files_called(video.name)[0]].append(mark)
    events, heard, elsewhere, rows_elsewhere = (dict.fromkeys(fitted, 0) for _ in range(4))
    doubts: dict[str, list[tuple[float, int, float, float]]] = {label: [] for label in fitted}
    for batch in index.sound_batches() if fitted else ():
        for label, own in fitted.items():
            scores, is_elsewhere = own.kind.scores(batch), np.ones(len(batch.times), bool)
            doubt = np.abs(scores - 0.5)
            for file in [file for name, file in marked if name == label and batch.files[0] <= file <= batch.files[-1]]:
                rows = np.flatnonzero(batch.files == file)
                doubt[rows[is_marked(batch.times[rows], marked[label, file])]], is_elsewhere[rows] = np.inf, False
            events[label] += len(occurrences(own.kind, batch, scores, task).firsts)
            heard[label] += int((scores >= 0.5).sum())
            elsewhere[label] += int((scores[is_elsewhere] >= 0.5).sum())
            rows_elsewhere[label] += int(is_elsewhere.sum())
            best = doubt.argsort()[: 20 * _SUGGESTIONS]
            found = zip(*(column[best].tolist() for column in (doubt, batch.files, batch.times, scores)), strict=True)
            doubts[label] = sorted([*doubts[label], *found])[: 20 * _SUGGESTIONS]
    taught = []
    for label, (kind, check, own_examples, counter, around) in fitted.items():
        within = [float((kind.odds(one.rows) >= kind.threshold).float().mean()) for one in around]
        knows_only_recordings = (
            bool(within)
            and np.mean(within) >= max(_MOST_OF_A_RECORDING, 4 * elsewhere[label] / max(rows_elsewhere[label], 1))
            and (check is None or 2 * check.found < check.examples)
        )
        taught.append(
            Taught(
                label=label,
                examples=len(own_examples),
                counter_examples=len(counter),
                recordings=len({one.recording for one in own_examples}),
                uses_picture=bool(len(kind.picture)),
                check=check,
                events=events[label],
                share=heard[label] / int(index.sound_counts.sum()),
                knows_only_recordings=bool(knows_only_recordings),
                suggestions=_spread_out(index, doubts[label]),
            )
        )
    return taught


def _spread_out(index: Index, doubts: list[tuple[float, int, float, float]]) -> tuple[Hit, ...]:
    """Return the most doubtful moments that are not neighbours, with a second of any file only after every first."""
    chosen: list[tuple[int, int, float, float]] = []
    for doubt, file, time, score in doubts:
        earlier = [at for _, other, at, _ in chosen if other == file]
        if math.isfinite(doubt) and all(abs(time - at) > 3 for at in earlier):
            chosen.append((len(earlier), file, time, score))
    hits, half = [], index.model.inputs.task.row_span / 2
    for _, file, time, score in sorted(chosen, key=lambda moment: moment[0])[:_SUGGESTIONS]:
        video = index.video_numbered(file)
        hits.append(
            Hit(video.path, max(time - half, video.start), min(time + half, video.end), score, time, video.name)
        )
    return tuple(hits)
