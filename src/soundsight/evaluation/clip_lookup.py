"""Finding the file of a listed clip in a folder, under any of the names that download tools give it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from soundsight.data.derived import kind_passed_over
from soundsight.data.footage import find_footage
from soundsight.evaluation.items import Cut, InputKind
from soundsight.media.source import SOUND_SUFFIXES, Source
from soundsight.spelling import on_disk, plain_name

Key = tuple[str, float | None]  # a video's id, and the clip's start if the file's name gives one

_NUMBER = r"[_ -](\d+(?:\.\d+)?)"
_TIMED = (re.compile(rf"(.+){_NUMBER}"), re.compile(rf"(.+){_NUMBER}{_NUMBER}"))
_TITLED = re.compile(r".*\[([\w-]+)\]")  # "Title [id]", as yt-dlp names files
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}
_NOT_MEDIA_SUFFIXES = {".json", ".txt", ".csv", ".npy", ".npz", ".pt", ".part", ".ytdl", ".srt", ".vtt", ".description"}


class ClipLookup:
    """Finds the clips of a benchmark's list in `folder` and its subfolders."""

    def __init__(self, folder: Path) -> None:
        self.folder = on_disk(folder)

    def find(self, cut: Cut, modality: InputKind) -> Cut | None:
        """Return `cut` with the file that holds its picture or its sound, or None if there is no such file.

        If the file's name includes the clip's start, the file is taken to hold only that clip, and the times are
        shifted to match.
        """
        if cut.video_id and (path := self._best_file((cut.video_id, cut.start), modality)):
            return replace(cut.in_own_file(), source=Source(path))
        named = self.folder / on_disk(Path(cut.name.replace("\\", "/")), self.folder)
        is_path = not cut.video_id and os.path.isfile(named)  # noqa: PTH113 (never raises)
        path = named if is_path else self._best_file((cut.video_id or cut.name, None), modality)
        return replace(cut, source=Source(path)) if path else None

    def _best_file(self, key: Key, modality: InputKind) -> Path | None:
        """Choose among the files of one clip. Prefer a video for the picture, and a sound file for the sound."""
        files = self._files.get((plain_name(key[0]), key[1]), [])
        images = [file for file in files if file.suffix.lower() in _IMAGE_SUFFIXES]
        sounds = [file for file in files if file.suffix.lower() in SOUND_SUFFIXES]
        videos = [file for file in files if file not in images + sounds]
        return next(iter(videos + images if modality == "picture" else sounds + videos), None)

    @cached_property
    def _files(self) -> dict[Key, list[Path]]:
        files = defaultdict(list)
        for entry in sorted(find_footage(self.folder).entries, key=lambda entry: bool(entry.proxy_of)):
            is_listed = not (entry.unreachable or kind_passed_over(entry.ignored))
            if is_listed and entry.path.suffix.lower() not in _NOT_MEDIA_SUFFIXES:
                for key in set(_possible_keys(plain_name(entry.path.stem))):
                    files[key].append(entry.path)
        return files


def _possible_keys(stem: str) -> Iterator[Key]:
    """Yield every id and start that a file's name could stand for.

    An id may itself begin with Y or end in digits, so only the benchmark's list can tell which reading is right.
    """
    for name in (stem, stem.removeprefix("Y"), _TITLED.sub(r"\1", stem)):
        yield name, None
        for match in filter(None, (pattern.fullmatch(name) for pattern in _TIMED)):
            yield from ((match[1], float(match[2]) / per_second) for per_second in (1, 1000))
