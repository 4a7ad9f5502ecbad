import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import pytest
from media_files import number_of, numbered, onset, remux, write_media

import soundsight
from soundsight.data.video import Video
from soundsight.media import Source, decode_jpeg
from soundsight.web import playback
from soundsight.web.playback import playable_media_type


def saved(answer, path):
    assert answer.status_code == 200, answer.text
    path.write_bytes(answer.content)
    return soundsight.read(path)


def as_video(path, **source):
    return Video(path.name, Source(path, **source), "", "ok", end=3.0, frame_count=3, has_sound=True)


def test_only_a_file_that_a_browser_plays_on_the_same_clock_is_sent_as_it_is(tmp_path):
    plain = write_media(tmp_path / "plain.mp4", 1)
    webm = write_media(tmp_path / "plain.webm", 1, video="libvpx", audio="libopus")
    assert (playable_media_type(as_video(plain)), playable_media_type(as_video(webm))) == ("video/mp4", "video/webm")
    sound = write_media(tmp_path / "beside.wav", 1, video=None, audio="pcm_s16le")
    needing_previews = [
        as_video(plain, audio=sound),
        as_video(plain, channel=0),
        as_video(plain, offset=0.2),
        as_video(plain, fps=10),
        replace(as_video(plain), status="partial"),
        as_video(write_media(tmp_path / "beside.mp4", 1, audio=None)),
        as_video(write_media(tmp_path / "codec.mp4", 1, video="mpeg4")),
        as_video(write_media(tmp_path / "chroma.mp4", 1, pixel_format="yuv444p")),
        as_video(remux(tmp_path / "late.mp4", [(plain, "video"), (plain, "audio")], shift=5)),
        as_video(remux(tmp_path / "two sounds.mp4", [(plain, "video"), (plain, "audio"), (plain, "audio")])),
    ]
    assert [video for video in needing_previews if playable_media_type(video)] == []


def test_an_original_can_be_sought_in(client, archive):
    answer = client.get(f"/api/videos/{archive.id('duet.mp4')}/original", headers={"Range": "bytes=100-199"})
    assert (answer.status_code, answer.content) == (206, (archive.footage / "duet.mp4").read_bytes()[100:200])


def test_preview_pieces_clips_and_thumbnails_keep_the_clock(client, archive, tmp_path):
    base = f"/api/videos/{archive.id('long.avi')}"
    video, original = client.get(base).json(), soundsight.read(archive.footage / "long.avi")
    assert (video["original"], video["pieces"], client.get(f"{base}/original").status_code) == (False, 2, 404)
    first, second = (saved(client.get(f"{base}/preview/{n}"), tmp_path / f"{n}.mp4") for n in (0, 1))
    assert onset(first.sound(0, 2)) == pytest.approx(onset(original.sound(0, 2)), abs=0.005)
    assert number_of(second.frame_at(2.02)) == number_of(original.frame_at(video["end"] / 2 + 2.02))
    assert client.get(f"{base}/preview/2").status_code == 404
    clip = saved(client.get(f"{base}/clip?start=4&end=6&time=5"), tmp_path / "clip.mp4")
    assert (number_of(clip.frame_at(0.02)), clip.duration) == (100, pytest.approx(2, abs=0.05))
    assert number_of(decode_jpeg(client.get(f"{base}/thumbnail?time=6.5").content)) == pytest.approx(162, abs=1)
    heard = saved(client.get(f"{base}/sound?time=1.5"), tmp_path / "sound.mp3").sound(0, 2)
    assert onset(heard) == pytest.approx(0.5, abs=0.05)


def test_the_preview_cache_drops_what_was_used_longest_ago(tmp_path):
    video = replace(as_video(write_media(tmp_path / "a.mp4", 24, picture=numbered, audio=None)), end=24.0)
    (tmp_path / "cache").mkdir()
    size = playback.Previews(tmp_path / "cache").make(video, video.source, 0).stat().st_size
    cache = playback.Previews(tmp_path / "cache", int(1.5 * size))
    for piece in (1, 0, 2):
        cache.make(video, video.source, piece)
    assert [cache.cached(video, video.source, piece) is not None for piece in range(3)] == [True, False, True]


def test_search_answers_while_more_previews_wait_than_there_are_threads(archive, connect, monkeypatch):
    begun, may_end, write = Event(), Event(), playback.cut_clip
    monkeypatch.setattr(playback, "cut_clip", lambda *job: (begun.set(), may_end.wait(), write(*job)))
    video = archive.id("duet.mp4")
    with connect(archive.out) as client, ThreadPoolExecutor(51) as pool:
        try:
            waiting = [pool.submit(client.get, f"/api/videos/{video}/preview/0") for _ in range(50)]
            assert begun.wait(120)
            assert pool.submit(client.get, f"/api/search?video={video}&time=1").result(120).status_code == 200
            assert not any(request.done() for request in waiting)
        finally:
            may_end.set()
        assert {request.result().status_code for request in waiting} == {200}


def test_footage_that_has_gone_plays_from_the_store_or_is_named(archive, scene_model, connect, tmp_path):
    (tmp_path / "footage").mkdir()
    shutil.copy(archive.footage / "duet.mp4", tmp_path / "footage")
    store = soundsight.prepare(tmp_path / "footage", tmp_path / "out" / "store", recipe="scratch", workers=1)
    soundsight.index(store, scene_model, tmp_path / "out" / "index")
    shutil.copytree(tmp_path / "out" / "index", tmp_path / "bare")
    base = f"/api/videos/{archive.id('duet.mp4')}"
    with connect(tmp_path / "bare") as bare, connect(tmp_path / "out") as whole:
        assert decode_jpeg(bare.get(f"{base}/thumbnail").content).shape == (144, 192, 3)
        shutil.rmtree(tmp_path / "footage")
        assert [client.get(base).json()["playable"] for client in (bare, whole)] == [False, True]
        for part in ("original", "preview/0", "maps/0", "thumbnail?time=0"):
            assert "duet.mp4 is not there now" in bare.get(f"{base}/{part}").json()["error"]
        assert bare.get(f"/api/search?video={archive.id('duet.mp4')}&time=1").json()["hits"]
        assert "duet.mp4 is not there now" in whole.get(f"{base}/clip?start=0&end=2&time=1").json()["error"]
        copy = saved(whole.get(f"{base}/preview/0"), tmp_path / "copy.mp4")
        assert (copy.duration, copy.sound(0, 3).std() > 0.01) == (pytest.approx(3, abs=0.1), True)
        assert any(moment["box"] for moment in whole.get(f"{base}/maps/0").json()["moments"])


def test_a_file_that_was_replaced_is_neither_cut_nor_played(archive, scene_model, connect, tmp_path):
    video = write_media(tmp_path / "footage/duet.mp4", 2)
    soundsight.index(video.parent, scene_model, tmp_path / "index", workers=1)
    shutil.copy(archive.footage / "duet.mp4", video)
    base = f"/api/videos/{archive.id('duet.mp4')}"
    with connect(tmp_path / "index") as client:
        assert [client.get(base).json()[key] for key in ("original", "playable")] == [False, False]
        for part in ("clip?start=0&end=1&time=0.5", "original", "preview/0", "thumbnail", "sound?time=0.5"):
            assert "duet.mp4 has changed since it was indexed" in client.get(f"{base}/{part}").json()["error"]
