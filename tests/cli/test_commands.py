import csv
import json
import shlex
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

import soundsight
from soundsight.cli.main import main


@pytest.fixture
def command(monkeypatch, capsys):
    def call(*words):
        monkeypatch.setattr(sys, "argv", ["soundsight", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["prepare", "nowhere", "--out", "nothing"]])
def test_help_and_prepare_do_not_import_torch(words):
    imports = subprocess.run([sys.executable, "-X", "importtime", "-m", "soundsight", *words], capture_output=True)
    modules = {line.rpartition(b"|")[2].strip() for line in imports.stderr.splitlines()}
    assert b"typer" in modules
    assert b"torch" not in modules


def test_every_public_name_is_there():
    assert all(callable(getattr(soundsight, name)) for name in soundsight.__all__)


def test_run_accounts_for_every_file_and_carries_on(command, scene_footage, tmp_path):
    footage, out = tmp_path / "footage", tmp_path / "out"
    footage.mkdir()
    for video in sorted(scene_footage.glob("*.mp4"))[:8]:
        shutil.copy(video, footage)
    (footage / "empty.mp4").touch()
    (footage / "notes.txt").write_text("hello")
    run = ("run", footage, "--out", out, "--recipe", "scratch", "--minutes", 0.1, "--json")

    code, printed, _ = command(*run)
    statuses = sorted(row["status"] for row in json.loads(printed)["files"])
    assert (code, statuses) == (0, ["ignored", *["ok"] * 8, "skipped"])
    assert "empty.mp4" in (out / "report.html").read_text()
    code, printed, _ = command("search", out / "index", "--image", footage / "scene-003.mp4", "--at", 1.5, "--json")
    assert json.loads(printed)[0]["video"] == str(footage / "scene-003.mp4")
    assert "already trained" in command(*run)[2]

    shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    assert "already trained" in command(*run[:3], tmp_path / "copy", *run[4:])[2]
    assert "other footage" in command("demo", "--out", out)[2]
    footage.rename(tmp_path / "moved")
    assert "has moved" in command("search", out, "--image", tmp_path / "moved" / "scene-003.mp4")[2]


def test_run_writes_everything_even_if_nothing_can_be_read(command, tmp_path):
    (tmp_path / "footage").mkdir()
    (tmp_path / "footage" / "empty.mp4").touch()
    code, printed, _ = command("run", tmp_path / "footage", "--out", tmp_path / "out", "--recipe", "scratch")
    assert code == 0
    assert "too little footage" in printed
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {"store", "model", "index", "report.html"}


def test_hits_and_embeddings_are_taken_out(command, scene_footage, untrained_model, tmp_path):
    video, index = shutil.copy(scene_footage / "scene-000.mp4", tmp_path / "=cmd.mp4"), tmp_path / "index"
    soundsight.index(video, untrained_model, index, workers=1)
    search = ("search", index, "--image", video, "-k", 1, "--csv")
    code, printed, _ = command(*search, "--clips", tmp_path / "clips", "--longest", 0.5)
    (row,), (clip,) = csv.DictReader(printed.splitlines()), (tmp_path / "clips").iterdir()
    assert (code, row["video"], row["name"]) == (0, str(video), "'=cmd.mp4")
    assert soundsight.read(clip).duration == pytest.approx(0.5, abs=0.13)
    assert "one of them" in command(*search, "--json")[2]
    assert json.loads(command("vectors", index, "--out", tmp_path / "all.npz", "--json")[1])["rows"] == 6


def test_the_commands_that_the_demo_prints_work(command, tmp_path, monkeypatch):
    demo = import_module("soundsight.app.demo")
    for name, value in {"_VIDEOS": 8, "_MINUTES": 0.1, "_NEW_SCENES": 2}.items():
        monkeypatch.setattr(demo, name, value)
    code, printed, _ = command("demo", "--out", tmp_path / "a demo")
    assert code == 0
    assert "synthetic" in printed
    assert (tmp_path / "a demo" / "demo.png").exists()
    suggested = [shlex.split(line.partition("soundsight ")[2]) for line in printed.split("Try next:\n")[1].splitlines()]
    assert suggested[0] == ["serve", str(tmp_path / "a demo")]
    assert [command(*words)[0] for words in suggested[1:-1]] == [0, 0, 0]


@pytest.mark.parametrize(
    "words",
    [
        ["run", "missing", "--out", "out"],
        ["run", ".", "--out", "out", "--minutes", "-1"],
        ["train", "missing", "--out", "out"],
        ["search", "missing", "--sound", "a.wav"],
        ["export", "missing", "--out", "out"],
        ["vectors", "missing", "--out", "out.npz"],
        ["vectors", ".", "--out", "out.csv"],
        ["locate", "missing.mp4", "--model", "missing", "--out", "out.mp4"],
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(command, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    code, printed, complaint = command(*words)
    assert (code, printed, complaint.count("\n")) == (1, "", 1)
    assert not list(tmp_path.iterdir())
