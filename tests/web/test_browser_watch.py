"""Watch in headless Chromium."""

import re

import pytest
from media_files import write_media
from playwright.sync_api import expect
from web.browsing import drop, forgive, played, until

import soundsight
from soundsight.app.scenes import SIZE
from soundsight.models.found import contains

BRIGHTEST = """canvas => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let best = 0;
    for (let at = 0; at < data.length; at += 4) if (data[at + 3] > data[best + 3]) best = at;
    return data[best + 3] ? [(best / 4 % width) / width, Math.floor(best / 4 / width) / height] : null;
}"""


@pytest.fixture
def watch(page, address, archive):
    """Opens a video paused, as one with a picked point is."""

    def open_at(name="duet.mp4", time=1.5):
        page.goto(f"{address}#/watch?video={archive.id(name)}&time={time}&at={time}&x=0&y=0")
        expect(page.locator(".stage video")).to_be_attached()

    return open_at


def glows_on(page, thing, moment):
    place = page.locator(".heatmap").evaluate(BRIGHTEST)
    return place and contains(thing.box(moment), (place[0] * SIZE[0], place[1] * SIZE[1]))


def click_on(page, thing):
    picture = page.locator(".stage .picture")
    scale = picture.bounding_box()["width"] / SIZE[0]
    with page.expect_response(re.compile("/api/search")):
        picture.click(position={"x": thing.centre(1.5)[0] * scale, "y": thing.centre(1.5)[1] * scale})
    expect(page.locator(".found")).to_be_visible()


def playhead(page):
    return page.get_by_label("Time", exact=True).evaluate("slider => slider.valueAsNumber")


def test_a_preview_plays_on_into_its_next_piece(page, watch):
    watch("long.avi", 7.5)
    page.keyboard.press("k")
    until(lambda: len(played(page)) > 1 and played(page)[-1]["to"] > 0.3)
    assert played(page)[-1]["from"] == 0
    assert playhead(page) > 8


def test_a_swapped_sound_moves_the_heatmap_and_is_named_marked_replayed_and_searched_by(page, watch, archive):
    heard, other = archive.heard, archive.other
    watch()
    until(lambda: glows_on(page, heard, 1.5))
    expect(page.locator(".now")).to_contain_text(re.compile(r"Its own sound.*\d+% match"))
    steps = page.evaluate("() => history.length")
    click_on(page, other)
    assert page.evaluate("() => history.length") == steps
    row = page.locator(".found button", has_text=other.kind.name).first
    name = row.locator(".name").inner_text()
    row.click()
    until(lambda: glows_on(page, other, 1.5))
    until(lambda: [own for own in played(page, "audio") if not own["playing"]])
    row.click()
    until(lambda: len(played(page, "audio")) == 2)
    for change in (lambda: click_on(page, heard), page.get_by_text("Clear").click):
        change()
        expect(page.locator(".panel [aria-busy]")).to_have_count(0)
        expect(page.locator(".now")).to_contain_text(f"Sound of {name}")
        expect(page.locator(".sounds [aria-pressed=true]").first).to_contain_text(name)
    page.get_by_text("This sound").click()
    expect(page.locator("h1:visible")).to_have_text(name)
    page.go_back()
    page.go_back()
    until(lambda: glows_on(page, heard, 1.5))
    expect(page.locator(".now")).to_contain_text("Its own sound")


def test_a_dropped_sound_is_followed_and_heard_in_any_format_after_a_reload_and_a_restart(
    page, watch, server, archive, tmp_path
):
    samples = soundsight.read(archive.folder / "both.wav").sound(0, 3, 48000)
    aiff = write_media(tmp_path / "both.aiff", 3, video=None, audio="pcm_s16be", sound=samples, rate=48000)
    watch(time=0.5)
    drop(page, aiff)
    until(lambda: glows_on(page, archive.other, 0.5))
    page.get_by_label("Time", exact=True).press("ArrowRight")
    page.keyboard.press("ArrowRight")
    until(lambda: glows_on(page, archive.heard, 2.5) and "time=2.5" in page.url)

    page.reload()
    until(lambda: glows_on(page, archive.heard, 2.5))
    assert played(page) == played(page, "audio") == []
    page.keyboard.press("k")
    (heard,) = until(lambda: [own for own in played(page, "audio") if own["to"] != own["from"]])
    assert heard["from"] == pytest.approx(2.5, abs=0.2)

    server.state.uploads.clear()
    page.reload()
    expect(page.locator(".now")).to_contain_text("both.aiff cannot be played")
    expect(page.locator(".sounds [aria-pressed=true]")).to_have_count(0)
    drop(page, aiff)
    expect(page.locator(".now")).to_contain_text(re.compile(r"Sound of both.aiff.*% match"))
    page.get_by_text("This sound").click()
    expect(page.locator(".hits .name").first).to_contain_text(re.compile(f"{archive.heard.kind.name}|duet|dub"))
    forgive(page, "404")


def test_a_failed_heatmap_is_asked_for_again_and_leaving_calls_an_upload_off(page, watch, archive):
    page.route("**/maps/*", lambda route: route.abort(), times=1)
    watch()
    expect(page.locator(".status")).to_contain_text("does not answer")
    until(lambda: glows_on(page, archive.heard, 1.5))
    forgive(page, "ERR_FAILED")

    page.route("**/uploads", lambda route: None)
    drop(page, archive.folder / "other.wav")
    expect(page.locator("#toast")).to_contain_text("Reading other.wav")
    with page.expect_event("requestfailed", lambda request: request.method == "POST"):
        page.get_by_role("link", name="Selects").click()
    expect(page.locator("#toast")).to_be_empty()
    assert page.url.endswith("#/selects")


def test_back_finds_the_video_paused_where_it_was_and_space_plays_after_a_click(page, address, archive):
    page.goto(f"{address}#/watch?video={archive.id('long.avi')}&time=2")
    until(lambda: played(page))
    heatmap = page.get_by_label("Heatmap", exact=True)
    shape = heatmap.locator("path").get_attribute("d")
    heatmap.click()
    page.keyboard.press("Space")
    expect(page.get_by_label("Play", exact=True)).to_be_visible()
    expect(heatmap).to_have_attribute("aria-pressed", "false")
    assert heatmap.locator("path").get_attribute("d") != shape
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(page.get_by_label("Sound", exact=True)).to_have_attribute("aria-pressed", "false")
    paused, starts = playhead(page), len(played(page))
    page.get_by_role("link", name="Selects").click()
    page.go_back()
    expect(page.locator(".match")).not_to_be_empty()
    assert (playhead(page), len(played(page))) == (pytest.approx(paused, abs=0.1), starts)


def test_on_a_phone_the_video_the_verdict_and_the_result_of_a_tap_stay_in_sight(page, watch, archive):
    page.set_viewport_size({"width": 360, "height": 640})
    watch()
    click_on(page, archive.other)
    expect(page.locator(".found li").first).to_be_in_viewport(ratio=1)
    page.locator(".found button").last.click()
    expect(page.locator(".match span")).to_contain_text("source in view")
    for part in (".stage", ".match span", ".now .name"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
