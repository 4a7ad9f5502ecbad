"""The page and the API as one ASGI application."""

import mimetypes
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from soundsight.app.web.guard import Access, Guard
from soundsight.app.web.previews import Previews
from soundsight.app.web.routes import browse, discover, media, search, watch
from soundsight.app.web.site import Site
from soundsight.errors import SoundsightError
from soundsight.progress import printable

mimetypes.add_type("text/javascript", ".js")  # Windows often says text/plain, which browsers refuse to run


def create_app(folder: Path, access: Access, device: str = "auto") -> FastAPI:
    site = Site(folder, device)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with tempfile.TemporaryDirectory(prefix="soundsight-previews-", ignore_cleanup_errors=True) as previews:
            site.previews = Previews(Path(previews))
            yield
            site.findings.dubbed.stop()

    app = FastAPI(
        title="soundsight",
        version=version("soundsight"),
        lifespan=lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two pages load their scripts from the internet
        redoc_url=None,
    )
    app.state.site = site
    for routes in (browse, media, search, watch, discover):
        app.include_router(routes.router, prefix="/api")
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    for kind in (SoundsightError, RequestValidationError, HTTPException, ClientDisconnect, OSError):
        app.add_exception_handler(kind, _as_json)
    app.add_middleware(Guard, access=access)
    return app


async def _as_json(_: Request, error: Exception) -> JSONResponse:
    status, message = getattr(error, "status", 400), str(error)
    if isinstance(error, RequestValidationError):
        message = " ".join(f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, OSError):  # a full disk, a pulled drive
        status, message = 500, f"{error}. Put that right and try again."
    return JSONResponse({"error": printable(message)}, status)
