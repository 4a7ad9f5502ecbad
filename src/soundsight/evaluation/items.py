"""The items that are evaluated: pictures paired with sounds, and the labels and boxes of each pair."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from soundsight.media import Source
from soundsight.metrics import Box

InputKind = Literal["picture", "sound"]
Missing = dict[str, str]  # the reason why each clip or file is left out, by its name


@dataclass(frozen=True, slots=True)
class Cut:
    """A stretch of a media file, and the moment within it that is evaluated.

    Attributes:
        name: What the clip is called in results and messages.
        source: The file, or None until it has been found.
        start: The start of the stretch, in seconds.
        end: Its end, or None for the end of the file. Once the file has been inspected, a still image ends at 0.
        time: The moment to use. None means the middle picture, and the loud parts of the sound.
        video_id: The id of the web video, if the times count from the start of that video.
        stored: Whether `source` is a recording in a store.
        size: The width and height of the picture, in pixels.
        file_size: The size of the original file, in bytes.
        beside: Another cut, whose picture is shown to the right of this one's, at the same height.
    """

    name: str
    source: Source | None = None
    start: float = 0.0
    end: float | None = None
    time: float | None = None
    video_id: str | None = None
    stored: bool = False
    size: tuple[int, int] | None = None
    file_size: int = 0
    beside: "Cut | None" = None

    @property
    def aspects(self) -> list[float]:
        """The width over the height of this cut's picture, and then of any beside it."""
        assert self.size
        return [self.size[0] / self.size[1], *(self.beside.aspects if self.beside else [])]

    def in_own_file(self) -> "Cut":
        """Return this cut with its times counted from the start of a file that holds only this stretch."""
        end, time = (None if moment is None else moment - self.start for moment in (self.end, self.time))
        return replace(self, start=0.0, end=end, time=time, video_id=None)


@dataclass(frozen=True, slots=True)
class Item:
    """One picture and one sound to be scored together.

    Attributes:
        id: The name by which `--arrays` can refer to the item.
        picture: Where the picture comes from.
        sound: Where the sound comes from.
        group: The video or scene. Confidence intervals count groups, and two items of one group are never used as each
            other's negatives.
        labels: The classes of the sound.
        boxes: The boxes around the sound's source. They are empty if it is not in view, and None if that is unknown.
    """

    id: str
    picture: Cut
    sound: Cut
    group: str
    labels: tuple[str, ...] = ()
    boxes: tuple[Box, ...] | None = None


@dataclass(frozen=True)
class Benchmark:
    """The items of one dataset.

    Attributes:
        items: The items that can be scored.
        is_query_table: Whether the items are separate pictures and sounds with boxes in pixels. Otherwise they are
            videos with boxes in 0..1.
        missing: The clips that were left out, with the reasons.
    """

    items: list[Item]
    is_query_table: bool = False
    missing: Missing = field(default_factory=dict)


def labels_in_view(items: Iterable[Item]) -> dict[str, set[str]]:
    """Return, for each group, the labels of its items whose source is in view."""
    in_view: dict[str, set[str]] = {}
    for item in items:
        in_view.setdefault(item.group, set()).update(item.labels if item.boxes else ())
    return in_view
