import av
import numpy as np
import pytest
from media_files import number_of, numbered, write_media

from soundsight.media import Decoder, Frame, Source

X264 = {"preset": "veryfast", "sc_threshold": "0", "b_strategy": "0"}
STEADY = np.arange(300) / 25
WITH_A_HOLE = STEADY[(STEADY < 3.7) | (STEADY > 6.1)]


def decode(path, shortcuts, rate=1, **cut):
    """Each frame's time and number, then the duration and the problem."""
    with Decoder(Source(path), rate, 16, shortcuts=shortcuts, **cut) as decoder:
        frames = [item for item in decoder if isinstance(item, Frame)]
    numbers = [number_of(frame.pixels.repeat(4, 0).repeat(4, 1)) for frame in frames]
    return np.array([frame.time for frame in frames]), np.array(numbers), (decoder.duration, decoder.problem)


@pytest.mark.parametrize(
    ("name", "video", "options", "moves"),
    [
        ("a.mp4", "libx264", {**X264, "g": "67"}, True),
        ("a.mkv", "libx264", {**X264, "g": "25"}, True),
        ("a.ts", "libx264", {**X264, "g": "11"}, True),
        (
            "a.mp4",
            "libx265",
            {"preset": "ultrafast", "x265-params": "keyint=67:open-gop=0:log-level=0:pools=none"},
            True,
        ),
        ("a.mp4", "libx264", {**X264, "x264-params": "keyint=67:open-gop=1"}, False),
        ("a.mp4", "libx264", {**X264, "x264-params": "keyint=40:intra-refresh=1"}, False),
    ],
)
@pytest.mark.parametrize("times", [STEADY, WITH_A_HOLE], ids=["steady", "hole"])
def test_moved_samples_keep_their_cells_and_true_times(tmp_path, name, video, options, moves, times):
    path = write_media(tmp_path / name, picture=numbered, times=times, video=video, video_options=options, audio=None)
    for rate, cut in [(1, {}), (2, {}), (0.3, {}), (1, {"start": 2.3, "end": 8.6})]:
        exact_times, exact_numbers, outcome = decode(path, False, rate, **cut)
        quick_times, quick_numbers, quick_outcome = decode(path, True, rate, **cut)
        assert quick_outcome == outcome
        np.testing.assert_array_equal((quick_times + 0.001) * rate // 1, (exact_times + 0.001) * rate // 1)
        np.testing.assert_array_equal(quick_numbers - exact_numbers, np.rint((quick_times - exact_times) * 25))
        if rate == 1 and not cut:
            assert (quick_times != exact_times)[:-1].any() == moves


def test_dense_sampling_takes_no_shortcut(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    path = write_media(tmp_path / "a.mp4", picture=lambda time: np.roll(noise, round(25 * time), 1), audio=None)
    for rate in (4, 25):
        exact, quick = (list(Decoder(Source(path), rate, 16, shortcuts=allowed)) for allowed in (False, True))
        assert [(one.time, one.pixels.tobytes()) for one in quick] == [
            (one.time, one.pixels.tobytes()) for one in exact
        ]


def test_damage_among_skipped_frames_is_reported(tmp_path):
    path = write_media(tmp_path / "a.mp4", 6, picture=numbered, video_options={**X264, "g": "50"}, audio=None)
    with av.open(path) as container:
        places = [
            packet.pos for packet in container.demux() if packet.size and 3.5 < packet.pts * packet.time_base < 3.9
        ]
    with path.open("r+b") as file:
        for place in places:
            file.seek(place)
            file.write(b"\xff" * 8)
    assert "damaged packets" in decode(path, True)[2][1]
