"""The `serve` function, and the ASGI application that holds the page and the API."""

import errno
import mimetypes
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.progress import note, printable
from soundsight.web import event_routes, routes
from soundsight.web.desktop import has_desktop, opened_in_browser
from soundsight.web.guard import Access, Guard
from soundsight.web.playback import Previews
from soundsight.web.state import ServerState

_SHUTDOWN_SECONDS = 2  # after Ctrl-C; a paused video holds its request open for ever


mimetypes.add_type("text/javascript", ".js")  # Windows often says text/plain, which browsers refuse to run


def serve(
    folder: PathLike,
    *,
    port: int = 8765,
    host: str = "127.0.0.1",
    token: str | None = None,
    no_token: bool = False,
    no_browser: bool = False,
    device: str = "auto",
) -> None:
    """Serve a web page for searching an index until interrupted. Print its address, and open it if there is a desktop.

    Args:
        folder: An index, or the output folder of `run`.
        port: The port to listen on, or 0 for any free one.
        host: The address to listen on.
        token: A secret that visitors must give. The default is a new random one. The printed address includes it.
        no_token: Whether to let in every account on this machine without a token. It needs a loopback `host`.
        no_browser: Whether to leave the browser alone.
        device: Where the model runs: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Raises:
        SoundsightError: The index cannot be opened, the address cannot be used, or the token is invalid.
    """
    access = Access(host, None if no_token else secrets.token_hex(24) if token is None else token)
    with _listen(host, port) as listener:
        app = create_app(Path(folder), access, device)
        config = uvicorn.Config(
            app,
            log_level="warning",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        if not access.is_local:
            note("Other machines can reach this page. HTTP is not encrypted, so use a network that you trust.")
        address = access.address(listener.getsockname()[1])
        print(printable(f"Open {address}"), flush=True)
        note("Ctrl-C stops the server.")
        with (
            suppress(KeyboardInterrupt),
            nullcontext() if no_browser or not has_desktop() else opened_in_browser(address),
        ):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise SoundsightError(f"--port is {port}. Give 1 to 65535, or 0 for any free port.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SoundsightError(f"Port {port} is in use. Give another --port, or 0 for any free one.") from None
        cause = str(error.strerror).partition(" (")[0]
        raise SoundsightError(f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a response's body lags its headers by 40 ms
    return listener


def create_app(folder: Path, access: Access, device: str = "auto") -> FastAPI:
    """Open the index in `folder` and return the application that serves it to the clients that `access` allows."""
    state = ServerState(folder, device)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with tempfile.TemporaryDirectory(prefix="soundsight-previews-", ignore_cleanup_errors=True) as previews:
            state.previews = Previews(Path(previews))
            yield
            state.cache.dubbed.stop()

    app = FastAPI(
        title="soundsight",
        version=version("soundsight"),
        lifespan=lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two pages load their scripts from the internet
        redoc_url=None,
    )
    app.state.soundsight = state
    app.include_router(routes.router, prefix="/api")
    app.include_router(event_routes.router, prefix="/api")
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    for kind in (SoundsightError, RequestValidationError, HTTPException, ClientDisconnect, OSError):
        app.add_exception_handler(kind, _error_response)
    app.add_middleware(Guard, access=access)
    return app


async def _error_response(_: Request, error: Exception) -> JSONResponse:
    status, message = getattr(error, "status", 400), str(error)
    if isinstance(error, RequestValidationError):
        message = " ".join(f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, OSError):  # a full disk, a pulled drive
        status, message = 500, f"{error}. Put that right and try again."
    return JSONResponse({"error": printable(message)}, status)
