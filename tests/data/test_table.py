import pytest
from data.helpers import touch
from hypothesis import given, settings
from hypothesis import strategies as st

from soundsight.data.manifest import read_manifest
from soundsight.data.table import read_table
from soundsight.errors import SoundsightError


def manifest(folder, text):
    path = folder / "list.csv"
    path.write_bytes(text.encode(errors="surrogateescape"))
    return read_manifest(path)


@pytest.mark.parametrize(
    "text",
    [
        "video,start,end\na.mp4,1.5,3\n",
        "\ufeffVideo;START;End\r\na.mp4;1,5;3,0\r\n;;\r\n",
        "video\tstart\tend\ra.mp4\t1,5\t3\r",
        'Video\nMy clips, by day;\n\n,end, video ,start\n\n,3, a.mp4 ,"1,5"\n',
        "sep=;\nvideo;start;end;notes\na.mp4;1,500;3;one, two\n",
    ],
)
def test_spreadsheet_forms_read_alike(tmp_path, text):
    (entry,) = manifest(tmp_path, text)
    assert (entry.name, entry.path, entry.start, entry.end) == ("a.mp4", tmp_path / "a.mp4", 1.5, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nvideo,start\n\na.mp4,soon\n", "row 4, column start: 'soon' is not a number"),
        ("video,start\na.mp4,nan\n", "row 2, column start"),
        ("video,start\na.mp4,-1\n", "row 2, column start"),
        ("video,start,end\na.mp4,2,2\n", "row 2, column end"),
        ("video,channel\na.mp4,1.5\n", "row 2, column channel"),
        ("video,start\n,1\n", "row 2, column video"),
        ('video,start\na.mp4,"1,500"\n', "two ways"),
        ("video;start;end\na.mp4;0,5;1.500\n", "two ways"),
        ("video,start\na.mp4,1,5\n", "row 2: there are more cells"),
        ('video,start\n"a.mp4,1\nb.mp4,2\n', "row 2.*quote"),
        ('video,group\na.mp4,"one\nb.mp4,two\n', "row 2.*quote"),
        ("video,Video\na,b\n", "twice"),
        ("file\na.mp4\n", "no header row naming video"),
    ],
)
def test_errors_say_where(tmp_path, text, message):
    with pytest.raises(SoundsightError, match=message):
        manifest(tmp_path, text)


def test_cuts_of_one_file_have_names_that_survive_reordering(tmp_path):
    touch(tmp_path, "a.mp4", "sub/b.mp4", "b.wav")
    header = "video,audio,channel,offset,start,end,group\n"
    rows = ["a.mp4,,,,,5,\n", "a.mp4,,,,5,,\n", "sub\\b.mp4,b.wav,1,-0.25,,,rig\n"]
    entries = manifest(tmp_path, header + "".join(rows))
    assert [entry.name for entry in entries] == ["a.mp4#end=5.0", "a.mp4#start=5.0", "sub/b.mp4"]
    source = entries[2].source
    assert (source.audio, source.channel, source.offset, entries[2].group) == (tmp_path / "b.wav", 1, -0.25, "rig")
    assert manifest(tmp_path, header + "".join(rows[::-1])) == entries[::-1]


def test_fingerprint_follows_the_row_and_its_sound(tmp_path):
    touch(tmp_path, "a.mp4", "b.wav")
    texts = [f"video,audio,offset,group\na.mp4,b.wav,{rest}\n" for rest in ("0,x", "0.1,x", "0,y")]
    fingerprints = {manifest(tmp_path, text)[0].fingerprint for text in texts}
    (tmp_path / "b.wav").write_text("another sound")
    assert len(fingerprints | {manifest(tmp_path, texts[0])[0].fingerprint}) == 4


def test_repeated_and_missing_rows_are_accounted_for(tmp_path):
    touch(tmp_path, "a.mp4")
    first, repeat, missing = manifest(tmp_path, "video\na.mp4\n./a.mp4\nb.mp4\n")
    assert first.needs_opening
    assert repeat.ignored == "repeats row 2"
    assert missing.unreachable.startswith("row 4")


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([*',;\t"\n\r\0 .-e19', "video", "start", "\udcff"]), max_size=30))
def test_any_text_gives_rows_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(("video,start\n" + "".join(pieces)).encode(errors="surrogateescape"))
    try:
        assert all(row.text("video") for row in read_table(path, ["video"], ["start"]))
        read_manifest(path)
    except SoundsightError as error:
        assert str(path) in str(error)
