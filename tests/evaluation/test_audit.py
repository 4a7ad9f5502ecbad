import copy
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import soundsight
from soundsight.app.scenes import KINDS, SAMPLE_RATE, SECONDS, Scene, voice
from soundsight.cli.commands import app
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.evaluation.audit import fingerprint
from soundsight.evaluation.audit.findings import Measure, finding_from
from soundsight.evaluation.audit.sample import AuditSample
from soundsight.media import VideoWriter
from soundsight.models.network import Encoder, EncoderOutput, Scorer
from soundsight.models.saved import TrainedOn

TIME = np.arange(SECONDS * SAMPLE_RATE) / SAMPLE_RATE
RIGS = [
    ((50, 0, 0), 60),
    ((0, 50, 0), 100),
    ((0, 0, 50), 150),
    ((45, 45, 0), 220),
    ((0, 45, 45), 290),
    ((0, 0, 0), 360),
]


def write(path, picture, sound, size=(96, 72)):
    """`picture` gives the frame for a time."""
    with VideoWriter(path, size, 2, SAMPLE_RATE) as video:
        video.add_sound(sound.astype(np.float32))
        for time in np.arange(0, SECONDS, 0.5):
            video.add_frame(time, np.asarray(Image.fromarray(picture(time)).resize(size)))


def prepare(footage):
    return soundsight.prepare(footage, footage.with_name(f"{footage.name}-store"), recipe="scratch", workers=1)


def altered(model, **parts):
    model = copy.copy(model)
    vars(model).update(parts)
    return model


def verdicts(result):
    return {name: finding.verdict for name, finding in result.checks.items()}


@pytest.fixture(scope="module")
def rig_store(tmp_path_factory):
    """Sounds have nothing to do with the shapes. Each rig has a tint and a hum, and all tick at every frame."""
    footage = tmp_path_factory.mktemp("rigs")
    for number in range(90):
        rng = np.random.default_rng(number)
        tint, hertz = RIGS[number % len(RIGS)]
        picture = (Scene(rng).picture(0) * 0.8 + tint).astype(np.uint8)
        sound = 0.3 * voice(KINDS[rng.integers(3, 6)], rng) + 0.2 * np.sin(2 * np.pi * hertz * TIME + rng.uniform(0, 7))
        sound[:: SAMPLE_RATE // 2] = 0.9
        write(footage / f"{number}.mp4", lambda _, picture=picture: picture, sound)
    return prepare(footage)


class Biased(Scorer):
    """An honest scorer, plus a term from one side alone."""

    def __init__(self, honest, bias):
        super().__init__()
        self.honest, self.bias, self.maps = honest, bias, honest.maps

    def forward(self, pictures, sounds):
        return self.honest(pictures, sounds) + self.bias(pictures, sounds)


class HearsTicks(Encoder):
    """Adds, as its features, how sharp the very middle of the window is."""

    def __init__(self, honest):
        super().__init__()
        self.honest = honest

    def encode(self, extracted):
        middle = extracted.shape[1] // 2
        sharpness = extracted[:, middle - 16 : middle + 16].diff().abs().amax(1, keepdim=True)
        return EncoderOutput(self.honest(extracted).embedding, features=sharpness)


class Salient(Scorer):
    """Scores honestly, and maps whatever stands out."""

    def __init__(self, honest):
        super().__init__()
        self.honest = honest

    def forward(self, pictures, sounds):
        return self.honest(pictures, sounds)

    def maps(self, pictures, sounds):
        return pictures.cells.norm(dim=-1)[:, None] + 0.1 * self.honest.maps(pictures, sounds)


def test_clean_footage_passes_every_check(scene_store, scene_model):
    result = soundsight.audit(scene_store, scene_model)
    assert "held-out videos" in result.scope and not result.flagged, result.summary()
    # Among so few held-out videos a figure may stray over its limit, so the model also meets them all, as if new.
    record = scene_model.card.training.model_copy(update={"footage": "other"})
    grown = altered(scene_model, card=scene_model.card.model_copy(update={"training": record}))
    scopes = soundsight.audit(scene_store, grown).scope, result.scope
    met, held_out = (int(re.search(r"of (\d+)", scope)[1]) for scope in scopes)
    assert 0 < met <= held_out
    stranger = altered(grown, trained_on=TrainedOn({}))
    checks = soundsight.audit(scene_store, stranger).checks | {"near-duplicates": result.checks["near-duplicates"]}
    assert [finding.verdict for finding in checks.values()] == ["passed"] * 5, checks
    assert len(checks["shared fingerprint"].measures) == 2


@pytest.mark.parametrize(
    ("side", "bias"),
    [("sound", lambda _, heard: 30 * heard.embedding[:, 0]), ("picture", lambda seen, _: 30 * seen.embedding[:, :1])],
)
def test_a_cue_in_one_side_is_flagged(scene_store, scene_model, side, bias):
    model = altered(scene_model, scorer=Biased(scene_model.scorer, bias))
    result = soundsight.audit(scene_store, model, quick=True)
    (measure,) = (measure for measure in result.checks["cue in one side"].measures if measure.verdict == "flagged")
    assert result.flagged == ["cue in one side"] and f"the {side} alone" in measure.name


def test_dependence_on_the_frame_grid_is_flagged(rig_store, scene_model):
    scorer = Biased(scene_model.scorer, lambda _, heard: 10 * heard.features[:, 0])
    cheat = altered(scene_model, sound_encoder=HearsTicks(scene_model.sound_encoder), scorer=scorer)
    assert "frame grid" in soundsight.audit(rig_store, cheat, quick=True).flagged
    assert "frame grid" not in soundsight.audit(rig_store, scene_model, quick=True).flagged


def test_maps_that_ignore_the_sound_are_flagged(scene_store, scene_model):
    model = altered(scene_model, scorer=Salient(scene_model.scorer))
    assert soundsight.audit(scene_store, model, quick=True).flagged == ["maps that ignore the sound"]


def test_a_rig_is_flagged_in_the_footage_and_in_a_model_trained_on_it(rig_store, tmp_path):
    # Left to itself, the split would hold out whole rigs. With a group for each video, it holds out some of every rig.
    rows = [f"{video.path},{number}" for number, video in enumerate(rig_store.videos)]
    (manifest := tmp_path / "list.csv").write_text("\n".join(["video,group", *rows]))
    store = prepare(manifest)
    model = soundsight.train(store, tmp_path / "model", recipe="scratch", steps=60, batch_size=32)
    result = soundsight.audit(store, model)
    finding = result.checks["shared fingerprint"]
    assert [measure.verdict for measure in finding.measures] == ["flagged", "flagged"], result.summary()
    assert "tint" in finding.why and "hum" in finding.remedy
    assert verdicts(result)["near-duplicates"] == "passed"


def test_an_empty_picture_keeps_only_borders_and_colour():
    frame = np.pad(Scene(np.random.default_rng(0)).picture(0), ((20, 20), (0, 0), (0, 0)))
    empty = fingerprint.empty_picture(frame[None])[0]
    assert not empty[:20].any() and empty[20:-20].all() and np.ptp(empty[20:-20], axis=(0, 1)).max() == 0
    assert fingerprint.picture_traits(frame)["borders"] == pytest.approx(40 / 184)


def test_a_verdict_needs_the_whole_interval_on_one_side_of_the_limit():
    def finding(*values, margin=0.1):
        return finding_from([Measure("", value, margin, 0.5, 0.6) for value in values], "", "", "Crop.")

    findings = [finding(0.45), finding(0.45, 0.65), finding(0.65, 0.75), finding(0.59, margin=0.4)]
    assert [one.verdict for one in findings] == ["passed", "too little evidence", "flagged", "too little evidence"]
    assert [one.remedy is not None for one in findings] == [False, True, True, False]


def test_the_segments_of_a_few_videos_do_not_speak_for_other_videos(scene_store):
    split = split_footage(videos_to_train_on(scene_store)[:4])
    halves = [replace(one, start=start, end=start + 1) for one in split.train + split.held_out for start in (0, 1.5)]
    assert [AuditSample.draw(scene_store, split, own, 100, 0).unit_count for own in (halves, halves[:4])] == [8, 2]


def test_the_command_takes_footage_and_says_why_it_cannot_judge(scene_footage, scene_model, tmp_path):
    shutil.copy(scene_footage / "scene-000.mp4", tmp_path)
    ran = CliRunner().invoke(app, ["audit", str(tmp_path), "--model", str(scene_model.folder), "--json"])
    checks = json.loads(ran.stdout)["checks"]
    assert ran.exit_code == 0 and checks.pop("near-duplicates")["verdict"] == "not applicable"
    assert {check["verdict"] for check in checks.values()} == {"too little evidence"}


def test_a_run_brings_its_model_and_a_flag_is_no_error(rig_store, scene_model, tmp_path):
    shutil.copytree(rig_store.folder, tmp_path / "store")
    shutil.copytree(scene_model.folder, tmp_path / "model")
    ran = CliRunner().invoke(app, ["audit", str(tmp_path), "--quick"])
    assert ran.exit_code == 0 and "Shared fingerprint: flagged" in ran.stdout and "--model" not in ran.stdout
    assert "32 moments of 32 videos" in ran.stdout


def test_a_seed_repeats_an_audit(scene_store, scene_model):
    first, again, other = (soundsight.audit(scene_store, scene_model, quick=True, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    with pytest.raises(soundsight.SoundsightError, match="--seed"):
        soundsight.audit(scene_store, seed=-1)
