"""Lists made from a benchmark: its items for another program to embed, and a manifest to train on."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from soundsight import folders
from soundsight.data.store import Store
from soundsight.errors import SoundsightError
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.evaluate import Choices, canonical_task, open_context
from soundsight.evaluation.items import Item
from soundsight.evaluation.results import describe_missing
from soundsight.folders import PathLike
from soundsight.progress import note


def evaluation_items(task: str, data: PathLike | Store, **choices: Unpack[Choices]) -> list[dict[str, object]]:
    """List the items that `evaluate` scores when given the same arguments, in the order that its `arrays` follow.

    Returns:
        A dictionary for each item, with its `id`, the files `picture` and `sound`, and `picture_time` and `sound_time`
        in seconds from the start of each file. A time of None means the whole file. For a list of web videos
        without `media`, the videos' ids stand in for the files.
    """
    task = canonical_task(task)
    with open_context(task, data, needs_media=task == "avc", **choices) as context:
        _note_missing(context)
    originals = {video.name: video.source for video in context.store.videos} if context.store else {}
    rows: list[dict[str, object]] = []
    for item in context.items:
        rows.append({"id": item.id})
        for kind, cut in (("picture", item.picture), ("sound", item.sound)):
            source = originals.get(cut.name, cut.source)
            file = source and str(source.audio if kind == "sound" and source.audio else source.path)
            rows[-1] |= {kind: file or cut.video_id, f"{kind}_time": cut.time}
    return rows


def write_manifest(listing: PathLike, out: PathLike, **choices: Unpack[Choices]) -> int:
    """Write the listed clips that you have as a manifest for `prepare`. The manifest holds no labels.

    Args:
        listing: A benchmark's list of videos.
        out: The CSV file to write.
        choices: Which clips to keep and where their files are. See `Choices`.

    Returns:
        The number of clips that were written.

    Raises:
        SoundsightError: If `listing` is not a list of videos, no clip is found, or `out` holds something else.
    """
    out = Path(out)
    with open_context(None, listing, needs_media=True, **choices) as context:
        if context.is_query_table or context.store:
            raise SoundsightError(f"{listing} is not a list of videos. Give one, such as AudioSet's segments.")
        _note_missing(context)
    rows = [_manifest_row(item, out.resolve().parent) for item in context.items]
    text = as_csv(rows).encode(errors="surrogateescape")
    if out.exists() and out.read_bytes() != text:
        raise SoundsightError(f"{out} exists and holds something else. Remove it, or use another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with folders.atomic(out) as partial:
        partial.write_bytes(text)
    return len(rows)


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return one or more rows as CSV text, with the keys of the first as its header."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _manifest_row(item: Item, folder: Path) -> dict[str, object]:
    picture, sound = item.picture, item.sound
    assert picture.source and sound.source
    video, audio = (_relative(path, folder) for path in (picture.source.path, sound.source.audio or sound.source.path))
    return {
        "video": video,
        "audio": audio if audio != video else None,
        "channel": sound.source.channel,
        "offset": sound.source.offset + (sound.start - picture.start) or None,
        "start": picture.start,
        "end": picture.end,
        "group": item.group,
        "fps": picture.source.fps,
        "track": sound.source.track,
    }


def _relative(path: Path, folder: Path) -> str:
    """Return `path` relative to `folder`, or in full if it is on another drive."""
    # A link to the file itself is not followed, because the video's sound file lies beside the link.
    path = path.parent.resolve() / path.name
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _note_missing(context: EvalContext) -> None:
    for line in describe_missing(context.missing):
        note(line)
