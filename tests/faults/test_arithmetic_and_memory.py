"""Numbers that are not finite, and memory that runs out."""

import sys

import numpy as np
import pytest
import torch
from faults.harm import SOUND
from safetensors.torch import load_file

import soundsight
from soundsight.cli.main import main
from soundsight.models.model import Model
from soundsight.training import loop
from soundsight.training.job import Checkpoint
from soundsight.training.loop import Loss


def spoil_gradient(network):
    next(network.parameters()).register_hook(lambda gradient: gradient * torch.nan)


def spoil_statistics(network):
    network.sound.head.centre.running_var.fill_(torch.inf)


@pytest.fixture(params=["held out", "none held out"])
def train(request, small, varied_store, tmp_path, hasty):
    def call(recipe=small / "recipe.toml"):
        store = varied_store if request.param == "held out" else small / "store"
        model = soundsight.train(store, tmp_path / "model", recipe=recipe, steps=6)
        assert (model.card.training.history[0].auc is not None) == (request.param == "held out")
        assert np.isfinite(model.match([np.eye(20)], [SOUND])).all()
        assert all(value.isfinite().all() for value in model.weights.values())
        return model.card.training

    return call


@pytest.mark.parametrize("spoil", [spoil_gradient, spoil_statistics])
def test_a_finite_loss_does_not_hide_what_is_not(train, monkeypatch, capsys, spoil):
    step, save, saved = loop.Loop._step, Checkpoint.save, []

    def spoiling(self, batches):
        if self._state.step == 3:
            spoil(self._network)
        return step(self, batches)

    def saving(self):
        save(self)
        saved.append(all(value.isfinite().all() for value in load_file(self.path).values()))

    monkeypatch.setattr(loop.Loop, "_step", spoiling)
    monkeypatch.setattr(Checkpoint, "save", saving)
    assert train().steps == 3
    assert saved == [True] * 4
    assert "not finite at step 4" in capsys.readouterr().err


def test_a_step_that_blows_the_weights_up_is_not_kept(train, small, tmp_path, capsys):
    (recipe := tmp_path / "wild.toml").write_text(f"extends = '{small}/recipe.toml'\nschedule.learning_rate = 1e30")
    record = train(recipe)
    assert (record.steps, record.best_step) == (1, 0)
    assert "Lower schedule.learning_rate" in capsys.readouterr().err


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
@pytest.mark.parametrize(
    ("words", "setting"),
    [
        ("train store --recipe recipe.toml --steps 1 --out OUT", "--batch-size"),
        ("run footage --recipe recipe.toml --out OUT", "sampler.batch_size"),
        ("index footage --model model --out OUT", "--workers"),
        ("search index --image footage/scene-000.mp4", "-k"),
        ("locate footage/scene-000.mp4 --model model --out OUT.mp4", "smaller input"),
    ],
)
def test_a_failed_allocation_names_what_to_lower(small, tmp_path, hasty, monkeypatch, capsys, allocate, words, setting):
    for owner, method in [(Loss, "forward"), (Model, "encode_stacks"), (Model, "encode_windows")]:
        monkeypatch.setattr(owner, method, lambda *_: allocate(2**57))  # more than any address space
    monkeypatch.chdir(small)
    monkeypatch.setattr(sys, "argv", ["", *(word.replace("OUT", str(tmp_path / "out")) for word in words.split())])
    with pytest.raises(SystemExit, match="1"):
        main()
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("Error: There is not enough memory.")
    assert setting in last_line


def test_a_file_that_runs_a_decoder_out_of_memory_is_tried_again(small, tmp_path, hasty, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("soundsight.data.recording.encode_jpeg", lambda _: np.empty(2**57))
        videos = soundsight.prepare(small / "footage", tmp_path).videos
    assert {video.reason for video in videos} == {"there was not enough memory; lower --workers"}
    assert all(video.readable for video in soundsight.prepare(small / "footage", tmp_path).videos)
