import json
from contextlib import nullcontext

import pytest

from soundsight.data.decoding import decoding_pool

TREE = {
    "Music": ["Musical instrument", "Singing"],
    "Musical instrument": ["Guitar", "Drum"],
    "Guitar": ["Acoustic", "Electric"],
    "Voice": ["Singing", "Speech"],
    "Things": ["Tools"],
}


@pytest.fixture(scope="package")
def _pool():
    with decoding_pool(1, 1) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _one_worker_for_all(_pool, monkeypatch):
    """Starting a worker takes longer than most of these tests."""
    monkeypatch.setattr("soundsight.evaluation.evaluate.decoding_pool", lambda *_: nullcontext(_pool))


@pytest.fixture(scope="package")
def ontology(tmp_path_factory):
    names = {*TREE, *(child for children in TREE.values() for child in children)}
    classes = [
        {"id": f"/m/{name}", "name": name, "child_ids": [f"/m/{child}" for child in TREE.get(name, [])]}
        for name in sorted(names)
    ]
    path = tmp_path_factory.mktemp("labels") / "ontology.json"
    path.write_text(json.dumps(classes))
    return path
