import os
import shutil
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import soundsight
from soundsight import report
from soundsight.app.scenes import SAMPLE_RATE, SIZE, Scene, voice
from soundsight.data.onsets import Onsets
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.data.video import Video
from soundsight.media import Source, VideoWriter, decode_jpeg, write_wav
from soundsight.report import write_report
from soundsight.report.charts import Axis
from soundsight.report.examples import Examples

SCENE = Scene(np.random.default_rng(0))
SOUND = voice(SCENE.things[0].kind, np.random.default_rng(0))


class Page(HTMLParser):
    def __init__(self, folder, store, model, index, **options):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        write_report(folder / "report.html", store, model, index, **options)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def page_of(footage, model):
    store = soundsight.prepare(footage, footage.parent / "store", recipe="scratch", workers=1)
    return Page(footage.parent, store, model, soundsight.index(store, model, footage.parent / "index"))


@pytest.fixture
def footage(tmp_path):
    (tmp_path / "footage").mkdir()
    return tmp_path / "footage"


@pytest.fixture(scope="module")
def scenes(scene_store, scene_model, tmp_path_factory):
    return scene_store, scene_model, soundsight.index(scene_store, scene_model, tmp_path_factory.mktemp("index"))


def test_the_page_has_every_part_and_stands_alone(scenes, tmp_path):
    page = Page(tmp_path, *scenes, synthetic=True)
    auc = f"{scenes[1].card.training.held_out.auc:.3f}"
    parts = [
        "What is in the footage",
        "soundsight teach",
        "model learned",
        "a guess gets 50",
        auc,
        "synthetic",
        "soundsight serve",
        "Training loss",
        "Held-out separation",
        "one false pair in ten",
    ]
    parts += ["Frame grid", "soundsight audit", "What was read", "Another sound:", "From a sound to frames"]
    places = [page.text.index(part) for part in [*parts, "From a picture to sounds", "soundsight locate"]]
    assert places == sorted(places)
    assert page.tags.count("svg") == 4 and "script" not in page.tags and "may mislead" not in page.text
    assert page.text.count("Given ") == len(scenes[1].card.training.held_out.reliability) > 0
    kinds, _, contents = zip(*(link.partition(";base64,") for link in page.links), strict=True)
    assert set(kinds) == {"data:image/jpeg", "data:audio/mpeg"}
    assert decode_jpeg(b64decode(contents[0])).shape[1::-1] == SIZE
    (tmp_path / "sound.mp3").write_bytes(b64decode(contents[1]))
    assert soundsight.read(tmp_path / "sound.mp3").sound(0, 2).std() > 0.01


def test_queries_are_held_out_and_never_meet_their_own_video(scenes):
    split, examples = split_footage(videos_to_train_on(scenes[0])), Examples(*scenes)
    assert {query.video for query in examples.queries} <= {split.videos[segment.video] for segment in split.held_out}
    searches, heatmaps = examples.searches("picture", "frames"), examples.heatmaps()
    assert [len(hits) for _, hits in searches] == [4, 4, 4] and len(heatmaps) == 6
    assert all(hit.name != query.name for query, hits in searches for hit in hits)
    assert all(own.name != other.name for own, other in heatmaps)


def test_a_model_is_not_asked_for_what_it_cannot_do(scenes, tmp_path, monkeypatch):
    for ability in ("locates", "shares_space"):
        monkeypatch.setattr(type(scenes[1].architecture), ability, False)
    text = Page(tmp_path, *scenes).text
    assert "makes no heatmaps" in text and "cannot search from sounds" in text and "From a sound to sounds" in text
    assert "soundsight locate" not in text and "synthetic" not in text


def test_a_shortcut_is_told_at_the_top_with_its_remedy_below(scenes, tmp_path, monkeypatch):
    scorer = scenes[1].scorer
    maps = scorer.maps
    monkeypatch.setattr(scorer, "maps", lambda seen, heard: maps(seen, heard) + 100 * seen.cells[:, None, ..., 0])
    text = Page(tmp_path, *scenes).text
    assert text.index("maps that ignore the sound") < text.index("Scores") < text.index("Remedy: Add footage")


def test_awkward_files_are_listed_as_text_with_nothing_to_train_on(footage, untrained_model):
    (footage / "<script>alert(1).mp4").write_bytes(b"not a video")
    (footage / "notes.txt").write_text("notes")
    write_wav(footage / '"><b onclick=x>.wav', SOUND, SAMPLE_RATE)
    with VideoWriter(footage / "mute.mp4", SIZE, 1, with_sound=False) as video:
        video.add_frame(0, SCENE.picture(0))
    shutil.copy(footage / "mute.mp4", footage / os.fsdecode(b"caf\xe9.mp4"))
    page = page_of(footage, untrained_model)
    assert "script" not in page.tags and "audio" in page.tags and "img" in page.tags
    for part in ("<script>alert(1).mp4", '"><b onclick=x>.wav', r"caf\udce9.mp4", "notes.txt", "no sound track"):
        assert part in page.text
    assert "Too little footage" in page.text and "left out of training: 3 files" in page.text


def test_no_readable_file(footage, untrained_model):
    (footage / "empty.mp4").touch()
    page = page_of(footage, untrained_model)
    assert "none could be read" in page.text and "empty.mp4" in page.text and not page.links


def test_one_video_with_silent_stretches(footage, scene_model):
    with VideoWriter(footage / "long.mp4", SIZE, 1, SAMPLE_RATE) as video:
        video.add_sound(np.pad(SOUND, (0, 27 * SAMPLE_RATE)))
        for second in range(30):
            video.add_frame(second, Scene(np.random.default_rng(second % 9)).picture(0))
    text = page_of(footage, scene_model).text
    assert "Hits close in time" in text and "1. Score" in text


def test_long_lists_are_capped_and_still_count_every_file():
    reasons = ["empty"] * 1000 + [f"broken at {n} s" for n in range(500)]
    videos = [Video(f"{n}.mp4", Source(Path(f"{n}.mp4")), "", "skipped", why) for n, why in enumerate(reasons)]
    (group,) = report.group_unused_files(videos)
    assert group.total == 1500 and group.reasons[0].total == 1000
    assert sum(len(reason.names) for reason in group.reasons) < 500


@pytest.mark.parametrize("values", [[0.47, 0.82], [3.0, 3.0], [0, 0], [0, 123_456]])
def test_an_axis_spans_its_values_with_a_few_ticks(values):
    ticks = Axis.spanning(values, 0.01).ticks
    assert ticks[0] <= values[0] <= values[1] <= ticks[-1] and 2 <= len(ticks) <= 8


def test_a_contact_model_is_shown_at_its_hits(contact_store, contact_model, tmp_path):
    queries = Examples(contact_store, contact_model, soundsight.index(contact_store, contact_model, tmp_path)).queries
    inputs = contact_model.inputs
    assert len(queries) > 2
    for query in queries:
        assert query.time == inputs.task.align(
            Onsets.of(query.recording).nearest(query.time, 1 / inputs.frame_rate), inputs.frame_rate
        )


def test_a_name_with_an_unusual_space_is_in_the_commands(footage, untrained_model):
    SCENE.write(footage / "10.00\u202fAM.mp4", SOUND)
    assert f"--image '{footage}/10.00 AM.mp4'" in page_of(footage, untrained_model).text
