"""Hits as files of their own."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from soundsight import progress
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip, Decoder, Frame, Source, VideoWriter, refuse_foreign_file, write_wav
from soundsight.media.display import fit
from soundsight.media.errors import MediaError
from soundsight.media.frame_choice import ROUNDING
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index

LONGEST = 30.0  # seconds; a steady scene is one hit, however long it lasts
_FRAME_RATE_IF_UNKNOWN = 25.0
_LONGEST_STEM = 40  # letters, of up to four bytes each


def cut_clips(hits: Iterable[Hit], out: PathLike, *, index: Index | PathLike, longest: float = LONGEST) -> list[Path]:
    """Write each of an index's hits into the folder `out`, as MP4, or as WAV if it has no picture. Gives the files.

    A hit of over `longest` seconds gives that many around its best moment. One that cannot be read gives a note.
    """
    if not longest > 0:
        raise SoundsightError(f"--longest is {longest:g}. Give a number of seconds above 0.")
    index, folder, hits = index if isinstance(index, Index) else open_index(index), Path(out), list(hits)
    index.refuse_output(folder)
    videos, spans = [index.video(hit.name) for hit in hits], [span_of(hit, longest) for hit in hits]
    paths = [
        folder / _file_name(rank, len(hits), video.path, start, "mp4" if video.has_picture else "wav")
        for rank, (video, (start, _)) in enumerate(zip(videos, spans, strict=True), 1)
    ]
    for path in paths:
        refuse_foreign_file(path)
    written: dict[Path, Hit] = {}
    with progress.track("Cutting", len(hits)) as advance:
        for hit, video, span, path in zip(hits, videos, spans, paths, strict=True):
            try:
                cut_clip(video.source, *span, path)
                written[path] = hit
            except MediaError as error:
                progress.note(f"Left out {path.name}: {error}")
            advance(1)
    if shortened := sum(hit.end - hit.start > longest for hit in written.values()):
        progress.note(f"Cut {progress.count(shortened, 'long hit')} to the best {longest:g} s. --longest sets that.")
    return list(written)


def span_of(hit: Hit, longest: float = LONGEST) -> tuple[float, float]:
    """The whole hit, or the `longest` seconds of it that lie around its best moment."""
    start = max(hit.start, min(hit.time - longest / 2, hit.end - longest))
    return start, min(hit.end, start + longest)


def cut_clip(
    source: Source, start: float, end: float, path: Path, short_side: int | None = None, fastest: float = math.inf
) -> None:
    """Write what `source` shows and sounds from `start` to `end`: its sound alone if `path` ends in .wav.

    The picture is scaled down to `short_side`, and thinned to `fastest` frames a second.
    """
    with Clip(source) as clip:
        if path.suffix == ".wav":
            write_wav(path, clip.sound(start, end), SAMPLE_RATE)
        else:
            _write_video(clip, start, end, path, short_side, fastest)


def _write_video(clip: Clip, start: float, end: float, path: Path, short_side: int | None, fastest: float) -> None:
    size, frame_rate = fit(clip.size, short_side), min(clip.frame_rate or _FRAME_RATE_IF_UNKNOWN, fastest)
    thinned = fastest if fastest < (clip.frame_rate or math.inf) else None
    # The picture on show at the start may date from long before it, and the last may be held long after its time.
    shown = Frame(start, np.asarray(Image.fromarray(clip.frame_at(start)).resize(size, reducing_gap=2)))
    with (
        Decoder(clip.source, thinned, short_side, SAMPLE_RATE, start, end) as decoder,
        VideoWriter(path, size, frame_rate, SAMPLE_RATE, clip.has_sound) as video,
    ):
        video.add_frame(0, shown.pixels)
        for piece in decoder:
            if not isinstance(piece, Frame):
                video.add_sound(piece.samples)
            elif piece.time > start + ROUNDING:
                shown = piece
                video.add_frame(shown.time - start, shown.pixels)
        if (last := end - 1 / frame_rate) > shown.time + 1 / frame_rate:
            video.add_frame(last - start, shown.pixels)


def _file_name(rank: int, total: int, video: Path, start: float, suffix: str) -> str:
    """The rank keeps names apart, in order, and clear of those that Windows reserves."""
    stem = re.sub(r"[^\w-]+", "_", video.stem)[:_LONGEST_STEM]
    return f"{rank:0{max(len(str(total)), 2)}}-{stem}-{start:.1f}s.{suffix}"
