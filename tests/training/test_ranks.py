import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import soundsight

JOB = Path(__file__).with_name("rank_job.py")
# Each process draws its own dropout and augmentation, so a comparison must do without them.
AMOUNTS = ("zoom", "stretch", "shift", "rotation", "brightness", "contrast", "saturation", "tint")
NO_CHANCE = "\n".join(["[augmentation]", "flip = false", *(f"{name} = 0" for name in AMOUNTS)])
RECIPES = {
    "cached, all pairs": f'extends = "scratch"\narchitecture.sound_head.dropout = 0\n{NO_CHANCE}',
    "from the store, paired": f"""extends = "scratch"
architecture.sound_head.dropout = 0
objective.kind = "paired"
sampler.cached = false
{NO_CHANCE}
misalignment = 0
speed = 0""",
}


@pytest.fixture(scope="module")
def store(store_of_scenes):
    return store_of_scenes(10).folder


def torchrun(*arguments):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    return subprocess.run([*launch, JOB, *map(str, arguments)], capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_get_the_gradients_of_one_process_with_the_whole_batch(store, tmp_path, monkeypatch, name):
    (recipe := tmp_path / "plain.toml").write_text(RECIPES[name])
    job = runpy.run_path(str(JOB))
    monkeypatch.setattr(torch.cpu, "get_capabilities", job["in_float32"])
    job["train"](store, tmp_path / "one", recipe, 1)
    result = torchrun(store, tmp_path / "two", recipe, 1)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("and 1 more device") == 1
    alone = torch.load(tmp_path / "one-gradients-0.pt")
    assert all(gradient.abs().max() > 0 for gradient in alone)
    for rank in (0, 1):
        for shared, own in zip(torch.load(tmp_path / f"two-gradients-{rank}.pt"), alone, strict=True):
            assert (shared - own).norm() <= 5e-3 * own.norm() + 1e-6


def test_a_job_with_a_killed_rank_resumes_and_ends_as_an_unbroken_one(store, tmp_path):
    (recipe := tmp_path / "usual.toml").write_text('extends = "scratch"')
    assert torchrun(store, tmp_path / "broken", recipe, 12, 7).returncode != 0
    assert not (tmp_path / "broken/model.json").exists()
    resumed = torchrun(store, tmp_path / "broken", recipe, 12)
    assert "Resuming" in resumed.stderr
    assert "step      2" not in resumed.stderr
    assert "step      2" in torchrun(store, tmp_path / "whole", recipe, 12).stderr
    broken, whole = (soundsight.load(tmp_path / name).card for name in ("broken", "whole"))
    assert broken.fingerprint == whole.fingerprint
    assert [point.separation for point in broken.training.history] == [p.separation for p in whole.training.history]
