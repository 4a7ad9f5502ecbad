"""Metal aborts if two threads use it at once. Here the encoders' outputs stand for tensors that are on it."""

import time

import pytest
import torch

import soundsight
from soundsight.models import devices
from soundsight.models.model import Model
from soundsight.web import dubbed


@pytest.fixture
def locked(monkeypatch):
    """For each use of the device, whether the lock was held."""
    uses, run = [], Model._run

    class OnDevice(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            uses.append(devices._MPS_LOCK._is_owned())
            result = super().__torch_function__(func, types, args, kwargs)
            return result.as_subclass(torch.Tensor) if func is torch.Tensor.cpu else result

    def run_on_device(model, encoder, arrays):
        return run(model, lambda batch: encoder(batch).map(lambda part: part.as_subclass(OnDevice)), arrays)

    monkeypatch.setattr(Model, "_run", run_on_device)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_first_that_works", lambda _: torch.device("cpu"))
    return uses


def test_every_thread_of_the_server_takes_turns(archive, connect, locked, monkeypatch):
    monkeypatch.setattr(dubbed, "SHORTLIST", 2)
    monkeypatch.setattr(dubbed, "_GLIMPSES", 1)
    video = archive.id("duet.mp4")
    with connect(archive.out) as client:
        client.get("/api/dubbed")
        upload = client.post("/api/uploads", content=(archive.footage / "dub.mp4").read_bytes()).json()["id"]
        for path in (
            f"search?upload={upload}&by=sounds",
            f"search?video={video}&time=1&x=0.5&y=0.5",
            f"videos/{video}/maps/0?upload={upload}",
            f"videos/{video}/agreement?sound={video}&sound_time=1",
        ):
            assert client.get(f"/api/{path}").status_code == 200
        while not (progress := client.get("/api/dubbed").json())["done"]:
            time.sleep(0.05)
    assert (progress["scored"], set(locked)) == (2, {True})


def test_so_do_a_model_and_an_index_in_python(archive, locked):
    index, video = soundsight.open_index(archive.out), archive.footage / "duet.mp4"
    model = index.model
    index.search(sound=[video, video])
    model.embed_images([video]), model.embed_sounds([video]), model.match([video], [video]), model.locate(video, video)
    list(soundsight.locate(video, model)), soundsight.match(video, model, workers=1), soundsight.embed(video, model)
    assert set(locked) == {True}
    model.encode_sounds([torch.zeros(1, model.inputs.window_samples).numpy()]).embedding.sum()
    assert not locked[-1]  # what the caller does with a result is not covered
