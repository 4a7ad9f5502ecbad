"""Recognises what cameras, editors and file servers derive from footage: proxies, thumbnails, caches and bins.

A name alone passes something over only if no person would choose that name. A proxy is passed over only once its
original has been opened and found to stand for it.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np

from soundsight.data.shots import is_unchanged, thumbnail
from soundsight.media import Clip, MediaError, Source
from soundsight.media.probing import VIDEO_SUFFIXES
from soundsight.media.types import Pixels
from soundsight.spelling import plain_name

PROXY = "a proxy"
_THUMBNAIL, _BIN, _SNAPSHOTS = "a thumbnail", "a recycle bin", "a folder of snapshots"
_PREVIEWS, _CACHE = "a file server's previews", "an editor's cache"
_PLURALS = {
    PROXY: "proxies",
    _THUMBNAIL: "thumbnails",
    _BIN: "recycle bins",
    _SNAPSHOTS: "folders of snapshots",
    _PREVIEWS: "folders of a file server's previews",
    _CACHE: "editors' caches",
}

# These patterns match the end of a path in lower case.
_FINAL_CUT = r"[^/]+\.(fcpbundle|fcpcache|imovielibrary)"
_FOLDERS = {
    _BIN: rf"#recycle|@recycle|\$recycle\.bin|recycler/s-1-[\d-]+|network trash folder|{_FINAL_CUT}/__trash",
    _SNAPSHOTS: "#snapshot|@recently-snapshot|~snapshot",
    _PREVIEWS: "@eadir|@__thumb|@transcode",
    _CACHE: "adobe premiere pro (video previews|audio previews|preview files)|media cache files|cacheclip"
    f"|render files/high quality media|{_FINAL_CUT}/(.+/)?(render|analysis) files",
}
FOLDER_REASONS = frozenset(_FOLDERS)
_FOLDER_PATTERNS = {reason: re.compile(f"/({pattern})$") for reason, pattern in _FOLDERS.items()}
_THUMBNAIL_FILE = re.compile(r"(\.thm|/thmbnl/[^/]+t\d\d\.jpg)$")

_CAMERA_PROXY_SUFFIXES = {".lrv", ".lrf"}  # GoPro's and Insta360's, and DJI's
_ORIGINAL_SUFFIXES = {*VIDEO_SUFFIXES, ".360", ".insv", ".osv"}
_GOPRO = re.compile(r"^g[hxsl](?=\w\w\d{4}$)")  # GL010001 goes with GH010001, GX010001 or GS010001
_INSTA360 = re.compile(r"^(pro_)?(vid|lrv)_(\d{8}_\d{6})_\d\d_")  # the two digits tell the lens or the proxy
_SONY = re.compile(r"s0\d$")  # Sub/C0001S03 goes with Clip/C0001
_SONY_CLIP = re.compile(r"c\d{4}s0\d")
_PROXY_FOLDER = re.compile(r"prox(y|ies)|transcoded media|optimi[sz]ed ?media")
_PROXY_STEM = re.compile(r"[ _.-]proxy(_\d+)?$")

_MOST_CANDIDATES = 8  # cameras give the same names on every card
_SLACK = 1.0  # seconds by which the lengths of a proxy and its original may differ
_PLACES_COMPARED = (0.25, 0.75)
_LEAST_CORRELATION = 0.9  # a proxy may have other colours and a watermark


def why_folder_is_passed_over(folder: Path) -> str | None:
    """Return what the folder at this absolute path is, if it is a bin, a cache or the like, and otherwise None."""
    path = folder.as_posix().lower()
    return next((reason for reason, pattern in _FOLDER_PATTERNS.items() if pattern.search(path)), None)


def why_file_is_passed_over(file: Path) -> str | None:
    """Return a reason if `file` is a camera's thumbnail, and otherwise None."""
    return _THUMBNAIL if _THUMBNAIL_FILE.search(file.as_posix().lower()) else None


def kind_passed_over(reason: str | None) -> str | None:
    """Return the plural by which a summary counts things ignored for `reason`, or None if it is no reason of these."""
    return _PLURALS.get(PROXY if reason and reason.startswith(f"{PROXY} of ") else reason or "")


def possible_originals(files: Iterable[Path], root: Path) -> dict[Path, tuple[Path, ...]]:
    """Map each of `files` that is named like a proxy to those that are named like its original, nearest first."""
    by_take = defaultdict(list)
    for file in files:
        if file.suffix.lower() in _ORIGINAL_SUFFIXES or file.suffix.lower() in _CAMERA_PROXY_SUFFIXES:
            by_take[_take(file)].append(file)
    found = {}
    for namesakes in (namesakes for namesakes in by_take.values() if len(namesakes) > 1):
        signs = {file: _signs_of_a_proxy(file, root) for file in namesakes}
        for proxy in filter(signs.__getitem__, signs):
            if originals := [file for file in signs if signs[file] < signs[proxy]]:
                found[proxy] = _nearest(proxy, originals)
    return found


def find_original(proxy: Path, candidates: Iterable[Path]) -> Path | None:
    """Open the files, and return the first of `candidates` that can be read and holds all that `proxy` does."""
    for candidate in candidates:
        with suppress(MediaError), Clip(Source(proxy)) as small, Clip(Source(candidate)) as large:
            if small.has_picture and large.has_picture and _stands_for(large, small):
                return candidate
    return None


def _take(file: Path) -> str:
    """Return the part of a video's name that it shares with its proxies."""
    stem = _PROXY_STEM.sub("", plain_name(file.stem).lower())
    stem = _SONY.sub("", stem) if _is_sony_proxy(file) else stem
    return _INSTA360.sub(r"\3_", _GOPRO.sub("g", stem))


def _is_sony_proxy(file: Path) -> bool:
    stem = file.stem.lower()
    return bool(_SONY.search(stem) and (file.parent.name.lower() == "sub" or _SONY_CLIP.fullmatch(stem)))


def _is_camera_proxy(file: Path) -> bool:
    insta360 = _INSTA360.match(file.stem.lower())
    is_insta360 = insta360 is not None and insta360[2] == "lrv"
    return file.suffix.lower() in _CAMERA_PROXY_SUFFIXES or is_insta360 or _is_sony_proxy(file)


def _signs_of_a_proxy(file: Path, root: Path) -> int:
    """Count the parts of a path that suggest a proxy. An original has fewer than its proxy, and need not have none."""
    folders = sum(bool(_PROXY_FOLDER.search(part.lower())) for part in file.parts[len(root.parts) : -1])
    return folders + bool(_PROXY_STEM.search(file.stem.lower())) + _is_camera_proxy(file)


def _is_beside(proxy: Path, original: Path) -> bool:
    """Return whether two files lie as a camera leaves them: in one folder, or in Sony's Sub and Clip."""
    is_sony = (proxy.parent.name.lower(), original.parent.name.lower()) == ("sub", "clip")
    return proxy.parent == original.parent or (is_sony and proxy.parent.parent == original.parent.parent)


def _nearest(proxy: Path, originals: list[Path]) -> tuple[Path, ...]:
    def distance(file: Path) -> tuple[int, int, Path]:
        # An editor's folder of proxies may repeat the folders of the originals.
        own, other = file.parent.parts, proxy.parent.parts
        return -_shared_parts(own, other), -_shared_parts(own[::-1], other[::-1]), file

    beside = [file for file in originals if _is_beside(proxy, file) or file.parent == proxy.parent.parent]
    return tuple(heapq.nsmallest(_MOST_CANDIDATES, beside or originals, distance))


def _shared_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _stands_for(original: Clip, proxy: Clip) -> bool:
    if proxy.duration > original.duration + _SLACK or (proxy.has_sound and not original.has_sound):
        return False
    # Pictures are not compared here, since a 360-degree camera lays out those of its proxy differently.
    if _is_camera_proxy(proxy.source.path) and _is_beside(proxy.source.path, original.source.path):
        return True
    times = (place * proxy.duration for place in _PLACES_COMPARED)
    is_as_long = original.duration <= proxy.duration + _SLACK
    return is_as_long and all(_is_copy(proxy.frame_at(time), original.frame_at(time)) for time in times)


def _is_copy(copy: Pixels, original: Pixels) -> bool:
    """Return whether `copy` shows what `original` does, and is no larger."""
    first, second = thumbnail(copy[None]), thumbnail(original[None])
    one, other = (grey - grey.mean() for grey in (first.mean(-1).ravel(), second.mean(-1).ravel()))
    is_alike = bool(one @ other > _LEAST_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))
    return copy.size <= original.size and (is_alike or is_unchanged(first, second))
