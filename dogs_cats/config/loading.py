"""From a file or a preset, and overrides, to a `Config` or a message that says what to fix."""

import copy
import difflib
import glob
import re
import reprlib
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dogs_cats.base import messages, yaml_text
from dogs_cats.base.errors import UserError
from dogs_cats.base.yaml_text import KeyPath
from dogs_cats.config import Config, Pretrained, Rule, Section, View
from dogs_cats.config.values import shareable

_PACKAGE = Path(__file__).parents[1]


def presets() -> dict[str, Path]:
    shipped = _PACKAGE / "presets"  # a wheel's copy of the checkout's configs/
    folder = shipped if shipped.is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(
    config: str | Path | None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    settings: Mapping[str, Any] | None = None,
) -> Config:
    """The settings of a run, checked and frozen.

    Args:
        config: A YAML file, the name of a preset such as "auto", or None for the defaults.
        overrides: Settings to change, each written as KEY=VALUE, as on the command line.
        settings: The same as a dict, such as {"data.max_images": 500}. It may also come second.

    Raises:
        UserError: A key is unknown, or its value is not allowed.

    Example:
        >>> load_config("auto", ["data.source=photos", "model_dir=runs/photos"]).model_dir
        'runs/photos'
    """
    path = None if config is None else _find(str(config))
    content, lines = yaml_text.read(path) if path else ({}, {})
    if content is None:
        content = {}
    if not isinstance(content, dict):
        raise UserError(f"{path} should hold `key: value` lines, such as `model_dir: runs/mine`.")
    for section in ("data", "model", "runtime", "submission"):
        if section in content and content[section] is None:  # all its lines commented out
            del content[section]
    given = overrides.items() if isinstance(overrides, Mapping) else map(_parsed, overrides)
    for setting, value in [*given, *(settings or {}).items()]:
        changed = _override(content, setting, copy.deepcopy(value))
        # The file is no longer to blame for that key, for those in it, or for its sections.
        lines = {k: line for k, line in lines.items() if k[: len(changed)] != changed[: len(k)]}
    try:
        loaded = Config.model_validate(content)
    except ValidationError as error:
        raise UserError("\n".join(_explain(error, content, path, lines))) from None
    for index, phase in enumerate(loaded.phases):
        if unused := sorted(phase.unused_keys() & phase.model_fields_set):
            messages.warn(
                f"phases.{index}: `train: {phase.train}` does not use {', '.join(unused)}."
            )
    if unused := sorted(loaded.model.unused_keys() & loaded.model.model_fields_set):
        messages.warn(f"model: only `name: auto` uses {', '.join(unused)}.")
    return loaded


def sources_and_overrides(words: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The words of a command, which may come in any order."""
    overrides = tuple(filter(_is_override, words))
    return tuple(word for word in words if word not in overrides), overrides


def _is_override(word: str) -> bool:
    """A path, a pattern or a URL may hold `=` too, as in `year=2024` or `https://host/get?id=1`."""
    if not (key := re.match(r"([\w-][\w.-]*)=", word)):
        return False
    is_setting = key[1].partition(".")[0] in Config.model_fields
    return is_setting or not (Path(word).exists() or glob.glob(word))  # noqa: PTH207


def settings(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key, with N for a phase's number, and its pydantic field."""
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        if name == "phases":
            yield from settings(typing.get_args(field.annotation)[0], f"{key}.N.")
        elif isinstance(field.default, Section):
            yield from settings(type(field.default), f"{key}.")
        else:
            yield key, field


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    if name in presets():
        return presets()[name]
    raise UserError(f"No config file {name}. Give a YAML file or a preset: {', '.join(presets())}.")


def _parsed(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise UserError(f"`{override}` is not an override. Write KEY=VALUE, as in seed=1.")
    return key, _override_value(key, text)


def _override(content: dict[str, Any], key: str, value: Any) -> KeyPath:
    path = tuple(key.split("."))
    if path[0] == "phases" and "phases" not in content:
        content["phases"] = [{}]
    node: Any = content
    for depth, part in enumerate(path):
        at: Any = part
        if isinstance(node, list):
            if not part.isdecimal() or int(part) > len(node):
                parent = ".".join(path[:depth])
                raise UserError(
                    f"{key}: `{parent}` is a list; number it from 0 to {len(node) - 1}."
                )
            at = int(part)
            if at == len(node):
                node.append(None)
        if depth == len(path) - 1:
            node[at] = value
        else:
            child = node[at] if isinstance(node, list) else node.get(at)
            node[at] = node = child if isinstance(child, dict | list) else {}
    return path


def _override_value(key: str, text: str) -> Any:
    is_pattern = key == "data.group_pattern" or (key.endswith(".files") and text.startswith("{"))
    if is_pattern and text != "null" and not text.startswith(("'", '"')):
        return text  # it may start with a bracket, and is no list or mapping
    paths = ("model_dir", "data.source", "data.exclude", "data.corrections", "model.weights")
    is_path = key in paths
    if not text.startswith(("[", "{", "'", '"')):
        value = yaml_text.scalar(text)
        return text if is_path and value is not None else value
    if is_path and (not text.endswith(("]", "'", '"')) or Path(text).exists()):
        return text
    return yaml_text.parse(text, f"the override of {key}")[0]


def _explain(
    error: ValidationError, content: Any, path: Path | None, lines: dict[KeyPath, int]
) -> Iterator[str]:
    problems: dict[KeyPath, str] = {}
    for item in error.errors():
        key = _key_in(content, item["loc"])
        if item["type"] == "extra_forbidden":
            problem = f"unknown key. Did you mean {_nearest(key)}?"
        elif item["type"] == "missing":
            problem = f"needs `{item['loc'][-1]}`."
        elif item["type"] == "value_error":
            problem = f"{item['ctx']['error']}."
        elif item["type"] == "too_short" and any(k[: len(key)] == key for k in problems):
            continue  # pydantic counts only the items that were valid
        else:
            expected = re.sub(r"^\w+ ", "", item["msg"]).replace("a valid ", "a ")
            expected = re.sub(r"dictionary( or instance of \w+)?", "section of keys", expected)
            expected = expected.replace("tuple", "list").replace("a integer", "a whole number")
            found = reprlib.repr(shareable(item["input"]))
            problem = f"{expected.split(', unable')[0]}; found {found}."
        # Each form of a setting with several complains; the one that got furthest knows best.
        if key not in problems or item["type"] == "value_error":
            problems[key] = problem
    for key, problem in problems.items():
        if not any(other != key and other[: len(key)] == key for other in problems):
            place = f"{path}, line {lines[key]}: " if key and key in lines else ""
            yield place + (f"{'.'.join(key)}: " if key else "") + problem


def _key_in(content: Any, location: tuple[int | str, ...]) -> KeyPath:
    """The parts of pydantic's `location` that the user wrote, without the names of types."""
    key = []
    for part in location:
        children = dict(enumerate(content)) if isinstance(content, list) else content
        if isinstance(children, dict) and part in children:
            content = children[part]
            key.append(str(part))
    return tuple(key)


def _nearest(key: KeyPath) -> str:
    number = key[1] if key[0] == "phases" else "0"
    known = [name.replace(".N.", f".{number}.").split(".") for name, _ in settings()]
    known += [[name] for name in Config.model_fields] + [["data", "schema"]]
    if "eval_views" in key[:-1]:
        known = [[*key[:-1], name] for name in View.model_fields]
    if "candidates" in key[:-1]:
        known = [[*key[:-1], name] for name in Pretrained.model_fields]
    if "layout" in key[:-1]:
        known = [[*key[:-1], name] for name in Rule.model_fields]

    def likeness(candidate: list[str]) -> float:
        same_section = tuple(candidate[:-1]) == key[:-1]
        typed = ".".join(candidate) if "." in key[-1] else candidate[-1]
        ratio = difflib.SequenceMatcher(None, key[-1], typed).ratio()
        return ratio + 0.15 if same_section else ratio

    return ".".join(max(known, key=likeness))
