import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
from media_files import RATE, beep, number_of, numbered, onset, write_media
from PIL import Image
from scipy.io import wavfile

from soundsight.errors import SoundsightError
from soundsight.media import Decoder, Frame, probe, read
from soundsight.media.numbered import numbered_images

FRAMES = np.stack([numbered(number / 25) for number in range(30)])


def write_images(folder, numbers, name="{}.png"):
    folder.mkdir(exist_ok=True)
    for frame, number in enumerate(numbers):
        Image.fromarray(FRAMES[frame]).save(folder / name.format(number))
    return folder


def decode(clip, rate=None):
    with Decoder(clip.source, rate, None) as decoder:
        frames = [(round(item.time, 4), number_of(item.pixels)) for item in decoder if isinstance(item, Frame)]
    return frames, decoder.problem


@pytest.mark.parametrize(
    ("numbers", "name"),
    [
        (range(1, 13), "{}.png"),
        (range(0, 60, 5), "cam2 [a]_frame_{}_v1.JPG"),
        ([f"{1699999999.5 + n / 10 + n % 3 / 100:.4f}" for n in range(12)], "{}.png"),
        ([f"{n}_{1700 + n * 33}" for n in range(12)], "{}.bmp"),
    ],
)
def test_images_go_by_number(tmp_path, numbers, name):
    folder = write_images(tmp_path / "frames", numbers, name)
    for stray in ("notes_1.txt", "thumbnail_3.png", "._4.png", "cover.png"):
        (folder / stray).write_text("stray")
    wavfile.write(tmp_path / "frames.wav", RATE, beep(1.2))
    clip = read(folder, fps=10)
    assert (probe(folder), clip.size, clip.frame_rate, clip.is_still) == ("video", (96, 64), 10, False)
    assert clip.duration == pytest.approx(1.2)
    assert [number_of(clip.frame_at(t)) for t in (1.05, -1, 0.3, 0.29, 99)] == [10, 0, 3, 2, 11]
    assert decode(clip) == ([(n / 10, n) for n in range(12)], None)
    assert onset(clip.sound(0, 2)) == pytest.approx(1, abs=0.001)


NEW_YEAR = 1_704_067_200


def stamped(form, number, fps, jitter=0.0):
    """The name of a frame of a take that begins 1.3 s before a new year."""
    seconds, nanos = divmod(round((number / fps + jitter + 0.7) * 1e9), 10**9)
    time = datetime.fromtimestamp(seconds := NEW_YEAR - 2 + seconds, UTC)
    return form.format(
        time=time, s=seconds, up=seconds - NEW_YEAR + 11, ns=nanos, us=nanos // 1000, ms=nanos // 10**6, n=number
    )


@pytest.mark.parametrize(("fps", "jitter"), [(25, 0), (30000 / 1001, 0), (10, 0.01)])
@pytest.mark.parametrize(
    "form",
    [
        "{s}_{ns:09}.png",
        "{s}_{ns}.png",
        "cam2-{s}-{us:06}.jpg",
        "frame{n}_{s}_{ms:03}.png",
        "{s}_{n:05}.png",
        "{s}{ns:09}.png",
        "{up}_{ns:09}.png",
        "{time:%Y%m%d_%H%M%S}_{ms:03}.png",
        "{time:%Y%m%d%H%M%S}{ms:03}.png",
        "IMG_{time:%Y%m%d_%H%M%S}_{n}.png",
        "{time:%Y-%m-%dT%H-%M-%S}.{us:06}Z.png",
        "left {time:%Y.%m.%d at %H.%M.%S}.{ms:03} 640x480.png",
    ],
)
def test_images_go_by_the_time_in_their_names(tmp_path, form, fps, jitter):
    random = np.random.default_rng(0)
    names = {number: stamped(form, number, fps, random.uniform(0, jitter)) for number in range(90) if number != 50}
    for name in names.values():
        (tmp_path / name).touch()
    assert {number: path.name for number, path in numbered_images(tmp_path).items()} == names


@pytest.mark.parametrize(
    "names",
    [
        [f"20240101_1200{58 + n // 8 if n < 16 else 0:02}_{n % 8 + 1:02}.png" for n in range(16)],
        [f"{'125959' if n < 10 else '130000'}_{n % 10}00.png" for n in range(20)],
        [f"20240101_{12 + n // 6}{n % 6}000.png" for n in range(12)],
        [f"20240101_120000_{n:04}.png" for n in range(12)],
        [f"20240101_120000_frame{n}.png" for n in range(5)],
        [f"20240101_12000{n // 3}_frame{n}.png" for n in range(12)],
    ],
)
def test_counters_beside_times_and_times_alone(tmp_path, names):
    for name in names:
        (tmp_path / name).touch()
    assert {number: path.name for number, path in numbered_images(tmp_path).items()} == dict(enumerate(names))


def test_takes_that_are_named_by_their_time_are_told_apart(tmp_path):
    for number in range(20):
        (tmp_path / f"20240101_120{number // 10}00_{number % 10:04}.png").touch()
    with pytest.raises(SoundsightError, match="2 image sequences"):
        numbered_images(tmp_path)


def test_cameras_that_stamp_their_images_are_told_apart(tmp_path):
    for camera in (1, 2):
        for number in range(40):
            (tmp_path / stamped(f"cam{camera}_{{s}}_{{ns:09}}.png", number, 25, camera / 300)).touch()
    with pytest.raises(SoundsightError, match=r"2 image sequences.*cam1_\*\.png"):
        numbered_images(tmp_path)
    assert list(numbered_images(tmp_path / "cam2_*.png")) == list(range(40))


def test_missing_and_damaged_images_do_not_move_the_rest(tmp_path):
    folder = write_images(tmp_path / "frames", [1, 2, 3, 6, 7])
    clip = read(folder, fps=1)
    assert decode(clip) == ([(0, 0), (1, 1), (2, 2), (5, 3), (6, 4)], "its numbers leave out 2 images")
    assert number_of(clip.frame_at(4)) == 2
    (folder / "2.png").write_bytes((folder / "2.png").read_bytes()[:60])
    Image.fromarray(FRAMES[4]).resize((48, 32)).save(folder / "7.png")
    frames, problem = decode(read(folder, fps=1))
    assert frames == [(0, 0), (1, 0), (2, 2), (5, 3), (6, 4)]
    assert "2.png" in problem


@pytest.mark.parametrize("other", ["depth_{}.png", "cam2_{}.png", "cam1_{}.jpg"])
def test_one_of_several_sequences_is_chosen_by_pattern(tmp_path, other):
    write_images(tmp_path, range(12), "cam1_{}.png")
    write_images(tmp_path, range(5), other)
    with pytest.raises(SoundsightError, match=r"2 image sequences.*cam1_\*\.png"):
        read(tmp_path, fps=10)
    assert len(decode(read(tmp_path / "cam1_*.png", fps=10))[0]) == 12


@pytest.mark.parametrize(
    ("numbers", "fps", "message"),
    [
        ([1, 2], None, "Give it as fps"),
        ([1, 2], 0, "fps is 0"),
        ([1, 2], "30", "fps is '30'"),
        ([], 30, "no numbered images"),
        ([1, "01", 2], 30, "same number"),
        ([1, 2, 3, 20240101], 30, "leap from 3.png to 20240101.png"),
    ],
)
def test_a_folder_that_is_no_video_says_why(tmp_path, numbers, fps, message):
    with pytest.raises(SoundsightError, match=message):
        read(write_images(tmp_path, numbers), fps=fps)


@pytest.mark.parametrize("fps", [10, 50])
def test_fps_retimes_the_pictures_of_a_video(tmp_path, fps):
    video = write_media(tmp_path / "a.mp4", 8, picture=numbered, audio=None)
    clip = read(video, audio=beep(), sample_rate=RATE, fps=fps)
    assert (clip.duration, clip.frame_rate) == (pytest.approx(200 / fps), fps)
    assert [number_of(clip.frame_at(number / fps)) for number in (150, 7, 199)] == [150, 7, 199]
    assert decode(clip, 1)[0] == [(second + 0.5, (second + 0.5) * fps) for second in range(200 // fps)]
    assert onset(clip.sound(0, 3)) == pytest.approx(1, abs=0.001)


def test_fps_is_refused_where_it_cannot_apply(tmp_path):
    uneven = write_media(tmp_path / "a.mp4", times=[*np.arange(25) / 25, 1.4, 2, 2.6], audio=None)
    for path in (uneven, write_media(tmp_path / "a.flac", video=None, audio="flac")):
        with pytest.raises(SoundsightError, match="Leave fps out"):
            read(path, fps=60)


@pytest.mark.parametrize("offset", [0.25, -1.5])
@pytest.mark.parametrize("frames", [FRAMES, [Image.fromarray(frame) for frame in FRAMES]])
def test_arrays_read_as_the_same_files_do(tmp_path, frames, offset):
    samples = np.random.default_rng(0).integers(-9000, 9000, (4 * 44100, 2), np.int16)
    wavfile.write(tmp_path / "mic.wav", 44100, samples)
    files = read(write_images(tmp_path / "frames", range(30)), tmp_path / "mic.wav", 1, offset, 10)
    arrays = pickle.loads(pickle.dumps(read(frames, samples, np.int64(1), offset, 10, 44100)))
    assert (arrays.duration, arrays.size, arrays.has_sound) == (pytest.approx(files.duration), files.size, True)
    assert decode(arrays, 2) == decode(files, 2)
    for start in (3, -1, 1.7):
        np.testing.assert_allclose(arrays.sound(start, start + 2), files.sound(start, start + 2), atol=1e-6)
    arrays.frame_at(1)[:] = 0
    assert number_of(arrays.frame_at(1)) == 10


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (FRAMES, {"fps": None}, "Give it as fps"),
        (FRAMES, {"audio": beep()}, "sample_rate"),
        (FRAMES, {"audio": beep(), "sample_rate": RATE, "channel": 1}, "no channel 1"),
        (FRAMES[0], {}, r"shape \(64, 96, 3\)"),
        (FRAMES.transpose(0, 1, 3, 2), {}, r"Give a path, a \(T, H, W, 3\)"),
        (FRAMES[:0], {}, "no frames"),
        (iter(FRAMES), {}, "iterator"),
    ],
)
def test_wrong_arrays_say_why(frames, options, message):
    with pytest.raises(SoundsightError, match=message):
        read(frames, **{"fps": 10, **options})
