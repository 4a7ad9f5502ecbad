"""Write a small `contact` model with a store and an index: python tests/formats/write_contact.py NEW_FOLDER

Run it once for each new format version. A folder that has been released is never written again.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import soundsight
from soundsight.app.strikes import FRAME_RATE, SAMPLE_RATE, Strikes, write_episodes


def episode():
    """The one synthetic episode that the store and the index hold."""
    scene = Strikes(np.random.default_rng(5), 3)
    return scene, soundsight.read(scene.frames(), scene.sound, fps=FRAME_RATE, sample_rate=SAMPLE_RATE)


def outputs(index):
    """What the index and its model make of that episode."""
    scene, clip = episode()
    hits = index.search(sound=clip, at=float(scene.times[1]), k=3)
    steps = soundsight.embed(clip, index.model, times=[1.5])
    events = soundsight.locate(clip, index.model).events
    return {
        "hits": [[hit.start, hit.end, hit.score] for hit in hits],
        # The peak of the network's own map is kept, since the point of contact is no part of a model.
        "events": [[time, *replace(found, contact=None).peak, found.score] for time, found in events],
        "picture": steps.pictures[0].round(4).tolist(),
        "sound": steps.sounds[0].round(4).tolist(),
    }


def write(out, work):
    write_episodes(work / "episodes", 28, seconds=5)
    store = soundsight.prepare(work / "episodes", work / "store", recipe="contact")
    model = soundsight.train(store, work / "model", recipe="contact", steps=150)
    soundsight.prepare({"episode": episode()[1]}, out / "store", recipe="contact")
    index = soundsight.index(out / "store", model, out / "index")
    (out / "expected.json").write_text(json.dumps(outputs(index)) + "\n")
    for unwanted in (*out.rglob("*.lock"), *out.rglob("README.md")):
        unwanted.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(Path(sys.argv[1]), Path(temporary))
