"""Tiny synthetic stand-ins for the files and recipes that the docs name."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import wavfile
from tiny_trunks import general_recipe, write_yamnet

from soundsight.app.scenes import KINDS, SAMPLE_RATE, Scene, voice, write_footage
from soundsight.app.strikes import write_episodes
from soundsight.media import VideoWriter, write_wav
from soundsight.training import recipe_files

_CLIPS = 4
_BRIEF = "schedule = { epochs = 0.01, fewest_steps = 2 }\nsampler = { batch_size = 8, held_out_moments = 16 }"
_CLASSES = {"/m/piano": "Musical instrument", "/m/song": "Singing", "/m/saw": "Tools"}


def write_small_recipes(folder: Path):
    """`recipes`, to stand in for the built-in ones. Each extends the real one, and trains for two steps."""
    (folder / "general.toml").write_text(general_recipe(folder, "pretrained"))
    (folder / "recipes").mkdir()
    smaller = {"pretrained": folder / "general.toml", "paper": recipe_files._BUILT_IN / "paper-small.toml"}
    for name in recipe_files.built_in_names():
        bases = [recipe_files._BUILT_IN / f"{name}.toml"]
        if name in smaller:
            bases.append(folder / f"small-{name}.toml")
            bases[-1].write_text(re.sub("extends = .*", "", smaller[name].read_text()))
        (folder / "recipes" / f"{name}.toml").write_text(f"extends = {json.dumps(list(map(str, bases)))}\n{_BRIEF}")


def write_stand_ins(folder: Path):
    rng = np.random.default_rng(0)
    write_footage(folder / "videos", 5)
    write_footage(folder / "test-videos", _CLIPS, seed=1)
    for name in ("my-videos", "train-videos"):
        shutil.copytree(folder / "videos", folder / name)
    write_episodes(folder / "episodes", 3, seconds=4)
    _write_benchmarks(folder)
    write_yamnet(folder / "yamnet.h5")

    picture = Image.fromarray(Scene(rng).picture(0))
    for name in ("dog.jpg", "photo.jpg", "duet.jpg"):
        picture.save(folder / name)
    for pattern in ("frames/{}.png", "take/frames/{}.png", "take/rgb_{}.png"):
        (folder / pattern).parent.mkdir(parents=True, exist_ok=True)
        for number in range(1, 9):
            picture.rotate(number).save(folder / pattern.format(number))
    for number, name in enumerate(["bark", "other", "flute", "piano"]):
        write_wav(folder / f"{name}.wav", voice(KINDS[number], rng), SAMPLE_RATE)
    for name in ("mic.wav", "take/mic.wav"):
        wavfile.write(folder / name, SAMPLE_RATE, np.stack([voice(kind, rng) for kind in KINDS[:2]], 1))

    with VideoWriter(folder / "video.mp4", picture.size, 1, SAMPLE_RATE) as video:
        video.add_sound(voice(KINDS[0], rng, 14))
        for second in range(14):
            video.add_frame(second, np.asarray(picture.rotate(second)))
    shutil.copy(folder / "video.mp4", folder / "walk.mp4")
    for name in ("clip.mp4", "take.mp4"):
        shutil.copy(folder / "test-videos/scene-000.mp4", folder / name)


def _write_benchmarks(folder):
    (folder / "clips").mkdir()
    training, clips = ([(f"{split}{n}", list(_CLASSES)[n % 2]) for n in range(_CLIPS)] for split in "tv")
    for listed, footage in ((training, "videos"), (clips, "test-videos")):
        for number, (name, _) in enumerate(listed):
            shutil.copy(folder / footage / f"scene-{number:03}.mp4", folder / "clips" / f"{name}_000030.mp4")
    shutil.copytree(folder / "clips", folder / "vggss-clips")
    boxes = [{"file": f"{name}_000030", "class": label, "bbox": [[0, 0, 0.5, 1]]} for name, label in clips]
    lists = {
        "unbalanced_train_segments.csv": "".join(f'{name}, 30, 40, "{label}"\n' for name, label in training),
        "eval_segments.csv": "".join(f'{name}, 30, 40, "{label}"\n' for name, label in clips),
        "vggsound_test.csv": "".join(f"{name}_000030.mp4,{label}\n" for name, label in clips),
        "vggss.json": json.dumps(boxes),
        "vggss_test_plus_silent.csv": "video,audio,label\nv0_000030,v1_000030,non-sounding\n",
        "ontology.json": json.dumps([{"id": key, "name": name, "child_ids": []} for key, name in _CLASSES.items()]),
    }
    for name, text in lists.items():
        (folder / name).write_text(text)
    np.savez(folder / "theirs.npz", pictures=np.eye(_CLIPS), sounds=np.eye(_CLIPS))
