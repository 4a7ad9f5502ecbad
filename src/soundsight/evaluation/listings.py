"""Lists for other programs: the items to embed, and a manifest to train on."""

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
from soundsight.evaluation.evaluate import Choices, open_context, task_named
from soundsight.evaluation.items import Item
from soundsight.evaluation.results import describe_missing
from soundsight.folders import PathLike
from soundsight.progress import note


def evaluation_items(task: str, data: PathLike | Store, **choices: Unpack[Choices]) -> list[dict[str, object]]:
    """What `evaluate` scores with the same choices, in the order that arrays follow. Times are on each file's clock."""
    task = task_named(task)
    with open_context(task, data, needs_media=task == "avc", **choices) as opened:
        _note_missing(opened.context)
    originals = {video.name: video.source for video in opened.store.videos} if opened.store else {}
    rows: list[dict[str, object]] = []
    for item in opened.context.items:
        rows.append({"id": item.id})
        for side, cut in (("picture", item.picture), ("sound", item.sound)):
            source = originals.get(cut.name, cut.source)
            file = source and str(source.audio if side == "sound" and source.audio else source.path)
            rows[-1] |= {side: file or cut.upload, f"{side}_time": cut.time}
    return rows


def write_manifest(listing: PathLike, out: PathLike, **choices: Unpack[Choices]) -> int:
    """Write the clips of a list that are in `media` as footage for `prepare`, without labels. Gives their number."""
    out = Path(out)
    with open_context(None, listing, needs_media=True, **choices) as opened:
        if opened.queries or opened.store:
            raise SoundsightError(f"{listing} is not a list of videos. Give one, such as AudioSet's segments.")
        _note_missing(opened.context)
    rows = [_manifest_row(item, out.resolve().parent) for item in opened.context.items]
    text = as_csv(rows).encode(errors="surrogateescape")
    if out.exists() and out.read_bytes() != text:
        raise SoundsightError(f"{out} exists and holds something else. Remove it, or use another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with folders.atomic(out) as partial:
        partial.write_bytes(text)
    return len(rows)


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _manifest_row(item: Item, folder: Path) -> dict[str, object]:
    picture, sound = item.picture, item.sound
    assert picture.source and sound.source
    video, audio = (_seen_from(folder, path) for path in (picture.source.path, sound.source.audio or sound.source.path))
    return {
        "video": video,
        "audio": audio if audio != video else None,
        "channel": sound.source.channel,
        "offset": sound.source.offset + (sound.start - picture.start) or None,
        "start": picture.start,
        "end": picture.end,
        "group": item.group,
        "fps": picture.source.fps,
    }


def _seen_from(folder: Path, path: Path) -> str:
    # Only the folder's links are followed: a linked video's sound file lies beside the link.
    path = path.parent.resolve() / path.name
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _note_missing(context: EvalContext) -> None:
    for line in describe_missing(context.missing):
        note(line)
