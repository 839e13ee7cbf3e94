"""Where a source can be read in several ways: trying each, and showing the user their YAML."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from dogs_cats.base.errors import UserError
from dogs_cats.config import Data
from dogs_cats.sources.examples import ExampleTable
from dogs_cats.sources.layouts.offers import Offers

Answer = TypeVar("Answer")
_MOST_TRIED = 24


@dataclass
class Questions:
    """The doubts that come up during one pass of detection, and the answers that it assumes."""

    assumed: tuple[int, ...] = ()
    """The answer to each of the first questions. Later ones get their first."""
    doubts: list[str] = field(default_factory=list)
    options: list[list[str]] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    is_open: bool = True
    """False where no answer would make a layout worth offering."""

    def ask(self, doubt: str, options: dict[str, Answer]) -> Answer:
        """The option that this pass assumes. `options` are by description; with none, it raises."""
        if not options:
            raise UserError(doubt)
        turn = len(self.doubts)
        self.doubts.append(doubt)
        self.options.append(list(options))
        self.answers.append(list(options)[self.assumed[turn] if turn < len(self.assumed) else 0])
        return options[self.answers[-1]]


Propose = Callable[[Questions], ExampleTable]


def settle(propose: Propose, data: Data) -> ExampleTable:
    """The listing of the one layout that fits. If there is a doubt, raises UserError."""
    said: dict[str, None] = {}
    errors: dict[str, None] = {}
    offers = Offers(data)
    for asked, outcome in itertools.islice(_candidates(propose), _MOST_TRIED):
        said |= dict.fromkeys(asked.doubts[: max(1, len(asked.assumed))])
        if isinstance(outcome, UserError):
            errors[str(outcome)] = None
        elif not asked.doubts:
            return outcome
        else:
            offers.try_out("; ".join(asked.answers), outcome)
    raise UserError("\n".join([*said, *list(errors)[:3], *offers.lines()]))


def _candidates(propose: Propose) -> Iterator[tuple[Questions, ExampleTable | UserError]]:
    """The outcome of each combination of answers."""
    waiting: list[tuple[int, ...]] = [()]
    for assumed in waiting:
        asked = Questions(assumed)
        try:
            yield asked, propose(asked)
        except UserError as error:
            yield asked, error
        for turn in range(len(assumed), len(asked.doubts)) if asked.is_open else ():
            firsts = (0,) * (turn - len(assumed))
            waiting += [(*assumed, *firsts, n) for n in range(1, len(asked.options[turn]))]
