"""Write docs/reference.md from the steps' declarations and the commands' flags.

Usage: python scripts/make_reference.py
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from imnorm.cli import flags
from imnorm.cli.commands import TASKS, imnorm

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
SHARED = [*flags.READING, *flags.GROUPING, *flags.WRITING, *flags.SAVE_MODEL, *flags.RUNNING]
OPENING = """\
# Reference

This page lists every command, as `imnorm COMMAND --help` does. A command that changes images is a *step*. You
can also use a step as a word of a recipe, or as a Python function, where `--in-range` becomes `in_range`.
To change this page, edit the help and run `scripts/make_reference.py`.
"""


def table(options: Iterable[click.Parameter], context: click.Context) -> Iterator[str]:
    records = [each.get_help_record(context) for each in options if isinstance(each, click.Option)]
    if records:
        yield "| Option | Meaning |\n|---|---|"
        for name, text in filter(None, records):
            cells = f"`{name}`", re.sub(r"\s+\[(.*)\]$", r" (\1)", text)
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        yield ""


def section(name: str) -> Iterator[str]:
    command = imnorm.get_command(None, name)
    context = click.Context(command, info_name=name)
    text, _, examples = inspect.cleandoc(command.help).partition("\n\n\b\n")
    yield f"### {' '.join([name, *command.collect_usage_pieces(context)[1:]])}\n\n{text}\n"
    yield from table((each for each in command.params if each not in SHARED), context)
    yield "```sh\n" + "".join(f"{line.strip()}\n" for line in examples.splitlines()[1:]) + "```\n"


def page() -> str:
    lines = [OPENING]
    for task, names in TASKS.items():
        lines.append(f"## {task}\n")
        for name in names:
            lines += section(name)
    lines.append(
        "## Shared options\n\nSteps and `run` take all of these; the other commands take those that apply.\n"
    )
    for heading in ("Input", "Output", "Running"):
        lines.append(f"### {heading}\n")
        lines += table((each for each in SHARED if each.section == heading), click.Context(imnorm))
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
