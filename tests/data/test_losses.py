"""Dropping a large share of a store or an index takes `allow_drop`, and everyday changes do not."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from data.helpers import RATE, SAMPLING, write_video
from faults.harm import files_of
from scipy.io import wavfile

import soundsight
from soundsight import SoundsightError
from soundsight.data.catalogue import Catalogue
from soundsight.data.footage import find_footage
from soundsight.data.prepare import prepare_store
from soundsight.data.video import Video
from soundsight.media import read

pytestmark = pytest.mark.usefixtures("shared_worker")


def record(folder, numbers, card=1):
    """Files of equal size and a camera's names. Nothing here decodes them."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (path := folder / f"C{number:04}.MP4").write_text(f"{card:03} {number:04}")
        os.utime(path, (1000 * card + number,) * 2)


def swap(folder, numbers):
    shutil.rmtree(folder)
    record(folder, numbers, card=9)


def delete(folder, count):
    for path in sorted(folder.glob("*.MP4"))[:count]:
        path.unlink()


def update(catalogue, footage, allow_drop=False):
    pending = catalogue.sync_with_footage(find_footage(footage), allow_drop).pending
    catalogue.put((Video.unread(entry, "ok", None), None) for entry in pending)


def copied(footage):
    return shutil.copytree(footage, footage.with_name("copy"), copy_function=shutil.copyfile)


# Each changes the footage, which has 20 files in day/ and 3 in card/, and may give the path to use instead.
MISTAKES = {
    "another card with one name again": lambda root: swap(root, [10, 11]),
    "another card with every name and size": lambda root: (
        record(root / "day", range(20), 9),
        swap(root / "card", [0]),
    ),
    "another card in a small subfolder": lambda root: swap(root / "card", [2, 3]),
    "a subfolder with nearly everything": lambda root: root / "day",
    "the parent": lambda root: root.parent,
    "one file": lambda root: root / "day/C0001.MP4",
    "a third deleted": lambda root: delete(root / "day", 8),
    "a third overwritten": lambda root: record(root / "day", range(8), 9),
}
EVERYDAY = {
    "a few deleted": lambda root: delete(root / "day", 4),
    "a small folder deleted": lambda root: shutil.rmtree(root / "card"),
    "a few edited": lambda root: record(root / "day", range(3), 9),
    "many added": lambda root: record(root / "card", range(3, 90), 2),
    "moved": lambda root: root.rename(root.with_name("moved")),
    "moved into a subfolder": lambda root: Path(shutil.move(root.rename(root.with_name("old")), root.mkdir() or root)),
    "copied, with new dates": copied,
    "a folder renamed, with new dates": lambda root: (copied(root / "day"), shutil.rmtree(root / "day")),
}


@pytest.fixture
def changed(tmp_path):
    """Applies a change to footage that a catalogue has followed. Gives the catalogue and the footage's path."""
    root, catalogue = tmp_path / "drive/footage", Catalogue(tmp_path, "index")
    record(root / "day", range(20))
    record(root / "card", range(3), card=2)
    catalogue.create()
    update(catalogue, root)
    return lambda change: (catalogue, given if isinstance(given := change(root), Path) else root)


def names(things):
    return [thing.name for thing in things]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_large_loss_needs_the_users_word(changed, mistake):
    catalogue, footage = changed(MISTAKES[mistake])
    before = catalogue.path.read_bytes()
    with pytest.raises(SoundsightError, match=r"left as it is.*--allow-drop"):
        update(catalogue, footage)
    assert catalogue.path.read_bytes() == before
    update(catalogue, footage, allow_drop=True)
    assert names(catalogue.videos()) == names(find_footage(footage).entries)


@pytest.mark.parametrize("change", EVERYDAY)
def test_everyday_changes_are_followed(changed, change):
    catalogue, footage = changed(EVERYDAY[change])
    update(catalogue, footage)
    assert names(catalogue.videos()) == names(find_footage(footage).entries)


def test_another_card_does_not_overwrite_the_one_file_of_a_manifest_that_it_has(tmp_path):
    manifest, catalogue = tmp_path / "list.csv", Catalogue(tmp_path, "store")
    record(tmp_path / "card", range(9))
    manifest.write_text("\n".join(["video", *(f"card/C{number:04}.MP4" for number in range(9))]))
    catalogue.create()
    update(catalogue, manifest)
    swap(tmp_path / "card", [8, 9])
    with pytest.raises(SoundsightError, match="another card"):
        update(catalogue, manifest)


def test_a_lone_file_may_be_edited_but_not_give_way_to_another_card(tmp_path):
    footage, catalogue = tmp_path / "card", Catalogue(tmp_path, "store")
    catalogue.create()
    for card in (1, 2):
        record(footage, [10], card)
        update(catalogue, footage)
    record(footage, [10, 11], 3)
    with pytest.raises(SoundsightError, match="another card"):
        update(catalogue, footage)


@pytest.mark.parametrize("command", ["prepare", "index", "run"])
def test_each_command_keeps_the_first_cards_work(command, untrained_model, tmp_path):
    card, out = tmp_path / "card", tmp_path / "out"
    options = {"model": untrained_model} if command == "index" else {"recipe": "scratch"}

    def call(**more):
        made = getattr(soundsight, command)(card, out=out, workers=1, **options, **more)
        return names(getattr(made, "index", made).videos)

    write_video(card / "C0010.MP4", 1)
    wavfile.write(card / "C0009.WAV", RATE, np.arange(RATE, dtype=np.int16))
    call()
    before = files_of(out)
    shutil.rmtree(card)
    write_video(card / "C0010.MP4", 1, level=0.2)
    with pytest.raises(SoundsightError, match=r"lose 2 of its 2 files.*--allow-drop"):
        call()
    assert files_of(out) == before
    assert call(allow_drop=True) == ["C0010.MP4"]


def test_a_second_list_of_episodes_does_not_overwrite_the_first(tmp_path):
    def episodes(first, stop):
        return [read(np.full((2, 8, 8, 3), grey, np.uint8), fps=2) for grey in range(first, stop)]

    prepare_store(episodes(0, 4), tmp_path, SAMPLING)
    before = files_of(tmp_path / "recordings"), soundsight.Store(tmp_path).videos
    with pytest.raises(SoundsightError, match="--allow-drop"):
        prepare_store(episodes(10, 15), tmp_path, SAMPLING)
    assert (files_of(tmp_path / "recordings"), soundsight.Store(tmp_path).videos) == before
    assert len(prepare_store(episodes(10, 15), tmp_path, SAMPLING, allow_drop=True).videos) == 5
