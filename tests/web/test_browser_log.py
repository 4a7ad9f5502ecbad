"""Words, events, teaching and selects in headless Chromium, and what the page offers for each kind of model."""

# ruff: noqa: F811
import shutil
import zipfile
from pathlib import Path

import opentimelineio as otio
import pytest
from models.test_general import deaf_index, desk, index  # noqa: F401
from playwright.sync_api import expect
from web.browsing import downloaded, played, seconds, until

import soundsight
from soundsight.web.library import id_of

RELEASED = Path(__file__).parents[1] / "formats"
MARKUP = "<img src=x onerror=alert(1)> & <b>co"
# Both clicks come before the server can answer the first.
SAVE_AND_MARK_ON = """bar => {
    bar.querySelector(".primary").click();
    document.querySelector(".hits .tool.cross").click();
}"""


@pytest.fixture(scope="module")
def general(index, serve):
    with serve(index.folder) as running:
        yield running.address


def test_the_page_opens_on_a_box_that_takes_words_and_has_examples_from_the_footage(page, general, index):
    page.goto(general)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("blue square\n")
    expect(page.locator(".hits .name").first).to_have_text("blue square.mp4")
    page.go_back()
    examples = page.locator(".examples", has_text="Heard here").locator("a")
    expect(examples.first).to_be_visible()
    assert set(examples.all_inner_texts()) == {event.caption for event in soundsight.events(index)}
    examples.first.click()
    expect(page.locator(".choice [aria-current]:visible")).to_have_text("What is heard")


def test_events_are_listed_by_name_and_play_from_their_lanes(page, general, index):
    (event,) = soundsight.events(index, video="blue square.mp4")
    page.goto(f"{general}#/events")
    page.locator(".names a", has_text=event.label).click()
    expect(page.locator(".hits .remark")).to_have_text([f"{event.label} · on screen"])
    page.get_by_role("link", name="Off screen").click()
    expect(page.get_by_text("0 events")).to_be_visible()
    page.goto(f"{general}#/watch?video={id_of(event.name)}&time=2&at=2&x=0&y=0")
    expect(page.locator(".lane .name")).to_have_text([event.label])
    for starts, control in enumerate((".track .seen", ".lane .name"), 1):
        page.locator(control).click()
        until(lambda: len(played(page)) == starts)  # noqa: B023
        assert played(page)[-1]["from"] == pytest.approx(event.start)
        page.keyboard.press("k")
    expect(page.locator(".chosen")).to_contain_text("on screen")
    assert f"[{event.caption}]" in downloaded(page, page.get_by_text("Captions")).read_text()


def test_ticks_and_crosses_teach_a_kind_whose_name_stays_text(page, archive, serve, tmp_path):
    folder = shutil.copytree(archive.out / "index", tmp_path / "index")
    with serve(folder) as server:
        page.goto(f"{server.address}#/watch?video={id_of('green triangle-0.mp4')}&time=1.5&at=1.5&x=0&y=0")
        expect(page.locator(".stage video")).to_be_attached()
        page.keyboard.press("y")
        expect(page.locator(".track .ticked")).to_have_count(1)
        page.goto(f"{server.address}#/search?video={id_of('purple hexagon-0.mp4')}&time=1.5")
        page.locator(".hits .card", has_text="purple hexagon-0").first.get_by_label("Tick").click()
        page.goto(f"{server.address}#/search?video={id_of('purple hexagon-1.mp4')}&time=1.5")
        expect(page.locator("h1:visible")).to_have_text("purple hexagon-1.mp4")
        page.locator(".hits .card", has_text="purple hexagon-1").first.get_by_label("Tick").click()
        page.keyboard.press("t")
        page.keyboard.press("Enter")
        found = page.locator(".hits .card")
        expect(found.filter(has_text="purple hexagon-1")).to_have_count(1)
        for wrong in ("purple hexagon-0", "purple hexagon-1"):
            found.filter(has_text=wrong).get_by_label("Cross").click()
        expect(page.locator("#lesson")).to_contain_text("1 ticked, 2 crossed")
        page.get_by_label("Name of the sound").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator(".hits .card", has_text="green triangle-0")).to_have_count(1)
        expect(found.filter(has_text="purple hexagon")).to_have_count(0)
        listed = sorted(found.locator(".name").all_text_contents())
        assert not (folder / "marks.csv").exists()

        page.locator("#lesson").evaluate(SAVE_AND_MARK_ON)
        expect(page.locator("#lesson")).to_contain_text("0 ticked, 1 crossed")
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(found).to_have_count(len(listed))
        assert sorted(event.name for event in soundsight.events(folder, label=MARKUP)) == listed
        page.locator(".hits .name").first.click()
        expect(page.locator(".lane .name")).to_have_text(["Your marks", MARKUP])
        assert page.locator("img[src=x]").count() == 0
        page.go_back()
        page.locator(".marks .card", has_text="purple hexagon-1").get_by_role("button", name="Remove").click()
        page.keyboard.press("Enter")
        expect(page.locator(".marks .remark")).to_contain_text(["Ticked at 0:01", "Crossed"])
        expect(page.locator(".marks .card")).to_have_count(2)
        page.get_by_text("Forget this sound").dblclick()
        assert len(soundsight.list_marks(folder)) == 2
        page.get_by_text("Delete its marks?").click()
        expect(page.get_by_text("No sound has a name yet")).to_be_visible()
        assert soundsight.list_marks(folder) == []


def test_selects_outlast_a_reload_and_download_as_they_are_shown(page, general):
    page.goto(f"{general}#/search?text=red+ball")
    page.locator(".hits .card").first.get_by_label("Keep in selects").click()
    page.goto(f"{general}#/events?label=Conversation")
    page.get_by_role("button", name="Select all").click()
    expect(page.locator("#gathered")).to_have_text("2")
    page.goto(f"{general}#/selects")
    page.reload()
    expect(page.locator(".hits .remark")).to_have_text(["red ball", "Conversation"])
    spans = [seconds(shown) for shown in page.locator(".chip.time").all_inner_texts()]
    timeline = otio.adapters.read_from_file(downloaded(page, page.get_by_role("button", name="OTIO")))
    ranges = [clip.source_range for clip in timeline.video_tracks()[0].find_clips()]
    assert [[own.start_time.to_seconds(), own.end_time_exclusive().to_seconds()] for own in ranges] == spans
    assert "Conversation" in downloaded(page, page.get_by_role("button", name="CSV")).read_text()
    assert len(zipfile.ZipFile(downloaded(page, page.get_by_role("button", name="Clips"))).namelist()) == 2


def test_without_training_or_a_sound_model_nothing_across_the_modalities_is_offered(page, deaf_index, serve):
    with serve(deaf_index.folder) as server:
        page.goto(f"{server.address}#/search?text=yellow+star")
        expect(page.locator(".hits .name").first).to_have_text("yellow star.mp4")
        expect(page.get_by_text("What is heard")).to_have_count(0)
        page.get_by_label("Search by this sound").first.click()
        expect(page.locator("h1:visible")).to_have_text("yellow star.mp4")
        expect(page.locator(".hits .name").first).to_have_text("yellow star.mp4")
        expect(page.get_by_text("What is seen")).to_have_count(0)
        page.locator(".hits .name").first.click()
        expect(page.get_by_text("There is no heatmap")).to_be_visible()
        page.goto(f"{server.address}#/discover")
        expect(page.locator(".choice a")).to_have_text(["Sounds", "Pictures"])
        page.wait_for_load_state("networkidle")


@pytest.mark.parametrize("release", ["version-1", "version-1-contact"])
def test_a_released_index_is_searched_and_watched(page, serve, release):
    with serve(RELEASED / release / "index") as server:
        page.goto(server.address)
        expect(page.locator(".box")).to_contain_text("a sound or a clip" if "contact" in release else "a picture")
        page.get_by_label("Search by this picture").first.click()
        page.locator(".hits .name").first.click()
        expect(page.locator(".stage video")).to_be_attached()
        if "contact" in release:
            expect(page.locator(".panel")).to_have_count(0)
        page.goto("about:blank")
