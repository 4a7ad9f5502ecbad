"""Arrays as NumPy's .npz, tagged as every file that soundsight writes is."""

from pathlib import Path
from zipfile import ZipFile, is_zipfile

import numpy as np

from soundsight.folders import atomic
from soundsight.media.writing import TAG, refuse_foreign_file


def refuse_foreign_arrays(path: Path) -> None:
    if not (is_zipfile(path) and ZipFile(path).comment == TAG.encode()):
        refuse_foreign_file(path)


def write_arrays(path: Path, **arrays: object) -> None:
    refuse_foreign_arrays(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as partial, ZipFile(partial, "w") as archive:
        archive.comment = TAG.encode()
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.asarray(values), allow_pickle=False)
