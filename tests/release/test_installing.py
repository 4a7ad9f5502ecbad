"""Installs outside the checkout. They borrow this environment's libraries, so nothing is downloaded."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest
from release.manual import ROOT

PACKAGE = ROOT / "src" / "soundsight"
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
SMALL_DEMO = """
import sys
from importlib import import_module

sys.modules.update(dict.fromkeys(["cv2", "onnx", "onnxruntime", "ray", "sklearn", "transformers"]))  # no extras
demo = import_module("soundsight.app.demo")
demo._VIDEOS, demo._MINUTES, demo._NEW_SCENES = 6, 0.05, 2
print(demo.__file__)
import_module("soundsight.cli.main").main()
"""


def call(*words, cwd):
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, env=environment())
    assert done.returncode == 0, done.stderr
    return done.stdout


def environment():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}


def files_of(package):
    paths = [path for path in package.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(package): path.read_bytes() for path in paths}


def install(what, folder):
    """Gives the new environment's folders of programs and of soundsight."""
    venv.create(folder / "venv", symlinks=os.name != "nt")
    places = sysconfig.get_paths("venv", {"base": folder / "venv", "platbase": folder / "venv"})
    programs, libraries = Path(places["scripts"]), Path(places["purelib"])
    # The .pth files of a folder that is named in one are not read, so the editable install stays out of sight.
    (libraries / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    call(programs / "python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", what, cwd=folder)
    return programs, libraries / "soundsight"


@pytest.fixture
def from_wheel(tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    return install(next(tmp_path.glob("soundsight-*-py3-none-any.whl")), tmp_path)


@pytest.fixture
def from_git(tmp_path):
    """Of the working tree, so that what is tested need not be committed yet."""
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "src", repository / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "--message", "All"]):
        call(*git, *words, cwd=repository)
    installed = install(f"git+{repository.as_uri()}", tmp_path)
    shutil.rmtree(repository / "src")
    return installed


def test_a_wheel_installs_the_command_and_every_file(from_wheel, tmp_path):
    programs, package = from_wheel
    assert files_of(package) == files_of(PACKAGE)
    assert "serve" in call(programs / "soundsight", "--help", cwd=tmp_path)


def test_a_git_url_installs_the_same_files_and_the_demo_and_the_page_work(from_git, tmp_path):
    programs, package = from_git
    assert files_of(package) == files_of(PACKAGE)
    module, result = call(programs / "python", "-c", SMALL_DEMO, "demo", "--json", cwd=tmp_path).splitlines()
    assert Path(module).is_relative_to(package)
    assert "<style>" in (tmp_path / json.loads(result)["report"]).read_text("utf-8")

    words = [programs / "soundsight", "serve", "soundsight-demo", "--port", "0", "--no-browser"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True, env=environment()) as server:
        try:
            address = server.stdout.readline().removeprefix("Open ").strip()
            with httpx.Client(base_url=address.partition("?")[0], timeout=60, trust_env=False) as browser:
                assert browser.get("api/library").status_code == 401
                browser.get(address)
                for name, content in files_of(PACKAGE / "web/page").items():
                    assert browser.get(name.as_posix()).content == content
                sound = (tmp_path / "soundsight-demo/examples/other-sound.wav").read_bytes()
                upload = browser.post("api/uploads", content=sound).json()["id"]
                assert browser.get("api/search", params={"upload": upload, "by": "sounds"}).json()["hits"]
        finally:
            server.terminate()
