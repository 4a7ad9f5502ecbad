"""Write a tiny store, models and index in today's formats: python tests/formats/write_samples.py NEW_FOLDER

Run it once for each new format version. A folder that has been released is never written again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import soundsight
from soundsight.app import scenes

RECIPES = {
    "scratch": """
        extends = "scratch"
        architecture = { bands = 16, picture_layers = [[4, 4, 4], [8, 4, 2]], sound_head.hidden = 8 }
    """,
    "pretrained": """
        extends = "general.toml"
        architecture = { picture_head.hidden = 8, sound_head.hidden = 8 }
    """,
    "paper": """
        extends = "paper-small"
        architecture.width = 1
    """,
}


def outputs(model):
    """What a model makes of a fixed picture and sound."""
    picture = (np.indices((60, 80, 3)).prod(0) % 256).astype(np.uint8)
    sound = np.sin(np.arange(48000) ** 1.5 / 2000) + np.sin(np.arange(48000) ** 2.0) / 10
    return {
        "picture": model.embed_images([picture])[0].round(4).tolist(),
        "sound": model.embed_sounds([sound])[0].round(4).tolist(),
        "match": float(model.match([picture], [sound])[0, 0]),
    }


def write(out, work):
    from tiny_trunks import general_recipe, write_other

    (work / "general.toml").write_text(general_recipe(work, "pretrained"))
    write_other("ast", work / "tagger")
    scenes.write_footage(work / "footage", 3)
    store, expected = soundsight.prepare(work / "footage", work / "store", recipe="paper-small"), {}
    for name, text in RECIPES.items():
        (work / f"{name}.toml").write_text(text + "\nsampling = { short_side = 128 }")
        named = {"sound_model": work / "tagger"} if name == "pretrained" else {}
        model = soundsight.train(store, work / name, recipe=work / f"{name}.toml", steps=2, batch_size=4, **named)
        soundsight.export(model, out / name, self_contained=True)
        expected[name] = outputs(model)
    shutil.copy(work / "footage/scene-000.mp4", work)
    soundsight.prepare(work / "scene-000.mp4", out / "store")
    soundsight.index(out / "store", out / "scratch", out / "index")
    shutil.rmtree(out / "scratch")  # the index holds a copy
    (out / "expected.json").write_text(json.dumps(expected) + "\n")
    for lock in out.rglob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    with tempfile.TemporaryDirectory() as temporary:
        write(Path(sys.argv[1]), Path(temporary))
