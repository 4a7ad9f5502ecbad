import json
import shutil

import pytest
from media_files import write_media

import soundsight
from soundsight import SoundsightError
from soundsight.data.footage import find_footage
from soundsight.evaluation.clip_lookup import ClipLookup
from soundsight.evaluation.items import Cut
from soundsight.evaluation.readers import find_reader

AUDIOSET = "# Segments\n# num_ytids=1\n# YTID, start_seconds, end_seconds, positive_labels\n"
VGG_SS = json.dumps([{"file": "-a_1_000030", "class": "dog", "bbox": [[0, 0.1, 0.5, 1.2]]}])
FRAMES = json.dumps([{"video": "a.mp4", "time": 4.5, "source": "Dog", "boxes": [[0, 0.1, 0.5, 1]]}])
TWO_BOXES = [(1, "dog", [0, 0, 2, 2]), (2, "dog", [0, 0, 1, 1]), (1, "cat", [3, 3, 4, 4])]


def read(tmp_path, text):
    (path := tmp_path / "list").write_text(text)
    return list(find_reader(path)(path))


@pytest.mark.parametrize(
    ("text", "name", "labels", "boxes"),
    [
        (AUDIOSET + '-a_1, 30.000, 40.000, "/m/x,/m/y"\n', "-a_1_000030", ("/m/x", "/m/y"), None),
        ("-a_1_000030.mp4,donkey, ass braying\n", "-a_1_000030", ("donkey, ass braying",), None),
        ('-a_1,30,"donkey, ass braying",test\n', "-a_1_000030", ("donkey, ass braying",), None),
        (VGG_SS, "-a_1_000030", ("dog",), ((0, 0.1, 0.5, 1.2),)),
        (FRAMES, "a.mp4@4.5", ("dog",), ((0, 0.1, 0.5, 1),)),
        ("video,audio,label\na_1,a_1,sounding\na_1,b_2,non-sounding", "a_000001+b_000002", (), ()),
        ("\ufeffLabel;Video\r\ndog;a.mp4\r\nCat;a.mp4\r\n", "a.mp4", ("dog", "cat"), None),
        ("image,sound,label\na,b,CAFE\u0301\na,b,caf\xe9", "a+b", ("caf\xe9",), ()),
        ("image,sound,label,x0,y0,x1,y1\na.jpg,b.wav,dog,1,2,3,4", "a.jpg+b.wav", ("dog",), ((1, 2, 3, 4),)),
    ],
)
def test_a_list_is_known_by_its_content(tmp_path, text, name, labels, boxes):
    (item,) = read(tmp_path, text)
    assert (item.id, item.labels, item.boxes) == (name, labels, boxes)


@pytest.mark.parametrize(
    "text",
    [
        "image,sound,label,x0,y0,x1,y1\na,b,cow\na,b,dog,0,0,2,2\na,c\na,b,cat,3,3,4,4\na,b,hen\na,b,dog,0,0,2,2",
        json.dumps([{"video": "a", "time": time, "source": name, "boxes": [box]} for time, name, box in TWO_BOXES]),
        json.dumps([{"file": f"a_{start}", "class": name, "bbox": [box]} for start, name, box in TWO_BOXES]),
    ],
)
def test_the_rows_of_one_picture_and_sound_are_one_item(tmp_path, text):
    merged, _ = read(tmp_path, text)
    assert (merged.labels, merged.boxes) == (("dog", "cat"), ((0, 0, 2, 2), (3, 3, 4, 4)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AUDIOSET + 'a, 30, soon, "/m/x"', "row 4"),
        ("a_1.mp4,dog\nb.mp4,cat", "row 2"),
        ("a,1,dog,test\nb,1,dog,train\n", "mixes training and test"),
        (VGG_SS.replace("0.5, ", ""), "bbox"),
        (FRAMES.replace("4.5", "-1"), "time"),
        ("image,sound,x0,y0,x1,y1\na,b,1,2,,4", "row 2, column x1"),
        ("image,sound,x0,y0,x1,y1\na,b,50,50,20,20", "far corner"),
        ("image,sound,x0,y0,x1,y1\na,b,0.1,0.2,0.5,1", "Give pixels"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, message):
    with pytest.raises(SoundsightError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        *((f"Ya-_12{tail}", 0) for tail in ("_30.mp4", "_000030.mkv", "_30.000.mp4", "_30000_40000.mp4", "_30_40.avi")),
        ("deep/YYa-_12_30.000_40.000.webm", 0),
        *((name, 30) for name in ("Ya-_12.mp4", "YYa-_12.mp4", "A title [Ya-_12].webm")),
    ],
)
def test_a_clip_is_found_as_downloaders_name_it(tmp_path, name, start):
    (tmp_path / "deep").mkdir()
    for file in (name, "Ya-_12_000130.mp4", "Ya-_12_30.json", "Ya-_1.mp4"):
        (tmp_path / file).touch()
    found = ClipLookup(tmp_path).find(Cut("clip", None, 30, 40, video_id="Ya-_12"), "picture")
    assert (found.source.path, found.start) == (tmp_path / name, start)


def test_a_manifest_holds_the_instruments_that_are_there_with_their_cuts(tmp_path, ontology, capsys):
    (media := tmp_path / "media").mkdir()
    write_media(media / "whole.mp4", 5.0)
    write_media(media / "cut.mp4", 2.0)
    for name in ("speech", "twice"):
        shutil.copy(media / "cut.mp4", media / f"{name}.mp4")
    (media / "broken.mp4").write_bytes(b"no video")
    rows = [("whole", 2), ("cut", 30), ("twice", 0), ("twice", 50), ("broken", 0), ("gone", 0), ("whole", 9)]
    lines = [f'{name}, {start}, {start + 2}, "/m/Music,/m/Drum"\n' for name, start in rows]
    (tmp_path / "list.csv").write_text("".join([AUDIOSET, *lines, 'speech, 0, 2, "/m/Speech"']))

    def write(out):
        return soundsight.write_manifest(tmp_path / "list.csv", out, media=media, ontology=ontology, instruments=True)

    out = tmp_path / "lists/train.csv"
    assert write(out) == write(out) == 2
    entries = [(entry.path.resolve(), entry.start, entry.end, entry.group) for entry in find_footage(out).entries]
    assert entries == [(media / "cut.mp4", 0, 2, "cut"), (media / "whole.mp4", 2, 4, "whole")]
    assert "Drum" not in out.read_text()
    notes = capsys.readouterr().err
    assert all(words in notes for words in ("gone_000000: no file", "2 clips such as twice", "broken", "starts after"))
    with pytest.raises(SoundsightError, match="holds something else"):
        write(tmp_path / "list.csv")


def test_a_manifest_of_a_manifest_keeps_every_choice(tmp_path):
    write_media(tmp_path / "cam.mp4", 2.0)
    write_media(tmp_path / "mic.mp4", 2.0)
    (tmp_path / "in.csv").write_text("video,audio,channel,offset,start,end,group,fps\ncam.mp4,mic.mp4,0,.1,.5,1,a,12")
    soundsight.write_manifest(tmp_path / "in.csv", tmp_path / "out.csv")
    assert find_footage(tmp_path / "out.csv").entries == find_footage(tmp_path / "in.csv").entries
