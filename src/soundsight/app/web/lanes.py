"""Each kind of work has threads of its own, so that slow work queues only behind its like."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.requests import ClientDisconnect, Request

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Lane:
    def __init__(self, threads: int) -> None:
        self._turns = CapacityLimiter(threads)

    async def run(
        self, request: Request, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Work whose visitor has left while it waited, as when they drag along a timeline, is not begun."""
        async with self._turns:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await to_thread.run_sync(partial(work, *args, **kwargs))


class Lanes:
    """Together they stay well under AnyIO's 40 threads, which also read the files that are sent."""

    def __init__(self) -> None:
        self.search = Lane(2)  # by stored vectors
        self.lookups = Lane(4)
        self.queries = Lane(2)  # through the network
        self.excerpts = Lane(2)  # thumbnails and short sounds
        self.previews = Lane(1)
        self.clips = Lane(1)
        self.maps = Lane(1)
        self.archive = Lane(1)  # work on the whole index
