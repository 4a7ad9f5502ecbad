"""What users of PyTorch and of notebooks get: the data set, tensors, the encoders, the curves and the displays."""

import csv
import io
import pickle
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, Subset, default_collate

import soundsight
from soundsight import SoundsightError
from soundsight.app import scenes
from soundsight.media import load_image, to_mono
from soundsight.models.card import Point
from soundsight.search.results import Results
from soundsight.training.curves import Curves

CONTACT = Path(__file__).parents[1] / "formats" / "version-1-contact"


@pytest.fixture(params=["scratch", "contact"])
def model_and_store(request):
    if request.param == "contact":
        return soundsight.load(CONTACT / "index/model"), soundsight.Store(CONTACT / "store")
    return request.getfixturevalue("scene_model"), request.getfixturevalue("scene_store")


def test_workers_give_the_items_that_the_model_takes(model_and_store):
    model, store = model_and_store
    data = soundsight.Dataset(store.folder, model)
    alone = default_collate([data[number] for number in range(3)])
    copy = pickle.loads(pickle.dumps(data))  # as on the platforms where workers are spawned
    (batch,) = DataLoader(Subset(copy, range(3)), 3, num_workers=1)
    torch.testing.assert_close(batch, alone, rtol=0, atol=0)
    clip_sound = store.open(data.videos[batch["video"][1]]).sound
    time, half = float(batch["time"][1]), model.inputs.window / 2
    np.testing.assert_array_equal(batch["sounds"][1], clip_sound(time - half, time + half))
    assert batch["pictures"].shape == (3, model.inputs.frames, 3, *[model.inputs.picture_size] * 2)


def test_a_store_alone_gives_the_sizes_of_its_recipe(scene_store):
    assert soundsight.Dataset(CONTACT / "store")[0]["pictures"].shape == (23, 3, 96, 96)
    assert [item["time"] for item in soundsight.Dataset(CONTACT / "store", rate=1)] == [0.5, 1.5, 2.5]
    for wrong in ({"recipe": "contact"}, {"part": "test"}, {"rate": 0}):
        with pytest.raises(SoundsightError, match="Give"):
            soundsight.Dataset(scene_store, **wrong)


def test_the_held_out_part_is_the_one_that_training_held_out(scene_store, scene_model):
    whole, held_out = (soundsight.Dataset(scene_store, scene_model, part=part) for part in ("all", "held-out"))
    videos = [held_out.videos[number] for number in {item["video"] for item in held_out}]
    assert all(scene_model.trained_on.fold_of(video, scene_store.open(video)) is None for video in videos)
    assert 0 < len(held_out) < len(whole) / 3


def test_the_encoders_give_the_models_embeddings_and_learn_apart_from_it(model_and_store):
    model, store = model_and_store
    batch = default_collate([soundsight.Dataset(store, model, rate=1)[number] for number in range(3)])
    embed = (
        lambda: model.embed_images(batch["pictures"]),
        lambda: model.embed_sounds(batch["sounds"], model.inputs.sample_rate),
    )
    inputs = (batch["pictures"] / 255).requires_grad_(), batch["sounds"].clone().requires_grad_()
    for encoder, given, by_model in zip(model.encoders(), inputs, embed, strict=True):
        before, output = by_model(), torch.nn.Sequential(encoder).train()(given)
        assert (output.detach().numpy() * before).sum(1).min() > 0.995
        output[:, 0].sum().backward()
        assert given.grad.isfinite().all() and given.grad.any()
        torch.optim.SGD(encoder.parameters(), 0.01).step()
        assert encoder(given)[:, 0].sum() < output[:, 0].sum()
        np.testing.assert_array_equal(by_model(), before)
        with pytest.raises(SoundsightError, match=r"Give \(batch"):
            encoder(given[0, 0])


def test_tensors_serve_as_arrays():
    rng = np.random.default_rng(0)
    frames, samples = rng.integers(0, 256, (4, 6, 8, 3), np.uint8), rng.integers(-64, 64, 800) / 64
    planes = (torch.tensor(frames).permute(0, 3, 1, 2) / 255).requires_grad_()
    sound = torch.tensor(samples, dtype=torch.bfloat16, requires_grad=True)
    clip = soundsight.read(planes, sound, fps=40, sample_rate=8000)
    np.testing.assert_array_equal([clip.frame_at(0.06), load_image(planes[2])], frames[[2, 2]])
    np.testing.assert_array_equal([clip.sound(0, 0.1, 8000), to_mono(sound, 8000, 8000)], [samples, samples])
    index = soundsight.open_index(CONTACT / "index")
    vector = index.vectors("episode", "sounds").embeddings[1].float()
    assert index.search_embedding(vector.clone().requires_grad_(), by="sounds") == index.search_embedding(
        vector.numpy(), by="sounds"
    )


def test_training_writes_its_curves(scene_model):
    history = scene_model.card.training.history
    rows = list(csv.DictReader((scene_model.folder / "curves.csv").read_text().splitlines()))
    assert tuple(Point(**{name: value or None for name, value in row.items()}) for row in rows) == tuple(history)
    losses = EventAccumulator(str(scene_model.folder)).Reload().Scalars("train/loss")
    np.testing.assert_allclose([(one.step, one.value) for one in losses], [(p.step, p.loss) for p in history[1:]], 1e-6)


def test_new_curves_replace_the_old_and_need_no_tensorboard(tmp_path, monkeypatch):
    (tmp_path / "events.out.tfevents.1.mine").touch()
    with Curves(tmp_path) as curves:
        curves.update([Point(step=9, seconds=1, loss=2)])
    assert len(list(tmp_path.iterdir())) == 3
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with Curves(tmp_path) as curves:
        curves.update([Point(step=0, seconds=0.5)])
    assert {path.name for path in tmp_path.iterdir()} == {"curves.csv", "events.out.tfevents.1.mine"}
    assert (tmp_path / "curves.csv").read_text().splitlines() == ["step,seconds,loss,auc,separation", "0,0.5,,,"]


def test_a_found_shows_its_picture_with_the_source_lit(scene_model):
    rng = np.random.default_rng(0)
    scene = scenes.Scene(rng)
    found = scene_model.locate(scene.picture(0), scenes.voice(scene.things[0].kind, rng, 1), scenes.SAMPLE_RATE)
    shown = np.array(Image.open(io.BytesIO(found._repr_png_())).resize(found.size), float)
    light = shown.sum(2) / scene.picture(0).sum(2).clip(min=1)
    assert found.present and light[found.peak[::-1]] > 0.8 and np.median(light) < 0.6
    assert Image.open(io.BytesIO(replace(found, picture=None, score=0.0)._repr_png_())).width == 512


def test_results_are_lists_and_show_as_tables_in_which_names_stay_text():
    hits = soundsight.open_index(CONTACT / "index").search_moment("episode", 1.5, by="sounds")
    assert isinstance(hits, list) and hits == list(hits) == pickle.loads(pickle.dumps(hits))
    assert hits[:1]._repr_html_() == hits[0]._repr_html_() and hits[:0]._repr_html_() is None
    name, tags, texts = '<b onclick="x">a & $b$</td>', set(), []
    event = soundsight.Event(Path(name), 1.0, 2.0, 0.5, 1.5, name, "<i>\x1b", None, "")
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(Results([event] * 101)._repr_html_())
    assert tags == {"table", "caption", "thead", "tbody", "tr", "th", "td"}
    assert texts.count(name) == texts.count("<i>\\x1b") == 100 and "The first 100 of 101" in texts
