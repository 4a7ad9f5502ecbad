import pickle
import struct
import subprocess
import sys
import wave
import zipfile

import pytest
from media_files import scene, write_media
from PIL import Image

from soundsight.media import MediaError, encode_jpeg, probe, read


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp3", "mp3"), (".ogg", "libopus"), (".aac", "aac"), (".au", "pcm_mulaw")]
)
def test_sound_by_content(tmp_path, suffix, codec):
    path = write_media(tmp_path / f"a{suffix}", 1, video=None, audio=codec).rename(tmp_path / "a.dat")
    assert probe(path) == "sound"
    assert read(path).duration == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "HEIF", "AVIF"])
def test_image_by_content(tmp_path, kind):
    Image.fromarray(scene(0)).save(tmp_path / "a.mp4", kind)
    assert probe(tmp_path / "a.mp4") == "image"


OTHERS = {
    "notes.txt": b"a line of notes\n" * 500,
    "cars.txt": b"BMW and others\n" * 20,
    "empty.txt": b"",
    "a.srt": b"1\n00:00:01,000 --> 00:00:02,000\nhello\n",
    "a.json": b'{"a": 1}',
    "a.pdf": b"%PDF-1.4\n" + encode_jpeg(scene(0)) * 5,
    "main.ts": b"export const answer = 42;\n",
    "._clip.mp4": b"\0\5\x16\7" + bytes(4092),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other(tmp_path, name):
    (tmp_path / name).write_bytes(OTHERS[name])
    assert probe(tmp_path / name) == "other"


def test_an_archive_of_media_is_other(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(write_media(tmp_path / "a.ts"))
    assert probe(tmp_path / "a.zip") == "other"


@pytest.mark.parametrize(
    "text",
    ["ffconcat version 1.0\nfile real.ts\n", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nreal.ts\n#EXT-X-ENDLIST\n"],
)
@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
def test_playlists_are_not_followed(tmp_path, name, text):
    write_media(tmp_path / "real.ts", 0.2)
    (tmp_path / name).write_text(text)
    with pytest.raises(MediaError):
        read(tmp_path / name)


def test_unreadable_files_say_why(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "no_index").write_bytes(write_media(tmp_path / "a.mp4").read_bytes()[:2000])
    (tmp_path / "loop.mp4").symlink_to("loop.mp4")
    reasons = {
        "empty.mp4": "empty",
        "no_index": "index",
        "gone.mp4": "no such",
        "loop.mp4": "links",
        "": "no numbered images",
    }
    for name, reason in reasons.items():
        with pytest.raises(MediaError) as caught:
            probe(tmp_path / name)
        error = pickle.loads(pickle.dumps(caught.value))
        assert error.path == tmp_path / name
        assert reason in error.reason
        assert str(error).startswith(f"{tmp_path / name}: {error.reason}. ")


def test_too_many_channels(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((100, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(20_000))
    with pytest.raises(MediaError, match="100 sound channels"):
        probe(tmp_path / "a.wav")


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_in_an_image(tmp_path, side):
    (tmp_path / "a.ppm").write_bytes(b"P6 %d %d 255\n" % (side, side))
    with pytest.raises(MediaError, match="million pixels"):
        probe(tmp_path / "a.ppm")


def test_too_many_pixels_in_a_video(tmp_path):
    path = write_media(tmp_path / "a.avi", 0.2, video="rawvideo")
    path.write_bytes(path.read_bytes().replace(struct.pack("<2i", 96, 64), struct.pack("<2i", 12_000, 12_000)))
    with pytest.raises(MediaError, match="million pixels"):
        probe(path)


def test_import_is_light():
    code = "import sys, soundsight.media; assert not {'torch', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
