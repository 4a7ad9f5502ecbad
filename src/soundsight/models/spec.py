"""The base of everything that is configured in a recipe or saved as JSON."""

from pydantic import BaseModel, ConfigDict


class Spec(BaseModel):
    """Immutable and validated. An unknown field is an error, so that a misspelt setting cannot be ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
