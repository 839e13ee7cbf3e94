"""Write docs/commands.md from the commands' own help texts.

python scripts/write_command_reference.py
"""

from pathlib import Path
from typing import Any

import typer

from dogs_cats.cli import app

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
_INTRODUCTION = """\
# Commands

<!-- Generated from dogs_cats/cli.py. To update it, run: python scripts/write_command_reference.py -->

This page lists what `dogs-cats COMMAND --help` prints. A RUN is the folder that `train` wrote, such as `runs/photos`. A
SOURCE is [your images](data.md), and KEY=VALUE is [a setting](configuration.md).

Results go to standard output. Progress and warnings go to standard error.

| Exit status | Meaning |
|---|---|
| 0 | The command is done. |
| 2 | The input or the set-up is at fault. The message says what to change. |
| 130 | Ctrl-C stopped the command. |
| 143 | SIGTERM or SIGHUP stopped the command. |
| 1 | Any other failure. |"""


def _table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {heading} | What it does |", "|---|---|"]
    for row in rows:
        name, meaning = (cell.replace("|", r"\|") for cell in row)
        lines.append(f"| {name} | {meaning} |")
    return "\n".join(lines)


def _paragraphs(command: Any) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in command.help.split("\n\n")]


def _parameter_row(parameter: Any, context: Any) -> tuple[str, str]:
    if not parameter.help:
        raise ValueError(f"{context.info_name}: give {parameter.name} a help text in cli.py.")
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar}`", parameter.help
    name, _ = parameter.get_help_record(context)
    meaning = parameter.help
    if parameter.required:
        meaning += " Required."
    elif parameter.default:
        meaning += f" The default is `{parameter.default}`."
    return f"`{name}`", meaning


def _parameters(name: str, command: Any) -> str:
    context = command.context_class(command, info_name=name)
    return _table("Argument or option", [_parameter_row(each, context) for each in command.params])


def _section(name: str, command: Any) -> list[str]:
    example = command.epilog.removeprefix("Example: ")
    return [
        f"## {name}",
        *_paragraphs(command),
        f"```text\n{example}\n```",
        _parameters(name, command),
    ]


def reference() -> str:
    """The whole page."""
    program: Any = typer.main.get_command(app)
    commands = program.commands.items()
    contents = [(f"[`{name}`](#{name})", _paragraphs(command)[0]) for name, command in commands]
    parts = [_INTRODUCTION, "## All commands", _table("Command", contents)]
    parts += ["`dogs-cats` also takes these without a command:", _parameters("dogs-cats", program)]
    for name, command in commands:
        parts += _section(name, command)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
