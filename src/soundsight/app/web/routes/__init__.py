"""The JSON API, as docs/api.md describes it. A handler only chooses a lane; the work is done elsewhere."""

from typing import Annotated

from fastapi import Query

Time = Annotated[float, Query(ge=0, allow_inf_nan=False, description="Seconds on the video's own clock.")]
MaybeTime = Annotated[float | None, Query(ge=0, allow_inf_nan=False, description="Seconds on the video's own clock.")]
Json = dict[str, object]
