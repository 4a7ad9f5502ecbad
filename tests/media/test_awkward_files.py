"""Files with a property that trips readers up. Each must come out the same through `read` and `Decoder`."""

import os
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from media_files import RATE, beep, onset, remux, scene, write_media
from PIL import Image

from soundsight.media import Decoder, Frame, MediaError, Sound, Source, probe, read


def decode(path):
    with Decoder(Source(path), None, None) as decoder:
        items = list(decoder)
    sound = np.concatenate([[], *(item.samples for item in items if isinstance(item, Sound))])
    return [item for item in items if isinstance(item, Frame)], sound, decoder


def assert_scene(pixels, grey):
    assert pixels.shape == (64, 96, 3)
    assert np.abs(pixels[6, 10].astype(int) - (255, 0, 0)).max() < 30
    assert np.abs(pixels[[6, 56, 56], [86, 10, 86]].astype(int) - grey).max() < 16


def assert_right(path, at=1.0, duration=3.0):
    frames, sound, decoder = decode(path)
    flash = next(frame for frame in frames if frame.pixels[50, 50].min() > 200)
    assert flash.time == pytest.approx(at, abs=0.02)
    assert_scene(flash.pixels, 255)
    assert onset(sound) == pytest.approx(at, abs=0.03)
    assert decoder.problem is None

    clip = read(path)
    assert probe(path) == "video"
    assert clip.size == (96, 64)
    for time, grey in [(at + 1.5, 128), (at + 0.03, 255), (at - 0.03, 128), (-5, 128), (1e12, 128)]:
        assert_scene(clip.frame_at(time), grey)
    assert onset(clip.sound(at - 0.25, at + 0.5)) == pytest.approx(0.25, abs=0.03)
    assert [clip.duration, decoder.duration] == pytest.approx([duration] * 2, abs=0.11)


def tagged(**tags):
    return lambda stream: [setattr(stream.codec_context, name, value) for name, value in tags.items()]


def hdr_scene(white, grey, red):
    def draw(time):
        pixels = np.full((64, 96, 3), white if scene(time)[-1, -1, 0] == 255 else grey, np.uint8)
        pixels[:16, :24] = red
        return pixels

    return draw


def hdr(transfer, *levels):
    tags = tagged(color_trc=transfer, color_primaries=9, colorspace=9, color_range=1)
    return {"picture": hdr_scene(*levels), "pixel_format": "yuv420p10le", "prepare_video": tags}


CASES = {
    "base.mp4": {},
    "variable_rate.mp4": {"times": [index / 25 for index in range(75) if index >= 25 or index % 5 == 0]},
    "audio_starts_late.mp4": {"sound_clock": lambda time: time if time > 0.5 else None},
    "audio_gap.mkv": {"audio": "pcm_s16le", "sound_clock": lambda time: None if 0.3 < time < 0.7 else time},
    "starts_at_600s.ts": {"clock": lambda time: time + 600},
    "clock_wraps.ts": {"clock": lambda time: time + 95_443},
    "antiphase.mov": {"audio": "alac", "layout": "stereo", "sound": np.outer([1, -1], beep())},
    "only_lfe.mkv": {"audio": "flac", "layout": "5.1", "sound": np.outer([0, 0, 0, 1, 0, 0], beep())},
    "last_of_8.mov": {"audio": "pcm_s24le", "layout": "7.1", "sound": np.outer([0] * 7 + [1], beep())},
    "no_duration.webm": {"video": "libvpx", "audio": "libopus", "options": {"live": "1"}},
    "fragments.mp4": {"options": {"movflags": "frag_keyframe+delay_moov"}},
    "anamorphic.mp4": {
        "picture": lambda time: scene(time, (48, 64)),
        "prepare_video": tagged(sample_aspect_ratio=Fraction(2)),
    },
    "bt709.mp4": {"prepare_video": tagged(colorspace=1, color_range=1)},
    "full_range.mkv": {"video": "ffv1", "prepare_video": tagged(color_range=2)},
    # The signal levels of white, mid grey and BT.709's red at 203 nits.
    "hlg.mov": hdr(18, 191, 116, (172, 76, 42)),
    "pq.mp4": hdr(16, 148, 106, (136, 83, 56)),
    "no_pts.avi": {"audio": "pcm_s16le"},
    "mpeg4.avi": {"video": "mpeg4", "video_options": {"bf": "2"}, "audio": "pcm_u8", "rate": 8000},
    "program.mpg": {"video": "mpeg2video", "video_options": {"bf": "2"}, "audio": "mp2"},
    "flash.flv": {"video": "flv", "audio": "mp3", "rate": 44_100},
    "windows.wmv": {"video": "wmv2", "audio": "mp2"},
    "video.txt": {"container": "mp4"},
    "video.jpg": {"container": "matroska"},
}


@pytest.mark.parametrize("name", CASES)
def test_flash_and_beep_coincide(tmp_path, name):
    assert_right(write_media(tmp_path / name, **CASES[name]))


@pytest.mark.parametrize(
    ("matrix", "store"),
    [
        ((0, 1, -1, 0), np.rot90),  # a phone held upright: shown turned clockwise
        ((0, -1, 1, 0), lambda pixels: np.rot90(pixels, -1)),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1)),
    ],
)
def test_display_matrix(tmp_path, matrix, store):
    path = write_media(tmp_path / "turned.mp4", picture=lambda time: store(scene(time)))
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    assert_right(path)


def test_edit_list(tmp_path):
    base = write_media(tmp_path / "base.mp4")
    assert_right(remux(tmp_path / "cut.mp4", [(base, "video"), (base, "audio")], shift=-0.4), at=0.6, duration=2.6)


def test_undecodable_track_gives_way_to_the_next(tmp_path):
    base = write_media(tmp_path / "base.mp4")
    other = write_media(tmp_path / "other.mov", video=None, audio="pcm_s16le", sound=np.zeros(3 * RATE))
    path = remux(tmp_path / "tracks.mov", [(base, "video"), (other, "audio"), (base, "audio")])
    path.write_bytes(path.read_bytes().replace(b"sowt", b"zzzz"))
    assert_right(path)


def test_tag_that_is_not_utf8(tmp_path):
    path = write_media(tmp_path / "tag.mkv", title="cafX")
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\xe9"))
    assert_right(path)


@pytest.mark.parametrize("name", ["2024-08-20T13:28:35.mp4", "-a [1] 100%d é.MP4", os.fsdecode(b"caf\xe9.mp4")])
def test_awkward_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert_right(write_media("plain.mp4").rename(name))


def test_size_and_sample_rate_change(tmp_path):
    options = {"video_options": {"bf": "0"}, "options": {"mpegts_copyts": "1"}}
    large = {"picture": lambda time: scene(time, (192, 128)), "rate": 44_100, "layout": "stereo"}
    one = write_media(tmp_path / "1.ts", 0.6, sound=np.zeros((2, 26_000)), clock=lambda t: t + 2, **large, **options)
    two = write_media(tmp_path / "2.ts", clock=lambda time: time + 2.6, **options)
    one.write_bytes(one.read_bytes() + two.read_bytes())
    frames, sound, _ = decode(one)
    assert {frame.pixels.shape for frame in frames} == {(128, 192, 3)}
    assert onset(sound) == pytest.approx(1.6, abs=0.03)
    assert_scene(read(one).frame_at(1.62), 255)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts"])
def test_absurd_jump_is_spliced_out(tmp_path, suffix):
    path = write_media(tmp_path / f"jump{suffix}", clock=lambda time: time + 20_000 * (time > 0.5))
    frames, sound, decoder = decode(path)
    flash = next(frame.time for frame in frames if frame.pixels[50, 50].min() > 200)
    assert [decoder.duration, read(path).duration, len(sound) / RATE] == pytest.approx([3] * 3, abs=0.25)
    assert onset(sound) == pytest.approx(flash, abs=0.03)
    assert_scene(read(path).frame_at(flash + 0.1), 255)


def test_clock_resets_keep_everything_in_sync(tmp_path):
    path = write_media(tmp_path / "joined.ts")
    path.write_bytes(path.read_bytes() * 4)
    frames, sound, decoder = decode(path)
    flash = next(frame.time for frame in frames if frame.time > 9 and frame.pixels[50, 50].min() > 200)
    clip = read(path)
    assert len(frames) == 300
    assert [decoder.duration, clip.duration] == pytest.approx([12, 12], abs=0.2)
    assert 9 + onset(sound[9 * RATE :]) == pytest.approx(flash, abs=0.03)
    assert 9 + onset(clip.sound(9, 12)) == pytest.approx(flash, abs=0.03)
    assert_scene(clip.frame_at(flash + 0.1), 255)


def test_jitter_adds_no_clicks(tmp_path):
    tone = 0.5 * np.sin(np.arange(3 * RATE) / 30)
    jitter = np.random.default_rng(0)

    def clock(time):
        return time and time + jitter.uniform(-0.01, 0.01)

    path = write_media(tmp_path / "jitter.mkv", audio="pcm_f32le", sound=tone, sound_clock=clock)
    np.testing.assert_allclose(decode(path)[1][: len(tone)], tone, atol=1e-6)


def test_one_lost_packet_does_not_move_the_rest(tmp_path):
    path = write_media(tmp_path / "a.mkv", audio="pcm_s16le", sound_clock=lambda t: None if 0.93 < t < 0.95 else t)
    assert onset(decode(path)[1]) == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_truncated_file_keeps_its_good_part(tmp_path, name):
    noise = np.random.default_rng(0)
    path = write_media(
        tmp_path / name,
        picture=lambda time: scene(time) // 2 + noise.integers(100, size=(64, 96, 3), dtype=np.uint8),
        options={"movflags": "faststart"} if name == "cut.mp4" else None,
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    frames, sound, decoder = decode(path)
    assert "truncated" in decoder.problem
    assert 1.5 < frames[-1].time < decoder.duration < 2.5
    assert onset(sound) == pytest.approx(1, abs=0.03)
    assert read(path).duration == pytest.approx(decoder.duration, abs=0.2)
    assert np.array_equal(read(path).frame_at(99), frames[-1].pixels)


def test_cover_art_is_not_video(tmp_path):
    def attach(streams):
        streams[1].disposition = av.stream.Disposition.attached_pic

    Image.fromarray(scene(0)).save(tmp_path / "cover.jpg")
    inputs = [(write_media(tmp_path / "base.mp4"), "audio"), (tmp_path / "cover.jpg", "video")]
    path = remux(tmp_path / "song.mp4", inputs, prepare=attach)
    frames, sound, decoder = decode(path)
    assert (probe(path), frames, decoder.has_picture, decoder.problem) == ("sound", [], False, None)
    assert onset(sound) == pytest.approx(1, abs=0.03)
    with pytest.raises(MediaError, match="no picture"):
        read(path).frame_at(0)


def test_video_without_sound(tmp_path):
    path = write_media(tmp_path / "mute.mp4", audio=None)
    frames, sound, decoder = decode(path)
    assert (len(frames), len(sound), decoder.has_sound, read(path).has_sound) == (75, 0, False, False)
    assert np.array_equal(read(path).sound(0, 1), np.zeros(RATE))


def test_non_finite_samples_never_come_out(tmp_path):
    sound = np.stack([beep(), beep()])
    sound[0, 100], sound[1, 200], sound[0, 300] = np.nan, np.inf, 3e38
    path = write_media(tmp_path / "nan.wav", video=None, audio="pcm_f32le", layout="stereo", sound=sound)
    np.testing.assert_allclose(decode(path)[1], beep(), atol=1e-6)


def test_interlaced_video_has_no_combing(tmp_path):
    fields = np.zeros((64, 96, 3), np.uint8)
    fields[::2] = 255
    options = {"video_options": {"flags": "+ildct+ilme", "crf": "10"}}
    path = write_media(tmp_path / "fields.ts", 0.4, picture=lambda time: fields, **options)
    assert np.abs(read(path).frame_at(0.2).astype(int) - 128).max() < 10


def test_animated_gif_is_video(tmp_path):
    first, *rest = (Image.fromarray(scene(index / 10)) for index in range(30))
    first.save(tmp_path / "moving.gif", save_all=True, append_images=rest, duration=100)
    first.save(tmp_path / "still.gif")
    assert (probe(tmp_path / "moving.gif"), probe(tmp_path / "still.gif")) == ("video", "image")
    assert_scene(read(tmp_path / "moving.gif").frame_at(1.1), 255)
