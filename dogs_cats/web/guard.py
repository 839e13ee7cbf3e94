"""What every request must pass, so that other sites in the same browser get nothing."""

import asyncio
import re
import secrets
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 32 * 2**20
MAX_BODY_SECONDS = 60
_TOO_LARGE = f"The request is over the limit of {MAX_BODY_BYTES // 2**20} MiB. Send less at a time."
_LOOPBACK_NAME = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    on_loopback: bool
    token: str | None = None
    """If set, all but the page's scripts and styles need it, as `?token=`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if refusal := self._refusal(Request(scope)):
            status, reason = refusal
            await JSONResponse({"error": reason}, status)(scope, receive, send_with_headers)
        else:
            await self.app(scope, _limited(receive), send_with_headers)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "")
        # A site can point its own name at 127.0.0.1. The browser then takes us for that site.
        if self.on_loopback and not _LOOPBACK_NAME.fullmatch(host):
            return 403, "This server answers only as localhost. For other names, give it --host."
        follows_a_link = path == "/" and headers.get("sec-fetch-dest") == "document"
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        origin = headers.get("origin", f"//{host}").partition("//")[2]
        if origin != host or (is_foreign and not follows_a_link):
            return 403, "Requests from other sites are refused."
        if self.token and not path.startswith("/pages/"):
            given = request.query_params.get("token", "")
            if not secrets.compare_digest(given.encode(), self.token.encode()):
                return 403, "The token is missing or wrong. Open the address that was printed."
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, _TOO_LARGE
        return None


def _limited(receive: Receive) -> Receive:
    """Refuses a body that states no length and grows too large, or that never ends."""
    size, deadline = 0, asyncio.get_running_loop().time() + MAX_BODY_SECONDS

    async def next_part() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise HTTPException(
                408, f"The request took over {MAX_BODY_SECONDS} s to arrive."
            ) from None
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return next_part
