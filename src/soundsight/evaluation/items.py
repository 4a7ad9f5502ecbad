"""What is evaluated: pictures paired with sounds, and what is known about each pair."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from soundsight.media import Source
from soundsight.metrics import Box

Modality = Literal["picture", "sound"]
Missing = dict[str, str]  # why each clip or file is left out


@dataclass(frozen=True, slots=True)
class Cut:
    """A stretch of a video, and the moment of it that is used. Times are on the file's clock once it is surveyed."""

    name: str
    source: Source | None = None  # None until the file is found
    start: float = 0.0
    end: float | None = None
    time: float | None = None  # None is the middle picture, and the loud parts of the sound
    upload: str | None = None  # the id of the web video, while the times are on its clock
    stored: bool = False  # the file is a store's recording
    size: tuple[int, int] | None = None  # of the picture
    file_size: int = 0  # in bytes, of the original

    def alone(self) -> "Cut":
        """On the clock of a file that holds only this stretch."""
        end, time = (None if moment is None else moment - self.start for moment in (self.end, self.time))
        return replace(self, start=0.0, end=end, time=time, upload=None)


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    picture: Cut
    sound: Cut
    group: str  # the video or scene; its items rise and fall together, and are never each other's negatives
    labels: tuple[str, ...] = ()
    boxes: tuple[Box, ...] | None = None  # around the source; () if it is not in view; None if nobody has said


@dataclass(frozen=True)
class Benchmark:
    items: list[Item]
    queries: bool = False  # loose pictures and sounds with boxes in pixels, not videos with boxes in 0..1
    missing: Missing = field(default_factory=dict)


def labels_in_view(items: Iterable[Item]) -> dict[str, set[str]]:
    """For each group."""
    in_view: dict[str, set[str]] = {}
    for item in items:
        in_view.setdefault(item.group, set()).update(item.labels if item.boxes else ())
    return in_view
