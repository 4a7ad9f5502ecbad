"""Streams that change their id, clock, size or shape, and pictures that their container crops."""

import av
import numpy as np
import pytest
from media.archive_files import HEVC, MPEG2, cropped, joined, sized, with_aspect, with_ids
from media.test_awkward_files import assert_right, assert_scene, decode
from media_files import RATE, beep, onset, scene, write_media

from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, Sampling, write_recording
from soundsight.media import Decoder, Source, read
from soundsight.media.display import to_pixels


def red_block(pixels):
    rows, columns = np.nonzero((pixels[..., 0] > 180) & (pixels[..., 1] < 90))
    return np.ptp(columns) + 1, np.ptp(rows) + 1


def service(number, **part):
    return with_ids(256 * number, options={"mpegts_service_id": str(number)}, **part)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "parts",
    [
        [with_ids(256), with_ids(512)],
        [with_ids(512, **MPEG2), with_ids(256, **MPEG2), with_ids(512, **MPEG2)],
        [with_ids(256, **HEVC), with_ids(300, options={"mpegts_pmt_start_pid": "4000"}, **HEVC), with_ids(400, **HEVC)],
        [with_ids(256), with_ids(257)],
        [service(1), service(2), service(1)],
        [with_ids(256), with_ids(512, **MPEG2)],
        [MPEG2, {}, HEVC],
    ],
)
def test_streams_are_followed_through_new_ids(tmp_path, parts, restarts):
    path = joined(tmp_path / "a.ts", *parts, restarts=restarts)
    (frames, sound, decoder), clip = decode(path), read(path)
    assert (len(frames), decoder.problem) == (50 * len(parts), None)
    assert [decoder.duration, clip.duration] == pytest.approx([2 * len(parts)] * 2, abs=0.15)
    for start in range(0, 2 * len(parts), 2):
        flash = next(frame.time for frame in frames if frame.time > start and frame.pixels[50, 50].min() > 200)
        assert flash == pytest.approx(start + 1, abs=0.1)
        assert start + onset(sound[start * RATE :]) == pytest.approx(flash, abs=0.03)
        assert start + onset(clip.sound(start, start + 2)) == pytest.approx(flash, abs=0.03)
        assert_scene(clip.frame_at(flash + 0.1), 255)


@pytest.mark.parametrize("skew", [20, 600, 20_000, -20, -20_000])
@pytest.mark.parametrize(
    ("name", "audio"), [("a.mkv", "pcm_s16le"), ("a.mov", "pcm_alaw"), ("a.ts", "mp2"), ("a.flv", "aac")]
)
def test_sound_on_another_clock_begins_with_the_picture(tmp_path, name, audio, skew):
    clocks = {"clock": lambda time: time + max(-skew, 0), "sound_clock": lambda time: time + max(skew, 0)}
    assert_right(write_media(tmp_path / name, audio=audio, **clocks))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_a_long_sound_on_another_clock_differs_from_one_that_begins_late(tmp_path, name):
    options = {
        "times": np.arange(0, 80, 0.4),
        "audio": "mp2",
        "rate": 16_000,
        "sound": np.roll(beep(80, 16_000), 960_000),
    }
    shifted = write_media(tmp_path / name, sound_clock=lambda time: time + 40, **options)
    assert onset(read(shifted).sound(60, 62)) == pytest.approx(1, abs=0.04)
    late = write_media(tmp_path / f"late{name}", sound_clock=lambda time: time if time > 40 else None, **options)
    assert onset(read(late).sound(60, 62)) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("a.ts", [sized(96, 64), sized(64, 96)]),
        ("a.mkv", [sized(64, 96), sized(96, 64)]),
        ("a.ts", [sized(96, 64, **MPEG2), sized(64, 96, **MPEG2)]),
        ("a.ts", [sized(128, 72, **HEVC), sized(96, 72, **HEVC)]),
    ],
)
def test_a_picture_that_turns_keeps_its_shape(tmp_path, name, parts):
    path = joined(tmp_path / name, *parts)
    write_recording(Entry(name, Source(path)), Sampling(), tmp_path / "a.arrow")
    recording = Recording(tmp_path / "a.arrow")
    with Decoder(Source(path), 1, None, as_planes=True) as decoder:
        planes = [to_pixels(item.pixels) for item in decoder if hasattr(item, "pixels")]
    stored = [recording.frame(index) for index in range(4)]
    assert len({pixels.shape for pixels in stored + planes}) == 1
    for pixels in [*stored, *planes, read(path).frame_at(3.5)]:
        width, height = red_block(pixels)
        assert width / height == pytest.approx(1.5, abs=0.16)


def test_pixel_aspect_that_changes(tmp_path):
    squeezed = {"picture": lambda time: scene(time, (48, 64)), "prepare_video": with_aspect(2)}
    for parts in ([{}, squeezed], [squeezed, {}]):
        path = joined(tmp_path / "a.ts", *parts)
        for pixels in (read(path).frame_at(0.5), read(path).frame_at(3.5), decode(path)[0][-1].pixels):
            assert_scene(pixels, 128)


def test_rotation_that_the_stream_announces(tmp_path):
    upright = joined(tmp_path / "a.ts", {}).read_bytes()
    turned = joined(
        tmp_path / "a.ts", {"picture": lambda time: np.rot90(scene(time), -1), "video_options": {"sc_threshold": "0"}}
    )
    with av.open(turned) as source, av.open(tmp_path / "b.ts", "w") as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        tagger = av.BitStreamFilterContext(
            "h264_metadata=display_orientation=insert:rotate=90", source.streams.video[0]
        )
        for packet in source.demux(video=0):
            for tagged in tagger.filter(packet) if packet.size else ():
                tagged.stream = stream
                file.mux(tagged)
    turned.write_bytes(upright + (tmp_path / "b.ts").read_bytes())
    assert_scene(decode(turned)[0][-1].pixels, 128)
    assert_scene(read(turned).frame_at(3.6), 128)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mov", {}),
        ("a.mp4", {"left": 0, "top": 6, "right": 32, "bottom": 2}),
        ("a.mkv", {"left": 10, "top": 0, "right": 0, "bottom": 8}),
        ("a.mov", {"video": "prores", "pixel_format": "yuv422p10le"}),
    ],
)
def test_container_crop(tmp_path, name, options):
    path = cropped(tmp_path / name, **options)
    assert_right(path)
    pixels = read(path).frame_at(0).astype(int)
    assert (pixels[..., 1] - pixels[..., 0]).max() < 60
