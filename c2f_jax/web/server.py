"""Serving the page on the loopback interface."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.trustedhost import TrustedHostMiddleware

from c2f_jax.errors import InputError
from c2f_jax.inference.model import Model
from c2f_jax.inference.regions import MAX_SCALE
from c2f_jax.inference.rendering import start_warm_up
from c2f_jax.style_transfer.drawings import MAX_DRAWINGS
from c2f_jax.web import api

MAX_FILE_MEGABYTES = 100
DEFAULT_SCALE = 2

_MAX_REQUEST_BYTES = 3 * MAX_FILE_MEGABYTES * 10**6  # a photo and the drawings, in base64
_MAX_CONCURRENT_REQUESTS = 4
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:",
}


def serve(model: Model, style: str | None, listener: socket.socket) -> None:
    """Prints the address once the page is up, and answers requests until SIGINT or SIGTERM."""

    @contextlib.asynccontextmanager
    async def print_address(_: FastAPI) -> AsyncIterator[None]:
        print("http://{}:{}".format(*listener.getsockname()), flush=True)
        yield

    app = create_app(model, style, lifespan=print_address)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with contextlib.suppress(KeyboardInterrupt):
        server.run([listener])


def create_app(model: Model, style: str | None, **options: Any) -> FastAPI:
    """Returns the application for `model`, with `style` selected. `options` are FastAPI's."""
    wait_for_warm_up = start_warm_up(model, scale=DEFAULT_SCALE, style=style)
    pool = ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS, initializer=wait_for_warm_up)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("index.html.jinja").render(
        model=model,
        selected_style=model.resolve_style(style),
        scales=range(1, MAX_SCALE + 1),
        selected_scale=DEFAULT_SCALE,
        max_megabytes=MAX_FILE_MEGABYTES,
        max_drawings=MAX_DRAWINGS,
    )
    app = FastAPI(openapi_url=None, **options)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.middleware("http")(_apply_policies)
    # Another site's name could be made to resolve to this address.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.add_exception_handler(InputError, lambda _, error: _make_error_response(str(error), 400))

    @app.get("/")
    async def get_page() -> Response:
        # Up to version 0.5.2, the page left sketches in the browser's storage and cache.
        return HTMLResponse(page, headers={"Clear-Site-Data": '"cache", "storage"'})

    @app.post("/drawings")
    async def align_drawing(drawing: api.Upload) -> dict[str, str]:
        return await asyncio.to_thread(api.align_drawing, model, drawing)

    @app.post("/sketches")
    async def render_sketches(request: api.SketchRequest) -> dict[str, Any]:
        return await asyncio.wrap_future(pool.submit(api.render_sketches, model, request))

    return app


async def _apply_policies(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Bounds a request's size, and forbids the browser to cache or to load from other origins."""
    is_streamed = "transfer-encoding" in request.headers
    if is_streamed or int(request.headers.get("content-length", 0)) > _MAX_REQUEST_BYTES:
        return _make_error_response("The request is too large; use smaller files.", 413)
    response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _make_error_response(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status)
