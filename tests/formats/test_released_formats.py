"""What a released soundsight wrote must open, whole, in every later one."""

import json
from pathlib import Path

import numpy as np
import pytest
from formats.write_samples import outputs

import soundsight

FOLDERS = [Path(__file__).parent / f"version-{version}" for version in (1, 2)]
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@pytest.mark.parametrize(
    ("name", "place"), [("scratch", "index/model"), ("pretrained", "pretrained"), ("paper", "paper")]
)
def test_a_model_gives_what_it_gave(folder, name, place):
    then, now = json.loads((folder / "expected.json").read_text())[name], outputs(soundsight.load(folder / place))
    assert np.dot(then["picture"], now["picture"]) > 0.998
    assert np.dot(then["sound"], now["sound"]) > 0.998
    assert now["match"] == pytest.approx(then["match"], abs=0.03)


def test_a_store_and_its_index_still_agree(folder):
    store, index = soundsight.Store(folder / "store"), soundsight.open_index(folder / "index")
    (video,) = store.videos
    recording = store.open(video)
    assert (video.name, video.frame_count, recording.frame(1).shape) == ("scene-000.mp4", 3, (144, 192, 3))
    by_picture = index.search(image=recording.frame(1))[0]
    by_sound = index.search(sound=recording.sound(1, 2), sample_rate=16000, find="sounds")[0]
    for hit in (by_picture, by_sound):
        assert hit.video.name == video.name
        assert hit.start <= 1.5 <= hit.end
        assert hit.score > 0.99
