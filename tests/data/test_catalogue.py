import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soundsight.data.catalogue import Catalogue
from soundsight.data.changes import Survey
from soundsight.data.entry import Entry
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import Source

ROOT = Path("/footage")


def entry(name, fingerprint=None, root=ROOT, **fields):
    return Entry(name, Source(root / name), fingerprint or name, **fields)


def video(name, **fields):
    return Video(name, Source(ROOT / name), name, "ok", **fields)


def names(things):
    return [thing.name for thing in things]


@pytest.fixture
def catalogue(tmp_path):
    catalogue = Catalogue(tmp_path, "index")
    catalogue.create()
    videos = [video("a"), video("b"), video("sub/c")]
    catalogue.follow(Survey(videos, ROOT, ROOT))
    catalogue.put((video, {"rows": [i, i + 1]}) for i, video in enumerate(videos))
    return catalogue


def test_follow_drops_what_is_gone_or_changed(catalogue):
    catalogue.put([(Video.unread(entry("hung"), "skipped", "hung", retry=True), None)])
    changes = catalogue.follow(Survey([entry("a"), entry("b", "edited"), entry("d"), entry("hung")], ROOT, ROOT))
    assert [names(part) for part in (changes.unchanged, changes.changed, changes.new, changes.gone)] == [
        ["a"],
        ["b", "hung"],
        ["d"],
        ["sub/c"],
    ]
    assert catalogue.rows() == [(video("a"), {"rows": [0, 1]})]
    assert catalogue.expected == 4


def test_what_cannot_be_reached_is_kept(catalogue):
    changes = catalogue.follow(
        Survey([entry("a", "?", unreachable="gone"), entry("sub", unreachable="locked")], ROOT, ROOT)
    )
    assert names(changes.out_of_reach) == names(catalogue.videos()) == ["a", "sub/c"]


@pytest.mark.parametrize(
    ("things", "origin"),
    [
        ([], ROOT),
        ([entry("x"), entry("y")], ROOT),
        ([entry("a")], ROOT / "a"),
        ([entry(name, "other", Path("/card"), size=9) for name in ("a", "b", "sub/c")], Path("/card")),
    ],
    ids=["empty", "another drive in the same place", "one of its files", "other files with the same names"],
)
def test_other_footage_is_refused(catalogue, things, origin):
    with pytest.raises(SoundsightError, match=r"no footage|another --out"):
        catalogue.follow(Survey(things, origin, ROOT if origin.name == "a" else origin))
    assert len(catalogue.videos()) == 3


def test_moved_and_copied_footage_is_followed(catalogue):
    new = Path("/new")
    changes = catalogue.follow(
        Survey([entry("a", root=new), entry("b", "new date", new), entry("sub/c", "too", new)], new, new)
    )
    assert names(changes.pending) == ["b", "sub/c"]
    assert [video.path for video in catalogue.videos()] == [new / "a"]


def test_a_reader_does_not_wait_for_or_see_unfinished_work(catalogue):
    with closing(sqlite3.connect(catalogue.path)) as writer:
        writer.execute("DELETE FROM videos")
        assert len(catalogue.videos()) == 3


def test_a_reader_recovers_from_a_killed_writer(catalogue):
    spill_then_die = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE videos SET fields = zeroblob(1000000)")
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", spill_then_die, catalogue.path], check=True)
    assert catalogue.path.with_name("catalogue.sqlite-journal").exists()
    assert names(catalogue.videos()) == ["a", "b", "sub/c"]


def test_damage_names_the_remedy(catalogue):
    catalogue.path.write_text("not a database, though long enough to look like one" * 9)
    with pytest.raises(SoundsightError, match=r"damaged.*soundsight index"):
        catalogue.videos()


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(st.binary(min_size=1, max_size=8).filter(lambda name: b"/" not in name))
def test_any_file_name_comes_back(tmp_path_factory, raw):
    name = "x" + raw.decode(errors="surrogateescape")
    catalogue = Catalogue(tmp_path_factory.mktemp("odd %41?#"), "store")
    catalogue.create()
    row = replace(video(name, reason=name), source=Source(ROOT / name, audio=Path("/mic") / name, channel=2))
    catalogue.follow(Survey([row], ROOT, ROOT))
    catalogue.put([(row, name)])
    assert catalogue.rows() == [(row, name)]
