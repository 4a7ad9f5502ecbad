"""The base class, and some bounded types, for all settings that are read from a recipe or saved as JSON."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

# These sizes allocate memory before the weights are checked, so they have upper bounds, far above any real use.
Depth = Annotated[int, Field(gt=0, le=256)]
Bands = Annotated[int, Field(gt=0, le=512)]
Transform = Annotated[int, Field(gt=0, le=16_384)]  # the length of a Fourier transform, in samples


class Spec(BaseModel):
    """Validated settings that cannot be changed. An unknown field is an error, so a misspelt one is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
