"""The routes behind the labelling page, and the command that serves them."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Response

from dogs_cats.base import messages
from dogs_cats.web import site
from dogs_cats.web.guard import Guard
from dogs_cats.web.label import tokens
from dogs_cats.web.label.book import Change, ConflictError
from dogs_cats.web.label.session import Json, Session, opened
from dogs_cats.web.label.settings import Settings
from dogs_cats.web.label.views import View
from dogs_cats.web.listener import Announce, HttpListener

_THUMBNAIL_SIDE, _LARGE_SIDE = 320, 1600
Text = Annotated[str, Body(embed=True)]
Files = Annotated[list[str], Body(embed=True)]


def run(settings: Settings, host: str, port: int, announce: Announce) -> None:
    """Serves the page until a stop signal. `announce` is given its address."""
    with (
        # Pillow's and FastAPI's. Silenced once for all threads, which would undo each other's filters.
        warnings.catch_warnings(action="ignore"),
        closing(HttpListener(host, port)) as listener,
        opened(settings) as session,
    ):
        serve(session, listener, announce)


def serve(session: Session, listener: HttpListener, announce: Announce) -> None:
    # Over a network it travels unencrypted, so there it ends with the sitting.
    token = tokens.lasting(session.key) if listener.is_loopback else tokens.fresh()
    app = Guard(application(session), listener.is_loopback, token)
    announce(f"{listener.url}?token={token}")
    messages.say(f"Each decision is saved in {session.settings.labels}. Ctrl-C ends the sitting.")
    try:
        listener.run(app)
    finally:
        if session.book.standing.decided:
            messages.say(f"To train: {session.train_command}")


def application(session: Session) -> FastAPI:
    app, book = site.with_page("label.html"), session.book

    @contextmanager
    def saving() -> Iterator[None]:
        try:
            yield
        except ConflictError as error:
            raise HTTPException(409, str(error)) from None
        except OSError as error:
            cause = f"{book.file.path} could not be written: {error.strerror}."
            if isinstance(error, PermissionError):
                cause += " If it is open in Excel, which locks it, close it there and try again."
            raise HTTPException(507, f"{cause} Earlier decisions are safe.") from None
        finally:
            session.learner.refit()

    @app.get("/api/status")
    def status() -> Json:
        return session.status()

    @app.get("/api/photo")
    def photo(file: str, large: bool = False) -> Response:
        picture = session.picture(file, _LARGE_SIDE if large else _THUMBNAIL_SIDE)
        return Response(picture, media_type="image/jpeg")

    @app.post("/api/page")
    def page(view: Annotated[View, Body()], name: Text, passed: Files) -> list[Json]:
        return session.page(view, name, passed)

    @app.post("/api/standing")
    def standing(files: Files) -> list[Json]:
        return session.standing_of(files)

    @app.post("/api/suggestions")
    def suggestions(files: Files) -> list[Json | None]:
        return session.suggestions_for(files)

    @app.post("/api/decisions")
    def decide(changes: Annotated[list[Change], Body(embed=True)]) -> list[Json]:
        with saving():
            book.change(changes)
        return session.standing_of(each.file for each in changes if each.file in book.rows)

    @app.post("/api/classes/add")
    def add_class(name: Text) -> str:
        with saving():
            return book.add_class(name)

    @app.post("/api/classes/rename")
    def rename_class(name: Text, to: Text) -> str:
        with saving():
            return book.rename_class(name, to)

    @app.post("/api/classes/merge")
    def merge_class(name: Text, to: Text) -> list[Change]:
        with saving():
            return book.merge_class(name, to)

    @app.post("/api/classes/remove")
    def remove_class(name: Text) -> None:
        with saving():
            book.remove_class(name)

    @app.post("/api/sort")
    def sort(folder: Text, with_suggestions: Annotated[bool, Body()]) -> dict[str, int]:
        with saving():
            return session.sort_into(folder, with_suggestions)

    return app
