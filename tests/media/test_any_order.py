"""However a file is awkward, any order of access gives the frames and samples that one pass from its start gives."""

import numpy as np
import pytest
from media.archive_files import HEVC, MPEG2, cropped, hiss, joined, joined_flv, sized, with_ids, with_tracks
from media.test_awkward_files import CASES
from media_files import RATE, beep, remux, write_media

from soundsight.media import Decoder, Frame, Sound, Source, read

# The flash then becomes a key frame that repeats no headers.
OPEN = {"video_options": {"bf": "0", "keyint_min": "100", "refs": "1"}}
GROWS = [sized(96, 64, **OPEN), sized(128, 96, rate=44_100, **OPEN), sized(64, 96, **OPEN)]
CLOCKS = {"mkv": 180_000, "mp4": 700, "ts": 5000}


def edit_list(path):
    base = write_media(path.with_name("base.mp4"), video_options={"g": "15"})
    return remux(path, [(base, "video"), (base, "audio")], shift=-0.4)


def truncated(path):
    data = write_media(path, 5, video_options={"g": "15"}, sound=hiss(0.1, 5), audio="flac").read_bytes()
    path.write_bytes(data[: len(data) * 7 // 10])
    return path


WRITERS = {
    **{name: lambda path, options=options: write_media(path, **options) for name, options in CASES.items()},
    **{f"sizes.{kind}": lambda path: joined(path, *GROWS) for kind in ("ts", "mkv", "mp4")},
    "sizes.flv": lambda path: joined_flv(path, sized(96, 64), sized(128, 96), sized(64, 96)),
    "sizes_and_restarts.ts": lambda path: joined(path, *GROWS, restarts=True),
    "hevc_sizes.ts": lambda path: joined(path, sized(96, 64, **HEVC), sized(64, 96, **HEVC)),
    "mpeg2_sizes.ts": lambda path: joined(path, sized(96, 64, **MPEG2), sized(64, 96, **MPEG2)),
    "ids.ts": lambda path: joined(path, with_ids(256, **OPEN), with_ids(512, **GROWS[1]), with_ids(256, **MPEG2)),
    **{
        f"sound_clock.{kind}": lambda path, skew=skew: write_media(path, sound_clock=lambda time: time + skew)
        for kind, skew in CLOCKS.items()
    },
    "jump.mkv": lambda path: write_media(path, clock=lambda time: time + 20_000 * (time > 0.5)),
    "two_tracks.mkv": lambda path: with_tracks(path, [np.zeros((2, 3 * RATE)), beep()]),
    "mono_tracks.mxf": lambda path: with_tracks(path, [hiss(0.01), beep()], "pcm_s24le", video="mpeg2video"),
    "cropped.mov": lambda path: cropped(path, video_options={"g": "15"}),
    "edit_list.mp4": edit_list,
    "truncated.mkv": truncated,
}


@pytest.mark.parametrize("name", WRITERS)
def test_any_order_of_access_agrees_with_one_pass(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    with Decoder(Source(path), None, None) as decoder:
        items = list(decoder)
    times = [item.time for item in items if isinstance(item, Frame)]
    sound = np.concatenate([item.samples for item in items if isinstance(item, Sound)])
    with read(path) as clip:  # `Decoder` fits every frame to the first one's size
        frames = [clip.frame_at(time) for time in times]
    for item, pixels in zip((item for item in items if isinstance(item, Frame)), frames, strict=True):
        assert item.pixels.shape != pixels.shape or np.array_equal(item.pixels, pixels)

    random, clip = np.random.default_rng(0), read(path)
    for number in random.permutation(np.linspace(0, len(times) - 1, 14).astype(int)):
        if random.random() < 0.4:
            clip.close()
        assert np.array_equal(clip.frame_at(times[number]), frames[number]), times[number]
        first = random.integers(len(sound) - RATE // 4)
        window = clip.sound(first / RATE, first / RATE + 0.25)
        # AAC fills some bands with random noise. A beep that is one sample off differs by 0.06.
        np.testing.assert_allclose(window, sound[first:][: RATE // 4], atol=0.02, err_msg=f"{first / RATE}")
