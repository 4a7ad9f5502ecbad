import socket

import pytest

import soundsight
from soundsight.web.guard import Access

TOKEN = "a long secret"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "127.0.0.1.evil.example:8765"},
        {"Host": "evil.example@127.0.0.1:8765"},
        {"Host": "192.0.2.1:8765"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_foreign_hosts_and_origins_are_refused(client, headers):
    assert client.get("/api/videos", headers=headers).status_code == 403
    assert client.post("/api/uploads", headers=headers, content=b"x").status_code == 403


@pytest.mark.parametrize("host", ["localhost:8765", "127.0.0.1:2222", "[::1]:8765", "[::1]", "LOCALHOST"])
def test_this_machine_is_answered_by_any_of_its_names_and_through_a_tunnel(client, host):
    assert client.get("/api/library", headers={"Host": host, "Origin": f"http://{host.lower()}"}).status_code == 200


def test_a_link_from_elsewhere_opens_the_page_under_a_strict_policy(client):
    answer = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    policy = answer.headers["Content-Security-Policy"]
    assert answer.status_code == 200
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_only_indexed_media_is_served_and_only_by_id(client, archive):
    names = [archive.id("<b>empty.mp4"), "duet.mp4", str(archive.footage / "duet.mp4").replace("/", "%2F")]
    paths = [f"/api/videos/{name}/original" for name in names] + ["/%2e%2e/guard.py", "/..%2Fguard.py", "/docs"]
    assert {client.get(path).status_code for path in paths} == {404}


def test_a_token_opens_the_page_and_the_api_and_nothing_else_does(archive, connect):
    with connect(archive.out, Access("0.0.0.0", TOKEN)) as client:
        assert {client.get(path).status_code for path in ("/", "/main.js", "/api/library", "/?token=no")} == {401}
        assert client.get("/api/library", headers={"Authorization": "Bearer wrong"}).status_code == 401
        bearer = {"Authorization": f"Bearer {TOKEN}"}
        assert client.get("/api/library", headers=bearer | {"Host": "192.0.2.1:8765"}).status_code == 200
        assert client.get("/api/library", headers=bearer | {"Host": "evil.example"}).status_code == 403
        entry = client.get("/", params={"token": TOKEN}, follow_redirects=False)
        assert entry.headers["Location"] == "/"
        assert "HttpOnly" in entry.headers["Set-Cookie"]
        assert client.get("/api/library").status_code == 200


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", None), ("::", None), ("", None), ("0.0.0.0", "")])
def test_any_other_address_needs_a_token(host, token):
    with pytest.raises(soundsight.SoundsightError, match="-token"):
        Access(host, token)


def test_mistakes_at_the_start_are_named(archive, tmp_path):
    with pytest.raises(soundsight.SoundsightError, match="is not a finished soundsight index"):
        soundsight.serve(tmp_path, port=0)
    with pytest.raises(soundsight.SoundsightError, match="--port is 70000"):
        soundsight.serve(archive.out, port=70000)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(soundsight.SoundsightError, match="is in use"):
        soundsight.serve(archive.out, port=taken.getsockname()[1])
