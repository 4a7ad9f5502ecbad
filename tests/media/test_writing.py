import av
import numpy as np
import pytest
from media_files import RATE, beep, onset, scene, write_media
from PIL import Image

from soundsight.errors import SoundsightError
from soundsight.media import (
    Decoder,
    Frame,
    Source,
    VideoWriter,
    decode_jpeg,
    encode_jpeg,
    encode_mp3,
    load_image,
    read,
    write_png,
    write_wav,
)
from soundsight.media.writing import write_arrays


def write_video(path, size=(96, 64), times=(0,), sample_rate=RATE, with_sound=True):
    with VideoWriter(path, size, 25, sample_rate, with_sound) as writer:
        for time in times:
            writer.add_frame(time, scene(time, size))
        for block in np.array_split(beep(rate=sample_rate), 7):
            writer.add_sound(block)
    return path


@pytest.mark.parametrize("sample_rate", [48_000, 10_000])
def test_video_keeps_times_colours_and_sync(tmp_path, sample_rate):
    path = write_video(tmp_path / "a.mp4", (97, 65), [0.25, 0.31, 1.0, 1.2, 2.777], sample_rate)
    with Decoder(Source(path), None, None) as decoder:
        frames = [item for item in decoder if isinstance(item, Frame)]
    assert [frame.time for frame in frames] == pytest.approx([0, 0.25, 0.31, 1.0, 1.2, 2.777], abs=1e-4)
    assert frames[0].pixels.shape == (66, 98, 3)
    assert np.abs(frames[0].pixels[[4, 50], 4].astype(int) - [(255, 0, 0), (128, 128, 128)]).max() < 6
    assert onset(read(path).sound(0, 3)) == pytest.approx(1, abs=0.002)


def test_video_suits_browsers(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    with av.open(path) as file:
        video, audio = (stream.codec_context for stream in file.streams)
        assert (video.name, video.pix_fmt, video.colorspace, video.color_range) == ("h264", "yuv420p", 1, 1)
        assert audio.name == "aac"


def test_video_without_sound(tmp_path):
    clip = read(write_video(tmp_path / "a.mp4", times=np.arange(25) / 25, with_sound=False))
    assert (clip.has_sound, clip.duration, clip.frame_rate) == (False, pytest.approx(1), 25)


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), VideoWriter(path, (96, 64), 25) as writer:
        writer.add_frame(0, scene(1))
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


WRITERS = {
    "a.mp4": (write_video, write_media),
    "a.png": (lambda path: write_png(path, scene(0)), lambda path: Image.fromarray(scene(0)).save(path)),
    "a.wav": (lambda path: write_wav(path, beep(), RATE), lambda path: write_media(path, video=None, audio="pcm_u8")),
    "a.npz": (lambda path: write_arrays(path, times=[1]), lambda path: np.savez(path, times=[1])),
    "b.npz": (lambda path: write_arrays(path, times=[1]), lambda path: path.write_bytes(b"PK, but no archive")),
    "a.txt": (write_video, lambda path: path.write_text("notes")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_writes_over_its_own_files_only(tmp_path, name):
    ours, theirs = WRITERS[name]
    path = tmp_path / name
    ours(path)
    ours(path)
    theirs(path)
    before = path.read_bytes()
    with pytest.raises(SoundsightError, match="did not make it"):
        ours(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", WRITERS)
def test_unwritable_place(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(SoundsightError, match="Cannot write"):
        WRITERS[name][0](tmp_path / "file" / name)


def test_round_trips(tmp_path):
    write_png(tmp_path / "a.png", scene(0))
    assert np.array_equal(load_image(tmp_path / "a.png"), scene(0))
    write_wav(tmp_path / "a.wav", beep(), RATE)
    np.testing.assert_allclose(read(tmp_path / "a.wav").sound(0, 3), beep(), atol=1e-4)
    (tmp_path / "a.mp3").write_bytes(encode_mp3(beep(rate=10_000), 10_000))
    assert onset(read(tmp_path / "a.mp3").sound(0, 3)) == pytest.approx(1, abs=0.002)
    assert np.abs(decode_jpeg(encode_jpeg(scene(0))).astype(int) - scene(0)).mean() < 3
