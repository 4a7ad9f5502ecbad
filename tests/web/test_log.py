"""The API for events, teaching, selects and the report."""

import csv
import io
import shutil

import numpy as np
import pytest

import soundsight
from soundsight.web.guard import Access
from soundsight.web.library import id_of


def lesson(label, *names, **more):
    return {"label": label, "marks": [{"video": id_of(name), "time": 1.5, **more} for name in names]}


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture
def copy(archive, tmp_path):
    return shutil.copytree(archive.out, tmp_path / "out")


def test_a_trial_writes_nothing_and_lists_what_saving_gives_in_pages_of_any_size(copy, connect):
    body, before = (
        lesson("whistle", *(f"{kind}-{n}.mp4" for kind in ("green triangle", "white burst") for n in (0, 1))),
        files_in(copy),
    )
    with connect(copy) as client:
        assert client.get("/api/events/names").json() == {"names": []}
        tried = client.post("/api/kinds/try", json=body).json()
        assert files_in(copy) == before
        assert client.post("/api/kinds", json=body).json()["events"] == tried["total"] >= 3
        written = {name for name, _ in files_in(copy).items() - before.items()}
        assert written - {"index/.marks.lock"} == {"index/marks.csv", "index/taught.cache"}
        (name,) = client.get("/api/events/names").json()["names"]
        assert (name["label"], name["taught"], name["events"]) == ("whistle", True, tried["total"])
        expected = [(event.name, event.start) for event in soundsight.events(copy)]
        assert sorted((own["video"]["name"], own["start"]) for own in tried["events"]) == expected
        for limit in (1, 3, 100):
            pages = [f"/api/events?label=whistle&offset={at}&limit={limit}" for at in range(0, len(expected), limit)]
            listed = [event for page in pages for event in client.get(page).json()["events"]]
            assert [(own["video"]["name"], own["start"]) for own in listed] == expected
        assert "Whistle" in [group["name"] for group in client.get("/api/clusters/sounds").json()["clusters"]]
        soundsight.teach(copy, forget="whistle")
        assert client.get("/api/events?label=whistle").status_code == 404


def test_a_bad_lesson_changes_nothing(copy, archive, connect):
    good, before = lesson("a", "duet.mp4"), files_in(copy)
    with connect(copy) as client:
        for body, status, words in (
            ({"label": "a", "marks": [{"video": str(archive.folder / "other.wav")}]}, 404, "no such video"),
            ({"label": "a", "marks": [{"video": "duet.mp4"}]}, 404, "take away mark number 1"),
            (good | {"label": " "}, 400, "1 to 100 characters"),
            (good | {"label": "a\x1b[2J"}, 400, "control characters"),
            (good | {"marks": []}, 400, "marks: "),
            (lesson("a", "duet.mp4", time=-1), 400, "negative"),
            (lesson("a", "duet.mp4", time=99), 400, "nothing at 99 s"),
            (lesson("a", "duet.mp4", present=False), 400, "Tick a moment"),
        ):
            for path in ("/api/kinds/try", "/api/kinds"):
                answer = client.post(path, json=body)
                assert (answer.status_code, words in answer.json()["error"]) == (status, True), body
    assert files_in(copy).keys() - {"index/.marks.lock"} == before.keys()


def test_a_saved_mark_is_removed_unless_it_is_the_last_example(copy, archive, connect):
    mark = soundsight.Mark
    marks = [
        mark(archive.folder / "other.wav", "a"),
        mark("duet.mp4", "a", 1.5),
        mark("dub.mp4", "a", 1, present=False),
    ]
    soundsight.teach(copy, [*marks, mark("duet.mp4", "b", 1.5)])
    with connect(copy) as client:
        outside, inside, _ = client.get("/api/kinds/marks?label=a").json()["marks"]
        assert (outside["video"], outside["name"], inside["video"]["name"]) == (None, "other.wav", "duet.mp4")
        answers = [client.delete(f"/api/kinds/marks/{own['id']}?label=a") for own in (inside, inside, outside)]
    assert [answer.status_code for answer in answers] == [200, 404, 400]
    assert [(own.label, own.time) for own in soundsight.list_marks(copy)] == [("a", None), ("a", 1), ("b", 1.5)]


def test_a_mark_is_of_the_indexed_file_though_the_working_folder_has_one_of_its_name(copy, connect, monkeypatch):
    monkeypatch.chdir(copy.parent)
    (copy.parent / "duet.mp4").write_text("another file")
    with connect(copy) as client:
        assert client.post("/api/kinds", json=lesson("a", "duet.mp4")).status_code == 200
    assert [mark.video for mark in soundsight.list_marks(copy)] == ["duet.mp4"]


def test_marks_need_the_token_and_are_refused_from_another_site(copy, connect):
    token, body = {"Authorization": "Bearer secret"}, lesson("a", "duet.mp4")
    with connect(copy, Access(token="secret")) as client:
        for headers, status in (
            ({}, 401),
            (token | {"Origin": "http://other.example"}, 403),
            (token | {"Sec-Fetch-Site": "cross-site"}, 403),
        ):
            assert client.post("/api/kinds", json=body, headers=headers).status_code == status
            for path in ("kinds", "kinds/marks/0"):
                assert client.delete(f"/api/{path}?label=a", headers=headers).status_code == status
        assert soundsight.list_marks(copy) == []
        assert client.post("/api/kinds", json=body, headers=token).status_code == 200


def test_selects_are_cut_to_their_videos_and_stay_inert_in_a_spreadsheet(client):
    select = {"video": id_of("duet.mp4"), "start": 1, "end": 99, "label": "=1+1"}
    table = client.post("/api/selects/csv", json={"selects": [select]}).text
    (row,) = csv.DictReader(io.StringIO(table))
    assert (float(row["end"]), row["label"]) == (pytest.approx(3, abs=0.1), "'=1+1")
    for suffix, sign in (("xml", "<xmeml"), ("edl", "TITLE")):
        assert sign in client.post(f"/api/selects/{suffix}", json={"selects": [select]}).text
    for path, bad in (("csv", {"start": 50}), ("csv", {"video": "duet.mp4"}), ("exe", {})):
        assert client.post(f"/api/selects/{path}", json={"selects": [select | bad]}).status_code in (400, 404)
    answer = client.post("/api/selects/csv", json={"selects": [select, select | {"video": id_of("renamed.mp4")}]})
    assert "take out select number 2" in answer.json()["error"]


@pytest.mark.parametrize("side", ["frames", "sounds"])
def test_every_moment_is_a_member_of_one_group(client, archive, side, monkeypatch):
    monkeypatch.setattr("soundsight.web.clusters._MEMBERS_AT_ONCE", 2)
    members = []
    for number in range(len(client.get(f"/api/clusters/{side}").json()["clusters"])):
        page = {"next": 0}
        while page["next"] is not None:
            page = client.get(f"/api/clusters/{side}/{number}?file={page['next']}").json()
            members += page["members"]
    for video in archive.index.videos:
        times = np.empty(0) if (rows := archive.index.vectors(video.name, side)) is None else rows.times.numpy()
        own = [member for member in members if member["video"]["id"] == id_of(video.name)]
        assert all(sum(member["start"] < time < member["end"] for member in own) == 1 for time in times)


def test_the_report_of_a_run_is_served_with_no_script_allowed(copy, connect, scene_model):
    (copy / "report.html").write_text("<h1>Report</h1>")
    with connect(copy) as client:
        assert client.get("/api/report").status_code == 404  # it is not a run's folder, so the file is someone else's
        shutil.copytree(scene_model.folder, copy / "model")
        assert client.get("/api/library").json()["has_report"]
        answer = client.get("/api/report")
    assert answer.text == "<h1>Report</h1>"
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'unsafe-inline'")
