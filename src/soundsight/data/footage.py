"""Finding what is in a folder, a file or a manifest. Nothing here opens media."""

import os
import stat
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import TypedDict

from soundsight import folders
from soundsight.data import manifest
from soundsight.data.entry import Entry, Sidecars, digest, relative_name, stamp, why_not_a_file
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Source
from soundsight.media.numbered import find_series
from soundsight.media.probing import VIDEO_SUFFIXES
from soundsight.progress import note

_LITTER = {"thumbs.db", "desktop.ini", "lost+found", "__macosx", "@eadir", "$recycle.bin", "system volume information"}

Files = dict[Path, os.stat_result]


class Sample(TypedDict):
    minutes: float | None  # of the training that it was drawn for


@dataclass(frozen=True)
class Footage:
    path: Path  # the folder, file or manifest; absolute
    root: Path  # the folder that names are relative to
    entries: list[Entry]  # by name; only a sample may have none
    searched: Set[Path] = frozenset()  # the real path of each folder that was listed
    empty: Set[str] = frozenset()  # the names of folders with no file at any depth
    mounts: Set[str] = frozenset()  # the names of folders that are drives of their own
    sample: Sample | None = None  # if the entries are only a sample of what is there
    sampled: Sequence[Entry] = ()  # and then, all that is there

    def refuse_output(self, out: PathLike) -> None:
        """Raise if `out` lies inside a footage folder."""
        refuse_inside(out, self.searched, self.root)


def refuse_inside(out: PathLike, real_folders: Set[Path], root: Path) -> None:
    """A link in the footage leads to more footage, so each folder on the way to `out` counts too."""
    way = Path(os.path.normpath(Path(out).absolute())).parents
    for real in map(Path.resolve, [Path(out), *way]):
        if not real_folders.isdisjoint([real, *real.parents]):
            raise SoundsightError(f"{out} is inside the footage, {root}. Give a place outside it.")


def refuse_inside_origin(out: PathLike, origin: Path | None) -> None:
    """For the footage of a store or an index, which is not listed again."""
    if origin and origin.is_dir():
        refuse_inside(out, {origin.resolve()}, origin)


def find_footage(footage: PathLike) -> Footage:
    """Everything in a folder and below it, one file, or the rows of a manifest. Finding nothing is an error."""
    given = Path(footage)
    try:
        status = given.stat()
    except OSError as error:
        raise SoundsightError(f"Cannot read {given}: {error.strerror}. Check the path and its drive.") from None
    if stat.S_ISDIR(status.st_mode):
        path = root = given.resolve()
        files, obstacles, searched = _walk(root)
        entries = _file_entries(root, files) + obstacles
        _note_numbered_images(root, files)
    elif kind := why_not_a_file(status):
        raise SoundsightError(f"{given} is {kind}. Give a folder, a media file or a manifest.")
    else:
        root, searched = given.parent.resolve(), {}
        path = root / given.name
        is_manifest = path.suffix.lower() in manifest.SUFFIXES
        entries = manifest.read_manifest(path) if is_manifest else _file_entries(root, {path: status})
    if not entries:
        raise SoundsightError(f"There is no footage in {given}. Check the path, and that its drive is plugged in.")
    below = {relative_name(folder, root): folder for folder in searched.values() if folder != root}
    holders = {PurePosixPath(name) for name in {entry.name.rpartition("/")[0] for entry in entries}}
    empty = below.keys() - {str(folder) for holder in holders for folder in (holder, *holder.parents)}
    mounts = {name for name, folder in below.items() if os.path.ismount(folder)}
    return Footage(path, root, sorted(entries, key=lambda entry: entry.name), set(searched), empty, mounts)


def _walk(root: Path) -> tuple[Files, list[Entry], dict[Path, Path]]:
    """The files under `root`, an entry for each other thing not entered, and the folders entered by real path."""
    files: Files = {}
    obstacles: list[Entry] = []
    entered: dict[Path, Path] = {}
    queue, links = deque([root]), deque[Path]()
    while queue or links:
        path = (queue or links).popleft()  # links last, so that things are known by their own names
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                real = path.resolve()
                if real in entered or real in root.parents:
                    obstacles.append(_ignored(root, path, "a link to a folder that is already covered"))
                elif (kind := folders.kind_of(path)) is None:
                    entered[real] = path
                    for child in sorted(path.iterdir(), key=lambda child: child.name):
                        if not child.name.startswith(".") and child.name.lower() not in _LITTER:
                            (links if os.path.islink(child) else queue).append(child)  # noqa: PTH114 (never raises)
                elif path == root:
                    raise SoundsightError(f"{root} holds a soundsight {kind}. Give the folder of videos instead.")
            elif kind := why_not_a_file(status):
                obstacles.append(_ignored(root, path, kind))
            else:
                files[path] = status
        except OSError as error:
            if path == root:
                raise SoundsightError(f"Cannot list {root}: {error.strerror}. Check its permissions.") from None
            obstacles.append(
                Entry(relative_name(path, root), Source(path), unreachable=f"cannot be read: {error.strerror}")
            )
    return files, obstacles, entered


def _file_entries(root: Path, files: Files) -> list[Entry]:
    entries = []
    originals: dict[Hashable, Path] = {}
    finder = Sidecars()
    # Of the ways to one video, one that has its sound beside it comes first.
    for path, status in sorted(files.items(), key=lambda file: finder.of(file[0]) is None):
        # Some network drives number no files.
        original = originals.setdefault((status.st_dev, status.st_ino or path.resolve()), path)
        if original != path:
            entries.append(_ignored(root, path, f"duplicate of {relative_name(original, root)}"))

    sidecars = {path: finder.of(path) for path in originals.values()}
    owners = defaultdict(list)
    for path, sidecar in sidecars.items():
        owners[sidecar].append(path)
    for path, sidecar in sidecars.items():
        # What a file turns out to be depends on its partners, so a change to one of them counts as its own.
        stamps = [stamp(files[path]), *(stamp(files[owner]) for owner in owners[path])]
        if sidecar:
            with suppress(OSError):
                stamps.append(stamp(sidecar.stat()))
        source = Source(path, find_sidecar=sidecar is not None)
        size = files[path].st_size
        entries.append(Entry(relative_name(path, root), source, digest(stamps), size, sidecar_of=tuple(owners[path])))
    return entries


def _note_numbered_images(root: Path, files: Files) -> None:
    if any(path.suffix.lower() in VIDEO_SUFFIXES for path in files):
        return
    for folder, paths in groupby(sorted(files, key=lambda path: path.parent), lambda path: path.parent):
        if any(len(series) > 1 for series in find_series(path.name for path in paths).values()):
            example = folder.relative_to(root.parent).as_posix()
            sound = f"{example}/mic.wav"
            note(
                f"{root} has numbered images and no video files. To read them as video, give a manifest: "
                f"a .csv file beside that folder with the header video,audio,fps and rows such as {example},{sound},30"
            )
            return


def _ignored(root: Path, path: Path, reason: str) -> Entry:
    return Entry(relative_name(path, root), Source(path), digest(reason), ignored=reason)
