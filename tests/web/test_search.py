import csv
import io
import re
import tempfile
from pathlib import Path

import pytest

from soundsight.app.scenes import SIZE
from soundsight.web import queries


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the server puts temporary files."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def found(client, **query):
    answer = client.get("/api/search", params=query)
    assert answer.status_code == 200, answer.text
    return [(hit["video"]["name"], hit["start"], hit["end"], hit["score"]) for hit in answer.json()["hits"]]


def listed(hits):
    return [(hit.name, hit.start, hit.end, pytest.approx(hit.score)) for hit in hits]


def test_the_grid_is_paged_and_filtered_and_gives_the_reasons_for_skipping(client):
    whole = client.get("/api/videos").json()
    pages = [client.get("/api/videos", params={"offset": at, "limit": 7}).json()["videos"] for at in (0, 7, 14)]
    assert [video for page in pages for video in page] == whole["videos"]
    assert whole["total"] == len(whole["videos"]) == client.get("/api/library").json()["indexed"]
    assert client.get("/api/videos?name=RED+BALL").json()["total"] == 2
    (skipped,) = client.get("/api/videos?show=skipped").json()["videos"]
    assert (skipped["name"], skipped["reason"]) == ("<b>empty.mp4", "the file is empty")


def test_a_moment_finds_what_the_index_finds(client, archive):
    hits = found(client, video=archive.id("red ball-0.mp4"), time=1.5, by="sounds", find="frames", k=2)
    assert hits == listed(archive.index.search_moment("red ball-0.mp4", 1.5, by="sounds", find="frames", k=2))


def test_the_first_and_the_last_instant_of_a_video_are_queries_too(client, archive):
    video = archive.index.video("long.avi")
    for time in (0, video.end):
        assert found(client, video=archive.id(video.name), time=time)[0][0] == video.name


@pytest.mark.parametrize(("name", "by", "word"), [("other.wav", "sounds", "sound"), ("other.png", "frames", "image")])
@pytest.mark.parametrize("find", ["frames", "sounds"])
def test_an_upload_is_deleted_and_still_finds_what_the_file_finds(client, archive, scratch, name, by, word, find):
    upload = client.post("/api/uploads", content=(archive.folder / name).read_bytes()).json()
    assert not list(scratch.iterdir())
    hits = archive.index.search(**{word: archive.folder / name}, find=find, k=2)
    assert found(client, upload=upload["id"], by=by, find=find, k=2) == listed(hits)


def test_a_clicked_object_finds_its_own_sound_though_another_is_heard(client, archive):
    for thing in (archive.heard, archive.other):
        x, y = (place / side for place, side in zip(thing.centre(1.5), SIZE, strict=True))
        hits = found(client, video=archive.id("duet.mp4"), time=1.5, x=x, y=y, find="sounds", k=6)
        assert next(name for name, *_ in hits if "-" in name).startswith(thing.kind.name)


def test_an_upload_over_the_limit_is_refused_whether_or_not_it_says_its_size(client, scratch, monkeypatch):
    monkeypatch.setattr(queries, "MAX_UPLOAD_BYTES", 1000)
    for body in (bytes(1001), iter([bytes(600), bytes(600)])):
        answer = client.post("/api/uploads", content=body)
        assert (answer.status_code, "over the limit" in answer.json()["error"]) == (413, True)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nfile:{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile '{}'\n",
        "",
    ],
)
def test_a_playlist_or_an_empty_file_is_not_media(client, archive, scratch, text):
    answer = client.post("/api/uploads", content=text.format(archive.footage / "duet.mp4"))
    assert answer.status_code == 400
    assert answer.json()["error"].startswith("The file cannot be read")
    assert not list(scratch.iterdir())


def test_odd_names_are_searched_shown_and_kept_inert_in_a_spreadsheet(client, archive):
    for name in archive.odd:
        query = {"video": archive.id(name), "time": 1.1, "k": 3}
        assert len(found(client, **query)) == 3
        assert client.get(f"/api/videos/{archive.id(name)}/original").content == (archive.footage / name).read_bytes()
    rows = list(csv.DictReader(io.StringIO(client.get("/api/search.csv", params=query).text.lstrip("\ufeff"))))
    assert "'=cmd|' calc'!A0.mp4" in [row["name"] for row in rows]


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("", 400, "Give one query"),
        ("video={}&time=1&x=.5", 400, "Give one query"),
        ("video={}&time=nan", 400, "time: "),
        ("video={}&time=99", 400, "nothing at 99 s"),
        ("video={}&time=1&k=0", 400, "k: "),
        ("video={}&time=1&find=smells", 400, "find: "),
        ("video=nobody&time=1", 404, "no such video"),
        ("upload=forgotten", 404, "the file again"),
    ],
)
def test_a_mistake_gets_a_message(client, archive, query, status, words):
    answer = client.get("/api/search?" + query.format(archive.id("duet.mp4")))
    assert (answer.status_code, words in answer.json()["error"]) == (status, True)


def test_a_mistake_names_no_option_of_the_command(client, archive):
    answer = client.post("/api/uploads?at=99", content=(archive.folder / "other.wav").read_bytes())
    assert answer.json()["error"].endswith("nothing at 99 s. Give a time within it.")


def test_every_route_is_documented(client):
    manual = (Path(__file__).parents[2] / "docs" / "web.md").read_text()
    paths = client.get("/api/openapi.json").json()["paths"]
    words = {word for path in paths for word in path.split("/")[2:] if not word.startswith("{")}
    assert "search" in words
    assert {word for word in words if not re.search(rf"[`/ ]{re.escape(word)}[`/?]", manual)} == set()
