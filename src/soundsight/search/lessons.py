"""Fits the kinds that an index has marks of, and caches them.

The marks file is the only record. The cache beside it holds each mark's rows and each kind's classifier, and is made
again whenever the marks, the model or the size of the index have changed.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from soundsight import folders
from soundsight.data.entry import digest
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.folders import MARKS
from soundsight.models.saved import under
from soundsight.progress import note, track
from soundsight.search.classifier import RARE_SOUNDS, RIVAL_EVENTS, Check, Example, Kind, Learner, Rows
from soundsight.search.examples import encode_mark, lasts_for_seconds, rows_around, sample_rows
from soundsight.search.index import Index
from soundsight.search.marks import Mark, indexed_video
from soundsight.spelling import plain_label

_CACHE = "taught.cache"  # a safetensors file, and then its CRC-32
_METHOD = 1  # raised when a change to the examples or the classifier outdates the caches


class Fitted(NamedTuple):
    """A kind and its check, with the arguments of `Learner.learn` that are its own."""

    kind: Kind
    check: Check | None
    own: list[Example]
    counter: list[Example]
    around: list[Example]


class Lessons:
    """The marks of an index with their cache, from which its kinds are fitted.

    A `required` mark that cannot be read is an error. Any other is passed over with a note, and stays in the file.
    """

    def __init__(self, index: Index, marks: list[Mark], required: Sequence[Mark] = ()) -> None:
        self.marks, self._index, self._required = marks, index, {mark.key for mark in required}
        self._labels = list(dict.fromkeys(mark.label for mark in marks))
        self._model, self._rows = (index.model.card.fingerprint, _METHOD), dict[str, Rows]()
        size = round(2 * math.log2(1 + index.sound_counts.sum()))
        self._key, self._is_whole = digest(self._model, size, [mark.as_json() for mark in marks]), True
        self._cached: dict[str, Tensor] = {}
        with suppress(OSError, SafetensorError):  # a missing or damaged cache is made again
            data = (index.folder / _CACHE).read_bytes()
            self._cached = load(data[:-4]) if data[-4:] == _checksum(data[:-4]) else {}

    def saved_kinds(self) -> dict[str, Kind] | None:
        """Return the cached kinds, or None if they are not those of these marks."""
        if self._key not in self._cached:
            return None
        parts = {label: under(f"kind{number}", self._cached) for number, label in enumerate(self._labels)}
        return {label: Kind(**own) for label, own in parts.items() if own}

    def fit(self, only: set[str] | None = None) -> dict[str, Fitted]:
        """Fit each kind that has an example, or `only` those with these plain labels."""
        index, examples, recordings = self._index, dict[Mark, Example](), dict[object, int]()
        videos = {mark: indexed_video(mark, index) for mark in self.marks}
        with track("Listening to the marks", len(self.marks)) as advance:
            for mark, video in videos.items():
                if rows := self._rows_of(mark, video):
                    recording = (video.group or video.content or video.path) if video else mark.video
                    number = recordings.setdefault(recording, len(recordings))
                    examples[mark] = Example(rows, number, lasts_for_seconds(rows, index.model.inputs))
                advance(1)
        if not examples:
            return {}
        has_rivals = index.model.inputs.task.compares_timing and len({m.label for m in examples if m.present}) > 1
        method = RIVAL_EVENTS if has_rivals else RARE_SOUNDS
        fitted, learner = {}, Learner(sample_rows(index), list(examples.values()), method)
        for label in (label for label in self._labels if only is None or plain_label(label) in only):
            own = [mark for mark in examples if mark.label == label and mark.present]
            if not own:
                note(f"The kind {label!r} has no example, so it is not learned yet. Mark a moment that has it.")
                continue
            counter = [examples[mark] for mark in examples if mark.label == label and not mark.present]
            places = {mark.place for mark in own}  # a moment may be of two kinds at once
            others = [examples[m] for m in examples if m.label != label and m.present and m.place not in places]
            by_video = defaultdict(list)
            for mark in filter(videos.get, own):
                by_video[videos[mark]].append(mark)
            around = [
                Example(rows, examples[marks[0]].recording)
                for video, marks in by_video.items()
                if video and (rows := rows_around(index, video, marks))
            ]
            positives = [examples[mark] for mark in own]
            fitted[label] = Fitted(*learner.learn(positives, counter, others, around), positives, counter, around)
        return fitted

    def save(self, fitted: dict[str, Fitted]) -> None:
        """Write the cache. Kinds that lack some of their marks are left out, so that those are tried again."""
        tensors = {
            f"{key}.{name}": part.half() for key, rows in self._rows.items() for name, part in rows._asdict().items()
        }
        if self._is_whole:
            tensors[self._key] = torch.empty(0)
            for label, own in fitted.items():
                tensors |= {f"kind{self._labels.index(label)}.{name}": part for name, part in asdict(own.kind).items()}
        with suppress(OSError), folders.atomic(self._index.folder / _CACHE) as partial:  # read-only costs only time
            partial.write_bytes((data := save(tensors)) + _checksum(data))

    def _rows_of(self, mark: Mark, video: Video | None) -> Rows | None:
        key = digest(self._model, *mark.place, mark.content)
        try:
            # A file outside the index may have been replaced, so a mark that is given again is read again.
            is_cached = f"{key}.sounds" in self._cached and (video or mark.key not in self._required)
            rows = Rows(**under(key, self._cached)) if is_cached else encode_mark(mark, video, self._index)
        except SoundsightError as error:
            if mark.key in self._required:
                raise
            note(f"A mark of {mark.label!r} in {self._index.folder / MARKS} is not used for now: {error}")
            self._is_whole = False
            return None
        self._rows[key] = Rows(*(part.half().float() for part in rows))
        return self._rows[key]


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)
