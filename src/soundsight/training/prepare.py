"""Preparing footage as a recipe needs it."""

from soundsight.data.entry import Episodes
from soundsight.data.footage import Footage
from soundsight.data.prepare import prepare_store
from soundsight.data.store import Store
from soundsight.folders import PathLike
from soundsight.progress import note
from soundsight.training.recipe_files import DEFAULT_RECIPE, read_sampling


def prepare(
    footage: PathLike | Footage | Episodes,
    out: PathLike,
    *,
    recipe: PathLike = DEFAULT_RECIPE,
    workers: int | None = None,
    ray: str | None = None,
) -> Store:
    """Decode a folder, a file or a manifest into a store. A second call reads only what is new or changed.

    `footage` may also be clips from `read`: a dict by name, or an iterable of clips or of (name, clip).
    `ray` is the address of a Ray cluster to decode on, or `auto`.
    """
    store = prepare_store(footage, out, read_sampling(recipe), workers, ray)
    note(store.summary())
    return store
