"""The options with which `search` and `events` take what they find to an editor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import soundsight
from soundsight.errors import SoundsightError
from soundsight.progress import count, note

if TYPE_CHECKING:
    from soundsight.search.hits import Hit
    from soundsight.search.index import Index

Timeline = Annotated[Path | None, Option(help="Write a timeline for an editor: .otio, .xml (Final Cut 7) or .edl.")]
Clips = Annotated[Path | None, Option(help="Cut each one into this folder, as MP4 or WAV.")]
Longest = Annotated[float, Option(help="The most seconds of each that --clips cuts.")]
Handles = Annotated[
    float | None, Option(help="Seconds to add at both ends. By default 1 for --timeline, and 0 for --clips.")
]


@dataclass(frozen=True)
class SelectOptions:
    """What was asked for. It is checked at once, so that a mistake does not cost a search."""

    index: "Index"
    timeline: Path | None
    clips: Path | None
    longest: float
    handles: float | None

    def __post_init__(self) -> None:
        if self.timeline:
            from soundsight.exports.timelines import check_timeline

            check_timeline(self.index, self.timeline, self.handles or 0)
        if self.clips:
            from soundsight.exports.clips import check_clips

            check_clips(self.index, self.clips, self.longest, self.handles or 0)
        if self.handles is not None and not (self.timeline or self.clips):
            raise SoundsightError("--handles lengthens the clips of --timeline or --clips. Give one of those too.")

    def write(self, found: Callable[[], Iterable["Hit"]], label: str | None = None) -> None:
        """Write the timeline and the clips of what `found` returns, and say so."""
        handles = {} if self.handles is None else {"handles": self.handles}
        if self.timeline:
            number = soundsight.write_timeline(found(), self.timeline, index=self.index, label=label, **handles)
            note(f"Wrote {count(number, 'clip')} in {self.timeline}.")
        if self.clips:
            files = soundsight.cut_clips(found(), self.clips, index=self.index, longest=self.longest, **handles)
            note(f"Wrote {count(len(files), 'clip')} in {self.clips}.")
