"""Every block of code in the docs is run, in order, a page at a time. Only time, size and downloads are cut down."""

import json
import re
import shlex
import shutil
import sys
import threading
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest.mock import patch

import h5py
import httpx
import numpy as np
import pytest
import typer
import uvicorn
from evaluation.tiny_vgg16 import write_vgg16
from release.manual import PAGES, ROOT, blocks_of, tokens_of
from release.shell import run_script
from release.stand_ins import write_small_recipes, write_stand_ins

import soundsight
from soundsight.cli.commands import app
from soundsight.cli.main import main
from soundsight.data.footage import find_footage
from soundsight.search.marks import marks_as_written
from soundsight.training import recipe_files
from soundsight.training.recipe import load_recipe

# Blocks that are only parsed, each known by some of its words.
NOT_RUN = {
    "README.md": {
        "make test": "it runs this test; test_installing.py runs the demo",
        "py -m venv": "it is for Windows",
    },
    "figures.md": {"python benchmarks/": "it measures for minutes, on real footage"},
    "models.md": {
        "InferenceSession": "an export is slow, so the tests of ONNX export run this block on their own",
        "--picture-model google": "it downloads two models; the tests of trunks use tiny ones",
        "hf upload": "it writes to Hugging Face",
    },
    "research.md": {"python benchmarks/": "it trains for days, on AudioSet"},
    "training.md": {
        "ray start": "it needs several machines; tests/cluster starts Ray on one",
        "ray symmetric-run": "it needs SLURM",
        "torchrun --standalone": "it is for four GPUs; the tests of distributed training run torchrun",
        "srun torchrun": "it needs SLURM",
    },
}
# What a page takes to be there already, as a copy of part of what the README's `run` writes. Guides get nothing.
GIVEN = {
    "locate.md": {"out": ""},
    "models.md": {"out": ""},
    "search.md": {"out/model": "model"},
    "training.md": {"new-store": "store"},
    "web.md": {"out": ""},
}
GUIDES = ("README.md", "guide.md", "research.md", "robots.md")
USUAL_PORT, STEPS = "8765", "2"


@pytest.fixture(scope="module")
def cut_down(tmp_path_factory, shared_worker):
    """Recipes and downloads are tiny, and one decoding worker serves every command."""
    folder = tmp_path_factory.mktemp("docs")
    write_small_recipes(folder)
    write_vgg16(folder)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(recipe_files, "_BUILT_IN", folder / "recipes")
        patches.setattr("soundsight.evaluation.baselines.SOURCE", str(folder))
        write_stand_ins(folder / "inputs")
        shutil.copytree(folder / "inputs", folder / "desk")
        with chdir(folder / "desk"):
            soundsight.run("videos", folder / "run")
        yield folder


@pytest.fixture
def desk(cut_down, page, monkeypatch):
    """Always the same folder, since the worker stays in it."""
    monkeypatch.chdir(cut_down / "desk")
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(cut_down / "inputs", ".", dirs_exist_ok=True)
    for name, part in GIVEN.get(page, {}).items():
        shutil.copytree(cut_down / "run" / part, name)


@pytest.fixture
def servers(monkeypatch):
    """`serve` returns once its page has loaded, and goes on in the background. Gives the ports."""
    ports, run = [], uvicorn.Server.run
    monkeypatch.setenv("SOUNDSIGHT_TOKEN", "secret")
    monkeypatch.setattr("soundsight.web.server.has_desktop", lambda: False)

    def run_aside(server, sockets):
        listener = sockets[0].dup()
        thread = threading.Thread(target=run, args=(server, [listener]))
        thread.start()
        stops.callback(thread.join)
        stops.callback(setattr, server, "should_exit", True)
        ports.append(str(listener.getsockname()[1]))
        address = f"http://127.0.0.1:{ports[-1]}/?token=secret"
        assert "<title>" in httpx.get(address, timeout=60, trust_env=False, follow_redirects=True).text

    monkeypatch.setattr(uvicorn.Server, "run", run_aside)
    with ExitStack() as stops:
        yield ports


def command(*words):
    words = [STEPS if before == "--steps" else word for before, word in zip(("", *words), words, strict=False)]
    words += ["--port", "0"] * (words[0] == "serve")
    with patch.object(sys, "argv", ["soundsight", *words]), pytest.raises(SystemExit) as ended:
        main()
    assert not ended.value.code, words


def names_for(page, monkeypatch):
    """What the Python of a page of reference takes for granted."""
    if page in GUIDES:
        return {}
    frames, samples = np.zeros((30, 48, 64, 3), np.uint8), np.random.default_rng(0).normal(0, 0.1, (48000, 2))
    file = {"data": {"demo_0": {"camera": frames, "mic": samples}}}
    real = h5py.File
    monkeypatch.setattr(h5py, "File", lambda name, *mode: file if name == "demos.hdf5" else real(name, *mode))
    return {"soundsight": soundsight, "frames": frames, "samples": samples}


def call_api(script, servers):
    command("serve", "out")
    script = script.replace(USUAL_PORT, servers[-1]).replace("jq -r .id", "cut -d'\"' -f4")  # not everyone has jq
    assert json.loads(run_script(script, {}, real=["curl", "cut"]))["hits"]


def is_run(page, block):
    return block.language in ("sh", "python") and not any(words in block.text for words in NOT_RUN.get(page, ()))


@pytest.mark.parametrize("page", [name for name in PAGES if any(is_run(name, b) for b in blocks_of(PAGES[name]))])
def test_a_page_runs(page, desk, servers, monkeypatch):
    names = names_for(page, monkeypatch)
    for block in blocks_of(PAGES[page]):
        if block.saved_as:
            Path(block.saved_as).write_text(block.text)
        elif not is_run(page, block):
            continue
        elif block.language == "python":
            exec(compile(block.text, block.place, "exec"), names)
        elif f":{USUAL_PORT}/api" in block.text:
            call_api(block.text, servers)
        else:
            run_script(block.text, {"soundsight": command})


def parse(*words):
    """As far as the real command line goes before it does any work."""
    chosen, words = typer.main.get_command(app), list(words)
    while hasattr(chosen, "commands"):
        chosen = chosen.commands[words.pop(0)]
    chosen.make_context("soundsight", words)


def parse_launched(*words):
    if "soundsight" in words:
        parse(*words[words.index("soundsight") + 1 :])


def check_benchmark(script, *words):
    source = (ROOT / script).read_text("utf-8")
    source += (ROOT / "benchmarks/wild.py").read_text("utf-8") * ("from wild import" in source)  # its parser is shared
    assert all(f'"{word}"' in source for word in words if word.startswith("--")), (script, words)


def check_make(target):
    assert f"\n{target}:" in (ROOT / "Makefile").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_every_other_block_parses(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("JOB_ID", "JOB_NODELIST", "NNODES"):
        monkeypatch.setenv(f"SLURM_{name}", "1")
    programs = dict.fromkeys(["ray", "srun", "torchrun", "scontrol", "head", "cat", "openssl", "hf"], parse_launched)
    programs |= {"soundsight": parse, "python": check_benchmark, "make": check_make}
    others = [block for block in blocks_of(PAGES[page]) if not is_run(page, block)]
    assert all(any(words in block.text for block in others) for words in NOT_RUN.get(page, ()))
    for block in others:
        (file := Path(f"block.{block.language}")).write_text(block.text)
        match block.language:
            case "sh":
                run_script(block.text, programs)
            case "powershell":
                parse(*block.text.partition("-m soundsight ")[2].split())
            case "python":
                compile(block.text, block.place, "exec")
            case "json":
                json.loads(block.text)
            case "toml":
                load_recipe(file)
            case "csv" if page == "events.md":
                assert marks_as_written(file)
            case "csv":
                assert find_footage(file).entries
            case _:
                pytest.fail(f"{block.place}: nothing checks a block of {block.language}")


@pytest.mark.parametrize("page", PAGES)
def test_whole_commands_in_the_text_parse(page):
    spans = [span for token in tokens_of(PAGES[page]) for span in token.children or () if span.type == "code_inline"]
    for span in spans:
        if re.match(r"soundsight [a-z]+ [a-z].* --", span.content):
            parse(*shlex.split(span.content)[1:])
