import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from release.manual import ROOT

from soundsight import SoundsightError
from soundsight.models.paper.trunks import optical_flow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PACKAGE = ROOT / "src" / "soundsight"
# Where each extra's libraries may be imported.
EXTRAS = {
    "flow": "models/paper",
    "onnx": "exports",
    "ray": "data/cluster.py",
    "timeline": "exports",
    "transformers": "models/trunks/huggingface.py",
}


def names_in(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"soundsight"}


def test_what_is_imported_is_declared_and_what_is_declared_is_imported():
    providers, required, used = packages_distributions(), names_in(PROJECT["dependencies"]), set()
    for path in PACKAGE.rglob("*.py"):
        extras = [extra for extra, place in EXTRAS.items() if path.is_relative_to(PACKAGE / place)]
        allowed = required.union(*(names_in(PROJECT["optional-dependencies"][extra]) for extra in extras))
        for module in imports_of(path):
            assert allowed & names_in(providers[module]), f"{path} imports {module}"
            used |= names_in(providers[module])
    assert required <= used


def test_missing_optical_flow_names_its_extra(monkeypatch):
    """The tests of `export` and `--ray` do the same for theirs."""
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(SoundsightError, match=r'pip install "\.\[flow\]"'):
        optical_flow(torch.zeros(1, 2, 3, 16, 16), "dis")
