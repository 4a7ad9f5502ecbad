import shutil

import pytest

import soundsight


@pytest.fixture(scope="session")
def store_of_scenes(scene_footage, tmp_path_factory):
    """Makes a store of the first few scenes."""

    def prepare(count):
        folder = tmp_path_factory.mktemp("few")
        (folder / "footage").mkdir()
        for video in sorted(scene_footage.glob("*.mp4"))[:count]:
            shutil.copy(video, folder / "footage")
        return soundsight.prepare(folder / "footage", folder / "store", recipe="scratch")

    return prepare
