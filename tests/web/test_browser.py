"""The page in headless Chromium, against the real command."""

import re
import time

import pytest
from playwright.sync_api import expect

from soundsight.app.scenes import SIZE
from soundsight.models.found import contains

HELD = "x=0&y=0"  # a video with a picked point opens paused
BRIGHTEST = """canvas => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let best = 0;
    for (let at = 0; at < data.length; at += 4) if (data[at + 3] > data[best + 3]) best = at;
    return data[best + 3] ? [(best / 4 % width) / width, Math.floor(best / 4 / width) / height] : null;
}"""
DROP = """(body, [name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
# Notes where in its file each <video> begins to play, and how far it gets.
LOG_PLAYBACK = """
    window.played = [];
    const play = HTMLVideoElement.prototype.play;
    HTMLVideoElement.prototype.play = function () {
        played.push({ target: this, from: this.currentTime, to: 0 });
        return play.call(this);
    };
    addEventListener("timeupdate", ({ target }) => {
        const entry = played.findLast((own) => own.target === target);
        if (entry) entry.to = Math.max(entry.to, target.currentTime);
    }, true);
"""


def until(check):
    """Playwright's own waiting for a script needs `eval`, which the page's policy forbids."""
    deadline = time.monotonic() + 120
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def glows_on(page, thing, moment):
    place = page.locator(".heatmap").evaluate(BRIGHTEST)
    return place and contains(thing.box(moment), (place[0] * SIZE[0], place[1] * SIZE[1]))


def playback(page):
    return page.evaluate("() => played.map(({ from, to }) => [from, to])")


def test_a_dropped_sound_finds_hits_that_lead_on_and_back(page, address, archive):
    page.goto(address)
    expect(page.locator("a.card").first).to_be_visible()
    page.locator("body").evaluate(DROP, ["my sound.wav", list((archive.folder / "other.wav").read_bytes())])
    best = page.locator(".hits .card").first
    expect(best.locator(".name")).to_contain_text(archive.other.kind.name)
    name = best.locator(".name").inner_text()
    best.get_by_label("Search by this picture").click()
    expect(page.locator("h1")).to_have_text(name)
    page.go_back()
    page.reload()
    expect(page.locator("h1")).to_have_text("my sound.wav")
    expect(best.locator(".name")).to_have_text(name)
    for control, suffix in ((page.get_by_text("CSV"), ".csv"), (best.get_by_label("Save as a clip"), ".mp4")):
        with page.expect_download() as download:
            control.click()
        assert download.value.suggested_filename.endswith(suffix)
        assert download.value.path().stat().st_size > 100


@pytest.mark.parametrize(("name", "moment", "piece_start"), [("duet.mp4", 1.5, 0), ("long.avi", 10.5, 8)])
def test_a_hit_plays_from_its_moment(page, address, archive, name, moment, piece_start):
    page.add_init_script(LOG_PLAYBACK)
    page.goto(f"{address}#/search?video={archive.id(name)}&time={moment}")
    page.locator(".hits button.frame").first.press("Enter")
    start = moment - 0.5 - piece_start
    ((began, _),) = until(lambda: [entry for entry in playback(page) if entry[1] > start + 0.4])
    assert began == pytest.approx(start, abs=0.05)


def test_a_preview_plays_on_into_its_next_piece(page, address, archive):
    page.add_init_script(LOG_PLAYBACK)
    page.goto(f"{address}#/watch?video={archive.id('long.avi')}&time=7.5&at=7.5&{HELD}")
    expect(page.locator(".stage video")).to_be_attached()
    page.keyboard.press("k")
    until(lambda: len(playback(page)) > 1 and playback(page)[-1][1] > 0.3)
    assert playback(page)[-1][0] == 0
    assert page.get_by_label("Time").evaluate("slider => slider.valueAsNumber") > 8


def test_swapping_the_sound_moves_the_heatmap(page, address, archive):
    heard, other = archive.heard, archive.other
    page.goto(f"{address}#/watch?video={archive.id('duet.mp4')}&time=1.5&at=1.5&{HELD}")
    until(lambda: glows_on(page, heard, 1.5))
    expect(page.locator(".match")).to_contain_text(re.compile(r"\d+% match"))
    page.locator("input[type=file]").set_input_files(archive.folder / "other.wav")
    until(lambda: glows_on(page, other, 1.5))
    page.go_back()
    until(lambda: glows_on(page, heard, 1.5))

    picture = page.locator(".stage .picture")
    scale = picture.bounding_box()["width"] / SIZE[0]
    with page.expect_response(re.compile("/api/search")):
        picture.click(position={"x": other.centre(1.5)[0] * scale, "y": other.centre(1.5)[1] * scale})
    page.locator(".found button", has_text=other.kind.name).first.click()
    until(lambda: glows_on(page, other, 1.5))


def test_names_stay_text_and_every_view_fits_a_phone(page, address, archive):
    page.set_viewport_size({"width": 360, "height": 700})
    script = archive.odd[0]
    for route, text in {
        "browse": script,
        "browse?show=skipped": "<b>empty.mp4",
        "browse?name=zebra": "No file has that in its name",
        f"search?video={archive.id(script)}&time=1.1": script,
        f"watch?video={archive.id(script)}": script,
        f"watch?video={archive.id('sound.wav')}": "This file has sound and no picture.",
        "discover": "Group 1",
        "discover?show=dubbed": "dub.mp4",
    }.items():
        page.goto(f"{address}#/{route}")
        expect(page.get_by_text(text, exact=True).first).to_be_visible()
        expect(page.locator("[aria-busy]")).to_have_count(0)
        assert page.locator("main script, main b:not(:empty):not(.match b), img[src=x]").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360


def test_a_failure_is_shown_with_its_remedy(page, address):
    page.goto(f"{address}#/search?upload=forgotten&by=sounds")
    expect(page.get_by_role("alert")).to_contain_text("Give it the file again")
    assert "404" in page.problems.pop()


def test_by_default_only_the_printed_address_opens_the_page(page, archive, start_server):
    with start_server(archive.out) as printed:
        bare, _, token = printed.partition("?token=")
        assert len(token) >= 32
        assert page.request.get(f"{bare}api/videos").status == 401
        page.goto(printed)
        page.wait_for_load_state("networkidle")
        assert page.url.partition("#")[0] == bare
        assert page.request.get(f"{bare}api/videos").json()["videos"]
