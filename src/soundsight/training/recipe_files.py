"""Finding a recipe and reading it as plain data. This needs no torch, so `prepare` starts at once."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from soundsight.data.recording import Sampling
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike

DEFAULT_RECIPE = "pretrained"

Settings = dict[str, Any]
Validated = TypeVar("Validated", bound=BaseModel)

_BUILT_IN = resources.files(__package__) / "recipes"


def built_in_names() -> list[str]:
    """Return the names of the built-in recipes, in alphabetical order."""
    return sorted(file.name.removesuffix(".toml") for file in _BUILT_IN.iterdir() if file.name.endswith(".toml"))


def read_recipe(recipe: PathLike, _visited: tuple[Path, ...] = ()) -> Settings:
    """Return the settings of a built-in recipe or a TOML file, on top of those of the recipes that it `extends`.

    Raises:
        SoundsightError: If a recipe is missing, is not TOML, or extends itself.
    """
    name, path = str(recipe).lower(), Path(recipe).resolve()
    built_in = name in built_in_names()
    if not built_in and not path.is_file():
        raise SoundsightError(f"There is no recipe {recipe}. Give {', '.join(built_in_names())}, or a TOML file.")
    if path in _visited:
        raise SoundsightError(f"{recipe} extends itself. Make it extend one of {', '.join(built_in_names())}.")
    try:
        settings = tomllib.loads((_BUILT_IN / f"{name}.toml" if built_in else path).read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SoundsightError(f"{recipe} is not TOML in UTF-8: {error}. Correct it.") from None
    bases, inherited = settings.pop("extends", []), Settings()
    for base in map(str, bases if isinstance(bases, list) else [bases]):
        parent = base if base.lower() in built_in_names() else path.parent / base
        inherited = merged(inherited, read_recipe(parent, (*_visited, path)))
    return merged(inherited, settings) | {"name": name if built_in else path.stem}


def read_sampling(recipe: PathLike) -> Sampling:
    """Return how `recipe` needs footage to be decoded, which is its `[sampling]` table."""
    return validated(Sampling, read_recipe(recipe).get("sampling", {}), recipe)


def merged(base: Settings, changes: Settings) -> Settings:
    """Return `base` with `changes` merged in recursively. A table whose `kind` changes is replaced whole."""
    result = dict(base)
    for key, new in changes.items():
        old = base.get(key)
        alike = isinstance(old, dict) and isinstance(new, dict) and new.get("kind", old.get("kind")) == old.get("kind")
        result[key] = merged(base[key], new) if alike else new
    return result


def validated(kind: type[Validated], settings: object, recipe: PathLike) -> Validated:
    """Return `settings` as the pydantic model `kind`, or raise a `SoundsightError` that names the bad setting."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "settings"
        raise SoundsightError(f"In the recipe {recipe}, {where}: {first['msg']}. Correct that setting.") from None
