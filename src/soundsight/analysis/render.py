"""A video with its heatmap painted on."""

from pathlib import Path

from soundsight import progress
from soundsight.analysis.paint import glow
from soundsight.analysis.trail import MAPS_PER_SECOND, Trail
from soundsight.media import SAMPLE_RATE, Clip, Decoder, Frame, VideoWriter
from soundsight.media.display import fit
from soundsight.media.planes import to_pixels

SHORT_SIDE = 1080


def render(clip: Clip, trail: Trail, out: Path, end: float) -> None:
    """Write every frame before `end` at its own time, with the clip's sound."""
    size, frame_rate = fit(clip.size, SHORT_SIDE), clip.frame_rate or MAPS_PER_SECOND
    with (
        Decoder(clip.source, None, SHORT_SIDE, SAMPLE_RATE, end=end, as_planes=True) as decoder,
        VideoWriter(out, size, frame_rate, SAMPLE_RATE, quick=True) as video,
        progress.track("Painting", end) as advance,
    ):
        done = 0.0
        for piece in decoder:
            if isinstance(piece, Frame):
                found = trail.at(piece.time, to_pixels(piece.pixels) if trail.is_near_cut(piece.time) else None)
                video.add_planes(piece.time, piece.pixels, glow(found) if found.present else None)
                advance(piece.time - done)
                done = piece.time
            else:
                video.add_sound(piece.samples)
