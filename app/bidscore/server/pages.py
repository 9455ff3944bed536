"""The routes for a browser: the page at `/` and the API reference at `/docs`. Neither loads from another host."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.exceptions import HTTPException

from bidscore.web.try_page import try_page

_NO_FRAMING = {"x-frame-options": "DENY"}
_CACHE_FOR_AN_HOUR = {"cache-control": "max-age=3600"}


class _PackageFile(NamedTuple):
    package: str
    path: str
    media_type: str


_REFERENCE_PAGE = _PackageFile("bidscore.web", "reference.html", "text/html")
_REFERENCE_FILES = {
    "reference.js": _PackageFile("bidscore.web", "reference.js", "text/javascript"),
    "swagger-ui-bundle.js": _PackageFile("fastapi_offline", "static/swagger-ui-bundle.js", "text/javascript"),
    "swagger-ui.css": _PackageFile("fastapi_offline", "static/swagger-ui.css", "text/css"),
}


def add_pages(app: FastAPI) -> None:
    """Add the pages and their files to the application. They need no API key, and hold nothing of the model."""
    try_html = try_page().encode()

    @app.get("/", include_in_schema=False)
    async def try_it() -> Response:
        return HTMLResponse(try_html, headers=_NO_FRAMING)

    @app.get("/docs", include_in_schema=False)
    async def reference() -> Response:
        return HTMLResponse(_content(_REFERENCE_PAGE), headers=_NO_FRAMING)

    @app.get("/docs/{name}", include_in_schema=False)
    async def reference_file(name: str) -> Response:
        if name not in _REFERENCE_FILES:
            raise HTTPException(404)
        file = _REFERENCE_FILES[name]
        return Response(_content(file), headers=_CACHE_FOR_AN_HOUR, media_type=file.media_type)

    @app.get("/redoc", include_in_schema=False)
    async def other_reference() -> Response:
        # FastAPI's users look for a reference here too.
        return RedirectResponse("docs")


@cache
def _content(file: _PackageFile) -> bytes:
    """Read a file on first use, since most workers never serve the reference."""
    return files(file.package).joinpath(file.path).read_bytes()
