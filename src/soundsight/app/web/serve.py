"""Listening for browsers."""

import errno
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn

from soundsight.app.web.application import create_app
from soundsight.app.web.guard import Access
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.progress import note, printable

_SECONDS_TO_FINISH = 2  # after Ctrl-C; a paused video holds its request open for ever


def serve(
    folder: PathLike, *, port: int = 8765, host: str = "127.0.0.1", token: str | None = None, device: str = "auto"
) -> None:
    """Print the address of a page for an index, or the output of `run`, and serve it until interrupted."""
    access = Access(host, token)
    with _listen(host, port) as listener:
        app = create_app(Path(folder), access, device)
        config = uvicorn.Config(
            app,
            log_level="warning",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        if not access.is_local:
            note("Other machines can reach this page. HTTP is not encrypted, so use a network that you trust.")
        print(printable(f"Open {access.address(listener.getsockname()[1])}"), flush=True)
        note("Ctrl-C stops the server.")
        with suppress(KeyboardInterrupt):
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
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms behind its head
    return listener
