"""Cut and changed media, manifests, recipes and label files give a result or a clear error."""

import faulthandler
import json
from importlib import resources

import numpy as np
import pytest
from faults.harm import damaged
from media_files import number_of, numbered, scene, write_media
from PIL import Image

import soundsight
from soundsight import SoundsightError
from soundsight.data.footage import find_footage
from soundsight.evaluation.arrays import ExternalOutputs
from soundsight.evaluation.ontology import Ontology
from soundsight.evaluation.readers import find_reader
from soundsight.media import Decoder, Frame, Source, probe
from soundsight.training.recipe import load_recipe
from soundsight.training.recipe_files import built_in_names

FLIPS = 30
CODECS = {
    "a.mp4": ("libx264", "aac"),
    "a.mkv": ("libx264", "libopus"),
    "a.ts": ("mpeg2video", "mp2"),
    "a.avi": ("mpeg4", "pcm_s16le"),
    "a.wav": (None, "pcm_s16le"),
    "a.flac": (None, "flac"),
    "a.mp3": (None, "mp3"),
}
LISTS = {
    "audioset": '# YTID, start_seconds, end_seconds, positive_labels\n-a_1, 30.000, 40.000, "/m/x,/m/y"\n',
    "vggsound": "-a_1_000030.mp4,dog\nb_000001.mp4,cat\n",
    "splits": '-a_1,30,"donkey, ass braying",test\nb,1,cat,test\n',
    "vgg-ss": json.dumps([{"file": "-a_1_000030", "class": "dog", "bbox": [[0, 0.1, 0.5, 1.2]]}]),
    "negatives": "video,audio,label\na_1,a_1,sounding\na_1,b_2,non-sounding\n",
    "videos": "video,label\na.mp4,dog\nb.mp4,cat\n",
    "queries": "image,sound,label,x0,y0,x1,y1\na.jpg,b.wav,dog,1,2,3,4\n",
}


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


def survives(path, use, flips):
    """Any other exception fails the test. Some of the damage must be refused, or the test proves little."""
    use(path)
    errors = []
    for data in damaged(path.read_bytes(), flips):
        path.write_bytes(data)
        try:
            use(path)
        except SoundsightError as error:
            errors.append(str(error))
    assert errors
    assert [error for error in errors if path.parent.name not in error or error.count("\n") > 1] == []


def decode(path):
    probe(path)
    with Decoder(Source(path), 2, 32, 16000, end=5) as decoder:
        list(decoder)
    with soundsight.read(path) as clip:
        assert not clip.has_picture or clip.frame_at(0.5).ndim == 3
        assert not clip.has_sound or np.isfinite(clip.sound(0.2, 0.6)).all()


@pytest.mark.parametrize("name", CODECS)
def test_video_and_sound(tmp_path, name):
    video, audio = CODECS[name]
    survives(write_media(tmp_path / name, 0.6, video=video, audio=audio), decode, FLIPS)


def test_skipped_frames_of_an_avi_file_keep_their_times_after_a_seek(tmp_path):
    shown = {"picture": numbered, "times": np.arange(60) / 5, "video_options": {"g": "6"}}
    path = write_media(tmp_path / "a.avi", 12, video="mpeg4", audio="pcm_s16le", **shown)
    for start in (0, 3.1, 6.016, 9.7):
        with Decoder(Source(path), None, None, start=start) as decoder:
            frames = [piece for piece in decoder if isinstance(piece, Frame)]
        assert [frame.time for frame in frames] == pytest.approx([time for time in shown["times"] if time >= start])
        assert all(number_of(frame.pixels) == round(25 * frame.time) for frame in frames)


@pytest.mark.parametrize("kind", ["jpg", "png", "gif", "webp", "bmp", "tif", "heic", "avif"])
def test_images(tmp_path, kind):
    Image.fromarray(scene(0)).save(path := tmp_path / f"a.{kind}")
    survives(path, decode, FLIPS)


def test_manifests(tmp_path):
    (tmp_path / "a.mp4").touch()
    rows = "video,audio,channel,offset,start,end,group,fps\na.mp4,b.wav,1,-0.5,1,2.5,g,30000/1001\na.mp4,,,,3,,,\n"
    (path := tmp_path / "list.csv").write_text(rows)
    survives(path, find_footage, 10 * FLIPS)


@pytest.mark.parametrize("name", built_in_names())
def test_recipes(tmp_path, name):
    lines = (resources.files("soundsight.training") / f"recipes/{name}.toml").read_text().splitlines()
    (path := tmp_path / "mine.toml").write_text("\n".join(line for line in lines if not line.startswith("#")))
    survives(path, lambda path: load_recipe(path, "avol" if "paper" in name else None, 100, 1000), 5 * FLIPS)


@pytest.mark.parametrize("name", LISTS)
def test_label_files(tmp_path, name):
    def read(path):
        if not (reader := find_reader(path)):
            raise SoundsightError(f"{path} is no list.")
        return list(reader(path))

    (path := tmp_path / "labels").write_text(LISTS[name])
    survives(path, read, 10 * FLIPS)


def test_an_ontology(tmp_path):
    classes = [{"id": "/m/a", "name": "A", "child_ids": ["/m/b"]}, {"id": "/m/b", "name": "B", "child_ids": []}]
    (path := tmp_path / "ontology.json").write_text(json.dumps(classes))
    survives(path, lambda path: Ontology(path).relevance(["A", "B"]), 10 * FLIPS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_of_scores(tmp_path, save):
    save(path := tmp_path / "theirs.npz", ids=["a", "b"], scores=np.eye(2))
    survives(path, lambda path: ExternalOutputs(str(path), path, [], ["scores"]), 10 * FLIPS)
