"""The commands that name what is heard in an index: `events` and `teach`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli import options, selects
from soundsight.cli.options import print_json, print_result, refuse_two_formats
from soundsight.data.table import one_line
from soundsight.errors import SoundsightError
from soundsight.exports.tables import events_csv, events_json, write_parquet
from soundsight.progress import count, note

if TYPE_CHECKING:
    from soundsight.search.events import Event
    from soundsight.search.index import Index

_LABEL_WIDTH = 28
_IN_VIEW = {True: "yes", False: "no", None: "unsure"}


def events(
    index: options.IndexFolder,
    label: Annotated[
        list[str] | None, Option(help="List only this name and those under it. It may be repeated.")
    ] = None,
    video: Annotated[list[Path] | None, Option(help="List only this file. It may be repeated.")] = None,
    parquet: Annotated[Path | None, Option(help="Write the events to this Parquet file.")] = None,
    timeline: selects.Timeline = None,
    captions: Annotated[Path | None, Option(help="Write captions for one video: .vtt or .srt.")] = None,
    clips: selects.Clips = None,
    longest: selects.Longest = 30.0,
    handles: selects.Handles = None,
    as_csv: options.Csv = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """List what is heard and when, and whether its source is on screen."""
    from soundsight.exports.captions import SUFFIXES

    refuse_two_formats(as_csv, as_json)
    opened = soundsight.open_index(index, device=device)
    caption_files = [captions] if captions else []
    if timeline and timeline.suffix.lower() in SUFFIXES:
        caption_files, timeline = [*caption_files, timeline], None
    asked = selects.SelectOptions(opened, timeline, clips, longest, handles)
    for path in caption_files:
        _check_captions(opened, path, video or [])

    def found() -> Iterator["Event"]:
        return soundsight.iter_events(opened, label=label or (), video=video or ())

    if opened.unfinished:
        note(f"{opened.folder} is not finished, so some of the footage is not listed.")
    if parquet:
        opened.refuse_output(parquet)
        write_parquet(found(), parquet)
        note(f"Wrote {parquet}.")
    for path in caption_files:
        note(f"Wrote {count(soundsight.write_captions(found(), path, index=opened), 'caption')} in {path}.")
    asked.write(found)
    if as_json or as_csv or not (parquet or caption_files or timeline or clips):
        sys.stdout.writelines((events_json if as_json else events_csv if as_csv else _table)(found()))


def _check_captions(index: "Index", path: Path, videos: list[Path]) -> None:
    from soundsight.exports.captions import check_captions, refuse_several_videos

    check_captions(index, path)
    files = [file for video in videos for file in index.files_called(video)] or index.sound_counts.nonzero()[0]
    refuse_several_videos(index.video_numbered(int(file)).path for file in files)


def _table(events: Iterable["Event"]) -> Iterator[str]:
    header = f"{'start':>8} {'end':>8}  {'label':{_LABEL_WIDTH}} score  in view  video\n"
    for event in events:
        what = f"{one_line(event.label):{_LABEL_WIDTH}} {event.score:5.2f}  {_IN_VIEW[event.in_view]:7}"
        yield f"{header}{event.start:8.2f} {event.end:8.2f}  {what}  {one_line(event.video)}\n"
        header = ""
    if header:
        note("No such sound is heard in this footage.")


def teach(
    index: options.IndexFolder,
    marks: Annotated[
        Path | None, Argument(help="A CSV file with the columns video, time and label.", show_default=False)
    ] = None,
    remove: Annotated[Path | None, Option(help="Take away the marks that this CSV file lists.")] = None,
    forget: Annotated[list[str] | None, Option(help="Take away this kind with all its marks.")] = None,
    as_list: Annotated[bool, Option("--list", help="Print the marks that the index keeps, as CSV.")] = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Teach an index kinds of sound from a few examples, so that `events` lists them."""
    from soundsight.search.marks import marks_csv

    opened = soundsight.open_index(index, device=device)
    if not as_list:
        taught = soundsight.teach(opened, marks or (), remove=remove or (), forget=forget or ())
        text = "\n".join(kind.summary() for kind in taught) or "The index has been taught nothing."
        print_result(as_json, [kind.as_json() for kind in taught], text)
    elif marks or remove or forget:
        raise SoundsightError("--list only prints the marks. Change them with a command of its own.")
    elif as_json:
        print_json([mark.as_json() for mark in soundsight.list_marks(opened)])
    else:
        print(marks_csv(soundsight.list_marks(opened)), end="")
