"""The base of everything that is configured in a recipe or saved as JSON."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

# Sizes that take memory before any weights can contradict them have bounds, far above real use.
Depth = Annotated[int, Field(gt=0, le=256)]
Bands = Annotated[int, Field(gt=0, le=512)]
Transform = Annotated[int, Field(gt=0, le=16_384)]  # samples


class Spec(BaseModel):
    """Immutable and validated. An unknown field is an error, so that a misspelt setting cannot be ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
