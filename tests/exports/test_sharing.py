import hashlib
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub import ModelCard, constants
from tiny_trunks import write_siglip, write_trunks

import soundsight
from soundsight.models import hub as hub_module
from soundsight.models import saved, trunks
from soundsight.models.network import Network
from soundsight.models.readme import write_readme
from soundsight.models.saved import is_intact
from soundsight.models.trunks.base import TrunkSpec

RELEASED = Path(__file__).parents[1] / "formats" / "version-1"


@pytest.fixture
def hub(untrained_model, tmp_path, monkeypatch):
    """A hub on loopback that holds `owner/name`. Yields the folder that it serves, and the paths asked of it."""
    served, asked = shutil.copytree(untrained_model.folder, tmp_path / "served"), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            known = self.path.startswith("/owner/name/resolve/")
            body = (served / self.path.rpartition("/")[2]).read_bytes() if known else b""
            self.send_response(200 if known else 404)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest()}
            for name, value in (headers if known else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(name, value)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 60,
            "HF_HUB_DOWNLOAD_TIMEOUT": 60,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield served, asked
        server.shutdown()


def test_a_model_is_fetched_by_id_once(hub, untrained_model):
    _, asked = hub
    assert soundsight.load("owner/name").card == untrained_model.card
    assert any(path.endswith("model.safetensors") for path in asked)
    asked.clear()
    Path("owner").mkdir()
    assert soundsight.load("hf://owner/name").sound_encoder
    assert not asked


def test_a_wrong_id_gets_one_line(hub):
    with pytest.raises(soundsight.SoundsightError, match=r"^owner/nmae is neither a folder nor a model.*404.*name.*$"):
        soundsight.load("owner/nmae")


@pytest.mark.parametrize("name", ["out/modle", "./owner/name", Path("owner/name"), "owner/name/", "a/b/c", "modle"])
def test_a_mistyped_path_is_not_sent(hub, name):
    Path("out").mkdir()
    with pytest.raises(soundsight.SoundsightError, match="does not exist"):
        soundsight.load(name)
    assert not hub[1]


def test_other_weights_than_the_header_names_are_refused(hub):
    shutil.copy(RELEASED / "paper" / "model.safetensors", hub[0])
    with pytest.raises(soundsight.SoundsightError, match="not those that its model"):
        soundsight.load("owner/name")


@pytest.mark.parametrize("name", ["paper", "pretrained", "index/model"])
def test_released_models_are_intact(name):
    assert is_intact(RELEASED / name)


def test_a_trained_model_has_a_card_that_names_no_footage(scene_model, scene_footage):
    card, held_out = ModelCard.load(scene_model.folder / "README.md"), scene_model.card.training.held_out
    figures = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert figures == pytest.approx({"roc_auc": held_out.auc, "accuracy": held_out.accuracy}, abs=1e-3)
    assert "chance .500" in card.text
    assert not any(part in card.content for part in (scene_footage.name, "scene-0", str(scene_model.folder)))


def test_a_card_gives_the_licences_of_its_trunks_and_spares_the_users_own(tmp_path):
    card, readme = soundsight.load(RELEASED / "pretrained").card, tmp_path / "README.md"
    trunks = {
        "picture_trunk": card.architecture.picture_trunk.model_copy(update={"source": "facebook/dinov2-small"}),
        "sound_trunk": card.architecture.sound_trunk.model_copy(update={"source": "secret/trunk"}),
    }
    write_readme(tmp_path, card.model_copy(update={"architecture": card.architecture.model_copy(update=trunks)}))
    assert ModelCard.load(readme).data.base_model == ["facebook/dinov2-small"]
    assert "Apache 2.0" in readme.read_text()
    assert "secret" not in readme.read_text()
    readme.write_text("mine")
    write_readme(tmp_path, card)
    assert readme.read_text() == "mine"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    write_siglip(folder / "siglip")
    write_trunks(folder)
    return folder


def save_with(picture_trunk, sound_trunk, folder):
    """Save a model with random heads on these trunks, as training would."""
    card = saved.read_card(RELEASED / "pretrained")
    architecture = card.architecture.with_trunks(str(picture_trunk), str(sound_trunk))
    network = Network(architecture)
    for trunk in network.trunks:
        trunk.load_published()
    unstored = saved.unstored_weights(network)
    weights = {name: value for name, value in network.state_dict().items() if name not in unstored}
    folder.mkdir(exist_ok=True)
    saved.save_model(folder, card.model_copy(update={"architecture": architecture}), weights)
    return folder


def embed(folder):
    return soundsight.load(folder).embed_images([np.arange(48, dtype=np.uint8).reshape(4, 4, 3)])


@pytest.fixture
def named(hub, published, tmp_path, monkeypatch):
    """A model that names the SigLIP `owner/name` of the hub on loopback."""
    monkeypatch.setattr(hub_module, "_LARGE_FILE", 100_000)
    shutil.copytree(published / "siglip", hub[0], dirs_exist_ok=True)
    return save_with("owner/name", published / "whisper", tmp_path / "model")


def test_a_model_names_a_large_trunk_and_finds_it_in_the_cache(capsys, named, hub, monkeypatch):
    assert capsys.readouterr().err.count("Downloading model.safetensors of owner/name (1 MB)") == 1
    spec = saved.read_card(named).architecture.picture_trunk
    assert spec.revision == "a" * 40
    assert spec.checksums["tokenizer.json"] == hashlib.sha256((hub[0] / "tokenizer.json").read_bytes()).hexdigest()
    assert {name.partition(".")[0] for name in saved.read_weights(named) if ".trunk." in name} == {"sound"}
    assert "It names, and does not hold, a trunk" in (named / "README.md").read_text()

    hub[1].clear()
    hashed, sha256 = [], hub_module._sha256
    monkeypatch.setattr(hub_module, "_sha256", lambda path: hashed.append(path.name) or sha256(path))
    expected = embed(named)
    trunks.load_text_tower(spec)
    assert not hub[1]
    assert "model.safetensors" not in hashed

    shutil.rmtree("cache")
    np.testing.assert_array_equal(embed(named), expected)
    assert set(hub[1]) == {f"/owner/name/resolve/{'a' * 40}/model.safetensors"}


def test_a_download_shows_progress_outside_a_terminal(hub, monkeypatch, capsys):
    monkeypatch.setattr("soundsight.progress._SECONDS_BETWEEN_LOG_LINES", -1)
    (hub[0] / "large").write_bytes(bytes(2_000_000))
    hub_module.fetch("owner/name", "large")
    assert "Downloading: 100%" in capsys.readouterr().err


def test_a_changed_or_missing_trunk_is_refused(named, published, tmp_path):
    local = shutil.copytree(published / "siglip", Path("local"))
    other = save_with(local, published / "whisper", tmp_path / "other")
    assert saved.read_card(other).architecture.picture_trunk.source == str(local.absolute())
    assert str(tmp_path) not in (other / "README.md").read_text()
    for path in (local / "model.safetensors", next(Path("cache").glob("*/snapshots/*/model.safetensors"))):
        path.write_bytes(path.read_bytes()[:-4] + bytes(4))
        os.utime(path, (0, 0))
    for model, remedy in ((named, "hf download owner/name"), (other, "Put the original back")):
        with pytest.raises(soundsight.SoundsightError, match=f"checksum differs.*{remedy}"):
            embed(model)
    shutil.rmtree(local)
    with pytest.raises(soundsight.SoundsightError, match="local does not exist"):
        embed(other)


def test_checksums_do_without_a_writable_cache(hub):
    Path("assets").touch()
    Path("large").write_bytes(content := bytes(2_000_000))
    assert hub_module.checksum(Path("large")) == hashlib.sha256(content).hexdigest()


def test_only_a_small_local_dinov2_is_stored(hub, published, monkeypatch):
    def is_named(source):
        return bool(trunks.resolve(TrunkSpec(source=str(source)), trunks.PICTURE_TRUNKS).checksums)

    shutil.copytree(published / "dino", hub[0], dirs_exist_ok=True)
    (hub[0] / "preprocessor_config.json").write_text("{}")
    assert (is_named(published / "dino"), is_named("owner/name")) == (False, True)
    monkeypatch.setattr(trunks.dinov2, "_LARGEST_STORED", 1000)
    assert is_named(published / "dino")


def test_a_spec_cannot_name_a_file_elsewhere():
    with pytest.raises(ValueError, match="pattern"):
        TrunkSpec(source="owner/name", checksums={"../model.json": ""})


@pytest.mark.parametrize("out", ["model", "elsewhere"])
def test_a_self_contained_copy_needs_no_network_and_no_cache(named, hub, out):
    expected, copy = embed(named), Path("copy")
    assert "no network" in soundsight.export(named, out, self_contained=True).summary()
    shutil.rmtree("cache")
    hub[1].clear()
    saved.copy_model(Path(out), copy)
    soundsight.export(copy, "again", self_contained=True)
    for folder in (Path(out), copy, Path("again")):
        np.testing.assert_array_equal(embed(folder), expected)
        assert "It holds, under `trunks/`" in (folder / "README.md").read_text()
        assert not list(folder.glob("*.onnx"))
    architecture = saved.read_card(copy).architecture
    located = saved.locate_trunks(architecture, copy)
    trunks.load_text_tower(located.picture_trunk)
    assert located.model_dump() == architecture.model_dump()
    assert not hub[1]
    weights = Path("trunks", "picture_trunk", "model.safetensors")
    assert (copy / weights).samefile(out / weights)


def test_saving_over_a_self_contained_model_keeps_only_the_trunks_that_it_names(named, published):
    soundsight.export(named, named, self_contained=True)
    save_with("owner/name", published / "whisper", named)
    assert soundsight.load(named).architecture.picture_trunk.local_copy
    save_with(published / "dino", published / "whisper", named)
    assert not (named / "trunks").exists()


def test_a_new_model_does_not_use_an_old_trunk_that_could_not_be_deleted(named, published, monkeypatch):
    soundsight.export(named, named, self_contained=True)
    (named / "trunks/picture_trunk/tokenizer.json").write_text("that of another revision")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="in use"):
        patch.setattr(saved, "_delete_stale_trunks", Mock(side_effect=OSError("in use")))
        save_with("owner/name", published / "whisper", named)
    assert not soundsight.load(named).architecture.picture_trunk.local_copy
    saved.finish_saving(named)
    assert not (named / "trunks/picture_trunk/tokenizer.json").exists()


def test_the_card_of_an_untrained_model_claims_no_training(tmp_path):
    card = saved.read_card(RELEASED / "pretrained")
    yamnet = TrunkSpec(source="/home/me/yamnet.h5", kind="yamnet")
    changes = {
        "training": card.training.model_copy(update={"verdict": "untrained", "held_out": None}),
        "architecture": card.architecture.model_copy(update={"sound_trunk": yamnet}),
    }
    write_readme(tmp_path, card.model_copy(update=changes))
    text = (tmp_path / "README.md").read_text()
    assert "It holds weights of Google's YAMNet, licensed under Apache 2.0" in text
    assert not any(words in text for words in ("/home/me", "trained on", "Held-out"))


def test_a_card_describes_onnx_files_as_long_as_they_are_there(tmp_path):
    card, graph = saved.read_card(RELEASED / "pretrained"), tmp_path / "picture.onnx"
    graph.touch()
    write_readme(tmp_path, card, "## How to run them")
    write_readme(tmp_path, card)
    assert (tmp_path / "README.md").read_text().count("How to run them") == 1
    graph.unlink()
    write_readme(tmp_path, card)
    assert "How to run them" not in (tmp_path / "README.md").read_text()
