"""SigLIP 2 behind the page: it compares photos with the names of classes, and with descriptions.

It is a large download, so nothing starts until it is asked for. One thread does the work, a step at a
time, and ends when none is left.
"""

import contextvars
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import Stopped, UserError
from dogs_cats.config import Config, Pretrained, View
from dogs_cats.config.architectures import SIGLIP
from dogs_cats.models import phrases, published
from dogs_cats.models.architectures import siglip
from dogs_cats.models.model import Model
from dogs_cats.web.label import features
from dogs_cats.web.label.background import Background, cause
from dogs_cats.web.label.features import Features

_WHOLE_PHOTO = View(size=224, crop_fraction=None)  # as SigLIP 2 was trained
_MAX_DESCRIPTION = 300
Names = tuple[str, ...]


class TextMatcher:
    def __init__(
        self,
        background: Background,
        config: Config,
        batches: Callable[[Model, Config], Iterator[Features]],
        on_progress: Callable[[], None],
    ) -> None:
        """`batches` computes the photos' features. `on_progress` is called after each step."""
        phase = config.phases[0].model_copy(update={"eval_views": (_WHOLE_PHOTO,)})
        self._config = config.model_copy(update={"phases": (phase,)})
        self._background, self._start_batches, self._on_progress = background, batches, on_progress
        self.features: Features | None = None
        self.names_are_needed = False
        """While they are, or once a description was searched for, it goes on through the photos."""
        self.steps_done = 0
        self.problem = ""
        """Why it has stopped. Only another search starts it again."""
        self._known: dict[Names, np.ndarray] = {}
        self._asked: dict[Names, Callable[[], np.ndarray]] = {}
        self._batches: Iterator[Features] | None = None
        self._was_searched = False
        self._thread: threading.Thread | None = None
        self._lock, self._caller = threading.Lock(), contextvars.copy_context()

    @property
    def download(self) -> str | None:
        """Its size, unless it is here already."""
        if self.features or published.is_downloaded(siglip.PUBLISHED):
            return None
        return siglip.PUBLISHED.download

    @property
    def busy(self) -> str:
        """What it is doing, as a sentence for the page; empty if nothing."""
        if not self._thread:
            return ""
        if size := self.download:
            return f"Downloading SigLIP 2, to compare the photos with words: {size}."
        if not (found := self.features):
            return "Starting SigLIP 2, to compare the photos with words."
        return f"SigLIP 2 has seen {found.done:,} of {len(found.known):,} photos."

    def names(self, classes: Names, descriptions: Mapping[str, str]) -> np.ndarray | None:
        """[classes, width], or None until they are computed."""
        return self._ask(classes, partial(phrases.of_classes, classes, descriptions))

    def search(self, description: str) -> list[int]:
        """The rows seen so far, the best fit first. Empty until there are some."""
        if not 0 < len(description.strip()) <= _MAX_DESCRIPTION:
            raise UserError(f"A description has 1 to {_MAX_DESCRIPTION} characters.")
        self._was_searched, self.problem = True, ""
        # As a class of its own, it is read with the same prompts as a name.
        read = partial(phrases.of_classes, [""], {"": description})
        vectors, found = self._ask((description,), read), self.features
        return found.nearest(vectors[0]) if found and vectors is not None else []

    def wait(self, seconds: float | None) -> None:
        """Until no work is left. With a limit, not for a download, which cannot be interrupted."""
        if (thread := self._thread) and not (seconds and self.download):
            thread.join(seconds)

    def _ask(self, key: Names, read: Callable[[], np.ndarray]) -> np.ndarray | None:
        with self._lock:
            if key not in self._known:
                self._asked[key] = read
            if not self._thread and self._next_step():
                self._thread = self._background.thread(self._work)
                self._thread.start()
            return self._known.get(key)

    def _next_step(self) -> Callable[[], None] | None:
        if self.problem or self._background.stopping:
            return None
        if self._asked:
            return partial(self._read, next(reversed(self._asked)))
        has_seen_all = self.features and self.features.done == len(self.features.known)
        if not has_seen_all and (self.names_are_needed or self._was_searched):
            return self._see_more_photos
        return None

    def _work(self) -> None:
        if self.download:
            self._caller.copy().run(messages.say, f"{self.busy} The page works meanwhile.")
        while True:
            with self._lock:
                if not (step := self._next_step()):
                    self._thread = None
                    return
            try:
                step()
            except Stopped:
                self.problem = "SigLIP 2 was stopped."
            except Exception as error:  # labelling must go on, whatever went wrong here
                self._batches = None
                self.problem = f"Going on without SigLIP 2, so names and descriptions are not used. {cause(error)}"
                self._caller.copy().run(messages.warn, self.problem)
            else:
                self.steps_done += 1
                self._on_progress()

    def _read(self, key: Names) -> None:
        vectors = self._asked[key]()
        with self._lock:
            self._known[key] = vectors
            del self._asked[key]

    def _see_more_photos(self) -> None:
        if not self._batches:
            model = features.load(Pretrained(name=SIGLIP), self._config)
            self._batches = self._start_batches(model, self._config)
        self.features = found = next(self._batches)
        if found.done == len(found.known):
            next(self._batches, None)  # which frees the model
