"""Files that point at other files or at URLs."""

import shutil
import socket
import struct
import threading
from contextlib import suppress

import av
import pytest
from media_files import scene, write_media
from PIL import Image

import soundsight
from soundsight.media import MediaError

POINTERS = {
    ".m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
    ".ffconcat": "ffconcat version 1.0\nfile {target}\n",
    ".mpd": '<?xml version="1.0"?><MPD xmlns="urn:mpeg:dash:schema:mpd:2011" type="static" '
    'profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" mediaPresentationDuration="PT1S"><Period>'
    '<AdaptationSet mimeType="video/mp4"><Representation id="0" bandwidth="1"><BaseURL>{target}</BaseURL>'
    "</Representation></AdaptationSet></Period></MPD>",
    ".sdp": "v=0\no=- 0 0 IN IP4 127.0.0.1\ns=-\nc=IN IP4 127.0.0.1\nt=0 0\nm=video {port} RTP/AVP 96\n"
    "a=rtpmap:96 H264/90000\na=control:{target}\n",
    ".pls": "[playlist]\nFile1={target}\nNumberOfEntries=1\n",
}


@pytest.fixture
def listener():
    """Yields a port on loopback, and a list that gains an entry at each connection to it."""
    calls = []

    def answer():
        with suppress(OSError):
            while True:
                connection, address = server.accept()
                calls.append(address)
                connection.close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        yield server.getsockname()[1], calls
        server.shutdown(socket.SHUT_RDWR)


def frames_when_unguarded(path, **options):
    with (
        suppress(av.FFmpegError),
        av.open(str(path), options={"protocol_whitelist": "file,http,tcp", **options}) as file,
    ):
        return len(list(file.decode(video=0)))
    return 0


def test_no_playlist_is_followed_under_any_name(tmp_path, listener, hasty, monkeypatch):
    port, calls = listener
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    footage = write_media(tmp_path / "footage/real.ts", 0.4).parent
    for place, target in {"local": "real.ts", "remote": f"http://127.0.0.1:{port}/real.ts"}.items():
        for kind, text in POINTERS.items():
            for suffix in (kind, ".mp4", ".wav", ".png", ""):
                (path := footage / f"{place}-{kind[1:]}{suffix}").write_text(text.format(target=target, port=port))
                with pytest.raises(MediaError):
                    soundsight.read(path)
    store = soundsight.prepare(footage, tmp_path / "store")
    assert [video.name for video in store.videos if video.readable] == ["real.ts"]
    assert not calls
    # FFmpeg left to itself does follow them.
    assert frames_when_unguarded(footage / "local-m3u8.m3u8") == frames_when_unguarded(footage / "local-ffconcat") == 10
    assert not frames_when_unguarded(footage / "remote-m3u8.m3u8")
    assert calls


def test_a_url_is_only_a_file_name(tmp_path, listener, hasty, monkeypatch):
    port, calls = listener
    monkeypatch.chdir(write_media(tmp_path / "footage/real.ts", 0.4).parent)
    names = [f"http://127.0.0.1:{port}/a.mp4", f"tcp:127.0.0.1:{port}", "concat:real.ts|real.ts", "file:real.ts"]
    for name in names:
        with pytest.raises(MediaError, match="no such file"):
            soundsight.read(name)
    (manifest := tmp_path / "footage/list.csv").write_text("\n".join(["video", "real.ts", *names]))
    assert sum(video.readable for video in soundsight.prepare(manifest, tmp_path / "store").videos) == 1
    assert not calls


def test_a_pattern_in_a_file_name_is_not_expanded(tmp_path):
    for number in range(3):
        Image.fromarray(scene(0)).save(tmp_path / f"frame{number}.png")
    for name in ("frame%d.png", "frame*.png"):
        (tmp_path / name).write_text("not a picture")
        with pytest.raises(MediaError):
            soundsight.read(tmp_path / name)
    assert frames_when_unguarded(tmp_path / "frame%d.png") == 3


def test_a_reference_movie_does_not_reach_its_media(tmp_path):
    real = write_media(tmp_path / "real.mov", 0.4, audio=None)
    data, name = bytearray(real.read_bytes()), b"/real.mov\0"
    # An alias record: a volume, a file name, one level up and one down, and then the path.
    alias = bytes(10) + bytes(28) + bytes(12) + bytes(64) + bytes(16) + struct.pack(">hh", 1, 1) + bytes(16)
    alias += struct.pack(">hh", 2, len(name)) + name + struct.pack(">hh", -1, 0)
    entry = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    own = data.rindex(b"dref") + 12
    data[own : own + 12] = entry
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        at = data.rindex(box, 0, own) - 4
        struct.pack_into(">I", data, at, struct.unpack_from(">I", data, at)[0] + len(entry) - 12)
    first, last = data.index(b"mdat") + 4, data.rindex(b"moov") - 4
    data[first:last] = bytes(last - first)
    (reference := tmp_path / "reference.mov").write_bytes(data)
    assert frames_when_unguarded(reference, enable_drefs="1") == 10
    for path in (reference, shutil.copy(reference, tmp_path / "reference.mp4")):
        with pytest.raises(MediaError):
            soundsight.read(path)
