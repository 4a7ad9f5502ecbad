"""A part of a video that no store holds, decoded for as long as it is needed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, Sampling, write_recording
from soundsight.media import Source


@contextmanager
def scratch_recording() -> Iterator[Path]:
    """A place for one recording, which goes with the block. Windows may refuse while it is still mapped."""
    with tempfile.TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as folder:
        yield Path(folder, "recording.arrow")


@contextmanager
def decoded_part(source: Source, start: float, end: float, sampling: Sampling) -> Iterator[Recording]:
    with scratch_recording() as path:
        write_recording(Entry(source.path.name, source, start=start, end=end), sampling, path)
        yield Recording(path)
