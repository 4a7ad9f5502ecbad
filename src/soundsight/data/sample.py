"""Draws a sample of a large archive: short pieces that are spread over its videos and over their length.

Every piece has a rank that depends only on its file's name and size, and a sample is the pieces of lowest rank. A
larger sample therefore contains a smaller one, and only the files that may contribute are opened.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar

from soundsight.data.entry import Entry, digest, measure_duration
from soundsight.data.pool import Lost, Report, WorkerPool
from soundsight.data.video import Video

Thing = TypeVar("Thing", Entry, Video)

PIECE_SECONDS = 30
_MARK = "#sample="
_FIRST_PIECE_BOOST = 16  # divides the rank of a first piece, so that a sample covers many videos first
_GOLDEN = (math.sqrt(5) - 1) / 2


def draw(pool: WorkerPool, entries: Iterable[Entry], seconds: float) -> list[Entry]:
    """Return pieces that total about `seconds`, from entries with picture and sound. Short videos are kept whole."""
    queue = sorted((entry for entry in entries if entry.needs_opening), key=lambda entry: _rank(entry, 0))
    lengths: dict[Entry, float] = {}
    opened = 0
    while True:
        more = queue[opened : opened + max(opened, math.ceil(seconds / PIECE_SECONDS))]
        opened += len(more)
        found = pool.map(_trainable_length, more)
        lengths |= {entry: length for entry, length in found if not isinstance(length, Lost) and length > 0}
        # No file that is still closed has a piece below this rank.
        horizon = _rank(queue[opened], 0) if opened < len(queue) else math.inf
        pieces, total = [], 0.0
        for rank, _, piece, length in heapq.merge(*(_pieces(entry, length) for entry, length in lengths.items())):
            if total >= seconds or rank > horizon:
                break
            pieces.append(piece)
            total += length
        if total >= seconds or opened == len(queue):
            # A store cannot be empty, so footage with nothing to train on gives one piece all the same.
            return pieces or [_piece(entry, math.floor(entry.start)) for entry in queue[:1]]


def earlier_pieces(rows: Sequence[Video], entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries of an earlier sample's `rows` whose files are still in `entries`, even if renamed."""
    by_name, pieces = {entry.name: entry for entry in entries}, []
    renamed = by_fingerprint([row for row in rows if row.readable and whole_name(row.name) not in by_name], entries)
    for row in rows:
        start = None if row.name in by_name else _start_of(row.name)
        entry = by_name.get(row.name if start is None else whole_name(row.name)) or renamed.get(row.name)
        if entry and (start is None or start < (entry.end or math.inf)):
            pieces.append(entry if start is None else _piece(entry, start))
    return pieces


def by_fingerprint(rows: Iterable[Video], things: Sequence[Thing]) -> dict[str, Thing]:
    """Map each row's name to the item of `things` that it is, or is a piece of. This finds files that have moved."""
    wholes, by_size = {thing.fingerprint: thing for thing in things}, defaultdict(list)
    for thing in things:
        by_size[thing.size].append(thing)
    found: dict[str, Thing] = {}
    pieces: dict[tuple[int, int], dict[str, Thing]] = {}  # only files of a piece's size are tried at its start
    for row in rows:
        candidates = wholes
        if row.fingerprint not in wholes and (start := _start_of(row.name)) is not None:
            if (row.size, start) not in pieces:
                pieces[row.size, start] = {digest(thing.fingerprint, start): thing for thing in by_size[row.size]}
            candidates = pieces[row.size, start]
        if row.fingerprint in candidates:
            found[row.name] = candidates[row.fingerprint]
    return found


def whole_name(name: str) -> str:
    """Return the name of the file that a piece was cut from. Any other name is returned unchanged."""
    return name.rpartition(_MARK)[0] or name


def spreading_stride(slots: int) -> int:
    """Return a step that visits each of `slots` positions once, modulo `slots`, and spreads out from the start."""
    return next(step for step in count(max(round(slots * _GOLDEN), 1)) if math.gcd(step, slots) == 1)


def _start_of(name: str) -> int | None:
    whole, _, start = name.rpartition(_MARK)
    return int(start) if whole and start.isdecimal() else None


def _pieces(entry: Entry, length: float) -> Iterator[tuple[float, str, Entry, float]]:
    """Yield the rank, name, entry and length of each piece of a video, in an order that is spread over it."""
    first = math.ceil(entry.start)
    slots = int((entry.start + length - first) / PIECE_SECONDS)
    if slots < 2:
        yield _rank(entry, 0), entry.name, entry, length
        return
    stride = spreading_stride(slots)
    offset = int(_uniform_hash("place", entry) * slots)
    for number in range(slots):
        piece = _piece(entry, first + (offset + number * stride) % slots * PIECE_SECONDS)
        yield _rank(entry, number), piece.name, piece, PIECE_SECONDS


def _piece(entry: Entry, start: int) -> Entry:
    end = min(start + PIECE_SECONDS, entry.end or math.inf)
    name, fingerprint = f"{entry.name}{_MARK}{start}", digest(entry.fingerprint, start)
    return replace(entry, name=name, fingerprint=fingerprint, start=float(start), end=float(end))


def _rank(entry: Entry, number: int) -> float:
    """Return the rank of a video's piece `number`. A video's share grows with the square root of its size."""
    chance = _uniform_hash("rank", entry)
    return (number + chance if number else chance / _FIRST_PIECE_BOOST) / math.sqrt(max(entry.size, 1))


def _uniform_hash(purpose: str, entry: Entry) -> float:
    """Return a pseudo-random number from 0 to 1 that depends only on `purpose` and the entry's name."""
    return int(digest(purpose, entry.name)[:8], 16) / 16**8


def _trainable_length(entry: Entry, report: Report) -> float:
    try:
        return measure_duration(entry, needs_both=True)
    except Exception:  # indexing reports the failure later
        return 0.0
