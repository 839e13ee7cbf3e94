"""The work behind the page: threads compute features, and another refits the head."""

import threading
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.text import are_numbers
from dogs_cats.config import Config
from dogs_cats.convert import duplicates
from dogs_cats.evaluation import splits
from dogs_cats.models.model import Model
from dogs_cats.web.label import features, suggesting
from dogs_cats.web.label.background import Background, cause
from dogs_cats.web.label.book import Book, LabelState
from dogs_cats.web.label.features import Features
from dogs_cats.web.label.suggesting import Suggestions
from dogs_cats.web.label.words import TextMatcher

_BACKBONES = 2  # those that `auto` tries on a CPU
_GROWTH_TO_REFIT = 1.3
_SIGLIP_BATCH = 24  # a page's worth, so that the photos in sight soon have suggestions
_SECONDS_TO_STOP = 10  # a download cannot be interrupted, and need not be waited for


class Learner:
    """A fast backbone gives the first suggestions. A better one takes over once it has seen all.

    With `data.classes` and few labels, suggestions start from the classes' names instead.
    """

    def __init__(self, book: Book, config: Config, descriptions: Mapping[str, str]) -> None:
        self._book, self._config, self._descriptions = book, config, descriptions
        keys = [splits.shuffle_key(config.seed, "label", photo.name) for photo in book.photos]
        self.order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
        """Every row, at random, and the same each time."""
        self.features: Features | None = None
        self.suggestions: Suggestions | None = None
        self.computing: tuple[str, int] | None = (config.model.options[0].name, 0)
        """The backbone that is at work, and how many photos it has seen."""
        self.in_sight: Sequence[int] = ()
        """The rows of the latest page."""
        self._background, self._lock = Background(config.runtime), threading.Lock()
        self.words = TextMatcher(self._background, config, self._siglip_batches, self.refit)
        self._computer = self._background.thread(self._compute)
        self._fitter = futures.ThreadPoolExecutor(1)
        self._last_fit = self._fitter.submit(lambda: None)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._fitter:
            self._computer.start()
            self.refit()
            try:
                yield
            finally:
                with self._lock:
                    self._background.stopping = True
                self._computer.join(_SECONDS_TO_STOP)
                self.words.wait(_SECONDS_TO_STOP)

    @property
    def problems(self) -> list[str]:
        return [*self._background.problems, *filter(None, [self.words.problem])]

    @property
    def progress(self) -> int:
        """It changes whenever a search that found nothing is worth another try."""
        return (self.features.done if self.features else 0) + self.words.steps_done

    def like(self, row: int) -> list[int]:
        """`row`, then the others from the most alike. Empty until the photo has features."""
        if not (found := self.features) or not found.known[row]:
            return []
        return [row, *(other for other in found.nearest(found.vectors[row]) if other != row)]

    def refit(self) -> None:
        """Soon. Requests that come during a fit are met by one more."""
        with self._lock:
            is_queued = not (self._last_fit.running() or self._last_fit.done())
            if not is_queued and not self._background.stopping:
                self._last_fit = self._fitter.submit(self._background.run, self._fit_again)

    def wait_for_fit(self, seconds: float | None) -> None:
        futures.wait([self._last_fit], seconds)

    def wait_for_features(self) -> None:
        """And for the fit to them."""
        self._computer.join()
        self.wait_for_fit(None)
        self.words.wait(None)
        self.wait_for_fit(None)

    def _compute(self) -> None:
        book, config = self._book, self._config
        try:
            extractor = self._background.new_extractor()
            for number, backbone in enumerate(config.model.options[:_BACKBONES]):
                self.computing, fitted_at = (backbone.name, 0), 0
                model = features.load(backbone, config)
                order, urgent = self.order.tolist(), lambda: book.standing.trusted_labels
                for found in features.compute(book.photos, order, urgent, model, config, extractor):
                    if self._background.stopping:
                        return
                    has_grown = number == 0 and found.done >= _GROWTH_TO_REFIT * fitted_at
                    if has_grown or found.done == len(order):
                        self.features, fitted_at = found, found.done
                        self.refit()
                    self.computing = (backbone.name, found.done)
        except Exception as error:  # labelling by hand must go on, whatever went wrong here
            result = "Suggestions stay as they are" if self.features else "There are no suggestions"
            messages.warn(f"{result}, since computing features failed. {cause(error)}")
        finally:
            self.computing = None

    def _siglip_batches(self, model: Model, config: Config) -> Iterator[Features]:
        def urgent() -> Container[int]:
            return {*self._book.standing.trusted_labels, *self.in_sight}

        extractor, order = self._background.new_extractor(), self.order.tolist()
        return features.compute(
            self._book.photos, order, urgent, model, config, extractor, _SIGLIP_BATCH
        )

    def _fit_again(self) -> None:
        try:
            self.suggestions = self._fit()
        except Exception as error:
            self.suggestions = None
            messages.warn(f"There are no suggestions, since a fit failed. {cause(error)}")

    def _needs_names(self, now: LabelState) -> bool:
        """Whether the classes' names are worth their download."""
        if not self._config.data.classes or len(now.classes) < 2:
            return False
        is_open = (
            not label and not kind for label, kind in zip(now.labels, now.kinds, strict=True)
        )
        say_something = not are_numbers({self._descriptions.get(n, n) for n in now.classes})
        has_few = suggesting.are_few(len(now.trusted_labels), len(now.classes))
        return has_few and say_something and any(is_open)

    def _fit(self) -> Suggestions | None:
        now, found, names = self._book.standing, self.features, None
        self.words.names_are_needed = is_needed = self._needs_names(now)
        siglip = self.words.features
        has_seen_all = siglip and siglip.done == len(self.order)
        if is_needed or (has_seen_all and self._config.data.classes):
            names = self.words.names(now.classes, self._descriptions)
        if names is not None and siglip:
            found = siglip
        if not found:
            return None
        known, phase = found.known.copy(), self._config.phases[0]
        labels = {row: label for row, label in now.trusted_labels.items() if known[row]}
        groups = self._groups(found, labels)
        if names is not None and siglip:
            by_class = dict(zip(now.classes, names, strict=True))
            fitted = suggesting.fit_with_names(
                found.vectors, known, labels, groups, phase, by_class
            )
        else:
            fitted = suggesting.fit(found.vectors, known, labels, groups, phase)
        return fitted and replace(fitted, backbone=found.backbone)

    def _groups(self, found: Features, labels: Mapping[int, str]) -> Sequence[int]:
        """For each label, a number that copies of a photo, and photos of one group, share."""
        if not labels:
            return []
        _, alike, _ = duplicates.groups(
            [found.digests[row] for row in labels],
            np.array([found.signatures[row] for row in labels]),
            list(labels.values()),
        )
        return duplicates.joined(alike, [self._book.photos[row].group for row in labels])
