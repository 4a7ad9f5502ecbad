"""A small archive with awkward files in it, and ways to reach its server."""

import os
import shutil
import socket
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest
import uvicorn
from fastapi.testclient import TestClient
from media_files import numbered, write_media
from playwright.sync_api import expect, sync_playwright
from web.browsing import LOG_PLAYBACK, PATIENCE

import soundsight
from soundsight.app.scenes import KINDS, SAMPLE_RATE, Scene, voice
from soundsight.media import write_png, write_wav
from soundsight.web.guard import Access
from soundsight.web.library import id_of
from soundsight.web.server import create_app

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def solo(kind, rng):
    while (scene := Scene(rng, 1)).things[0].kind != kind:
        pass
    return scene


@pytest.fixture(scope="session")
def archive(scene_model, tmp_path_factory):
    """Two videos of each kind, named after it; a duet; a dub; and files that browsers or pages could trip on."""
    folder, rng = tmp_path_factory.mktemp("archive"), np.random.default_rng(0)
    footage = folder / "footage"
    for number, kind in enumerate(KINDS * 2):
        solo(kind, rng).write(footage / f"{kind.name}-{number // len(KINDS)}.mp4", voice(kind, rng))
    duet = Scene(rng, 2)
    heard, other = duet.things
    duet.write(footage / "duet.mp4", voice(heard.kind, rng))
    solo(KINDS[2], rng).write(footage / "dub.mp4", voice(KINDS[3], rng))
    write_media(footage / "long.avi", 16, picture=numbered, video="mpeg4", audio="mp2")
    write_wav(footage / "sound.wav", rng.normal(0, 0.1, 2 * SAMPLE_RATE), SAMPLE_RATE)
    odd = ["<script>alert(1)<\\script><img src=x onerror=alert(1)>.mp4", "=cmd|' calc'!A0.mp4"]
    odd += [os.fsdecode(b"caf\xe9.mp4")] * (sys.platform == "linux")  # elsewhere, file systems refuse such a name
    for name in odd:
        write_media(footage / name)
    (footage / "<b>empty.mp4").touch()
    write_wav(folder / "other.wav", voice(other.kind, rng), SAMPLE_RATE)
    write_wav(folder / "both.wav", np.concatenate([voice(own.kind, rng, 1.5) for own in (other, heard)]), SAMPLE_RATE)
    write_png(folder / "other.png", solo(other.kind, rng).picture(0))
    store = soundsight.prepare(footage, folder / "out" / "store", recipe="scratch", workers=1)
    index = soundsight.index(store, scene_model, folder / "out" / "index")
    return SimpleNamespace(
        folder=folder, footage=footage, out=folder / "out", index=index, heard=heard, other=other, odd=odd, id=id_of
    )


@pytest.fixture(scope="session")
def connect():
    """Opens a client to a server in this process. No socket is involved, whatever `access` says."""

    @contextmanager
    def opened(folder, access=None):
        with TestClient(create_app(folder, access or Access()), "http://127.0.0.1:8765") as client:
            yield client

    return opened


@pytest.fixture(scope="session")
def client(archive, connect):
    with connect(archive.out) as opened:
        yield opened


@pytest.fixture(scope="session")
def serve():
    """Serves a folder from a thread of this process. Gives its `address` and the server's `state`."""

    @contextmanager
    def running(folder):
        app = create_app(folder, Access())
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
            (thread := Thread(target=server.run, args=([listener],))).start()
            try:
                yield SimpleNamespace(address=address, state=app.state.soundsight)
            finally:
                server.should_exit = True
                thread.join()

    return running


@pytest.fixture(scope="session")
def server(archive, serve):
    with serve(archive.out) as running:
        yield running


@pytest.fixture(scope="session")
def address(server):
    return server.address


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        own = playwright.chromium.executable_path
        found = [os.environ.get("CHROMIUM"), *map(shutil.which, BROWSERS), Path(own).exists() and own]
        if not any(found):
            pytest.fail("These tests need Chromium. Run `make browser`, or set CHROMIUM to its path.", pytrace=False)
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=next(filter(None, found)), args=[only_loopback])


@pytest.fixture
def page(browser):
    """A tab that fails its test if it logs an error, opens a dialog or asks another machine for anything."""
    expect.set_options(timeout=PATIENCE * 1000)
    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.add_init_script(LOG_PLAYBACK)
        tab, requests = context.new_page(), []
        tab.problems = problems = []
        tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
        tab.on("pageerror", lambda error: problems.append(str(error)))
        tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: requests.append(request.url))
        yield tab
        assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "blob:", "data:", "file:"))] == []
        assert problems == []
