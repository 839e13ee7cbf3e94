"""The routes of `serve`, and their limits."""

import asyncio
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from threadpoolctl import threadpool_limits

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import printable
from dogs_cats.data.images import LARGE_PIXELS
from dogs_cats.inference import answer_pages
from dogs_cats.inference.trained import TrainedRun
from dogs_cats.web import guard, site
from dogs_cats.web.guard import Guard
from dogs_cats.web.listener import Announce, HttpListener
from dogs_cats.web.serve import large_images, tf_serving
from dogs_cats.web.serve.batcher import Batcher
from dogs_cats.web.serve.model import Prediction, ServedRun, Upload

MAX_IMAGES = 64
MAX_REQUESTS = 64
"""Those being received, waiting or at work. With the limit on a body, this bounds the memory."""


def run(
    load: Callable[[], TrainedRun],
    precision: float | None,
    host: str,
    port: int,
    announce: Announce,
) -> None:
    """Serves until a stop signal. `announce` is given the address, once the model is ready."""
    # Pillow's warnings are silenced once for all threads, which would undo each other's filters.
    with warnings.catch_warnings(action="ignore"), closing(HttpListener(host, port)) as listener:
        trained = load()  # after the port is known to be free
        model = ServedRun.warmed_up(trained, precision)
        title = printable(" and ".join(each.path.resolve().name for each in trained._folders))
        serve(model, title, listener, announce)


def serve(model: ServedRun, title: str, listener: HttpListener, announce: Announce) -> None:
    batcher = Batcher(model.predict)
    app = Guard(application(model, title, batcher), listener.is_loopback)
    # NumPy's own threads would spin after each batch's small products, on the network's cores.
    with threadpool_limits(1, "blas"), batcher.running():
        announce(listener.url)
        listener.run(app)


def application(
    model: ServedRun, title: str, batcher: Batcher[Upload, Prediction | str]
) -> FastAPI:
    app, in_hand = site.with_page("serve.html"), 0
    one_at_a_time = ThreadPoolExecutor(1)

    @contextmanager
    def admitted() -> Iterator[None]:
        nonlocal in_hand
        if in_hand >= MAX_REQUESTS:
            reason = f"The queue is full, with {MAX_REQUESTS} requests. Try again shortly."
            raise HTTPException(503, reason, {"Retry-After": "1"})
        in_hand += 1
        try:
            yield
        finally:
            in_hand -= 1

    async def made_small(upload: Upload) -> Upload:
        """Large images take turns, which bounds the memory, and they hold up no batch."""
        pixels = large_images.decoded_pixels(upload.content)
        if pixels > large_images.MAX_PIXELS:
            most = f"the limit of {large_images.MAX_PIXELS / 1e6:g} megapixels"
            raise HTTPException(413, f"{upload.name} is over {most}. Scale it down.")
        if pixels <= LARGE_PIXELS:
            return upload
        return await asyncio.wrap_future(one_at_a_time.submit(model.cleaned, upload))

    async def predictions(uploads: Sequence[Upload]) -> list[Prediction]:
        subject = object()
        small = [await made_small(upload._replace(subject=subject)) for upload in uploads]
        results = await asyncio.wrap_future(batcher.submit(small))
        pairs = zip(uploads, results, strict=True)
        if faults := [f"{u.name} is unreadable: {r}." for u, r in pairs if isinstance(r, str)]:
            raise UserError(" ".join(faults))
        return [each for each in results if not isinstance(each, str)]

    async def predict(request: Request) -> JSONResponse:
        _check_model(request)
        with admitted():
            form, values = tf_serving.read_request(await request.body())
            _check_count(len(values))
            named = ((f"{form}[{n}]", value) for n, value in enumerate(values))
            uploads = [Upload(name, tf_serving.decoded(name, value)) for name, value in named]
            found = await predictions(uploads)
            return JSONResponse(tf_serving.reply(form, found[:1] if model.task.pooling else found))

    async def status(request: Request) -> JSONResponse:
        _check_model(request)
        return JSONResponse(tf_serving.STATUS)

    async def metadata(request: Request) -> JSONResponse:
        _check_model(request)
        return JSONResponse(tf_serving.metadata(model))

    for path in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
        app.add_route(f"{path}:predict", predict, ["POST"])
        app.add_route(f"{path}/metadata", metadata, ["GET"])
        app.add_route(path, status, ["GET"])

    @app.post("/predict")
    async def upload(request: Request, maps: bool = False) -> JSONResponse:
        with admitted():
            uploads = [Upload(name, content, maps) for name, content in await _files(request)]
            found = zip(uploads, await predictions(uploads), strict=True)
            named = [{"file": u.name} | each for u, each in found]
            return JSONResponse({"predictions": [_as_one(named)] if model.task.pooling else named})

    @app.get("/about")
    async def about() -> dict[str, Any]:
        return answer_pages.rules(model.task, model.threshold) | {
            "run": title,
            "multi_label": model.run.multi_label,
            "answer_per": model.run.answer_per,
            "abstains": model.abstains,
            "marks_unfamiliar": model.abstains,
            "doubts": model.run.doubts,
            "max_body_bytes": guard.MAX_BODY_BYTES,
        }

    return app


def _as_one(photos: list[Prediction]) -> Prediction:
    """A subject's prediction, which its photos share. `photos` lists what is each one's own."""
    own = ("file", "pictures")
    shared = {key: value for key, value in photos[0].items() if key not in own}
    return shared | {"photos": [{key: each[key] for key in own if key in each} for each in photos]}


def _check_model(request: Request) -> None:
    name, version = request.path_params["name"], request.path_params.get("version")
    if name != tf_serving.NAME or version not in (None, tf_serving.VERSION):
        raise HTTPException(
            404, f"The only model here is `{tf_serving.NAME}`, version {tf_serving.VERSION}."
        )


def _check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise HTTPException(413, f"{count:,} images are over the limit of {MAX_IMAGES} a request.")


async def _files(request: Request) -> list[tuple[str, bytes]]:
    """Those of a form, under any field names; or else the body itself."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return [("body", await request.body())]
    async with request.form() as form:
        parts = form.multi_items()
        _check_count(len(parts))
        files = [(field, part) for field, part in parts if isinstance(part, UploadFile)]
        if not files or len(files) < len(parts):
            raise UserError("Each part of the form must be a file, as in curl -F file=@photo.jpg.")
        return [(part.filename or field, await part.read()) for field, part in files]
