import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants

import soundsight
from soundsight.models.readme import write_readme
from soundsight.models.saved import is_intact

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
            "HF_HUB_OFFLINE": False,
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
