"""GPUs, imitated on a CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import soundsight
from soundsight import SoundsightError
from soundsight.models import devices
from soundsight.models.devices import choose_device, keeping_generators, seed_generators
from soundsight.models.network import Network
from soundsight.training import distributed
from soundsight.training.recipe import load_recipe

FAULTS = [
    (torch.ones, RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update it.")),
    (torch.conv2d, RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for it")),
    (torch.Tensor.item, torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB.")),
]


class Gpu(TorchFunctionMode):
    """Makes on the CPU what is asked for on a GPU, and raises `error` from the function `failing`."""

    def __init__(self, failing=None, error=None):
        super().__init__()
        self.failing, self.error, self.asked = failing, error, []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is self.failing:
            raise self.error
        if func is torch.ones:
            self.asked.append(str(kwargs.pop("device")))
        return func(*args, **(kwargs or {}))


@pytest.fixture
def listed(monkeypatch):
    def list_gpus(cuda=0, mps=False):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    def forget():
        devices._first_that_works.cache_clear()
        devices._require_working.cache_clear()

    forget()
    yield list_gpus
    forget()


def under_torchrun(monkeypatch, rank, size):
    for name, value in {"TORCHELASTIC_RUN_ID": "job", "LOCAL_RANK": rank, "WORLD_SIZE": size}.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize(("kind", "gpus"), [("cuda", {"cuda": 1}), ("mps", {"mps": True})])
def test_a_gpu_that_works_is_chosen_and_tried_once(listed, capsys, kind, gpus):
    listed(**gpus)
    with Gpu() as gpu:
        assert choose_device() == choose_device(kind.upper()) == torch.device(kind)
    assert (gpu.asked, capsys.readouterr().err) == ([kind], "")


@pytest.mark.parametrize(("failing", "error"), FAULTS)
def test_a_gpu_that_does_not_work_gives_way_to_the_cpu_unless_it_was_asked_for(listed, capsys, failing, error):
    listed(cuda=1)
    with Gpu(failing, error):
        assert choose_device() == choose_device() == torch.device("cpu")
        with pytest.raises(SoundsightError, match=r"cuda:0 does not work.*--device cpu") as raised:
            choose_device("cuda:0")
    (said,) = capsys.readouterr().err.splitlines()
    assert str(error)[:18] in said and "The CPU is used" in said
    assert ("torch build" in str(raised.value)) != isinstance(error, torch.OutOfMemoryError)


def test_a_model_opens_on_the_cpu_if_a_gpu_is_only_listed(listed, untrained_model):
    listed(cuda=1)
    with Gpu(*FAULTS[0]):
        model = soundsight.load(untrained_model.folder)
    assert model.embed_sounds([np.ones(16000)]).shape == (1, 128)


def test_each_process_of_torchrun_tries_its_own_gpu(listed, monkeypatch):
    listed(cuda=2)
    under_torchrun(monkeypatch, 1, 2)
    with Gpu() as gpu:
        choose_device()
    assert gpu.asked == ["cuda:1"]


def test_the_processes_of_torchrun_keep_off_mps(listed, monkeypatch, capsys):
    listed(mps=True)
    under_torchrun(monkeypatch, 0, 2)
    with Gpu():
        assert choose_device().type == "cpu" and "torchrun" in capsys.readouterr().err
        with pytest.raises(SoundsightError, match="without torchrun"):
            choose_device("mps")


@pytest.mark.parametrize(("others_on_cpu", "kind"), [(0, "cuda"), (1, "cpu")])
def test_the_processes_of_torchrun_agree_on_a_device(monkeypatch, others_on_cpu, kind):
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda count: count.add_(others_on_cpu))
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    assert distributed._common_device(torch.device("cuda", 1)).type == kind


@pytest.mark.parametrize("name", ["cuda:1", "mps"])
def test_a_gpus_generator_is_seeded_and_put_back(monkeypatch, name):
    device, states, before = torch.device(name), {name: "the caller's"}, torch.get_rng_state()
    module = torch.get_device_module(device)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(module, "manual_seed", lambda seed: states.update({name: seed}))
    monkeypatch.setattr(module, "get_rng_state", lambda device: states[str(device)])
    monkeypatch.setattr(module, "set_rng_state", lambda state, device: states.update({str(device): state}))
    with keeping_generators(device):
        seed_generators(7, device)
        assert (states, torch.initial_seed()) == ({name: 7}, 7)
    assert states == {name: "the caller's"} and torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("recipe", "network"), [("scratch", None), ("contact", None), *(("paper-small", n) for n in ("ave-mf", "ave-of"))]
)
def test_on_mps_every_layer_gets_contiguous_float32_and_gives_the_same(recipe, network, monkeypatch):
    architecture = load_recipe(recipe, network).architecture
    if recipe == "scratch":
        architecture = architecture.model_copy(update={"sound_layers": ((4, 3, 2), (4, 3, 2))})
    made, inputs, seen = Network(architecture), architecture.inputs, []
    stacks = torch.randint(256, (2, inputs.frames, 3, inputs.picture_size, inputs.picture_size), dtype=torch.uint8)
    windows = torch.randn(2, inputs.window_samples)

    @torch.no_grad()
    def scores():
        with keeping_generators(torch.device("cpu")):
            return made.scorer(made.picture(stacks), made.sound(windows))

    expected = scores()
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    for layer in made.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm | nn.MaxPool2d | nn.MaxPool3d):
            layer.register_forward_pre_hook(lambda _, given: seen.append((given[0].is_contiguous(), given[0].dtype)))
    torch.testing.assert_close(scores(), expected, atol=1e-3, rtol=1e-3)
    assert set(seen) == {(True, torch.float32)}
