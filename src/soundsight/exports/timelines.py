"""Writes hits or events as a timeline that an editing program can open: OTIO, Final Cut 7 XML or an EDL."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

from soundsight.data.table import one_line
from soundsight.errors import SoundsightError, requires_extra
from soundsight.exports.clips import check_handles
from soundsight.exports.selects import Select, find_selects
from soundsight.exports.text_files import refuse_edited_file, write_text
from soundsight.folders import PathLike
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index

HANDLES = 1.0  # seconds
MOST_CLIPS = 2000


def write_timeline(
    hits: Iterable[Hit], out: PathLike, *, index: Index | PathLike, handles: float = HANDLES, label: str | None = None
) -> int:
    """Write hits or events end to end as a timeline, whose clips point at the original files.

    Args:
        hits: The hits of a search, or events, in the order in which to play them.
        out: The file to write: OTIO if it ends in .otio, Final Cut 7 XML in .xml, and a CMX 3600 EDL in .edl.
        index: The index that they are from, or its folder.
        handles: The seconds to add before and after each, as far as its file goes.
        label: The name of the marker on each hit, such as the query. An event's marker has its own label.

    Returns:
        The number of clips. A hit is left out, with a note, if its file cannot be read or has changed since it was
        indexed, or if it has neither a video file nor a sound file.

    Raises:
        SoundsightError: The `timeline` extra is missing; there are over 2,000 hits; an EDL cannot hold them; or `out`
            has another suffix, is inside the footage, or would replace a file that may hold the user's own work.
    """
    index, path = index if isinstance(index, Index) else open_index(index), Path(out)
    check_timeline(index, path, handles)
    if len(hits := list(islice(hits, MOST_CLIPS + 1))) > MOST_CLIPS:
        raise SoundsightError(
            f"A timeline holds up to {MOST_CLIPS:,} clips. Ask for fewer, with --label, --video or -k."
        )
    selects = find_selects(hits, index, handles, label)
    if hits and not selects:
        raise SoundsightError(f"Every clip was left out, so {path} was not written.")
    write_text(path, _writer(path)(selects, one_line(path.stem)))
    return len(selects)


def check_timeline(index: Index, path: Path, handles: float) -> None:
    """Raise `SoundsightError` if `write_timeline` would refuse these arguments whatever the hits."""
    _writer(path)
    check_handles(handles)
    index.refuse_output(path)
    refuse_edited_file(path)


def _writer(path: Path) -> Callable[[Sequence[Select], str], str]:
    if (suffix := path.suffix.lower()) not in (".otio", ".xml", ".edl"):
        raise SoundsightError(f"{path} is to hold a timeline. Give a name that ends in .otio, .xml or .edl.")
    with requires_extra("timeline", "Writing a timeline"):
        from soundsight.exports.edl import edl_text
        from soundsight.exports.otio import otio_text, xml_text
    return {".otio": otio_text, ".xml": xml_text, ".edl": edl_text}[suffix]
