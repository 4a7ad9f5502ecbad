"""Search, Browse and Discover in headless Chromium, and the real command."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from media_files import write_media
from playwright.sync_api import expect
from web.browsing import downloaded, drop, forgive, played, seconds, until

import soundsight

SMALL_CONTROLS = """() => [...document.querySelectorAll("a[href], button, input")]
    .filter((own) => own.checkVisibility() && !own.closest(".track"))
    .filter((own) => Math.min(own.offsetWidth, own.offsetHeight) < 44).map((own) => own.outerHTML)"""

GATHER_AND_MARK = """async () => {
    const parts = await Promise.all(["lesson", "selects"].map((name) => import(`./parts/${name}.js`)));
    const { asSelect, gather, gathered, lesson, toggleMark } = Object.assign({}, ...parts);
    const video = { id: "a", start: 0, end: 100 };
    for (const label of ["first", "second"]) gather([asSelect({ video, start: 2, time: 2, end: 2.9 }, label)]);
    toggleMark({ video, time: 90 }, true);
    toggleMark({ video, start: 1.0006, time: 1.0006, end: 100 }, false);
    return [gathered.value, lesson.value.marks].map((all) => all.map(({ video, score, in_view, ...rest }) => rest));
}"""


def shown_hits(page):
    return page.locator(".hits button.frame").evaluate_all("all => all.map((own) => own.ariaLabel)")


def test_a_dropped_sound_finds_hits_that_lead_on_and_back_and_survive_a_restart(page, server, archive):
    page.goto(server.address)
    expect(page.get_by_text("This model knows no words.")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_count(0)
    drop(page, archive.folder / "other.wav")
    best = page.locator(".hits .card").first
    expect(best.locator(".name")).to_contain_text(archive.other.kind.name)
    name = best.locator(".name").text_content()
    best.get_by_label("Search by this picture").click()
    expect(page.locator("h1:visible")).to_have_text(name)
    page.go_back()
    expect(page.locator("h1:visible")).to_have_text("other.wav")
    server.state.uploads.clear()
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("Give it the file again")
    drop(page, archive.folder / "other.wav")
    expect(page.locator("h1:visible")).to_have_text("other.wav")
    expect(best.locator(".name")).to_have_text(name)
    assert name in downloaded(page, page.get_by_text("CSV")).read_text()
    forgive(page, "404")


@pytest.mark.parametrize(("name", "moment", "suffix"), [("duet.mp4", 1.5, ".mp4"), ("long.avi", 1.1, ".mov")])
def test_a_card_shows_plays_and_saves_one_span(page, address, archive, monkeypatch, name, moment, suffix):
    monkeypatch.setattr("soundsight.media.video_writer.aac_holds", lambda layout, sample_rate: suffix == ".mp4")
    page.goto(f"{address}#/search?video={archive.id(name)}&time={moment}&by=sounds&find=sounds")
    card = page.locator(".hits .card").first
    start, end = seconds(card.locator(".chip.time").inner_text())
    assert start <= moment <= end
    card.locator("button.frame").press("Enter")
    expect(card.locator("button.frame")).to_have_attribute("aria-pressed", "true")
    expect(card.locator("button.frame")).to_have_attribute("aria-pressed", "false")
    clip = soundsight.read(path := downloaded(page, card.get_by_label("Save as a clip")))
    assert path.name == f"{name[:4]}-{start:.1f}s{suffix}"
    assert clip.duration == pytest.approx(end - start, abs=0.15)
    ((began, stopped),) = [(own["from"], own["to"]) for own in played(page)]
    assert (began, stopped) == (pytest.approx(start, abs=0.06), pytest.approx(end, abs=0.5))


def test_a_span_holds_all_of_a_short_hit_and_no_select_or_mark_is_overwritten(page, address):
    page.goto(f"{address}#/selects")
    expect(page.get_by_text("No selects yet")).to_be_visible()
    selects, marks = page.evaluate(GATHER_AND_MARK)
    assert selects == [{"start": 1.9, "time": 2, "end": 2.9, "label": "first"}]
    assert marks == [{"time": 90, "present": True}, {"start": 1.001, "time": 1.001, "end": 31.001, "present": False}]


def test_more_hits_go_at_the_end_and_none_twice_and_a_reload_keeps_the_place(page, address, archive, monkeypatch):
    def shifting(index, name, time, by, find, k):
        """As in a large index, a longer list has other hits among the first, and cuts those differently."""
        videos = [video for video in index.videos if video.readable and video.end >= 3]
        spots = [(video, second) for second in range(3) for video in videos][:k]
        spots = spots if k == 20 else spots[::-1]
        return [soundsight.Hit(v.path, at + k / 400, at + 1, 0.9, at + 0.5, v.name) for v, at in spots]

    monkeypatch.setattr(soundsight.Index, "search_moment", shifting)
    page.goto(f"{address}#/search?video={archive.id('duet.mp4')}&time=1")
    expect(page.locator(".hits .card")).to_have_count(20)
    first = shown_hits(page)
    page.get_by_text("More hits").click()
    expect(page.locator(".hits .card")).to_have_count(40)
    both = shown_hits(page)
    assert both[:20] == first
    assert len({label.rpartition("\N{EN DASH}")[2] + label.rpartition(",")[0] for label in both}) == 40
    page.evaluate("() => scrollTo(0, 900)")
    until(lambda: page.evaluate("() => history.state.top") == 900)
    page.reload()
    until(lambda: page.evaluate("() => scrollY") == 900)
    assert shown_hits(page) == both


def test_weak_hits_look_weak_and_the_page_says_when_nothing_fits(page, address, archive):
    page.goto(f"{address}#/search?video={archive.id('red ball-0.mp4')}&time=1.5&by=sounds&find=frames")
    expect(page.get_by_text("It is not a probability.")).to_be_visible()
    expect(page.locator(".hits .card.weak").first).to_contain_text("weak")
    expect(page.locator(".hits .card:not(.weak)", has_text="red ball-1")).to_have_count(1)
    expect(page.locator(".hits .card:not(.weak)", has_text="blue square")).to_have_count(0)
    expect(page.locator("main .notice")).to_have_count(0)
    page.route("**/api/search?*", lambda route: route.fulfill(json=all_weak(route.fetch().json())))
    page.reload()
    expect(page.locator("main .notice")).to_contain_text("fits well")


def all_weak(answer):
    return answer | {"hits": [hit | {"weak": True} for hit in answer["hits"]]}


def test_odd_drops_are_explained_and_a_dropped_video_stops_with_its_view(page, address, archive, tmp_path):
    page.goto(address)
    drop(page, archive.folder / "other.wav", archive.folder / "other.png")
    expect(page.locator("#toast")).to_contain_text("That was 2 files")
    session, data = page.context.new_cdp_session(page), {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "dragOver", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 300, "data": data})
    expect(page.locator("#toast")).to_contain_text("That is a folder")
    drop(page, write_media(tmp_path / "silent.mp4", 9, audio=None))
    expect(page.get_by_text("It has no sound, so it is searched by its picture.")).to_be_visible()
    page.locator(".query video").evaluate("video => { video.loop = true; return video.play(); }")
    page.get_by_role("link", name="Search", exact=True).click()
    until(lambda: not played(page)[0]["playing"])


def test_the_filter_finds_skipped_files_and_ignores_spaces_and_no_name_is_cut(page, address, archive):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{address}#/browse")
    name = page.locator("a.card .name", has_text="onerror")
    assert name.evaluate("own => own.scrollWidth <= own.clientWidth && own.scrollHeight <= own.clientHeight + 1")
    page.get_by_label("Filter by name").fill("red ball ")
    expect(page.locator("a.card")).to_have_count(2)
    page.get_by_label("Filter by name").fill("empty")
    page.get_by_text("Show the skipped files").click()
    expect(page.get_by_text("The file is empty")).to_be_visible()


def test_a_group_has_a_name_and_opens(page, address):
    page.goto(f"{address}#/discover")
    group = page.locator(".cluster", has_text="blue square-0.mp4").first
    name = group.locator("h2").inner_text()
    assert name.startswith("Sounds like blue square")
    group.get_by_text("Show all").click()
    expect(page.locator(".bar h2")).to_have_text(name)
    expect(page.locator(".hits .card", has_text="blue square-1.mp4").first).to_be_visible()


def test_names_stay_text_and_every_view_fits_a_phone_and_a_finger(page, address, archive):
    page.set_viewport_size({"width": 360, "height": 700})
    script = archive.odd[0]
    for route, text in {
        "search": "Or start from a moment",
        "browse": script,
        "browse?show=skipped": "<b>empty.mp4",
        "browse?name=zebra": "No file has that in its name",
        f"search?video={archive.id(script)}&time=1.1": script,
        f"watch?video={archive.id(script)}": script,
        f"watch?video={archive.id('sound.wav')}": "This file has sound and no picture.",
        "events": "No sound has a name yet",
        "selects": "No selects yet",
        "discover": "Show all",
        "discover?show=dubbed": "dub.mp4",
    }.items():
        page.goto(f"{address}#/{route}")
        expect(page.get_by_text(text, exact=True).first).to_be_visible()
        expect(page.locator("[aria-busy]")).to_have_count(0)
        assert page.locator("main script, main b:not(:empty):not(.match b), img[src=x]").count() == 0
        assert page.evaluate(SMALL_CONTROLS) == []
        for size in ("200%", "100%"):
            page.evaluate("size => (document.documentElement.style.fontSize = size)", size)
            assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, (route, size)
            assert page.locator(".top").evaluate("own => own.scrollHeight <= own.offsetHeight")


@contextmanager
def serving_on_a_desktop(folder, browser):
    environment = {name: value for name, value in os.environ.items() if name != "SSH_CONNECTION"}
    environment |= {"OMP_NUM_THREADS": "1", "DISPLAY": ":99", "BROWSER": browser}
    command = [sys.executable, "-m", "soundsight", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield server.stdout
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def test_the_command_opens_the_browser_with_its_token_kept_off_the_command_line(page, archive):
    with serving_on_a_desktop(archive.out, browser="echo %s") as output:
        bare, _, token = output.readline().removeprefix("Open ").strip().partition("?token=")
        opened = output.readline().strip()
        assert len(token) >= 32
        assert token not in opened
        assert page.request.get(f"{bare}api/videos").status == 401
        page.goto(opened)
        expect(page.get_by_text("Or start from a moment")).to_be_visible()
        assert page.url.partition("#")[0] == bare
        page.wait_for_load_state("networkidle")
