"""From the words of a `label` command to its settings, and to the `train` command that follows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dogs_cats.base import command_line, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import public_url, some
from dogs_cats.config import Config, Rule
from dogs_cats.config.loading import load_config, presets, sources_and_overrides
from dogs_cats.data.names import class_name
from dogs_cats.report import commands
from dogs_cats.runs import reading
from dogs_cats.runs.folder import RunFolder, finished_run
from dogs_cats.sources import renaming
from dogs_cats.sources.files import locations
from dogs_cats.training.arguments import default_model_dir
from dogs_cats.web.label import labels_file


@dataclass(frozen=True)
class Settings:
    config: Config
    """Its model and first phase give the features, so that training finds them in the cache."""
    config_name: str
    overrides: tuple[str, ...]
    labels: Path
    user_named_labels: bool
    run: RunFolder | None

    @property
    def descriptions(self) -> dict[str, str]:
        """`data.descriptions`, by the names that the page's classes have."""
        data = self.config.data
        stated = {class_name(n): text for n, text in (data.descriptions or {}).items()}
        new_names = renaming.stated(data)
        return {new_names.get(name) or name: text for name, text in stated.items()}

    def train_command(
        self,
        layout: tuple[Rule, ...] | None,
        classes: Sequence[str] | None = None,
        uses_labels_file: bool = True,
    ) -> str:
        """For a POSIX shell in this working folder. It names a run folder that is still free.

        `classes` takes the place of `data.classes`.
        """
        sources = _public(self.config.data.sources)
        free = commands.free_folder(default_model_dir(sources))
        settings = {"model_dir": free} | dict(word.split("=", 1) for word in self.overrides)
        if uses_labels_file:
            settings["data.corrections"] = str(self.labels)
        if classes is not None:
            for key, value in self._naming(classes).items():
                settings = {k: v for k, v in settings.items() if not k.startswith(f"{key}.")}
                settings[key] = json.dumps(value, ensure_ascii=False)
        if layout:
            rules = [rule.as_settings() for rule in layout]
            settings["data.layout"] = json.dumps(rules, ensure_ascii=False)
        config = [] if self.config_name == "auto" else ["--config", self.config_name]
        words = (f"{key}={public_url(value)}" for key, value in settings.items())
        return command_line.line("train", *sources, *config, *words)

    def _naming(self, classes: Sequence[str]) -> dict[str, object]:
        """The settings that speak of classes, for when the page has changed those listed."""
        data = self.config.data
        settings: dict[str, object] = {"data.classes": list(classes) if len(classes) > 1 else None}
        if data.descriptions:
            kept = {name: text for name, text in self.descriptions.items() if name in classes}
            settings["data.descriptions"] = kept or None
        if data.rename:
            settings["data.rename"] = None
        return settings


def _public(sources: Sequence[str]) -> tuple[str, ...]:
    """As a run records them, with no password or signature."""
    return tuple(public_url(locations.absolute(source)) for source in sources)


def of_command(
    words: Sequence[str], config_name: str | None, run_path: str | None, labels: Path | None
) -> Settings:
    """`words` are sources and overrides. Without a config, it is the run's, or else `auto`."""
    given, overrides = sources_and_overrides(words)
    sources = tuple(map(locations.absolute, given))
    if not sources or any(word.startswith("data.source=") for word in overrides):
        raise UserError(
            "Give the photos to label as a folder or an archive: `dogs-cats label photos`."
        )
    run = finished_run(run_path) if run_path else None
    if run and (own := _public(run.read_config().data.sources)) != _public(sources):
        messages.warn(f"{run.path} was trained on {some(own)}. Its photos are matched by name.")
    config_name = config_name or (str(run.config) if run else "auto")
    config = load_config(config_name, overrides)
    if run:
        config = config.resolved(data=reading.completed(config.data, run.read_config().data))
    if config.data.target == "number":
        raise UserError(
            "`label` chooses among classes, and these labels are numbers. Put a row of file,label for "
            "each wrong one in a table, and give that to `train` as data.corrections."
        )
    if config_name not in presets():
        config_name = locations.absolute(config_name)
    earlier = config.data.corrections and Path(config.data.corrections).expanduser().resolve()
    labels = labels and labels.expanduser().resolve()
    named = [labels] if labels else []
    if earlier and any(word.startswith("data.corrections=") for word in overrides):
        named.append(earlier)
    theirs = _public(config.data.sources)
    if earlier and earlier not in named and theirs not in ((), _public(sources)):
        raise UserError(
            f"{config_name} has corrections for another source. If they hold for {some(sources)} "
            f"too, add data.corrections={earlier}. Otherwise add data.corrections=null."
        )
    config = config.with_data(source=sources, corrections=earlier and str(earlier))
    locations.check(config.data)
    if not labels and earlier and labels_file.has_our_form(earlier):
        labels = earlier
    labels = labels or Path(f"{locations.short_name(sources[0])}-labels.csv").resolve()
    return Settings(config, config_name, overrides, labels, labels in named, run)
