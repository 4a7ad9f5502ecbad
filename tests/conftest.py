"""Footage and models that many tests share. Tests must not change them."""

import os
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from filelock import FileLock

import soundsight
from soundsight.app.scenes import write_footage
from soundsight.app.strikes import write_episodes
from soundsight.data.decoding import decoding_pool
from soundsight.training import folds

torch.set_num_threads(1)  # tests run side by side, one to a core
folds.MOST_STEPS = folds.FEWEST_STEPS  # the spare heads would take as long as the model itself
os.environ.pop("SOUNDSIGHT_SOUND_MODEL", None)


@pytest.fixture(scope="session", autouse=True)
def own_assets_cache(tmp_path_factory):
    """Checksums, text vectors and untrained models go to a folder of the tests' own, in child processes too."""
    with pytest.MonkeyPatch.context() as patches:
        patches.setenv("HF_ASSETS_CACHE", folder := str(tmp_path_factory.mktemp("assets")))
        patches.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture(scope="module")
def shared_worker():
    """One decoding process serves a whole module, since starting one takes longer than most tests."""
    with pytest.MonkeyPatch.context() as patches, decoding_pool(1, 1) as pool:
        patches.setattr("soundsight.data.decoding.WorkerPool", lambda *_, **__: nullcontext(pool))
        yield


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, request):
    """Gives the folder that `make` has filled. The first of the test processes to need it makes it for all."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if hasattr(request.config, "workerinput") else own

    def made(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return made


@pytest.fixture(scope="session")
def scene_footage(made_once):
    return made_once("scenes", lambda out: write_footage(out, 100))


@pytest.fixture(scope="session")
def scene_store(scene_footage, made_once):
    return soundsight.Store(made_once("scene-store", partial(soundsight.prepare, scene_footage, recipe="scratch")))


@pytest.fixture(scope="session")
def scene_model(scene_store, made_once):
    train = partial(soundsight.train, scene_store, recipe="scratch", steps=250, batch_size=32)
    return soundsight.load(made_once("scene-model", train))


@pytest.fixture(scope="session")
def contact_store(made_once):
    episodes = made_once("episodes", lambda out: write_episodes(out, 28, seconds=5))
    prepare = partial(soundsight.prepare, episodes, recipe="contact", workers=1)
    return soundsight.Store(made_once("contact-store", prepare))


@pytest.fixture(scope="session")
def contact_model(contact_store, made_once):
    train = partial(soundsight.train, contact_store, recipe="contact", steps=150)
    return soundsight.load(made_once("contact-model", train))


@pytest.fixture(scope="session")
def untrained_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    write_footage(folder / "footage", 1)
    store = soundsight.prepare(folder / "footage", folder / "store", recipe="scratch")
    return soundsight.train(store, folder / "model", recipe="scratch", steps=1)
