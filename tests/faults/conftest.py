"""A job small enough to be done hundreds of times."""

import pytest

import soundsight
from soundsight.app.scenes import write_footage
from soundsight.data.pool import WorkerPool
from soundsight.search import embedding, shards
from soundsight.training import cache, folds, held_out, loop

RECIPE = """
extends = "scratch"
sampler = { batch_size = 4, sounds_per_moment = 1, decoys = 0 }
schedule = { epochs = 0.01, fewest_steps = 3 }

[architecture]
inputs = { picture_size = 16 }
picture_layers = [[4, 4, 4]]
bands = 8
sound_head = { hidden = 4 }
"""


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A folder with `recipe.toml`, `footage`, and the `store`, `model` and `index` of unbroken commands."""
    folder = tmp_path_factory.mktemp("small")
    (folder / "recipe.toml").write_text(RECIPE)
    write_footage(folder / "footage", 4)
    soundsight.prepare(folder / "footage", folder / "store", recipe=folder / "recipe.toml", workers=1)
    soundsight.train(folder / "store", folder / "model", recipe=folder / "recipe.toml", steps=3)
    soundsight.index(folder / "store", folder / "model", folder / "index")
    return folder


@pytest.fixture(scope="session")
def varied_store(small, tmp_path_factory):
    """Of enough videos for some to be held out."""
    folder = tmp_path_factory.mktemp("varied")
    write_footage(folder / "footage", 14)
    return soundsight.prepare(folder / "footage", folder / "store", recipe=small / "recipe.toml", workers=1)


@pytest.fixture
def hasty(monkeypatch):
    """Work is committed as often as it can be, and is all done in this process, where faults can reach it."""
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(cache, "_SECONDS_BETWEEN_COMMITS", 0)
    monkeypatch.setattr(shards, "_SECONDS_PER_SHARD", 0)
    monkeypatch.setattr(embedding, "_BATCHES_TO_GATHER", 0)
    monkeypatch.setattr("soundsight.data.prepare._SECONDS_BETWEEN_COMMITS", 0)

    def in_turn(pool, function, items, *_, **__):
        return ((item, function(item, lambda share: None)) for item in items)

    monkeypatch.setattr(WorkerPool, "map", in_turn)


@pytest.fixture
def fold_heads(monkeypatch):
    """A few steps are taken for learning, so that spare heads are fitted."""
    monkeypatch.setattr(held_out, "_verdict", lambda *_: "learned")
    monkeypatch.setattr(folds, "FEWEST_STEPS", 2)
