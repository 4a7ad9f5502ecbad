"""Writers of files as cameras, recorders and splicers leave them. Each shows the scene of `media_files`."""

import struct
from fractions import Fraction

import av
import numpy as np
from media_files import RATE, beep, remux, scene, write_media

MPEG2 = {"video": "mpeg2video", "audio": "mp2"}
HEVC = {"video": "libx265", "video_options": {"x265-params": "log-level=none:pools=none:frame-threads=1"}}


def hiss(level, seconds=3.0, seed=0, rate=RATE):
    return np.random.default_rng(seed).normal(0, level, round(seconds * rate))


def joined(path, *parts, restarts=False):
    """Join MPEG-TS files of 2 s each, written with the arguments in `parts`. A suffix other than .ts is a remux."""
    data = b""
    for number, part in enumerate(parts):
        start = 10 if restarts else 10 + 2 * number
        part = {**part, "options": {"mpegts_copyts": "1", **part.get("options", {})}}
        sound = beep(1.95, part.get("rate", RATE))
        data += write_media(
            path.with_suffix(".part.ts"), 2, sound=sound, clock=lambda t, start=start: t + start, **part
        ).read_bytes()
    whole = path.with_suffix(".ts")
    whole.write_bytes(data)
    return whole if whole == path else remux(path, [(whole, "video"), (whole, "audio")], shift=-10)


def with_ids(first, **part):
    return {**part, "options": {"mpegts_start_pid": str(first), **part.get("options", {})}}


def sized(width, height, **part):
    """A part whose red block is 24x16 at any size."""

    def picture(time):
        pixels = np.full((height, width, 3), scene(time)[-1, -1], np.uint8)
        pixels[:16, :24] = (255, 0, 0)
        return pixels

    return {"picture": picture, **part}


def with_aspect(aspect):
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(aspect))


def with_tracks(path, sounds, audio="aac", seconds=3.0, languages=(), **video):
    """Write a video with a sound track for each of `sounds`, which are `(n,)` or `(2, n)`. The first is the default."""
    inputs = [(write_media(path.with_suffix(".video.mov"), seconds, audio=None, **video), "video")]
    for number, sound in enumerate(sounds):
        layout = "stereo" if np.ndim(sound) == 2 else "mono"
        part = write_media(
            path.with_suffix(f".{number}.mp4" if audio == "flac" else f".{number}.mov"),
            video=None,
            audio=audio,
            sound=sound,
            layout=layout,
        )
        inputs.append((part, "audio"))

    def label(streams):
        streams[1].disposition = av.stream.Disposition.default
        for stream, language in zip(streams[1:], languages, strict=False):
            stream.metadata["language"] = language

    with av.open(f"file:{path}", "w") as file:
        sources = [av.open(f"file:{source}") for source, _ in inputs]
        copies = [file.add_stream_from_template(source.streams[0]) for source in sources]
        label(copies)
        packets = [
            (one, copy) for source, copy in zip(sources, copies, strict=True) for one in source.demux() if one.size
        ]
        for packet, copy in sorted(packets, key=lambda pair: float(pair[0].dts * pair[0].time_base)):
            packet.stream = copy
            file.mux(packet)
        for source in sources:
            source.close()
    return path


def cropped(path, left=16, top=16, right=16, bottom=16, draw=scene, **options):
    """Write a video with a green border, which a clean aperture hides. A suffix other than .mov is a remux."""

    def picture(time):
        inner = draw(time)
        pixels = np.full((top + len(inner) + bottom, left + inner.shape[1] + right, 3), (0, 255, 0), np.uint8)
        pixels[top : top + len(inner), left : left + inner.shape[1]] = inner
        return pixels

    whole = write_media(path.with_suffix(".mov"), picture=picture, **options)
    data, (height, width, _) = bytearray(whole.read_bytes()), draw(0).shape
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, left - right, 2, top - bottom, 2)
    places = [data.rindex(b"moov")]
    for name in (b"trak", b"mdia", b"minf", b"stbl", b"stsd"):
        places.append(data.index(name, places[-1]))
    places.append(places[-1] + 16)  # the sample description
    for place in places:
        struct.pack_into(">I", data, place - 4, int.from_bytes(data[place - 4 : place]) + len(box))
    data[places[-1] + 82 : places[-1] + 82] = box  # after its fixed fields
    whole.write_bytes(data)
    return whole if whole == path else remux(path, [(whole, "video"), (whole, "audio")])


def joined_flv(path, *parts):
    """Join FLV files of 2 s each, as a recorder of a live stream does when its sender changes the size."""
    data = b""
    for number, part in enumerate(parts):
        options = {"avoid_negative_ts": "disabled", "flvflags": "no_duration_filesize+no_sequence_end+no_metadata"}
        write_media(path, 2, sound=beep(1.95), clock=lambda t, start=1 + 2 * number: t + start, options=options, **part)
        data += path.read_bytes()[13 if number else 0 :]
    path.write_bytes(data)
    return path
