"""The five networks, narrowed, on a toy: each of two colours has its own tone."""

import itertools
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import soundsight
from soundsight import SoundsightError
from soundsight.data.moments import Moments
from soundsight.data.split import split_footage
from soundsight.media import VideoWriter
from soundsight.models.network import Network
from soundsight.training.loaders import StoreLoader
from soundsight.training.recipe import load_recipe

COLOURS = [(230, 30, 30), (30, 30, 230)]
NETWORKS = ["l3", "ave", "avol", "ave-mf", "ave-of"]
TINY = """
extends = "paper-small"
architecture = { width = 4, inputs = { picture_size = 32 }, spectrogram = { fft = 64, window = 64, hop = 500 } }
sampler = { batch_size = 16, held_out_moments = 32 }
schedule.learning_rate = 3e-3
networks.avol = { architecture.inputs.picture_size = 32, schedule.learning_rate = 1e-3 }
"""


def picture(kind):
    return np.full((32, 32, 3), COLOURS[kind], np.uint8)


def tone(kind, seconds=1):
    return (0.3 * np.sin(2 * np.pi * 500 * 8**kind * np.arange(16000 * seconds) / 16000)).astype(np.float32)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    (folder / "footage").mkdir()
    (folder / "tiny.toml").write_text(TINY)
    for number in range(40):
        with VideoWriter(folder / "footage" / f"{number}.mp4", (32, 32), 25, 16000) as video:
            video.add_sound(tone(number % 2, 2) * (1 + number / 100))
            for frame in range(50):
                video.add_frame(frame / 25, picture(number % 2))
    soundsight.prepare(folder / "footage", folder / "store", recipe="paper")  # one store for all five
    return folder


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_learns_that_a_match_is_1_and_does_what_it_can(toy, tmp_path, monkeypatch, name):
    # The videos of each colour look like one take, and a whole colour would be held out.
    monkeypatch.setattr("soundsight.data.split.find_takes", lambda videos, _: (takes := [*range(len(videos))], [takes]))
    steps = 250 if name == "l3" else 100  # its layers over both sides must first find the product of the two
    model = soundsight.train(toy / "store", tmp_path / "model", recipe=toy / "tiny.toml", network=name, steps=steps)
    stacks = [np.stack([picture(kind)] * model.inputs.frames) for kind in range(2)]
    with torch.no_grad():  # the network's own output, which calibration could not have turned round
        seen = model.encode_stacks([model.inputs.fit(stack) for stack in stacks])
        matches = model.scorer(seen, model.encode_windows([tone(kind) for kind in range(2)])).sigmoid()
    assert matches.diagonal().mean() > 0.5
    assert matches.diagonal().min() > matches[~torch.eye(2, dtype=bool)].max() + 0.1

    (tmp_path / "few.csv").write_text("\n".join(["video", *(str(toy / "footage" / f"{n}.mp4") for n in range(2))]))
    index = soundsight.index(tmp_path / "few.csv", model, tmp_path / "index", workers=1)
    assert index.search(image=toy / "footage" / "6.mp4")[0].video.name == "0.mp4"
    if name.startswith("ave"):
        assert index.search(sound=toy / "footage" / "5.mp4")[0].video.name == "1.mp4"
    else:
        with pytest.raises(SoundsightError, match="space"):
            index.search(sound=toy / "footage" / "5.mp4")
    if name == "avol":
        assert soundsight.locate(toy / "footage" / "0.mp4", model)[0].found.heatmap.shape == (32, 32)
    else:
        with pytest.raises(SoundsightError, match="cannot locate"):
            soundsight.locate(toy / "footage" / "0.mp4", model)
    if model.inputs.frames > 1:
        with pytest.raises(SoundsightError, match="needs motion"):
            model.embed_images([picture(0)])


def make_feed(toy, **sampler):
    recipe, store = load_recipe(toy / "tiny.toml"), soundsight.Store(toy / "store")
    recipe = recipe.model_copy(update={"sampler": recipe.sampler.model_copy(update=sampler)})
    split = split_footage(store.videos)
    return StoreLoader(
        Moments(store, split, split.train, 1), recipe, Network(recipe.architecture), torch.device("cpu"), 0
    )


@pytest.mark.parametrize("on_grid", [True, False])
def test_half_the_pairs_are_negatives_from_other_videos_on_the_frame_grid(toy, on_grid):
    loader = make_feed(toy, negatives_on_grid=on_grid)
    seen, heard, _ = loader.choose(3, 0)
    assert seen[::2] == heard[::2]
    assert all(a.video != b.video for a, b in zip(seen[1::2], heard[1::2], strict=True))
    assert loader.read(3, 0).negatives.diagonal().tolist() == [False, True] * 8
    off_grid = [abs(moment.time * 25 - round(moment.time * 25)) > 1e-6 for moment in heard]
    assert off_grid == [False, not on_grid] * 8


def test_a_step_is_spread_over_micro_batches_that_resume_where_they_were(toy):
    loader = make_feed(toy, batch_size=20, micro_batch=8)
    batches = list(itertools.islice(loader.batches(0), 4))
    assert [len(batch.pictures) for batch in batches] == [7, 7, 6, 7]
    assert torch.equal(next(loader.batches(1)).sounds, batches[3].sounds)


def test_gradients_add_up_over_micro_batches(toy, tmp_path, monkeypatch):
    (tmp_path / "split.toml").write_text(f"extends = '{toy / 'tiny.toml'}'\nsampler.micro_batch = 4")
    backward, events = torch.Tensor.backward, []
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: (events.append("backward"), backward(loss)))
    monkeypatch.setattr(torch.optim.Adam, "zero_grad", lambda optimiser: events.append("zero"))
    soundsight.train(toy / "store", tmp_path / "model", recipe=tmp_path / "split.toml", steps=2)
    assert events == ["zero", *["backward"] * 4] * 2


def test_a_sparse_store_is_refused(scene_store, tmp_path):
    with pytest.raises(SoundsightError, match="Prepare a store with --recipe paper"):
        soundsight.train(scene_store, tmp_path, recipe="paper", steps=1)


@pytest.mark.parametrize("config", sorted((Path(__file__).parents[2] / "experiments").glob("*.toml")), ids=str)
def test_the_arms_of_each_experiment_are_valid_and_differ(config, tmp_path):
    arms = tomllib.loads(config.read_text())["networks"]
    for size in ("paper", "paper-small"):
        (tmp_path / "sized.toml").write_text(f"extends = ['{size}', '{config}']")
        assert len({load_recipe(tmp_path / "sized.toml", arm) for arm in arms}) == len(arms) > 1
