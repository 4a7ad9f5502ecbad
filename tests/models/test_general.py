"""General knowledge and typed queries, on tiny random trunks whose text tower is told what our synthetic shapes are."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from starlette.testclient import TestClient
from tiny_trunks import general_recipe, write_yamnet
from typer.testing import CliRunner

import soundsight
from soundsight import SoundsightError
from soundsight.app import scenes
from soundsight.cli.commands import app
from soundsight.media import VideoWriter, write_wav
from soundsight.models import general, trunks
from soundsight.models.inputs import Inputs
from soundsight.models.trunks.audioset import audioset_names
from soundsight.models.trunks.base import TrunkSpec
from soundsight.training import recipe_files
from soundsight.web.guard import Access
from soundsight.web.server import create_app

KINDS, RATE = scenes.KINDS[:4], scenes.SAMPLE_RATE


def picture_of(kind):
    return np.full((48, 64, 3), kind.colour, np.uint8)


def voice_of(kind, seconds=3, seed=0):
    return scenes.voice(kind, np.random.default_rng(seed), seconds)


def run_trunk(source, classes, batch):
    trunk = trunks.build(trunks.resolve(TrunkSpec(source=str(source)), classes), classes, Inputs(picture_size=64))
    trunk.load_published()
    return trunk(torch.from_numpy(np.stack(batch))), trunk.spec


def write_knowing_yamnet(path):
    """Write a random YAMNet whose first four tags are fitted to the four kinds' voices. Its other tags never rise."""
    voices = [voice_of(kind, 1, seed) for kind in KINDS for seed in range(10, 22)]
    features = run_trunk(write_yamnet(path), trunks.SOUND_TRUNKS, voices)[0].features.square().double().numpy()
    fitted = Ridge(1e-3 * features.var(0).sum()).fit(features, np.eye(4).repeat(12, 0) * 20 - 15)
    with h5py.File(path, "r+") as file:
        file["logits/logits/kernel:0"][:] = np.pad(fitted.coef_.T, ((0, 0), (0, 517)))
        file["logits/logits/bias:0"][:] = np.pad(fitted.intercept_, (0, 517), constant_values=-40)


class KnowingTower(torch.nn.Module):
    """A text tower for which each kind's name, and the name of its tag, is like its picture and unlike the others."""

    loads = 0

    def __init__(self, folder):
        super().__init__()
        pictures = [Inputs(picture_size=64).fit(picture_of(kind)[None])[0] for kind in KINDS]
        summaries = F.normalize(run_trunk(folder / "siglip", trunks.PICTURE_TRUNKS, pictures)[0].summary)
        vectors = F.normalize(torch.linalg.pinv(summaries).T) * 0.3 + F.normalize(torch.ones(1, 32))
        names = [*audioset_names()[:4], *(kind.name for kind in KINDS)]
        self.vectors = {p.format(name): vectors[n % 4] for n, name in enumerate(names) for p in general._PROMPTS}

    def forward(self, texts):
        return torch.stack([self.vectors.get(text, torch.ones(32)) for text in texts])


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Tiny trunks as the default recipe's, and one video of each kind."""
    folder = tmp_path_factory.mktemp("general")
    (folder / "recipes").mkdir()
    (folder / "recipes/pretrained.toml").write_text(general_recipe(folder, recipe_files._BUILT_IN / "pretrained.toml"))
    shutil.copy(recipe_files._BUILT_IN / "scratch.toml", folder / "recipes")
    write_knowing_yamnet(folder / "yamnet.h5")
    for number, kind in enumerate(KINDS):
        (folder / "videos").mkdir(exist_ok=True)
        with VideoWriter(folder / f"videos/{kind.name}.mp4", (64, 48), 2, RATE) as video:
            video.add_sound(voice_of(kind))
            for frame in range(6):
                video.add_frame(frame / 2, picture_of(kind))
        write_wav(folder / f"{number}.wav", voice_of(kind, seed=1), RATE)
    tower = KnowingTower(folder)

    def load_tower(spec):
        KnowingTower.loads += 1
        return tower

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(recipe_files, "_BUILT_IN", folder / "recipes")
        patches.setattr(trunks, "load_text_tower", load_tower)
        patches.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(folder / "assets"))
        yield folder


@pytest.fixture(scope="module")
def model(desk):
    return soundsight.pretrained(sound_model=desk / "yamnet.h5")


@pytest.fixture(scope="module")
def index(desk):
    return soundsight.index(desk / "videos", out=desk / "index", sound_model=desk / "yamnet.h5", workers=1)


@pytest.fixture(scope="module")
def deaf_index(desk):
    return soundsight.index(desk / "videos", out=desk / "deaf-index", workers=1)


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_gradients_pass_through_frozen_trunks(model):
    pictures = torch.tensor(picture_of(KINDS[0])).permute(2, 0, 1)[None] / 255
    sounds = torch.tensor(voice_of(KINDS[0], 1), dtype=torch.float32)[None]
    expected = model.embed_images(pictures), model.embed_sounds(sounds, RATE)
    for encoder, given, embedding in zip(model.encoders(), (pictures, sounds), expected, strict=True):
        output = encoder.train()(given.requires_grad_())
        output[0, 0].backward()
        assert output[0].detach().numpy() @ embedding[0] > 0.99
        assert given.grad.isfinite().all() and given.grad.any()
        assert all(weight.requires_grad != ("trunk" in name) for name, weight in encoder.named_parameters())


def test_tags_reach_the_picture_with_no_training(model):
    pictures, sounds = map(picture_of, KINDS), [voice_of(kind, seed=2) for kind in KINDS]
    scores = model.match(list(pictures), sounds, RATE)
    assert (model.card.training.verdict, model.card.training.steps) == ("untrained", 0)
    assert scores.argmax(0).tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(model.match([picture_of(KINDS[0])], [sounds[0] / 300], RATE), scores[:1, :1], atol=0.02)


def test_only_a_typed_query_loads_the_text_tower(desk, model, index):
    before = KnowingTower.loads
    again, opened = soundsight.pretrained(sound_model=desk / "yamnet.h5"), soundsight.open_index(index.folder)
    assert again.card == model.card
    again.locate(picture_of(KINDS[0]), voice_of(KINDS[0]), RATE)
    opened.search(sound=desk / "0.wav")
    assert KnowingTower.loads == before
    opened.search(text="red ball")
    assert KnowingTower.loads == before + 1
    assert "picture_encoder" not in vars(fresh := soundsight.open_index(index.folder).model) | vars(opened.model)
    assert not [name for name in fresh.weights if name.startswith("picture.trunk.")]


@pytest.mark.parametrize("find", ["frames", "sounds"])
def test_words_find_frames_and_sounds(index, find):
    for kind in KINDS:
        assert index.search(text=f"  {kind.name}.\n", find=find, k=1)[0].video.stem == kind.name


def test_words_in_the_command_and_the_api(index):
    assert "blue square" in json.loads(command("search", index.folder, "blue", "square", "--json"))[0]["video"]
    with TestClient(create_app(index.folder, Access()), base_url="http://127.0.0.1") as client:
        hits = client.get("/api/search", params={"text": "yellow star", "find": "sounds"}).json()["hits"]
        assert hits[0]["video"]["name"] == "yellow star.mp4"
        assert client.get("/api/library").json()["model"].items() >= {"reliable": True, "knows_words": True}.items()
        for bad in ({"text": " "}, {"text": "x" * 2000}, {"text": "dog", "upload": "0"}):
            assert client.get("/api/search", params=bad).status_code == 400


def test_repeated_examples_are_averaged(desk, index):
    def scores(*numbers):
        sounds = [word for number in numbers for word in ("--sound", desk / f"{number}.wav")]
        hits = json.loads(command("search", index.folder, *sounds, "--json"))
        return {hit["video"]: hit["score"] for hit in reversed(hits)}

    first, second, both = scores(0), scores(1), scores(0, 1)
    ratios = [both[video] / (first[video] + second[video]) for video in both if abs(first[video] + second[video]) > 0.1]
    assert len(ratios) > 1
    assert np.ptp(ratios) < 0.02
    images = [picture_of(kind) for kind in KINDS[:2]]
    assert index.search(image=images) != index.search(image=images[1])
    assert [hit.name for hit in index.search(image=images)] == [hit.name for hit in index.search(image=images[::-1])]


def test_words_light_their_thing_even_in_a_silent_video(desk, deaf_index, tmp_path):
    wide = np.hstack([picture_of(kind) for kind in KINDS[:2]])
    peaks = [deaf_index.model.locate(wide, text=kind.name).peak[0] for kind in KINDS[:2]]
    assert peaks[0] < 64 < peaks[1]
    silent = soundsight.read([wide] * 4, fps=2)
    trail = soundsight.locate(silent, out=tmp_path / "lit.mp4", text=KINDS[1].name)
    assert all(found.peak[0] > 64 for _, found in trail)
    assert not soundsight.read(tmp_path / "lit.mp4").has_sound


def test_a_map_follows_a_sound_that_changes_to_a_quieter_one(model):
    wide = np.hstack([picture_of(kind) for kind in KINDS[:2]])
    sound = np.concatenate([voice_of(KINDS[0], 4), voice_of(KINDS[1], 4) / 10])
    trail = soundsight.locate(soundsight.read([wide] * 8, sound, fps=1, sample_rate=RATE), model)
    assert [trail.at(time).peak[0] > 64 for time in (1, 3, 5.2, 7)] == [False, False, True, True]


def test_a_moment_is_heard_with_its_context(model):
    def heard(before):
        sound = np.concatenate([voice_of(before, 2), voice_of(KINDS[0], 3)])
        windows = model.inputs.cut_windows(lambda a, b: sound[round(a * RATE) : round(b * RATE)], 2.5, 0, 5)
        return model.encode_sounds([windows])

    alone, after_another = heard(KINDS[0]), heard(KINDS[2])
    assert 0.7 < float(alone.embedding @ after_another.embedding.T) < 0.995
    torch.testing.assert_close(alone.features, after_another.features)


def test_without_a_sound_model_it_searches_and_says_what_else_needs(desk, deaf_index, tmp_path):
    assert deaf_index.search(text="red ball")[0].video.stem == "red ball"
    assert deaf_index.search(sound=desk / "2.wav", find="sounds")[0].video.stem == KINDS[2].name
    assert deaf_index.search(image=picture_of(KINDS[1]))[0].video.stem == KINDS[1].name
    video = desk / "videos/red ball.mp4"
    for ask in (
        lambda: deaf_index.search(sound=desk / "0.wav"),
        lambda: deaf_index.search(text="red ball", find="sounds"),
        lambda: soundsight.locate(video, out=tmp_path / "out.mp4"),
        lambda: soundsight.locate(video, deaf_index.model),
        lambda: soundsight.match(video),
        lambda: soundsight.match(video, deaf_index.model),
    ):
        with pytest.raises(SoundsightError, match=r"takes a sound model.*--sound-model yamnet\.h5"):
            ask()


def test_the_variable_names_the_sound_model_and_spares_other_recipes(desk, model, scene_store, tmp_path, monkeypatch):
    monkeypatch.setenv("SOUNDSIGHT_SOUND_MODEL", str(desk / "yamnet.h5"))
    (found,), (named,) = (soundsight.match(desk / "videos/red ball.mp4", one, workers=1) for one in (None, model))
    assert (found.basis, found.score) == ("unseen", named.score)
    scratch = soundsight.train(scene_store, tmp_path / "model", recipe="scratch", steps=1)
    with pytest.raises(SoundsightError, match="either --model or --sound-model"):
        soundsight.match(desk / "videos", scratch, sound_model=desk / "yamnet.h5")
    with pytest.raises(SoundsightError, match="knows no words"):
        scratch.locate(picture_of(KINDS[0]), text="dog")


def test_an_index_is_updated_with_its_own_model(desk, index, tmp_path):
    copy = shutil.copytree(index.folder, tmp_path / "index")
    assert soundsight.index(desk / "videos", out=copy, workers=1).model.card == index.model.card


def test_a_few_videos_leave_the_general_model_as_it_was(desk, model, tmp_path):
    done = soundsight.run(desk / "videos", tmp_path, sound_model=desk / "yamnet.h5", minutes=0.2, workers=1)
    pictures, sounds = [picture_of(kind) for kind in KINDS], [voice_of(kind) for kind in KINDS]
    np.testing.assert_allclose(done.model.match(pictures, sounds, RATE), model.match(pictures, sounds, RATE), atol=1e-3)
    assert "general knowledge" in done.summary()
    assert "--sound-model" not in done.summary()
    assert "Its own sound" in done.report.read_text()
    with pytest.raises(SoundsightError, match="sound_model="):  # the option was forgotten
        soundsight.run(desk / "videos", tmp_path, minutes=0.2, workers=1)
    assert soundsight.train(done.store, tmp_path / "model", minutes=0.2, retrain=True).card == done.model.card


def test_run_without_a_sound_model_says_once_how_to_get_one(desk, tmp_path):
    output = command("run", desk / "videos", "--out", tmp_path, "--minutes", 0.1, "--workers", 1)
    assert output.count("--sound-model yamnet.h5") == 1
    answer = command("locate", desk / "videos/red ball.mp4", "--model", tmp_path, "--out", tmp_path / "lit.npz")
    assert "cannot tell" in answer
    assert "0%" not in answer


def test_learning_counts_where_general_knowledge_is_wrong(desk, tmp_path, monkeypatch):
    # The clips of one kind are all alike, and would count as one take.
    monkeypatch.setattr("soundsight.data.split.find_takes", lambda videos, _: (takes := [*range(len(videos))], [takes]))
    clips = (
        soundsight.read([picture_of(KINDS[n % 4])] * 2, voice_of(KINDS[(n + 1) % 4], 2, n), fps=1, sample_rate=RATE)
        for n in range(80)
    )
    store = soundsight.prepare(clips, tmp_path / "store")
    trained = soundsight.train(store, tmp_path / "model", sound_model=desk / "yamnet.h5", steps=50, batch_size=32)
    record = trained.card.training
    assert (record.verdict, record.learned_share > 0) == ("learned", True)
    assert record.held_out.auc >= max(record.general_alone.auc, record.learned_alone.auc) - 0.02
    assert record.held_out.auc > record.general_alone.auc + 0.2
    assert f"{record.general_alone.auc:.3f}" in record.summary()
    video = next(video for video in store.videos if trained.model_without(video, store.open(video)) is not trained)
    linear = [one.weights["sound.linear.matrix"] for one in (trained, trained.model_without(video, store.open(video)))]
    assert not torch.equal(*linear)


def test_a_wrong_sound_is_a_mismatch_only_if_the_sound_model_knows_it(model, tmp_path):
    sounds = {"known": voice_of(KINDS[1]), "unknown": voice_of(scenes.KINDS[-1])}
    named = {}
    for name, sound in sounds.items():
        store = soundsight.prepare(
            [soundsight.read([picture_of(KINDS[0])] * 3, sound, fps=1, sample_rate=RATE)], tmp_path / name
        )
        named[name] = soundsight.match(store, model)[0].is_named
    assert named == {"known": True, "unknown": False}
