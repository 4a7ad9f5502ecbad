"""The files that were not used in full, and why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from soundsight.data.video import Video

_MOST_REASONS, _MOST_NAMES = 100, 200


@dataclass(frozen=True)
class Reason:
    text: str
    total: int
    names: list[str]  # the first few


@dataclass(frozen=True)
class Group:
    title: str
    total: int
    reasons: list[Reason]  # the commonest, which need not add up to `total`


def account_for(videos: Sequence[Video]) -> list[Group]:
    statuses = {"Skipped": "skipped", "Read in part": "partial", "Ignored": "ignored"}
    groups = [
        _group(title, [(video.name, video.reason) for video in videos if video.status == status])
        for title, status in statuses.items()
    ]
    left_out = [(video.name, video.why_not_trainable) for video in videos if video.readable and not video.trainable]
    return [group for group in (*groups, _group("Searchable, but left out of training", left_out)) if group.total]


def _group(title: str, files: list[tuple[str, str | None]]) -> Group:
    names = defaultdict(list)
    for name, reason in files:
        names[reason or ""].append(name)
    commonest = sorted(names.items(), key=lambda item: -len(item[1]))[:_MOST_REASONS]
    return Group(title, len(files), [Reason(text, len(some), some[:_MOST_NAMES]) for text, some in commonest])
