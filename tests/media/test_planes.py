import numpy as np
import pytest
from av.video.reformatter import VideoReformatter
from media_files import write_media

from soundsight.media import Decoder, Frame, Source, VideoWriter, read
from soundsight.media.display import blend_overlay, to_pixels, to_planes


def colours(time, size=(96, 64)):
    pixels = np.full((*size[::-1], 3), (30, 200, 60), np.uint8)
    pixels[: size[1] // 2, : size[0] // 2] = (220, 40, 90)
    return pixels


def frames_of(path, short_side=None, **options):
    with Decoder(Source(path), None, short_side, **options) as decoder:
        return [piece.pixels for piece in decoder if isinstance(piece, Frame)]


def tagged(matrix, color_range=1, rotation=0, flip=False):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, color_range
        stream.set_display_rotation(rotation, hflip=flip)

    return {"prepare_video": prepare}


FILES = {
    "bt709": tagged(1),
    "bt601": tagged(6),
    "untagged": {},
    "untagged HD": {"picture": lambda time: colours(time, (1280, 720))},
    "full range": tagged(1, color_range=2),
    "sideways": tagged(1, rotation=90),
    "mirrored": tagged(1, flip=True),
    "4:4:4": tagged(1) | {"pixel_format": "yuv444p"},
}


@pytest.mark.parametrize("short_side", [None, 32, 33])
@pytest.mark.parametrize("name", FILES)
def test_planes_show_what_pixels_show(tmp_path, name, short_side):
    path = write_media(tmp_path / "a.mp4", 0.08, audio=None, **({"picture": colours} | FILES[name]))
    pixels, planes = (frames_of(path, short_side, as_planes=choice)[-1] for choice in (False, True))
    height, width, _ = pixels.shape
    shown = to_pixels(planes)
    assert shown.shape == (height + height % 2, width + width % 2, 3)
    places = np.ix_([height // 4, 3 * height // 4], [width // 4, 3 * width // 4])
    assert np.abs(shown[places].astype(int) - pixels[places]).max() <= 4


def test_changing_planes_leaves_later_frames_alone(tmp_path):
    path = write_media(tmp_path / "a.mp4", 0.4, picture=colours, audio=None, **tagged(1))
    with Decoder(Source(path), None, None, as_planes=True) as decoder:
        for frame, expected in zip(decoder, frames_of(path, as_planes=True), strict=True):
            assert (frame.pixels == expected).all()
            frame.pixels[:] = 0


def test_an_overlay_mixes_as_it_would_in_rgb():
    rng, scaler = np.random.default_rng(0), VideoReformatter()
    for under, over, opacity in rng.integers(256, size=(50, 3, 3), dtype=np.uint8):
        planes = to_planes(np.full((18, 34, 3), under), scaler)
        blend_overlay(planes, np.full((8, 8, 4), [*over, opacity[0]]), scaler)
        share = opacity[0] / 255
        assert np.abs(to_pixels(planes) - (1 - share) * under - share * over).max() < 6


def test_a_quick_video_shows_its_overlay_in_place_from_the_start(tmp_path):
    overlay = np.zeros((8, 8, 4), np.uint8)
    overlay[4:, 4:] = (0, 0, 255, 128)
    with VideoWriter(tmp_path / "a.mp4", (96, 64), 25, with_sound=False, quick=True) as video:
        for time in np.arange(1, 25) / 25:
            video.add_planes(time, to_planes(colours(time), VideoReformatter()), overlay)
    frames = np.array(frames_of(tmp_path / "a.mp4"), int)
    assert len(frames) == 25 and read(tmp_path / "a.mp4").duration == pytest.approx(1)
    assert np.abs(frames[:, [52, 52], [16, 80]] - [(30, 200, 60), (15, 100, 158)]).max() < 8
