"""Commands about one run, with its own paths. They run as printed, from any folder."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dogs_cats.base.command_line import line
from dogs_cats.base.text import public_url
from dogs_cats.config import Config
from dogs_cats.config.flat import as_typed, flatten
from dogs_cats.config.loading import load_config
from dogs_cats.runs.folder import RunFolder

_KEPT_WITH_A_PRESET = ("data.", "metric", "model.candidates", "runtime.", "submission.")


def free_folder(name: str) -> str:
    """`name`, or else the first of NAME-2, NAME-3, ... that does not exist."""
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
    return next(each for each in names if not Path(each).exists())


def address_of(run: RunFolder) -> str:
    return str(run.address or run.path.resolve())


def _layout_as_given(rules: list[dict[str, Any]]) -> dict[str, Any]:
    """Only the keys that are set. A lone rule gives dotted keys, such as `data.layout.files`."""
    stated = [{key: each for key, each in rule.items() if each not in (None, [])} for rule in rules]
    if len(stated) > 1:
        return {"data.layout": stated}
    return {f"data.layout.{key}": value for key, value in stated[0].items()}


@dataclass(frozen=True)
class Commands:
    config: Config
    run: RunFolder

    @property
    def model_dir(self) -> str:
        return address_of(self.run)

    def with_config(self, command: str, *words: str) -> str:
        return line(command, "--config", self.run.config.resolve(), *words)

    def train_again(self, *words: str) -> str:
        return self.with_config("train", f"model_dir={self.model_dir}", *words)

    def train_on_more(self) -> str:
        whole = ["data.max_images=null"] if self.config.data.max_images else []
        return self.train_again(*whole, "--restart")

    def review(self) -> str:
        return line("label", *map(public_url, self.config.data.sources), "--run", self.model_dir)

    def train_preset(self, preset: str) -> str:
        """On the same data, into a free folder beside the run."""
        wanted = load_config(preset)
        ours, theirs = (flatten(each.as_dict()) for each in (self.config, wanted))
        takes_steps = any(phase.train != "head" for phase in wanted.phases)
        if takes_steps and not self.config.data.validation_fraction:
            del ours["data.validation_fraction"]  # a gradient phase needs validation images
        if self.config.runtime.precision is None:
            del ours["runtime.precision"]  # the preset knows which suits its model
        if "target" in self.config.data.model_fields_set:
            del theirs["data.target"]  # stating it matters, even as the default
        del ours["data.source"]
        if rules := ours.pop("data.layout"):
            ours |= _layout_as_given(rules)
        settings = (
            f"{key}={as_typed(value)}"
            for key, value in ours.items()
            if key.startswith(_KEPT_WITH_A_PRESET) and value != theirs.get(key)
        )
        free = free_folder(f"{self.model_dir}-{preset}")
        sources = map(public_url, self.config.data.sources)
        return line("train", *sources, "--config", preset, f"model_dir={free}", *settings)
