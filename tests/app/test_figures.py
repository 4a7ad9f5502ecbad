import numpy as np
import pytest

import soundsight
from soundsight.app import scenes
from soundsight.media import load_image, write_png, write_wav


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(5)
    scene = scenes.Scene(rng)
    write_png(tmp_path / "scene.png", scene.picture(0))
    for number, thing in enumerate(scene.things):
        write_wav(tmp_path / f"{number}.wav", scenes.voice(thing.kind, rng), scenes.SAMPLE_RATE)
    return tmp_path


def panels(path, count):
    return np.split(load_image(path)[6:198, 6:].astype(int), count, axis=1)


def test_a_query_is_drawn_with_its_top_five(scene_store, scene_model, files):
    index = soundsight.index(scene_store, scene_model, files / "index")
    hits = soundsight.draw_search(index, files / "top.png", sound=files / "0.wav")
    assert hits == index.search(sound=files / "0.wav", k=5)
    for hit, panel in zip(hits, panels(files / "top.png", 6)[1:], strict=True):
        frame = soundsight.read(hit.video).frame_at(hit.time)
        assert panel[:, :256].mean((0, 1)) == pytest.approx(frame.mean((0, 1)), abs=1)


def test_each_sound_lights_the_picture_its_own_way(scene_model, files):
    soundsight.draw_sounds(files / "scene.png", [files / f"{n}.wav" for n in (0, 1, 0)], scene_model, files / "lit.png")
    first, second, again = panels(files / "lit.png", 3)
    assert np.array_equal(first, again)
    assert np.abs(first - second).max() > 50


def test_an_input_is_never_written_over(scene_model, files):
    with pytest.raises(soundsight.SoundsightError, match="also an input"):
        soundsight.draw_sounds(files / "scene.png", [files / "0.wav"], scene_model, files / "scene.png")
