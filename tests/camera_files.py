"""Files as cameras write them: at an exact frame rate, with a start timecode and several channels."""

from fractions import Fraction

import av
import numpy as np
from media_files import numbered

FILM, NTSC = Fraction(24000, 1001), Fraction(30000, 1001)


def pulses(channels, seconds, rate):
    """Channel n has a tone for 0.1 s from 1 + n / 10 s."""
    time = np.arange(round(seconds * rate)) / rate
    sounding = np.floor(time * 10 - 10 + 1e-9) == np.arange(channels)[:, None]
    return (0.5 * np.cos(2 * np.pi * 100 * time) * sounding).astype(np.float32)


def write_take(path, fps, timecode=None, *, layouts=("stereo",), codec="aac", rate=48000, seconds=3, tags=None):
    """Each frame shows its number. There is a sound track for each of `layouts`, and no picture if `fps` is None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options={"write_bext": "1"} if tags else None) as file:
        file.metadata.update(tags or ({"timecode": timecode} if timecode else {}))
        if fps:
            video = file.add_stream("libx264", fps, options={"threads": "1"}, width=96, height=64)
        sounds = [file.add_stream(codec, rate, layout=layout) for layout in layouts]
        for number in range(round(seconds * (fps or 0))):
            frame = av.VideoFrame.from_ndarray(numbered(number / 25), "rgb24")
            frame.pts, frame.time_base = number, 1 / Fraction(fps)
            file.mux(video.encode(frame))
        rows = iter(pulses(sum(stream.codec_context.channels for stream in sounds), seconds, rate))
        for stream in sounds:
            samples = np.stack([next(rows) for _ in range(stream.codec_context.channels)], 1).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(samples, "flt", stream.codec_context.layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            file.mux(stream.encode(frame))
        for stream in file.streams:
            file.mux(stream.encode(None))
    return path
