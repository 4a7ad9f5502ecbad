"""Takes torch tensors in place of arrays, without importing torch."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def from_tensor(thing: Any) -> Any:
    """Return a tensor of any device as a NumPy array, without its gradient, and anything else as it is."""
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch is None or not isinstance(thing, torch.Tensor):
        return thing
    is_narrow = thing.is_floating_point() and thing.itemsize < 4  # NumPy has no bfloat16
    return (thing.float() if is_narrow else thing).numpy(force=True)


def as_array(thing: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """Do what `np.asarray` does, for tensors too."""
    return np.asarray(from_tensor(thing), dtype)
