"""Where what is taken from an index may be written."""

from pathlib import Path

from soundsight.data.catalogue import Catalogue
from soundsight.data.footage import refuse_inside


def refuse_inside_footage(out: Path, index_folder: Path) -> None:
    origin = Catalogue(index_folder, "index").origin
    if origin and origin.is_dir():
        refuse_inside(out, {origin}, origin)
