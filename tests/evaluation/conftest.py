import json

import pytest

TREE = {
    "Music": ["Musical instrument", "Singing"],
    "Musical instrument": ["Guitar", "Drum"],
    "Guitar": ["Acoustic", "Electric"],
    "Voice": ["Singing", "Speech"],
    "Things": ["Tools"],
}


@pytest.fixture(autouse=True)
def _one_worker_for_all(shared_worker):
    pass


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
