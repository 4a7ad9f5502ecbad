"""Runs a function on each recording of a store or of footage, with a time estimate and a progress bar."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from soundsight import folders
from soundsight.data.decoding import decode_in_pool, decoding_pool
from soundsight.data.entry import Entry
from soundsight.data.estimate import Estimate, announce, estimate
from soundsight.data.footage import Footage, find_footage
from soundsight.data.recording import Recording, Sampling
from soundsight.data.store import Store, store_or_path
from soundsight.data.video import Video
from soundsight.folders import PathLike
from soundsight.progress import track

Advance = Callable[[float], None]


def open_footage_or_store(source: PathLike | Store) -> Footage | Store:
    """Open a store, or list footage. For a store that holds only a sample, its original footage is listed."""
    opened = store_or_path(source)
    if isinstance(opened, Store) and opened.is_sample:
        opened = opened.origin
    return opened if isinstance(opened, Store) else find_footage(opened)


@dataclass(frozen=True)
class Visitor:
    """Work to do on every video, with its expected cost.

    Attributes:
        title: The label of the progress bar, such as "Indexing".
        visit: Takes a video, its recording or None, and a function to call with each fraction of it that is done.
        seconds: The time that the work takes for each second of footage.
        size: The bytes that it writes for each second of footage.
    """

    title: str
    visit: Callable[[Video, Recording | None, Advance], None]
    seconds: float
    size: float = 0.0

    def through_store(self, store: Store, videos: list[Video], out: Path | None = None) -> None:
        """Visit these `videos` of a store. `out` is the folder whose free space is checked first, if any."""
        duration = sum(video.duration for video in videos)
        announce(self.title, len(videos), Estimate(duration, duration * self.seconds, duration * self.size), out)
        with track(self.title, duration) as advance:
            for video in videos:
                self.visit(video, store.open(video) if video.readable else None, _scaled(advance, video.duration))

    def through_footage(
        self, entries: list[Entry], sampling: Sampling, scratch: Path, workers: int | None, resumable: bool = False
    ) -> None:
        """Decode and visit `entries`. Each recording is kept in the folder `scratch` until it has been visited.

        `resumable` is as for `decode_in_pool`.
        """
        size = sum(entry.size for entry in entries)
        with decoding_pool(workers, len(entries)) as pool:
            decoding = estimate(pool, entries, sampling)
            duration, visiting = decoding.duration, decoding.duration * self.seconds
            at_once = peak_disk_share(entries, pool.workers)
            cost = Estimate(duration, decoding.seconds + visiting, duration * self.size + decoding.size * at_once)
            announce(self.title, len(entries), cost, scratch.parent)
            # Progress is in bytes of footage, of which decoding and visiting each earn their share of the time.
            share = visiting / cost.seconds if cost.seconds else 1.0
            byte_rate = size / duration if duration else 0.0
            with track(self.title, size) as advance:
                on_decoding = _scaled(advance, 1 - share)
                decoded = decode_in_pool(pool, entries, sampling, scratch, on_decoding, byte_rate, resumable)
                for video, path in decoded:
                    self.visit(video, Recording(path) if path else None, _scaled(advance, video.size * share))
                    if path:
                        folders.discard(path)


def peak_disk_share(entries: list[Entry], workers: int) -> float:
    """Return the largest fraction of the footage that can be waiting on disk, at two recordings for each worker."""
    sizes = [entry.size for entry in entries]
    return sum(heapq.nlargest(2 * workers, sizes)) / max(sum(sizes), 1)


def _scaled(advance: Advance, factor: float) -> Advance:
    return lambda amount: advance(amount * factor)
