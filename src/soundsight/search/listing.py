"""An index's catalogue as columns, which is quick to read however many files there are."""

import json
from bisect import bisect_left
from collections import defaultdict
from operator import itemgetter
from pathlib import Path

import numpy as np

from soundsight.data.catalogue import Catalogue, decode_row, key_of, read_fact
from soundsight.data.video import Video
from soundsight.search.vectors import MODALITIES

# SQLite takes the JSON apart, since Python objects for 100,000 files would take longer than the rest of a search.
_COLUMNS = """
SELECT name, fields, CAST(json_extract(fields, '$.source.path') AS BLOB), json_extract(location, '$.shard'),
    trim(ifnull(json_extract(location, '$.frames'), '0,0'), '[]'),
    trim(ifnull(json_extract(location, '$.sounds'), '0,0'), '[]')
FROM videos ORDER BY name
"""


class Listing:
    """The catalogue as of one moment. Files are numbered in order of name, and decoded only when asked for."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        with catalogue.transaction() as database:
            self._root = Path(read_fact(database, "root") or "")
            rows = database.execute(_COLUMNS).fetchall()
            self._names, self._fields, paths, self.homes, *sides = (list(map(itemgetter(at), rows)) for at in range(6))
            # (files, 2): a first row in the file's home shard, and one past the last.
            self.ranges = {
                side: np.array(json.loads(f"[{','.join(ranges)}]"), np.int64).reshape(len(rows), 2)
                for side, ranges in zip(MODALITIES, sides, strict=True)
            }
        shards = defaultdict(list)
        for file, home in enumerate(self.homes):
            shards[home].append(file)
        self.shards = {name: np.array(files) for name, files in shards.items() if name}  # the files of each
        firsts: dict[bytes, int] = {}
        # The number of each file's video. A manifest may list several cuts of one.
        self.videos = np.array([firsts.setdefault(path, file) for file, path in enumerate(paths)], int)
        self.is_cut = np.bincount(self.videos)[self.videos] > 1
        self._decoded: dict[int, Video] = {}

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, file: int) -> Video:
        if file not in self._decoded:
            with self._catalogue.errors():
                self._decoded[file] = decode_row(self._names[file], self._fields[file], self._root)
        return self._decoded[file]

    def find(self, name: str) -> int | None:
        file = bisect_left(self._names, key := key_of(name))
        return file if self._names[file : file + 1] == [key] else None
