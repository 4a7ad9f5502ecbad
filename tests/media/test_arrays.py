"""Images and sounds that users hand over."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media_files import RATE, beep, scene, write_media
from PIL import Image

from soundsight.errors import SoundsightError
from soundsight.media import MediaError, load_image, read, to_mono

UPRIGHT = scene(0)


def assert_upright(pixels):
    assert (pixels.shape, pixels.dtype) == (UPRIGHT.shape, np.uint8)
    assert np.abs(pixels.astype(int) - UPRIGHT).mean() < 3


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".heic", ".tiff"])
def test_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(UPRIGHT)).save(tmp_path / f"a{suffix}", exif=exif.tobytes())
    assert_upright(load_image(tmp_path / f"a{suffix}"))


def test_cmyk(tmp_path):
    Image.fromarray(UPRIGHT).convert("CMYK").save(tmp_path / "a.jpg")
    assert_upright(load_image(str(tmp_path / "a.jpg")))


def test_hidden_pixels_stay_hidden():
    pixels = load_image(Image.fromarray(np.array([[[0, 255, 0, 255], [0, 255, 0, 0]]], np.uint8)))
    assert pixels.tolist() == [[[0, 255, 0], [128, 128, 128]]]


def test_16_bit_grey(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8080, np.uint16)).save(tmp_path / "a.png")
    assert np.array_equal(load_image(tmp_path / "a.png"), np.full((4, 4, 3), 128))


@pytest.mark.parametrize("array", [UPRIGHT, UPRIGHT / 255, UPRIGHT.astype(np.uint16) * 257])
def test_image_arrays(array):
    assert np.array_equal(load_image(array), UPRIGHT)
    assert np.array_equal(load_image(array[..., 1]), UPRIGHT[..., [1, 1, 1]])


@pytest.mark.parametrize(
    "image", [UPRIGHT.swapaxes(1, 2), UPRIGHT * 1.0, UPRIGHT * np.nan, UPRIGHT.astype(int), UPRIGHT[:0], None]
)
def test_bad_images(image):
    with pytest.raises(SoundsightError):
        load_image(image)


def test_truncated_image(tmp_path):
    Image.fromarray(UPRIGHT).save(tmp_path / "a.bmp")
    (tmp_path / "a.bmp").write_bytes((tmp_path / "a.bmp").read_bytes()[:999])
    with pytest.raises(MediaError, match="damaged"):
        load_image(tmp_path / "a.bmp")


@pytest.mark.parametrize(
    ("dtype", "scale", "zero"), [("i2", 2**15, 0), ("i4", 2**31, 0), ("u1", 128, 128), ("f8", 1, 0)]
)
def test_sample_types_and_shapes(dtype, scale, zero):
    mono = (beep() * scale + zero).astype(dtype)
    for samples in (mono, np.stack([mono, mono]), np.stack([mono, mono], axis=1)):
        result = to_mono(samples, RATE, RATE)
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, beep(), atol=0.01)


def test_ordinary_stereo_is_averaged():
    stereo = np.random.default_rng(0).normal(0, [0.1, 0.05], (2 * RATE, 2))
    np.testing.assert_allclose(to_mono(stereo, RATE, RATE), stereo.mean(axis=1), atol=1e-6)


def test_the_mix_changes_without_a_click():
    tone = 0.5 * np.cos(2 * np.pi * 100 * np.arange(3 * RATE) / RATE)
    mono = to_mono(np.stack([tone, tone * np.interp(np.arange(3 * RATE) / RATE, [0.5, 1.5], [1, -1])]), RATE, RATE)
    assert np.abs(np.diff(mono)).max() < 0.01
    assert np.abs(mono[2 * RATE :]).max() == pytest.approx(0.5, abs=0.01)


RATES = st.sampled_from([1000, 8000, 22_050, 44_100, 48_000, 96_000])


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(count=st.integers(0, 100_000), rate=RATES, target=RATES)
def test_resampling_keeps_length_and_timing(count, rate, target):
    result = to_mono(np.sin(2 * np.pi * 50 * np.arange(count) / rate), rate, target)
    assert len(result) == round(count * target / rate)
    inner = slice(target // 20, -target // 20)
    np.testing.assert_allclose(
        result[inner], np.sin(2 * np.pi * 50 * np.arange(len(result)) / target)[inner], atol=2e-3
    )


def test_arrays_and_files_sound_the_same(tmp_path):
    stereo = np.outer([1, -0.5], beep(rate=44_100))
    path = write_media(tmp_path / "a.wav", video=None, audio="pcm_f32le", rate=44_100, layout="stereo", sound=stereo)
    np.testing.assert_allclose(read(path).sound(0, 3), to_mono(stereo, 44_100, RATE), atol=1e-6)


@pytest.mark.parametrize(("samples", "rate"), [(np.zeros((99, 99)), RATE), (np.arange(9), RATE), (np.zeros(9), 0)])
def test_bad_sounds(samples, rate):
    with pytest.raises(SoundsightError):
        to_mono(samples, rate, RATE)
