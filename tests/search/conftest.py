import wave

import numpy as np
import pytest

import soundsight
from soundsight.app.scenes import KINDS, SAMPLE_RATE, SIZE, Scene, voice
from soundsight.media import VideoWriter

BALL, STAR, SQUARE = KINDS[:3]


def _scene_of(kind, rng):
    while (scene := Scene(rng, 1)).things[0].kind != kind:
        pass
    return scene


@pytest.fixture(scope="session")
def scene_of():
    """Makes a scene that shows one thing, of the given kind."""
    return _scene_of


@pytest.fixture(scope="session")
def film():
    """Writes three seconds of each kind, seen and heard. Parts whose number is in `quiet` are silent."""

    def write(path, kinds, seed=0, quiet=(), sound=True):
        rng = np.random.default_rng(seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        with VideoWriter(path, SIZE, 2, SAMPLE_RATE, sound) as video:
            for part, kind in enumerate(kinds):
                scene = _scene_of(kind, rng)
                if sound:
                    video.add_sound(voice(kind, rng) * (part not in quiet))
                for time in np.arange(6) / 2:
                    video.add_frame(3 * part + time, scene.picture(time))
        return path

    return write


@pytest.fixture(scope="session")
def solos(film, scene_model, tmp_path_factory):
    """An index of three videos of each kind, named after it."""
    folder = tmp_path_factory.mktemp("solos")
    for number, kind in enumerate(KINDS * 3):
        film(folder / "footage" / f"{kind.name}-{number}.mp4", [kind], seed=number)
    return soundsight.index(folder / "footage", scene_model, folder / "index", workers=1)


@pytest.fixture(scope="session")
def oddments(film, scene_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oddments")
    film(folder / "footage/long.mp4", [BALL, STAR, SQUARE, STAR, SQUARE, BALL], quiet=[2])
    film(folder / "footage/[bold]mute\n.mp4", [KINDS[3]], sound=False)
    with wave.open(str(folder / "footage/radio.wav"), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((voice(KINDS[4], np.random.default_rng(0), 0.4) * 30000).astype("<i2").tobytes())
    (folder / "footage/cut.mp4").write_bytes((folder / "footage/long.mp4").read_bytes()[:200])
    return soundsight.index(folder / "footage", scene_model, folder / "index", workers=1)
