"""Stores, models, indexes and unfinished training whose files are lost, cut, changed or too new."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from faults.harm import SOUND, before_each_write, damaged, files_of, hits_of
from pydantic_core import to_json

import soundsight
from soundsight import SoundsightError

RELEASED = Path(__file__).parents[1] / "formats/version-1"
REMEDY = r"soundsight (prepare|train|index)|[Uu]pgrade soundsight|another --out"


def outcomes(folder, use, flips):
    """Harms each file in each way, one at a time. Yields its name with what `use` gives, or with the error."""
    whole = files_of(folder)
    for name, data in whole.items():
        for harmed in [None, *damaged(data, flips)] if data else []:
            shutil.rmtree(folder)
            for other, content in (whole | {name: harmed}).items():
                (folder / other).parent.mkdir(parents=True, exist_ok=True)
                if content is not None:
                    (folder / other).write_bytes(content)
            try:
                yield name, use(folder)
            except SoundsightError as error:
                yield name, error


def embeddings(folder):
    model = soundsight.load(folder)
    return model.embed_sounds([SOUND]).tolist(), model.embed_images([np.eye(20)]).tolist()


def read_all(folder):
    store = soundsight.Store(folder)
    for recording in (store.open(video) for video in store.videos if video.readable):
        recording.sound(0, 3), [recording.frame(index) for index in range(len(recording.frame_times))]
    return store.summary()


def test_a_damaged_model_is_refused_or_gives_what_it_gave(small, tmp_path):
    folder, expected = shutil.copytree(small / "model", tmp_path / "model"), embeddings(small / "model")
    for name, outcome in outcomes(folder, embeddings, 30):
        if isinstance(outcome, SoundsightError):
            assert pytest.raises(SoundsightError, match=REMEDY).matches(outcome), outcome
        else:
            assert (outcome, name.suffix != ".safetensors") == (expected, True), name


@pytest.mark.parametrize(("part", "use"), [("store", read_all), ("index", hits_of)])
def test_a_damaged_store_or_index_opens_or_names_the_remedy(small, tmp_path, part, use):
    folder, refused = shutil.copytree(small / part, tmp_path / part), set()
    for name, outcome in outcomes(folder, use, 12):
        if isinstance(outcome, SoundsightError):
            assert pytest.raises(SoundsightError, match=REMEDY).matches(outcome), outcome
            refused.add(name.suffix)
    assert refused == {".json", ".sqlite", ".arrow" if part == "store" else ".safetensors"}


def test_damaged_unfinished_training_is_refused_or_ends_as_it_would_have(small, tmp_path, hasty):
    def train(out):
        return soundsight.train(small / "store", out, recipe=small / "recipe.toml", steps=3).card.fingerprint

    def stop(_):
        if (tmp_path / "unfinished/checkpoint.safetensors").exists() and list(tmp_path.glob(".partial-*")):
            raise KeyboardInterrupt

    with before_each_write(lambda name: name == "fsync" and stop(name)), pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    expected, refused = soundsight.load(small / "model").card.fingerprint, set()
    for name, outcome in outcomes(tmp_path, train, 4):
        if isinstance(outcome, SoundsightError):
            assert pytest.raises(SoundsightError, match=r"Delete .*unfinished and|--out").matches(outcome), outcome
            refused.add(name.name)
        else:
            assert outcome == expected, name
    assert refused >= {"job.json", "checkpoint.safetensors", "cache.json", "rows.bin", "pictures.bin", "sounds.bin"}


def test_training_does_not_take_damaged_weights_for_finished_work(small, tmp_path):
    weights = shutil.copytree(small / "model", tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8] + b"changed!")
    with pytest.raises(SoundsightError, match="is damaged"):
        soundsight.train(small / "store", weights.parent, recipe=small / "recipe.toml", steps=3)


def test_changed_weights_in_an_index_are_noticed_and_copied_again(small, tmp_path):
    index = shutil.copytree(small / "index", tmp_path / "index")
    weights = index / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8] + b"changed!")
    with pytest.raises(SoundsightError, match="Repeat `soundsight index`"):
        hits_of(index)
    soundsight.index(small / "store", small / "model", index)
    assert hits_of(index) == hits_of(small / "index")


@pytest.mark.parametrize(
    ("part", "use"), [("store", soundsight.Store), ("model", soundsight.load), ("index", soundsight.open_index)]
)
def test_a_newer_format_is_neither_read_nor_overwritten(small, tmp_path, part, use):
    header = shutil.copytree(small / part, tmp_path / part) / f"{part}.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format_version": 99, "new": True}))
    before, out, recipe = files_of(tmp_path), header.parent, small / "recipe.toml"
    write = {
        "store": lambda: soundsight.prepare(small / "footage", out, recipe=recipe),
        "model": lambda: soundsight.train(small / "store", out, recipe=recipe, steps=1),
        "index": lambda: soundsight.index(small / "store", small / "model", out),
    }[part]
    for command in (lambda: use(out), write):
        with pytest.raises(SoundsightError, match=r"newer soundsight\. Upgrade"):
            command()
    assert files_of(tmp_path) == before


def forged(model, folder, change):
    """A copy of `model` with a changed architecture, and a fingerprint that agrees with it."""
    header = shutil.copytree(model, folder) / "model.json"
    card = json.loads(header.read_text())
    change(card["architecture"])
    weights = (folder / "model.safetensors").read_bytes()
    card["fingerprint"] = hashlib.sha256(weights + to_json(card["architecture"])).hexdigest()
    header.write_text(json.dumps(card))
    return folder


ABSURD = [
    ("sound_head", {"hidden": 10**12}),
    ("sound_head", {"hidden": 10**30}),
    ("picture_layers", [[10**9, 10**3, 1]]),
    ("bands", 10**12),
    *(("inputs", {name: 10**12}) for name in ("picture_size", "frames", "frame_rate", "window", "sample_rate")),
]


@pytest.mark.parametrize(("field", "value"), ABSURD)
def test_absurd_sizes_are_refused_before_they_are_allocated(small, tmp_path, field, value):
    folder = forged(small / "model", tmp_path / "model", lambda architecture: architecture.update({field: value}))
    with pytest.raises(SoundsightError, match="is damaged"):
        embeddings(folder)
    with pytest.raises(SoundsightError, match="is damaged"):
        soundsight.train(small / "store", tmp_path / "adapted", from_model=folder, steps=1)


@pytest.mark.parametrize(
    ("name", "part", "field"), [("pretrained", "picture_trunk", "layers"), ("paper", "spectrogram", "fft")]
)
def test_absurd_sizes_of_other_networks_are_refused_on_loading(tmp_path, name, part, field):
    folder = forged(RELEASED / name, tmp_path / "model", lambda network: network[part].update({field: 10**9}))
    with pytest.raises(SoundsightError, match=r"model\.json is damaged"):
        soundsight.load(folder)


def test_a_pickle_in_place_of_weights_is_not_run(small, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = shutil.copytree(small / "model", tmp_path / "model")
    for name in ("model.safetensors", "pytorch_model.bin"):
        torch.save(Payload(), folder / name)
    with pytest.raises(SoundsightError, match="is damaged"):
        soundsight.load(forged(folder, tmp_path / "forged", lambda _: None))
    assert not (tmp_path / "ran").exists()


def test_the_trunks_that_a_model_names_are_not_fetched(small, tmp_path, monkeypatch):
    def rename(architecture):
        for trunk in ("picture_trunk", "sound_trunk"):
            architecture[trunk]["source"] = "somebody/elsewhere"

    for name in ("hf_hub_download", "try_to_load_from_cache"):
        monkeypatch.setattr(f"huggingface_hub.{name}", lambda *asked: pytest.fail(f"It asked for {asked}."))
    released = RELEASED / "pretrained"
    folder = forged(released, tmp_path / "model", rename)
    assert embeddings(folder) == embeddings(released)
    assert soundsight.train(small / "store", tmp_path / "adapted", from_model=folder, steps=1).card.training.steps == 1
