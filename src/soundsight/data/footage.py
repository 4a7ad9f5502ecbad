"""Lists the footage in a folder, a file or a manifest. Nothing here opens media files."""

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
from soundsight.data import derived, manifest
from soundsight.data.entry import Entry, Sidecars, digest, relative_name, stamp, why_not_a_file
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Source
from soundsight.media.numbered import find_series
from soundsight.media.probing import VIDEO_SUFFIXES
from soundsight.progress import note
from soundsight.spelling import on_disk

_IGNORED_NAMES = {"thumbs.db", "desktop.ini", "lost+found", "__macosx", "system volume information"}

Files = dict[Path, os.stat_result]


class Sample(TypedDict):
    """Records that only a sample of the footage was taken, for a training run of this many `minutes`."""

    minutes: float | None


@dataclass(frozen=True)
class Footage:
    """The result of listing some footage.

    Attributes:
        path: The absolute path of the folder, file or manifest.
        root: The folder that names are relative to.
        entries: The items found, sorted by name. Only a sample may have none.
        searched: The real path of each folder that was listed.
        empty: The names of folders that have no file at any depth, outside of bins and the like.
        mounts: The names of folders that are mount points.
        sample: The settings of the sample, if `entries` is only a sample of the footage.
        sampled: In that case, all the entries from which it was drawn.
    """

    path: Path
    root: Path
    entries: list[Entry]
    searched: Set[Path] = frozenset()
    empty: Set[str] = frozenset()
    mounts: Set[str] = frozenset()
    sample: Sample | None = None
    sampled: Sequence[Entry] = ()

    def refuse_output(self, out: PathLike) -> None:
        """Raise `SoundsightError` if `out` lies inside a folder of the footage."""
        refuse_inside(out, self.searched, self.root)


def find_footage(footage: PathLike) -> Footage:
    """List a folder and everything below it, a single file, or the rows of a manifest.

    Raises:
        SoundsightError: The path cannot be read, holds no files, or is an invalid manifest.
    """
    given = on_disk(Path(footage))
    try:
        status = given.stat()
    except OSError as error:
        raise SoundsightError(f"Cannot read {given}: {error.strerror}. Check the path and its drive.") from None
    if stat.S_ISDIR(status.st_mode):
        path = root = given.resolve()
        files, skipped, searched = _walk(root)
        entries = _file_entries(root, files) + skipped
        _note_numbered_images(root, files)
    elif kind := why_not_a_file(status):
        raise SoundsightError(f"{given} is {kind}. Give a folder, a media file or a manifest.")
    else:
        root, searched = given.parent.resolve(), {}
        path = root / given.name
        is_manifest = path.suffix.lower() in manifest.SUFFIXES
        entries = manifest.read_manifest(path) if is_manifest else _file_entries(root, {path: status})
    # A file server leaves its own folders in a mount point or a share that is otherwise empty.
    held = [entry for entry in entries if entry.ignored not in derived.FOLDER_REASONS]
    if not held:
        raise SoundsightError(f"There is no footage in {given}. Check the path, and that its drive is plugged in.")
    below = {relative_name(folder, root): folder for folder in searched.values() if folder != root}
    holders = {PurePosixPath(name) for name in {entry.name.rpartition("/")[0] for entry in held}}
    empty = below.keys() - {str(folder) for holder in holders for folder in (holder, *holder.parents)}
    mounts = {name for name, folder in below.items() if os.path.ismount(folder)}
    return Footage(path, root, sorted(entries, key=lambda entry: entry.name), set(searched), empty, mounts)


def refuse_inside(out: PathLike, real_folders: Set[Path], root: Path) -> None:
    """Raise `SoundsightError` if `out` lies in one of `real_folders`, even by way of a link inside them."""
    way = Path(os.path.normpath(Path(out).absolute())).parents
    for real in map(Path.resolve, [Path(out), *way]):
        if not real_folders.isdisjoint([real, *real.parents]):
            raise SoundsightError(f"{out} is inside the footage, {root}. Give a place outside it.")


def refuse_inside_origin(out: PathLike, origin: Path | None) -> None:
    """Raise `SoundsightError` if `out` lies inside `origin`, the footage that a store or an index was made from."""
    if origin and origin.is_dir():
        refuse_inside(out, {origin.resolve()}, origin)


def _walk(root: Path) -> tuple[Files, list[Entry], dict[Path, Path]]:
    """Return the files under `root`, entries for what was skipped, and the folders entered, keyed by real path."""
    files: Files = {}
    skipped: list[Entry] = []
    entered: dict[Path, Path] = {}
    queue, links = deque([root]), deque[Path]()
    while queue or links:
        path = (queue or links).popleft()  # links come last, so that a file gets its real name
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                real = path.resolve()
                if real in entered or real in root.parents:
                    skipped.append(_ignored(root, path, "a link to a folder that is already covered"))
                elif path != root and (reason := derived.why_folder_is_passed_over(path)):
                    skipped.append(_ignored(root, path, reason))
                elif (kind := folders.kind_of(path)) is None:
                    entered[real] = path
                    for child in sorted(path.iterdir(), key=lambda child: child.name):
                        if not child.name.startswith(".") and child.name.lower() not in _IGNORED_NAMES:
                            (links if os.path.islink(child) else queue).append(child)  # noqa: PTH114 (never raises)
                elif path == root:
                    raise SoundsightError(f"{root} holds a soundsight {kind}. Give the folder of videos instead.")
            elif kind := why_not_a_file(status) or derived.why_file_is_passed_over(path):
                skipped.append(_ignored(root, path, kind))
            else:
                files[path] = status
        except OSError as error:
            if path == root:
                raise SoundsightError(f"Cannot list {root}: {error.strerror}. Check its permissions.") from None
            reason = f"cannot be read: {error.strerror}"
            skipped.append(Entry(relative_name(path, root), Source(path), unreachable=reason))
    return files, skipped, entered


def _file_entries(root: Path, files: Files) -> list[Entry]:
    """Make an entry for each file, pairing videos with sidecars and proxies, and ignoring second links to a file."""
    entries = []
    originals: dict[Hashable, Path] = {}
    finder = Sidecars()
    # Among several links to one video, prefer the one that has a sidecar beside it.
    for path, status in sorted(files.items(), key=lambda file: finder.of(file[0]) is None):
        # Some network drives have no inode numbers.
        original = originals.setdefault((status.st_dev, status.st_ino or path.resolve()), path)
        if original != path:
            entries.append(_ignored(root, path, f"duplicate of {relative_name(original, root)}"))

    sidecars = {path: finder.of(path) for path in originals.values()}
    owners, proxies = defaultdict(list), derived.possible_originals(files, root)
    for path, sidecar in sidecars.items():
        owners[sidecar].append(path)
    for path, sidecar in sidecars.items():
        # A video and its sidecar depend on each other, so the fingerprint of each covers both.
        # That of a proxy covers its original, so that it is read once the original has gone.
        sidecar_of, proxy_of = tuple(owners[path]), proxies.get(path, ())
        stamps = [stamp(files[file]) for file in (path, *sidecar_of, *proxy_of)]
        if sidecar:
            with suppress(OSError):
                stamps.append(stamp(sidecar.stat()))
        source = Source(path, find_sidecar=sidecar is not None)
        name, size = relative_name(path, root), files[path].st_size
        entries.append(Entry(name, source, digest(stamps), size, sidecar_of=sidecar_of, proxy_of=proxy_of))
    return entries


def _note_numbered_images(root: Path, files: Files) -> None:
    """Suggest a manifest if the folder has image sequences and no video files."""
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
