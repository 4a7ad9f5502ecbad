"""Finding a listed clip in a folder, under any of the names that downloaders give."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from soundsight.data.footage import find_footage
from soundsight.evaluation.items import Cut, Modality
from soundsight.media.source import SOUND_SUFFIXES, Source

Key = tuple[str, float | None]  # an id, and the start if the name has one

_NUMBER = r"[_ -](\d+(?:\.\d+)?)"
_TIMED = (re.compile(rf"(.+){_NUMBER}"), re.compile(rf"(.+){_NUMBER}{_NUMBER}"))
_TITLED = re.compile(r".*\[([\w-]+)\]")  # yt-dlp's default
_IMAGES = {".jpg", ".jpeg", ".png", ".webp"}
_EXTRAS = {".json", ".txt", ".csv", ".npy", ".npz", ".pt", ".part", ".ytdl", ".srt", ".vtt", ".description"}


class ClipLookup:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, cut: Cut, modality: Modality) -> Cut | None:
        """`cut` with its file. One whose name has the start holds that stretch alone."""
        if cut.upload and (path := self._best((cut.upload, cut.start), modality)):
            return replace(cut.alone(), source=Source(path))
        named = self.folder / cut.name.replace("\\", "/")
        is_path = not cut.upload and os.path.isfile(named)  # noqa: PTH113 (never raises)
        path = named if is_path else self._best((cut.upload or cut.name, None), modality)
        return replace(cut, source=Source(path)) if path else None

    def _best(self, key: Key, modality: Modality) -> Path | None:
        """Pictures come from a video before an image; sound from a sound file before a video."""
        files = self._files.get(key, [])
        images = [file for file in files if file.suffix.lower() in _IMAGES]
        sounds = [file for file in files if file.suffix.lower() in SOUND_SUFFIXES]
        videos = [file for file in files if file not in images + sounds]
        return next(iter(videos + images if modality == "picture" else sounds + videos), None)

    @cached_property
    def _files(self) -> dict[Key, list[Path]]:
        files = defaultdict(list)
        for entry in find_footage(self.folder).entries:
            if not entry.unreachable and entry.path.suffix.lower() not in _EXTRAS:
                for key in set(_keys(entry.path.stem)):
                    files[key].append(entry.path)
        return files


def _keys(stem: str) -> Iterator[Key]:
    """Every way to read a name. An id may itself begin with Y or end in digits, so only the list can tell."""
    for name in (stem, stem.removeprefix("Y"), _TITLED.sub(r"\1", stem)):
        yield name, None
        for match in filter(None, (pattern.fullmatch(name) for pattern in _TIMED)):
            yield from ((match[1], float(match[2]) / per_second) for per_second in (1, 1000))
