"""Names match whether their accents are composed (NFC) or not (NFD)."""

import unicodedata
from itertools import product
from pathlib import Path

import pytest
from data.helpers import RATE, SAMPLING, tone, touch, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import wavfile

from soundsight.data.catalogue import Catalogue
from soundsight.data.footage import find_footage
from soundsight.data.prepare import prepare_store
from soundsight.evaluation import readers
from soundsight.evaluation.clip_lookup import ClipLookup
from soundsight.evaluation.items import Cut
from soundsight.media import read
from soundsight.search.shards import FileListing
from soundsight.spelling import on_disk

spell = unicodedata.normalize
FORMS = ("NFC", "NFD")


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("éñ한がa/"), *[st.sampled_from(FORMS)] * 2), max_size=8))
def test_any_mix_of_forms_finds_the_file(tmp_path_factory, letters):
    root = tmp_path_factory.mktemp("names")
    written, typed = ("x" + "".join(spell(one[side], one[0]) for one in letters) + "x" for side in (1, 2))
    touch(root, written)
    assert (root / on_disk(Path(typed), root)).samefile(root / written)
    assert on_disk(root / typed / "é").name == "é"


@pytest.mark.parametrize(("disk", "typed"), [FORMS, FORMS[::-1]])
def test_manifests_sidecars_and_lookups(tmp_path, disk, typed):
    root = tmp_path / "footage"
    video = write_video(root / spell(disk, "été/café.mp4"), level=None)
    wavfile.write(video.with_name(spell(typed, "café.wav")), RATE, tone(2))
    name = spell(typed, "été/café.mp4")
    assert read(root / name).has_sound
    assert ClipLookup(root).find(Cut(name), "picture").source.path.samefile(video)
    assert ClipLookup(root).find(Cut(spell(typed, "café")), "picture").source.path.samefile(video)

    (manifest := root.with_suffix(".csv")).write_text(f"video\nfootage/{name}\nfootage/{spell(disk, name)}\n", "utf-8")
    assert [entry.ignored or entry.unreachable for entry in find_footage(manifest).entries] == [None, "repeats row 2"]
    store = prepare_store(root, tmp_path / "store", SAMPLING, workers=1)
    assert [video.trainable for video in store.videos if video.readable] == [True]
    listing = FileListing(Catalogue(store.folder, "store"))
    assert listing[listing.find(name)].path == video


@pytest.mark.parametrize(("disk", "typed"), ["\N{NARROW NO-BREAK SPACE} ", " \N{NO-BREAK SPACE}"])
def test_a_no_break_space_is_a_space_unless_both_files_exist(tmp_path, disk, typed):
    written, name = (f"at 9.41{space}AM.mov" for space in (disk, typed))
    touch(tmp_path, written)
    assert on_disk(Path(name), tmp_path) == Path(written)
    touch(tmp_path, name)
    assert on_disk(Path(name), tmp_path) == Path(name)


def test_labels_and_listed_names_have_one_spelling(tmp_path):
    labels = [spell(form, f"bébé{space}pleure") for form, space in product(FORMS, " \N{NO-BREAK SPACE}\u202f")]
    path = tmp_path / "list.csv"
    path.write_text("".join(f"abc_{start}.mp4,{label}\n" for start, label in enumerate(labels)), "utf-8")
    assert {item.labels for item in readers.vggsound(path)} == {("bébé pleure",)}
    rows = (f"{spell(form, 'é.mp4')},{label}\n" for form, label in product(FORMS, labels))
    path.write_text("video,label\n" + "".join(rows), "utf-8")
    assert [item.labels for item in readers.labelled_videos(path)] == [("bébé pleure",)]
