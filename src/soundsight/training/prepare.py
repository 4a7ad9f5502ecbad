"""`prepare`: decoding footage into a store, at the frame rate, size and sample rate that a recipe needs."""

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
    allow_drop: bool = False,
) -> Store:
    """Decode footage into a store to train on. A second call reads only what is new or changed.

    Args:
        footage: A folder, a file or a manifest. It may also be clips from `read`: a dict by name, or an iterable of
            clips or of (name, clip).
        out: The store's folder.
        recipe: The name or TOML file of the recipe that the store is for.
        workers: How many processes decode. The default suits the machine.
        ray: The address of a Ray cluster to decode on, or "auto".
        allow_drop: Whether a large share of the store may be dropped, as when the footage is another card.

    Returns:
        The store. Files that cannot be read are listed in it with the reason.

    Raises:
        SoundsightError: If the footage or the recipe cannot be found, `out` cannot be used, or too much would be
            dropped.
    """
    store = prepare_store(footage, out, read_sampling(recipe), workers, ray, allow_drop)
    note(store.summary())
    return store
