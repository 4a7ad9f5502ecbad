"""Access control for the server: checks of the host, origin and token, and the security headers of responses."""

import hashlib
import secrets
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from soundsight.errors import SoundsightError

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data: blob:; "
    "media-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
# The report is one file, with its styles and media inside it and no script.
REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",  # tomorrow this port may serve other footage under the same names
}


@dataclass(frozen=True)
class Access:
    """The address that the server listens on, and the token that clients must give, if any.

    Raises `SoundsightError` if the token is not printable ASCII, or if a host that other machines can reach has none.
    """

    host: str = "127.0.0.1"
    token: str | None = None

    def __post_init__(self) -> None:
        if self.token is not None and not (self.token.isascii() and self.token.isprintable() and self.token.strip()):
            raise SoundsightError("--token is empty, or is not plain ASCII. Give a long run of letters and digits.")
        if not self.is_local and self.token is None:
            raise SoundsightError(
                f"Listening on {self.host} lets other machines see the footage, so it needs a token. "
                "Leave --no-token out."
            )

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach the server."""
        return _is_loopback(self.host)

    def address(self, port: int) -> str:
        """Return the URL to open in a browser, including the token."""
        ip = _parse_ip(self.host or "0.0.0.0")
        name = socket.gethostname() if ip and ip.is_unspecified else self.host
        secret = "" if self.token is None else f"?token={quote(self.token, safe='')}"
        return f"http://{f'[{name}]' if ':' in name else name}:{port}/{secret}"

    def answers_to(self, name: str) -> bool:
        """Return whether `name`, from a Host header, is one of this server's.

        This stops DNS rebinding, in which another site points its own name at this machine. An IP address cannot be
        rebound.
        """
        if self.is_local:
            return _is_loopback(name)
        own = socket.gethostname().lower()
        return _parse_ip(name) is not None or name in ("localhost", self.host.lower(), own, f"{own}.local")


class Guard:
    """ASGI middleware that refuses the requests that `access` does not allow, and adds security headers."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        response: Response | None = None
        if scope["type"] == "http":
            request = Request(scope)
            response = self._refuse_foreign(request) or self._ask_for_token(request)
        await (response or self._app)(scope, receive, send_with_headers)

    def _refuse_foreign(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if not self._access.answers_to((name if port.isdigit() else host).strip("[]")):
            return _refusal(403, "The Host header is not this server's. Use the address that `serve` printed.")
        is_own_origin = request.headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        # Pictures and videos are fetched with no Origin. A link to the page itself may come from anywhere.
        is_own_site = request.headers.get("sec-fetch-site") in (None, "none", "same-origin")
        if not is_own_origin or not (is_own_site or request.scope["path"] == "/"):
            return _refusal(403, "Requests from other sites are refused.")
        return None

    def _ask_for_token(self, request: Request) -> Response | None:
        if (token := self._access.token) is None:
            return None
        # Cookies are shared between ports, so the port is part of the cookie's name.
        cookie, proof = f"soundsight-{request.scope['server'][1]}", hashlib.sha256(token.encode()).hexdigest()
        if request.scope["path"] == "/" and _matches_secret(request.query_params.get("token"), token):
            entry = RedirectResponse("/", 303)  # takes the token out of the address bar
            entry.set_cookie(cookie, proof, httponly=True, samesite="lax")
            return entry
        bearer = request.headers.get("authorization")
        if _matches_secret(request.cookies.get(cookie), proof) or _matches_secret(bearer, f"Bearer {token}"):
            return None
        refusal = _refusal(401, "This server needs its token. Open the whole address that `serve` printed.")
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal


def _parse_ip(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    ip = _parse_ip(name)
    return ip.is_loopback if ip else name == "localhost"


def _matches_secret(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
