"""The `contact` model, store and index that version 0.2.0 wrote must work in every later version."""

import json
import shutil
from pathlib import Path

import numpy as np
from formats.write_contact import episode, outputs

import soundsight

FOLDER = Path(__file__).parent / "version-1-contact"
THEN = json.loads((FOLDER / "expected.json").read_text())


def test_it_gives_the_hits_events_and_embeddings_that_it_gave():
    now = outputs(soundsight.open_index(FOLDER / "index"))
    np.testing.assert_allclose(now["hits"], THEN["hits"], atol=0.02)
    assert np.shape(now["events"]) == np.shape(THEN["events"])
    assert (np.abs(np.subtract(now["events"], THEN["events"])) <= [0.001, 6, 6, 0.03]).all()  # time, x, y and score
    assert np.dot(now["picture"], THEN["picture"]) > 0.998
    assert np.dot(now["sound"], THEN["sound"]) > 0.998


def test_its_store_and_index_can_be_updated(tmp_path):
    copy, clip = shutil.copytree(FOLDER, tmp_path / "copy"), episode()[1]
    shutil.copytree(copy / "index/model", tmp_path / "model")
    store = soundsight.prepare({"episode": clip, "again": clip}, copy / "store", recipe="contact", workers=1)
    index = soundsight.index(store, tmp_path / "model", copy / "index")
    old, new = (index.vectors(name, "sounds") for name in ("episode", "again"))
    np.testing.assert_allclose(new.times, old.times)
    assert (new.embeddings.float() * old.embeddings.float()).sum(1).min() > 0.998
