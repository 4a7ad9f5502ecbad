import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image

import soundsight
from soundsight.analysis.paint import paint
from soundsight.models.found import contains
from soundsight.models.model import Model


def moments(client, archive, name, stretch=0, **sound):
    answer = client.get(f"/api/videos/{archive.id(name)}/maps/{stretch}", params=sound)
    assert answer.status_code == 200, answer.text
    return answer.json()["moments"]


def pointing(found, thing):
    return np.mean([contains(thing.box(moment["time"]), moment["peak"]) for moment in found])


def test_maps_are_those_of_locate_and_glow_as_it_paints(client, archive, scene_model):
    found, trail = moments(client, archive, "duet.mp4"), soundsight.locate(archive.footage / "duet.mp4", scene_model)
    assert [moment["score"] for moment in found] == pytest.approx([own.score for _, own in trail], abs=1e-3)
    glow = Image.open(io.BytesIO(base64.b64decode(found[5]["glow"].partition(",")[2])))
    grey = Image.new("RGB", glow.size, (90, 90, 90))
    painted = paint(np.array(grey), trail[5].found)
    grey.paste(glow, mask=glow)
    assert np.abs(np.array(grey, int) - painted).max() <= 3 < np.ptp(painted)


def test_another_sound_moves_the_map_and_no_picture_is_encoded_twice(archive, connect, monkeypatch):
    stacks, encode = [], Model.encode_stacks
    monkeypatch.setattr(Model, "encode_stacks", lambda model, some: stacks.extend(some) or encode(model, some))
    with connect(archive.out) as client:
        own = moments(client, archive, "duet.mp4")
        upload = client.post("/api/uploads", content=(archive.folder / "other.wav").read_bytes()).json()["id"]
        indexed = {"sound": archive.id(f"{archive.other.kind.name}-0.mp4"), "sound_time": 1.5}
        for sound in ({"upload": upload}, indexed):
            assert pointing(moments(client, archive, "duet.mp4", **sound), archive.other) > 0.7
    assert pointing(own, archive.heard) > 0.7
    assert 0 < len(stacks) <= len(own)


def test_a_long_video_is_followed_a_stretch_at_a_time(client, archive):
    base = f"/api/videos/{archive.id('long.avi')}"
    assert client.get(base).json()["stretches"] == 3
    times = [moment["time"] for moment in moments(client, archive, "long.avi", 1)]
    assert 4 < times[0] < 16 / 3 < 32 / 3 < times[-1] < 12
    assert client.get(f"{base}/maps/3").status_code == 404
    steps = client.get(f"{base}/agreement").json()["steps"]
    assert (len(steps), steps[1] is not None, steps[10]) == (16, True, None)  # it beeps once, after a second


def test_a_model_that_learned_nothing_says_so_and_an_updated_index_is_taken_up(
    archive, untrained_model, connect, tmp_path
):
    (tmp_path / "footage").mkdir()
    shutil.copy(archive.footage / "duet.mp4", tmp_path / "footage")
    soundsight.index(tmp_path / "footage", untrained_model, tmp_path / "index", workers=1)
    with connect(tmp_path / "index") as client:
        assert client.get("/api/library").json()["model"]["verdict"] == "too little footage"
        assert not any(moment["glow"] for moment in moments(client, archive, "duet.mp4"))
        assert "cannot tell" in client.get("/api/dubbed").json()["error"]
        shutil.copy(archive.footage / "dub.mp4", tmp_path / "footage")
        soundsight.index(tmp_path / "footage", untrained_model, tmp_path / "index", workers=1)
        before, after = client.get("/api/library").json(), client.post("/api/library/reopen").json()
        assert [(library["stale"], library["indexed"]) for library in (before, after)] == [(True, 1), (False, 2)]
