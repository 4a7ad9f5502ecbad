"""Finds where an MPEG-TS file was spliced from parts whose streams have other ids or codecs.

FFmpeg sets up its decoders once, and would pass over such parts. So each is opened as a file of its own.
"""

import itertools
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

_PACKET = 188  # bytes
_CHUNK, _OVERLAP = 1 << 18, 1 << 14  # bytes
_SAMPLES = 24  # chunks that must agree, for the rest of a file to be taken on trust
_ASSOCIATION, _MAP = 0, 2  # the ids of the two tables, as in ISO/IEC 13818-1
_VIDEO_TYPES = {0x01, 0x02, 0x10, 0x1B, 0x24, 0x33, 0xEA}
_SOUND_TYPES = {0x03, 0x04, 0x0F, 0x11, *range(0x80, 0x86), 0x87}
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Program(NamedTuple):
    """The id and type of each of a program's streams."""

    videos: frozenset[tuple[int, int]]
    sounds: frozenset[tuple[int, int]]

    def replaces(self, earlier: "_Program") -> bool:
        """Return whether the picture or the sound is all new. A further language may come and go without that."""
        return any(old and new and not old & new for old, new in zip(earlier, self, strict=True))


@lru_cache(maxsize=256)
def find_parts(path: Path, version: tuple[int, ...]) -> list[range]:
    """Return the bytes of each part, or nothing if there is only one. It is cached for each version of the file."""
    size = path.stat().st_size
    chunks = range(0, size, _CHUNK)
    with path.open("rb") as file:
        if not any(_splices(file, [*chunks[: -2 : len(chunks) // _SAMPLES + 1], *chunks[-2:]])):
            return []
        return list(itertools.starmap(range, itertools.pairwise([0, *_splices(file, chunks), size])))


def _splices(file: BinaryIO, chunks: Iterable[int]) -> Iterator[int]:
    current = _Program(frozenset(), frozenset())
    for start in chunks:
        file.seek(start)
        for place, program in _programs(file.read(_CHUNK + _OVERLAP)):
            if program.replaces(current):
                yield start + place
                current = program
            else:
                current = _Program(program.videos or current.videos, program.sounds or current.sounds)


def _programs(data: bytes) -> Iterator[tuple[int, _Program]]:
    """Yield the place of each association table that lists one program, with that program's map."""
    place = -1
    while 0 <= (place := data.find(b"\x47\x40\x00", place + 1)) < _CHUNK:
        table = _table(data[place : place + _PACKET], _ASSOCIATION)
        entries = [table[at : at + 4] for at in range(0, len(table) - 3, 4) if any(table[at : at + 2])]
        if len(entries) == 1:
            at = data.find(bytes([0x47, 0x40 | entries[0][2] & 31, entries[0][3]]), place, place + _OVERLAP)
            if at > 0 and (program := _program(_table(data[at : at + _PACKET], _MAP))):
                yield place, program


@lru_cache(maxsize=64)
def _program(table: bytes) -> _Program | None:
    streams, at = [], 4 + _number(table[2:4], 12)
    while at + 5 <= len(table):
        streams.append((_number(table[at + 1 : at + 3], 13), table[at]))
        at += 5 + _number(table[at + 3 : at + 5], 12)
    videos, sounds = (frozenset(one for one in streams if one[1] in types) for types in (_VIDEO_TYPES, _SOUND_TYPES))
    return _Program(videos, sounds) if streams else None


def _table(packet: bytes, kind: int) -> bytes:
    """Return the body of the table in a packet, or nothing unless it is of that `kind`, whole and undamaged."""
    if len(packet) < _PACKET:
        return b""
    payload = packet[5 + packet[4] :] if packet[3] & 0x20 else packet[4:]
    section = payload[1 + _number(payload[:1], 8) :]
    section = section[: 3 + _number(section[1:3], 12)]
    # MPEG's checksum is zlib's with the bits of each byte reversed.
    is_whole = zlib.crc32(section.translate(_REVERSED_BITS)) == 0xFFFFFFFF
    return section[8:-4] if is_whole and section[0] == kind else b""


def _number(data: bytes, bits: int) -> int:
    return int.from_bytes(data) & (1 << bits) - 1
