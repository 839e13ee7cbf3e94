"""What both commands' applications share: the page's files, and the form of an error."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from dogs_cats.base.errors import OUT_OF_MEMORY, UserError
from dogs_cats.base.text import printable
from dogs_cats.inference import answer_pages

_PAGES = Path(__file__).with_name("pages")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def with_page(name: str) -> FastAPI:
    """An application that shows that page at `/`. Its errors are `{"error": message}`."""
    app = FastAPI(openapi_url=None)  # the generated documentation loads scripts from the internet
    # Windows's registry often calls these `text/plain`, which a browser refuses to use.
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/pages/answers", StaticFiles(directory=answer_pages.FILES))
    app.mount("/pages", StaticFiles(directory=_PAGES))
    page = (_PAGES / name).read_text("utf-8")
    app.get("/")(lambda: HTMLResponse(page))
    expected = (HTTPException, RequestValidationError, UserError, ClientDisconnect, MemoryError)
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _as_json)
    return app


async def _as_json(request: Request, error: Exception) -> JSONResponse:
    status, reason, headers = 500, f"The server failed: {error!r}", None
    if isinstance(error, HTTPException):
        status, reason, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, reason = 400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    elif isinstance(error, UserError | ClientDisconnect):
        status, reason = 400, str(error)
    elif isinstance(error, MemoryError):
        status, reason = 503, OUT_OF_MEMORY
    return JSONResponse({"error": printable(reason)}, status, headers)
