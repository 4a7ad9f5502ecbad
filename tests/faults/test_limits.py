"""Input over a stated limit is refused by a process that has far too little memory to hold it."""

import json
import struct
import subprocess
import sys
import wave
import zlib

import pytest
from media_files import scene, write_media
from PIL import Image

SCRIPT = """
import asyncio, json, resource, sys
from pathlib import Path
import soundsight
from soundsight.web.queries import received
from starlette.requests import Request

async def upload(declared):
    async def endless():
        return {"type": "http.request", "body": bytes(10_000_000), "more_body": True}
    async with received(Request({"type": "http", "headers": declared}, endless)):
        pass

def refusal(work):
    try:
        work()
    except soundsight.SoundsightError as error:
        return str(error)

def read(path):
    if path.suffix == ".csv":
        soundsight.prepare(path, path.parent.with_name("store"))
    with soundsight.read(path) as clip:
        clip.frame_at(0) if clip.has_picture else clip.sound(0, 1)

soundsight.prepare
in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 150_000_000,) * 2)
said = {path.name: refusal(lambda: read(path)) for path in Path(sys.argv[1]).iterdir()}
said["stated upload"] = refusal(lambda: asyncio.run(upload([(b"content-length", b"9" * 12)])))
said["endless upload"] = refusal(lambda: asyncio.run(upload([])))
print(json.dumps(said))
"""
REFUSALS = {
    **dict.fromkeys(["a.png", "a.jpg", "a.bmp", "a.gif"], "million pixels"),
    **dict.fromkeys(["a.avi", "a.y4m", "a.mov"], "limit of 67 million pixels"),
    "channels.wav": "limit of 64",
    "rate.wav": "limit of 768000 Hz",
    "a.csv": "limit of 100 MB",
    **dict.fromkeys(["stated upload", "endless upload"], "limit of 500 MB"),
}


def claim_size(path, form, side):
    path.write_bytes(path.read_bytes().replace(struct.pack(form, 96, 64), struct.pack(form, side, side)))


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits") / "files"
    claim_size(write_media(folder / "a.avi", 0.2, video="rawvideo", audio=None), "<2i", 15_000)
    claim_size(write_media(folder / "a.mov", 0.2, video="qtrle", pixel_format="rgb24", audio=None), ">2H", 15_000)
    (folder / "a.y4m").write_bytes(b"YUV4MPEG2 W15000 H15000 F25:1 C420\nFRAME\n" + bytes(1000))
    for name, form in {"a.png": ">2I", "a.bmp": "<2i", "a.gif": "<2H"}.items():
        Image.fromarray(scene(0)).save(folder / name)
        claim_size(folder / name, form, 13_000)
    png = (folder / "a.png").read_bytes()
    (folder / "a.png").write_bytes(png[:29] + struct.pack(">I", zlib.crc32(png[12:29])) + png[33:])
    Image.fromarray(scene(0).swapaxes(0, 1)).save(folder / "a.jpg")  # its header gives the height first
    claim_size(folder / "a.jpg", ">2H", 60_000)
    for name, channels, rate in [("channels.wav", 500, 8000), ("rate.wav", 1, 2_000_000_000)]:
        with wave.open(str(folder / name), "wb") as file:
            file.setparams((channels, 2, rate, 0, "NONE", ""))
            file.writeframes(bytes(100_000))
    with (folder / "a.csv").open("wb") as file:
        file.write(b"video\na.avi\n")
        file.truncate(2_000_000_000)
    result = subprocess.run([sys.executable, "-c", SCRIPT, folder], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", REFUSALS)
def test_the_limit_is_named(said, name):
    assert REFUSALS[name] in said[name]
