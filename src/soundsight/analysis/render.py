"""A video with its heatmap painted on."""

from pathlib import Path

from soundsight import progress
from soundsight.analysis.paint import paint
from soundsight.analysis.trail import MAPS_PER_SECOND, Trail
from soundsight.media import SAMPLE_RATE, Clip, Decoder, Frame, VideoWriter
from soundsight.media.display import fit

SHORT_SIDE = 1080


def render(clip: Clip, trail: Trail, out: Path, end: float) -> None:
    """Write every frame before `end` at its own time, with the clip's sound."""
    with (
        Decoder(clip.source, None, SHORT_SIDE, SAMPLE_RATE, end=end) as decoder,
        VideoWriter(out, fit(clip.size, SHORT_SIDE), clip.frame_rate or MAPS_PER_SECOND, SAMPLE_RATE) as video,
        progress.track("Painting", end) as advance,
    ):
        done = 0.0
        for piece in decoder:
            if isinstance(piece, Frame):
                video.add_frame(piece.time, paint(piece.pixels, trail.at(piece.time, piece.pixels)))
                advance(piece.time - done)
                done = piece.time
            else:
                video.add_sound(piece.samples)
