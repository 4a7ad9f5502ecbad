import copy
import csv
import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from evaluation.tiny_vgg16 import write_vgg16
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import soundsight
from soundsight import SoundsightError
from soundsight.app.scenes import KINDS, SAMPLE_RATE, Scene, voice
from soundsight.cli.commands import app
from soundsight.evaluation import avc, baselines
from soundsight.evaluation.decoding import decode_cuts
from soundsight.evaluation.items import Cut, Item, labels_in_view
from soundsight.evaluation.localisation import _unlike_pairs
from soundsight.media import Source, VideoWriter, write_png, write_wav
from soundsight.models.found import contains
from soundsight.models.inputs import Inputs
from soundsight.models.network import Encoder, EncoderOutput, Scorer

HUMS = [60, 150, 400]  # Hz


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Twelve new scenes, in a folder for each class that is heard, one broken file and a note."""
    folder, rng = tmp_path_factory.mktemp("classes"), np.random.default_rng(1)
    for number in range(12):
        scene = Scene(rng, 1)
        (own := folder / scene.things[0].kind.name).mkdir(exist_ok=True)
        scene.write(own / f"v{number}_000030.mp4", voice(scene.things[0].kind, rng))
    (own / "broken.mp4").write_bytes(b"no video")
    (own / "notes.json").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def queries(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("queries"), np.random.default_rng(2)
    rows = [["image", "sound", "label", "x0", "y0", "x1", "y1"]]
    for number in range(10):
        scene = Scene(rng)
        write_png(folder / f"{number}.png", scene.picture(0))
        boxes = {thing.kind: thing.box(0) for thing in scene.things}
        for kind in [*boxes, next(kind for kind in KINDS if kind not in boxes)]:
            write_wav(folder / f"{number}-{kind.name}.wav", voice(kind, rng, 1 + number % 2), SAMPLE_RATE)
            rows.append([f"{number}.png", f"{number}-{kind.name}.wav", kind.name, *boxes.get(kind, [""] * 4)])
    with (folder / "queries.csv").open("w", newline="") as file:
        csv.writer(file).writerows([*rows, ["0.png", "gone.wav", "bell"]])
    return folder / "queries.csv"


def values(row):
    return {measure: figure.value for measure, figure in row.items()}


def embed(model, items):
    pictures = [soundsight.read(item["picture"]).frame_at(item["picture_time"]) for item in items]
    sounds = [soundsight.read(i["sound"]).sound(i["sound_time"] - 0.5, i["sound_time"] + 0.5, 16000) for i in items]
    return {"pictures": model.embed_images(pictures), "sounds": model.embed_sounds(sounds, 16000)}


def test_avc_is_alike_on_footage_on_a_store_and_on_a_sample_of_pairs(videos, scene_model, tmp_path, monkeypatch):
    result = soundsight.evaluate("avc", videos, {"ours": scene_model})
    assert result.counts == {"videos": 12, "seconds": 36, "other pairs": 36 * 33}
    assert [name.split("/")[1] for name in result.missing] == ["broken.mp4"]
    assert result.rows["ours"]["AUC"].low > 0.6
    assert result.rows["ours"]["accuracy"].value > 0.6

    store = soundsight.prepare(videos, tmp_path, recipe="scratch", workers=1)
    monkeypatch.setattr(avc, "_MOST_PAIRS", 0)
    monkeypatch.setattr(avc, "_FEWEST_PARTNERS", 20)
    sampled = soundsight.evaluate("avc", store, {"ours": scene_model})
    assert sampled.counts["other pairs"] <= 36 * 20
    assert values(sampled.rows["ours"]) == pytest.approx(values(result.rows["ours"]), abs=0.06)


def with_task(model, events):
    """A model whose embeddings say only which room it is: by a picture's colour, and by the pitch of a sound's hum."""

    class Room(Encoder):
        def __init__(self, measure):
            super().__init__()
            self.measure = measure

        def encode(self, extracted):
            return EncoderOutput(torch.eye(3)[self.measure(extracted.float()).argmax(1)])

    class Agreement(Scorer):
        def forward(self, pictures, sounds):
            return pictures.embedding @ sounds.embedding.T

    model = copy.copy(model)
    vars(model).update(
        inputs=model.inputs.model_copy(update={"events": events}),
        picture_encoder=Room(lambda stacks: stacks.mean((1, 3, 4))),
        sound_encoder=Room(lambda windows: torch.fft.rfft(windows).abs()[:, HUMS]),
        scorer=Agreement(),
    )
    return model


def test_a_model_of_timing_cannot_win_by_the_hum_of_a_room(untrained_model, tmp_path):
    for room, hertz in enumerate(HUMS):
        with VideoWriter(tmp_path / f"{room}.mp4", (32, 32), 5, SAMPLE_RATE) as video:
            video.add_sound(0.3 * np.sin(2 * np.pi * hertz * np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE, dtype="f"))
            for time in np.arange(20) / 5:
                video.add_frame(time, np.full((32, 32, 3), 200 * np.eye(3)[room], np.uint8))
    models = {"scenes": with_task(untrained_model, events=False), "timing": with_task(untrained_model, events=True)}
    result = soundsight.evaluate("avc", tmp_path, models)
    assert [result.rows[name]["AUC"].value for name in models] == [1, 0.5]
    assert result.counts == {"videos": 3, "seconds": 12, "other pairs": 12 * 8, "pairs within a recording": 12 * 3}
    assert "timing compares timing" in result.table()

    # One recording is enough for a value, but not for an interval.
    alone = soundsight.evaluate("avc", tmp_path / "0.mp4", {"timing": models["timing"]})
    assert json.loads(json.dumps(alone.as_json()))["rows"]["timing"]["AUC"]["low"] is None
    assert re.search(r"timing +0.500 +0.500\n", alone.table()) and "an interval needs two" in alone.table()
    with pytest.raises(SoundsightError, match="only one video"):
        soundsight.evaluate("avc", tmp_path / "0.mp4", models)


def test_a_perfect_map_of_a_sound_with_two_boxes_scores_one(tmp_path):
    write_wav(tmp_path / "a.wav", np.ones(100, np.float32), SAMPLE_RATE)
    write_png(tmp_path / "a.png", np.zeros((40, 40, 3), np.uint8))
    (listing := tmp_path / "list.csv").write_text(
        "image,sound,x0,y0,x1,y1\na.png,a.wav,0,0,20,20\na.png,a.wav,20,20,40,40"
    )
    result = soundsight.evaluate(
        "localisation", listing, arrays={"perfect": np.eye(2).repeat(20, 0).repeat(20, 1)[None]}
    )
    assert result.counts["present"] == 1
    assert [result.rows["perfect"][measure].value for measure in ("pointing", "cIoU")] == [1, 1]

    listing.write_text("image,sound,x0,y0,x1,y1\na.png,a.wav,100,0,200,20")
    with pytest.raises(SoundsightError, match="outside the picture, which is 40x40"):
        soundsight.evaluate("localisation", listing)


def test_scores_on_training_videos_come_with_a_warning(videos, scene_footage, scene_model, tmp_path):
    (footage := tmp_path / "seen.csv").write_text("\n".join(["video", *map(str, sorted(scene_footage.iterdir())[:6])]))
    store = soundsight.prepare(footage, tmp_path / "store", recipe="scratch", workers=1)
    for seen in (footage, store):
        assert "ours trained on" in soundsight.evaluate("avc", seen, {"ours": scene_model}).table()
    assert "trained on" not in soundsight.evaluate("retrieval", videos, {"ours": scene_model}).table()


def test_arrays_in_the_listed_order_or_with_ids_score_as_the_model_does(videos, scene_model, tmp_path):
    items = soundsight.evaluation_items("retrieval", videos, seed=3)
    assert len({item["picture_time"] for item in items}) > 1
    own = embed(scene_model, items)
    np.savez(tmp_path / "ids.npz", ids=[item["id"] for item in items][::-1], **{key: own[key][::-1] for key in own})
    arrays = {"listed": own, "named": tmp_path / "ids.npz"}
    rows = soundsight.evaluate("retrieval", videos, {"ours": scene_model}, arrays=arrays, seed=3).rows
    assert values(rows["listed"]) == values(rows["named"]) == pytest.approx(values(rows["ours"]), abs=0.02)
    assert rows["ours"]["nDCG@30 aud-im"].value > rows["chance"]["nDCG@30 aud-im"].value + 0.1


def test_localisation_agrees_with_locate(queries, scene_model):
    result = soundsight.evaluate("localization", queries, {"ours": scene_model})
    assert (result.counts, result.missing) == ({"scenes": 10, "present": 20, "absent": 10}, {"gone.wav": "no file"})
    rows = list(csv.reader(queries.read_text().splitlines()))[1:-1]
    found = [scene_model.locate(queries.parent / row[0], queries.parent / row[1]) for row in rows]
    present = np.array([bool(row[3]) for row in rows])
    hits = [contains(list(map(int, row[3:])), one.peak) for row, one in zip(rows, found, strict=True) if row[3]]
    boxed = np.array([one.box is not None for one in found])
    expected = {
        "pointing": np.mean(hits),
        "both": np.reshape(hits, (10, 2)).all(1).mean(),
        "present/absent AUC": roc_auc_score(present, [one.score for one in found]),
        "present boxed": boxed[present].mean(),
        "absent unboxed": 1 - boxed[~present].mean(),
    }
    assert {measure: result.rows["ours"][measure].value for measure in expected} == pytest.approx(expected, abs=0.011)
    assert result.rows["ours"]["pointing"].low > result.rows["ours, wrong sound"]["pointing"].value


def test_side_by_side_is_passed_only_by_following_the_sound(queries, scene_model, monkeypatch):
    def side_by_side():
        rows = soundsight.evaluate("localisation", queries, {"ours": scene_model}).rows
        return {name: row["side by side"] for name, row in rows.items()}

    scores = side_by_side()
    assert scores["ours"].low > 0.5 > scores["ours, wrong sound"].value
    assert scores["image centre"] == scores["centred disc"]

    encode, always = type(scene_model).encode_sounds, []

    def deaf(model, sounds):
        always.append(sounds[0])
        return encode(model, always[:1] * len(sounds))

    monkeypatch.setattr(type(scene_model), "encode_sounds", deaf)
    assert 0 < side_by_side()["ours"].value <= 0.5


@pytest.mark.parametrize(
    ("sizes", "box", "centre"),
    [
        ([(40, 40), (80, 80)], [-1, 0, 2, 1], 0.5),  # on the seam, and in both boxes
        ([(30, 10), (50, 50)], [0.6, 0, 0.7, 1], 0.25),  # two thirds across the wide one when that is on the left
    ],
)
def test_the_centre_is_measured_side_by_side_and_arrays_get_a_reason(sizes, box, centre, tmp_path):
    write_wav(tmp_path / "a.wav", np.ones(100, np.float32), SAMPLE_RATE)
    rows = ["image,sound,x0,y0,x1,y1"]
    for number, size in enumerate(sizes):
        write_png(tmp_path / f"{number}.png", np.zeros((*size[::-1], 3), np.uint8))
        rows.append(",".join(map(str, [f"{number}.png", "a.wav", *np.multiply(box, size * 2)])))
    (tmp_path / "list.csv").write_text("\n".join(rows))
    result = soundsight.evaluate("localisation", tmp_path / "list.csv", arrays={"theirs": np.ones((2, 3, 3))})
    assert result.rows["image centre"]["side by side"].value == centre
    assert "arrays cannot" in result.rows["theirs"]["side by side"].reason


def test_pairs_are_seeded_and_unlike_and_leave_no_source_out():
    cut, labels = Cut("a"), ["dog"] * 6 + ["cat", "cow", "cow"]
    items = [Item(str(n), cut, cut, f"v{n}", (label,), ((0, 0, 1, 1),)) for n, label in enumerate(labels)]
    items += [replace(items[0], id="also", labels=("cat",)), replace(items[1], id="absent", boxes=())]
    pairs, in_view = list(_unlike_pairs(items, 0)), labels_in_view(items)
    assert pairs == list(_unlike_pairs(items, 0)) != list(_unlike_pairs(items, 1))
    assert {item for pair in pairs for item in pair} == set(items[:-1])
    assert not any(in_view[one.group] & in_view[other.group] for one, other in pairs)
    assert not list(_unlike_pairs(items[1:6], 0))


def test_stacks_are_joined_frame_by_frame(videos):
    inputs = Inputs(picture_size=32, frames=3, frame_rate=2)
    paths = sorted(videos.glob("*/v*.mp4"))[:2]
    cuts = [Cut("a", Source(path), time=n + 1, size=soundsight.read(path).size) for n, path in enumerate(paths)]
    left, right, joined = (
        decode_cuts([cut], lambda _: None, "picture", {kind}, False)[0][kind].astype(float)
        for cut, kind in zip(
            [*cuts, replace(cuts[0], beside=cuts[1])],
            [inputs, inputs, inputs.model_copy(update={"picture_size": 64})],
            strict=True,
        )
    )
    assert np.abs((joined[:, :, ::2] + joined[:, :, 1::2]) / 2 - np.concatenate([left, right], 3)).mean() < 2


def test_a_moment_is_heard_with_its_context(videos):
    inputs, cut = Inputs(context=(0.5,)), Cut("a", Source(next(videos.glob("*/v0_*"))), end=3, time=1.5)
    assert decode_cuts([cut], lambda _: None, "sound", {inputs}, False)[0][inputs].shape == (1, 3, 16000)


def test_perfect_embeddings_of_queries_find_only_the_right_scenes(queries):
    rows = list(csv.reader(queries.read_text().splitlines()))[1:-1]
    sounds = np.array([[kind.name == row[2] for kind in KINDS] for row in rows])
    pictures = sounds.reshape(10, 3, -1)[:, :2].any(1).repeat(3, 0)
    result = soundsight.evaluate("retrieval", queries, arrays={"true": {"pictures": pictures, "sounds": sounds}}, k=[1])
    assert (result.counts["picture gallery"], result.counts["sound gallery"]) == (10, 30)
    findable = pictures.any(0)[sounds.argmax(1)].mean()
    assert values(result.rows["true"]) == pytest.approx({"P@1 im-aud": 1, "P@1 aud-im": findable}, abs=1e-4)
    assert result.rows["chance"]["P@1 aud-im"].value == pytest.approx((sounds @ pictures.T).mean(), abs=1e-4)


def test_the_command_scores_heatmaps_on_vgg_ss_with_negatives_and_no_media(tmp_path):
    boxes = [{"file": f"v{number}_000030", "class": "dog", "bbox": [[0, 0, 0.5, 1]]} for number in range(3)]
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    (tmp_path / "silent.csv").write_text("video,audio,label\nv0_000030,v1_000030,non-sounding\n")
    ramp = np.tile(np.linspace(1, 0, 14), (14, 1))
    np.save(maps := tmp_path / "maps.npy", [ramp, ramp, ramp[:, ::-1] / 2, ramp / 9])
    words = ["evaluate", "localization", tmp_path / "boxes.json", "--negatives", tmp_path / "silent.csv"]
    words = [*map(str, words), "--arrays", str(maps)]
    row = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["rows"][str(maps)]
    assert [row[measure]["value"] for measure in ("pointing", "cIoU", "present/absent AUC")] == [0.66667, 0.66667, 1]
    assert row["box"] == {"value": None, "low": None, "high": None, "reason": "it gives no `boxes`"}
    table = CliRunner().invoke(app, words).stdout
    assert all(words in table for words in ("0.667 [", "centred disc", "it gives no `threshold`", "give --media"))


def test_the_papers_table(videos, scene_footage, scene_model, tmp_path, monkeypatch, capsys):
    write_vgg16(tmp_path)
    monkeypatch.setattr(baselines, "SOURCE", str(tmp_path))
    training = [*sorted(scene_footage.glob("*.mp4"))[:4], next(videos.glob("*/v0_*"))]
    (footage := tmp_path / "train.csv").write_text("\n".join(["video", *map(str, training)]))
    store = soundsight.prepare(footage, tmp_path / "store", recipe="paper-small", workers=1)
    l3 = soundsight.train(store, tmp_path / "l3", recipe="paper-small", network="l3", steps=1, batch_size=4)

    result = soundsight.evaluate("retrieval", videos, {"ours": scene_model, "L3": l3}, vgg16=True, fit_on=store)
    filled = {name: sum(one.value is not None for one in row.values()) for name, row in result.rows.items()}
    assert filled == {
        **dict.fromkeys(["chance", "ours", "L3 raw", "L3 + CCA", "VGG16 + L3 audio, CCA"], 16),
        "VGG16-ImageNet": 3,
    }
    assert "Not fitting CCA on 1 video under test" in capsys.readouterr().err
    assert "--fit-on" in soundsight.evaluate("retrieval", videos, {"L3": l3}).rows["L3 + CCA"]["R@1 im-aud"].reason

    boxes = [{"file": f"v{number}_000030", "class": "dog", "bbox": [[0, 0, 1, 1]]} for number in range(2)]
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    rows = soundsight.evaluate(
        "localisation", tmp_path / "boxes.json", {"ours": scene_model, "L3": l3}, media=videos
    ).rows
    assert (rows["ours"]["pointing"].value, rows["L3"]["pointing"].reason) == (1, "its network makes no map")
    assert "different sources" in rows["ours"]["side by side"].reason


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("sorting", {}, "There is no task"),
        ("avc", {}, "--media"),
        ("localisation", {}, "needs boxes"),
        ("retrieval", {"instruments": True}, "--ontology"),
        ("retrieval", {"k": [0]}, "1 or more"),
        ("retrieval", {"arrays": {"x": np.ones((3, 3))}}, r"not numbers \(2, 2\)"),
        ("retrieval", {"arrays": {"x": np.full((2, 2), np.nan)}}, "NaN"),
        ("retrieval", {"arrays": {"x": {"images": np.ones((2, 2))}}}, "holds images"),
        ("retrieval", {"arrays": {"x": {"ids": ["c"], "sounds": [[1]]}}}, "not among the ids of x"),
        ("retrieval", {"arrays": {"x": "pickled.npy"}}, "not plain arrays"),
        ("retrieval", {"media": "."}, "2 clips such as a_000001: no file"),
    ],
)
def test_a_mistake_is_explained(task, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.csv").write_text("a_1.mp4,dog\nb_1.mp4,cat\n")
    np.save("pickled.npy", np.array([{}]))
    with pytest.raises(SoundsightError, match=message):
        soundsight.evaluate(task, "list.csv", **options)


def test_workers_do_not_load_torch():
    code = "import sys, soundsight.evaluation.decoding; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
