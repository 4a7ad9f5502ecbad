"""Test media, written with PyAV.

By default a file shows 96x64 grey with a red block at the top left for 3 s. A white flash and a 1 kHz beep both
run from 1.0 s to 1.2 s.
"""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

SIZE = (96, 64)
RATE = 48_000


def scene(time, size=SIZE):
    width, height = size
    pixels = np.full((height, width, 3), 255 if 0.99 <= time < 1.19 else 128, np.uint8)
    pixels[: height // 4, : width // 4] = (255, 0, 0)
    return pixels


def numbered(time):
    """A picture that spells in black and white bars which 25th of a second it is."""
    bits = (round(time * 25) >> np.arange(12)) & 1
    return np.broadcast_to((255 * bits).astype(np.uint8).repeat(8)[None, :, None], (64, 96, 3)).copy()


def number_of(pixels):
    return int((pixels[32, 4::8, 1] > 128) @ (1 << np.arange(12)))


def beep(seconds=3.0, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * 1000 * time) * ((time >= 1) & (time < 1.2))).astype(np.float32)


def onset(samples, rate=RATE):
    return np.flatnonzero(np.abs(samples) > 0.2)[0] / rate


def write_media(
    path,
    seconds=3.0,
    *,
    picture=scene,
    times=None,
    video="libx264",
    pixel_format="yuv420p",
    video_options=None,
    prepare_video=None,
    sound=None,
    audio="aac",
    rate=RATE,
    layout="mono",
    clock=lambda time: time,
    sound_clock=None,
    container=None,
    options=None,
    title=None,
):
    """Write a file and return its path. `video=None` or `audio=None` leaves that side out.

    `picture(time)` is drawn at `times`, by default 25 a second. `sound` is `(n,)` or `(channels, n)`, by default the
    beep. `clock` turns a time into its timestamp, and `sound_clock` does for sound alone, with None to drop a frame.
    `prepare_video(stream)` may change the stream before anything is encoded.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", container, options=options) as file:
        if title:
            file.metadata["title"] = title
        frames = []
        if video:
            stream = file.add_stream(video, 25, options={"threads": "1", **(video_options or {})})
            stream.codec_context.height, stream.codec_context.width = picture(0).shape[:2]
            stream.codec_context.pix_fmt = pixel_format
            if prepare_video:
                prepare_video(stream)
            times = np.arange(round(seconds * 25)) / 25 if times is None else times
            frames += [(time, stream, _video_frame(picture(time), clock(time), stream)) for time in times]
        if audio:
            stream = file.add_stream(audio, rate, layout=layout)
            channels = np.atleast_2d(beep(seconds, rate) if sound is None else sound)
            stream.codec_context.open()
            step = stream.codec_context.frame_size or 1024
            for at in range(0, channels.shape[1], step):
                if (stamp := (sound_clock or clock)(at / rate)) is not None:
                    frames.append((at / rate, stream, _audio_frame(channels[:, at : at + step], stamp, rate, layout)))
        for _, stream, frame in sorted(frames, key=lambda entry: entry[0]):
            file.mux(stream.encode(frame))
        for stream in file.streams:
            file.mux(stream.encode(None))
    return Path(path)


def remux(path, inputs, *, shift=0.0, prepare=None):
    """Copy the streams `(file, kind)` into one file, `shift` seconds later. `prepare(streams)` may change them."""
    with av.open(f"file:{path}", "w") as file:
        sources = [av.open(f"file:{source}") for source, _ in inputs]
        originals = [getattr(source.streams, kind)[0] for source, (_, kind) in zip(sources, inputs, strict=True)]
        copies = [file.add_stream_from_template(original) for original in originals]
        if prepare:
            prepare(copies)
        for source, original, copy in zip(sources, originals, copies, strict=True):
            with source:
                ticks = round(shift / float(original.time_base))
                for packet in source.demux(original):
                    if packet.size:
                        packet.stream, packet.pts, packet.dts = copy, packet.pts + ticks, packet.dts + ticks
                        file.mux(packet)
    return Path(path)


def _video_frame(pixels, stamp, stream):
    codec = stream.codec_context
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24").reformat(
        format=codec.pix_fmt,
        dst_colorspace={1: "ITU709", 9: "BT2020"}.get(codec.colorspace, "ITU601"),
        dst_color_range=codec.color_range or None,
        threads=1,
    )
    frame.pts, frame.time_base = round(stamp * 25), Fraction(1, 25)
    return frame


def _audio_frame(channels, stamp, rate, layout):
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(channels, np.float32), "fltp", layout)
    frame.sample_rate, frame.pts, frame.time_base = rate, round(stamp * rate), Fraction(1, rate)
    return frame
