"""Footage and models that many tests share. Tests must not change them."""

import pytest
import torch

import soundsight
from soundsight.app.scenes import write_footage
from soundsight.app.strikes import write_episodes

torch.set_num_threads(1)  # tests run side by side, one to a core


@pytest.fixture(scope="session")
def scene_footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_footage(folder, 100)
    return folder


@pytest.fixture(scope="session")
def scene_store(scene_footage, tmp_path_factory):
    return soundsight.prepare(scene_footage, tmp_path_factory.mktemp("store"), recipe="scratch")


@pytest.fixture(scope="session")
def scene_model(scene_store, tmp_path_factory):
    return soundsight.train(scene_store, tmp_path_factory.mktemp("model"), recipe="scratch", steps=250, batch_size=32)


@pytest.fixture(scope="session")
def contact_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    write_episodes(folder / "footage", 28, seconds=5)
    return soundsight.prepare(folder / "footage", folder / "store", recipe="contact", workers=1)


@pytest.fixture(scope="session")
def contact_model(contact_store, tmp_path_factory):
    return soundsight.train(contact_store, tmp_path_factory.mktemp("contact"), recipe="contact", steps=150)


@pytest.fixture(scope="session")
def untrained_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    write_footage(folder / "footage", 1)
    store = soundsight.prepare(folder / "footage", folder / "store", recipe="scratch")
    return soundsight.train(store, folder / "model", recipe="scratch", steps=1)
