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
from soundsight.evaluation.figures import describe_missing
from soundsight.evaluation.opening import Choices, open_trial, task_named
from soundsight.evaluation.trial import Trial
from soundsight.folders import PathLike
from soundsight.progress import note


def evaluation_items(task: str, data: PathLike | Store, **choices: Unpack[Choices]) -> list[dict[str, object]]:
    """What `evaluate` scores with the same choices, in the order that arrays follow. Times are on each file's clock."""
    task = task_named(task)
    with open_trial(task, data, needs_media=task == "avc", **choices) as opened:
        _note_missing(opened.trial)
    originals = {video.name: video.source for video in opened.store.videos} if opened.store else {}
    rows: list[dict[str, object]] = []
    for item in opened.trial.items:
        rows.append({"id": item.id})
        for side, cut in (("picture", item.picture), ("sound", item.sound)):
            source = originals.get(cut.name, cut.source)
            file = source and str(source.audio if side == "sound" and source.audio else source.path)
            rows[-1] |= {side: file or cut.upload, f"{side}_time": cut.time}
    return rows


def write_manifest(listing: PathLike, out: PathLike, **choices: Unpack[Choices]) -> int:
    """Write the clips of a list that are in `media` as footage for `prepare`, without labels. Gives their number."""
    out = Path(out)
    with open_trial(None, listing, needs_media=True, **choices) as opened:
        if opened.queries or opened.store:
            raise SoundsightError(f"{listing} is not a list of videos. Give one, such as AudioSet's segments.")
        _note_missing(opened.trial)
    rows: list[dict[str, object]] = []
    for item in opened.trial.items:
        picture, sound = item.picture, item.sound
        assert picture.source and sound.source
        video, audio = (os.path.relpath(s.path.resolve(), out.resolve().parent) for s in (picture.source, sound.source))
        separate = {"audio": audio if audio != video else None, "offset": sound.start - picture.start or None}
        rows.append({"video": video, **separate, "start": picture.start, "end": picture.end, "group": item.group})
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


def _note_missing(trial: Trial) -> None:
    for line in describe_missing(trial.missing):
        note(line)
