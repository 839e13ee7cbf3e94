"""One sitting of `label`: opening it, and what its page is told."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from dogs_cats.base import cache
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Rule
from dogs_cats.sources.files.archives import Explorer
from dogs_cats.web.label import (
    checks,
    collection,
    labels_file,
    other_tables,
    owner,
    review,
    sorted_copies,
    thumbnails,
)
from dogs_cats.web.label.book import Book, ConflictError
from dogs_cats.web.label.labels_file import LabelsFile
from dogs_cats.web.label.learner import Learner
from dogs_cats.web.label.review import Review
from dogs_cats.web.label.settings import Settings
from dogs_cats.web.label.views import Pick, View, Views

_SECONDS_FOR_A_FIT = 0.2  # if it takes longer, the fit before it chooses the page
Json = dict[str, Any]


@contextmanager
def opened(settings: Settings) -> Iterator["Session"]:
    data, path = settings.config.data, settings.labels
    with labels_file.claimed(path), Explorer() as explorer:
        if not settings.user_named_labels:
            owner.check(path, data)
        found = collection.read(data.model_copy(update={"corrections": str(path)}), explorer)
        book = Book(found, LabelsFile(path, found.reader))
        owner.record(path, data.sources)
        doubts = review.of_run(settings.run, book.rows) if settings.run else None
        other_tables.take_in(book, found.reader, data)
        learner = Learner(book, settings.config, settings.descriptions)
        with learner.running():
            yield Session(settings, found.layout, book, learner, doubts)


@dataclass(frozen=True)
class Session:
    settings: Settings
    layout: tuple[Rule, ...] | None
    book: Book
    learner: Learner
    review: Review | None

    @property
    def key(self) -> str:
        """The same for each sitting with these photos and this labels file."""
        return cache.key(self.settings.config.data.sources, str(self.settings.labels))

    @property
    def train_command(self) -> str:
        book, listed = self.book, collection.listed_classes(self.settings.config.data)
        if not listed:
            return self.settings.train_command(self.layout)
        # Where the source has labels, the list says how to read them, and must stay as it is.
        is_outdated = set(book.standing.classes) != set(listed) and not book.source_has_labels
        classes = book.standing.classes if is_outdated else None
        # With no label at all, `train` goes by the names.
        has_labels = book.source_has_labels or any(book.standing.labels)
        uses_labels_file = has_labels and bool(book.standing.decided)
        return self.settings.train_command(self.layout, classes, uses_labels_file)

    def _views(self, passed: Iterable[str] = ()) -> Views:
        learner, seed = self.learner, self.settings.config.seed
        now, rows = self.book.standing, frozenset(map(self._row, passed))
        found, files = learner.suggestions, self.book.rows
        if found and not set(found.classes) <= set(now.classes):
            found = None  # fitted before a class was renamed or merged
        return Views(now, learner.order, learner.features, found, self.review, seed, rows, files)

    def _row(self, file: str) -> int:
        if file not in self.book.rows:
            raise UserError(f"The source has no photo {file}.")
        return self.book.rows[file]

    def status(self) -> Json:
        problems, words = self.learner.problems, self.learner.words
        try:
            if self.book.catch_up():
                self.learner.refit()
        except UserError as error:
            problems.append(f"Nothing can be saved until this is mended. {error}")
        # First: these say whether the rest is final, and must not be newer than it.
        computing, edition = self.learner.computing, self.book.edition
        progress = self.learner.progress
        views = self._views()
        now, found = views.now, views.suggestions
        estimate = found and checks.estimate(views.checked, now, found)
        return {
            "source": some(self.settings.config.data.sources),
            "labels_file": str(self.settings.labels),
            "command": self.train_command,
            "sorted_folder": str(sorted_copies.next_folder(self.settings)),
            "edition": edition,
            "has_run": self.review is not None,
            "corrections_missed": self.review.corrections_missed(now) if self.review else 0,
            "why_no_duplicates": self.review.why_no_duplicates if self.review else "",
            "can_doubt": bool(self.review or (found and found.has_enough_labels and not computing)),
            "photos": len(now.labels),
            "labelled": len(now.labels) - now.counts[None],
            "classes": [
                {"name": name, "count": now.counts[name], "place": key.place, "id": key.id}
                for name, key in sorted(now.keys.items(), key=lambda pair: pair[1].place)
            ],
            "waiting": {
                "teach": len(views.open_rows),
                "confident": len(views.confident),
                "suspects": len(views.suspects),
                "duplicates": len(views.duplicates),
                "set_aside": len(views.set_aside),
            },
            "computing": computing and {"backbone": computing[0], "done": computing[1]},
            "backbone": found.backbone if found else views.features and views.features.backbone,
            "words": {
                "busy": words.busy,
                "seen": words.features.done if words.features else 0,
                "download": words.download,
                "failed": bool(words.problem),
                "suggest": words.names_are_needed,
            },
            "progress": progress,
            "estimate": estimate and asdict(estimate),
            "unreadable": len(views.unreadable),
            "problems": problems,
        }

    def page(self, view: View, name: str = "", passed: Iterable[str] = ()) -> list[Json]:
        if view in ("teach", "confident"):
            self.learner.wait_for_fit(_SECONDS_FOR_A_FIT)
        views = self._views(passed)
        if view == "like":
            views = replace(views, ranked=self.learner.like(self._row(name)))
        elif view == "described":
            views = replace(views, ranked=self.learner.words.search(name))
        picks = views.page(view, name)
        self.learner.in_sight = [pick.row for pick in picks]
        return [self._card(views, pick, view == "suspects") for pick in picks]

    def standing_of(self, files: Iterable[str]) -> list[Json]:
        views = self._views()
        return [self._standing(views, self._row(file)) for file in files]

    def suggestions_for(self, files: Iterable[str]) -> list[Json | None]:
        views = self._views()
        return [self._card(views, Pick(self._row(file)), False)["suggestion"] for file in files]

    def _standing(self, views: Views, row: int) -> Json:
        file = self.book.photos[row].name
        return {
            "file": file,
            "label": views.now.labels[row],
            "decision": views.now.decided.get(file),
            "unreadable": views.unreadable.get(row),
        }

    def _card(self, views: Views, pick: Pick, is_suspect: bool) -> Json:
        row, found, suggestion = pick.row, views.suggestions, None
        if is_suspect and self.review:
            label, probability = views.run_suspects[row]
            suggestion = {"label": label, "probability": probability, "confident": False}
        elif found and found.label(row) and pick.reason != "check":  # a check must be unprompted
            suggestion = {
                "label": found.label(row),
                "probability": found.checked_probability(row),
                "confident": bool(found.confident[row]),
            }
        about = {"reason": pick.reason, "copies": pick.copies, "suggestion": suggestion}
        return self._standing(views, row) | about

    def sort_into(self, folder_shown: str, with_suggestions: bool) -> dict[str, int]:
        """Writes only to the folder that `status` names, and only if the page has shown that one."""
        folder = sorted_copies.next_folder(self.settings)
        if str(folder) != folder_shown:
            raise ConflictError(f"The next free folder is {folder}, not {folder_shown}.")
        self.book.catch_up()
        return sorted_copies.write(folder, self.book.photos, self._views(), with_suggestions)

    def picture(self, file: str, side: int) -> bytes:
        photo = self.book.photos[self._row(file)]
        return thumbnails.jpeg(photo, side, self.settings.config.data.pixel_range)
