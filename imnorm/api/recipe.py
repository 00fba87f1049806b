"""Recipes: steps joined by an unquoted `|`, each spelled as its command is."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from imnorm import system
from imnorm.api.declarations import FUNCTIONS, expanded, options_of, usual_options
from imnorm.errors import UsageError
from imnorm.io import storage

if TYPE_CHECKING:
    from imnorm.steps.base import Step

MOST_STEPS = 100
_QUOTED_OR_PIPE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\|""", re.DOTALL)
_QUOTED_OR_PIPE_WITHOUT_ESCAPES = re.compile(r"""'[^']*'|"[^"]*"|\|""")


def parse(recipe: str) -> list[Step]:
    pattern = _QUOTED_OR_PIPE if system.escape() else _QUOTED_OR_PIPE_WITHOUT_ESCAPES
    pipes = [found.start() for found in pattern.finditer(recipe) if found.group() == "|"]
    bounds = zip([-1, *pipes], [*pipes, len(recipe)], strict=True)
    steps = [step for start, stop in bounds for step in _parse_word(recipe[start + 1 : stop])]
    if len(steps) > MOST_STEPS:
        raise UsageError(f"a recipe holds at most {MOST_STEPS} steps; split it")
    return steps


def spell(steps: Iterable[Step], briefly: bool = False) -> str:
    return " | ".join(spelled(step, briefly) for step in steps)


def spelled(step: Step, briefly: bool = False) -> str:
    """The step as a recipe, with every option that has a value or, `briefly`, an unusual one."""
    words, options = [step.name], step.options._asdict()
    left_out = usual_options(step.name, options.get("like")) if briefly else {}
    for keyword, option in options_of(step.name).items():
        value = options[keyword]
        if value is None or value is False or (briefly and value == left_out[keyword]):
            continue
        words += option.kind.spell(value) if option.positional else [option.flag, *option.kind.spell(value)]
    return storage.without_queries(shlex.join(words))


def _parse_word(text: str) -> list[Step]:
    try:
        words = system.words_of(text.replace("\\\n", ""))
    except ValueError as error:
        raise UsageError(f"the recipe cannot be read at '{text.strip()}': {str(error).lower()}") from error
    if not words:
        raise UsageError("the recipe has an empty step; write it like 'gcn | zca --eps 0.1'")
    name = words.pop(0)
    if name not in FUNCTIONS:
        raise UsageError(f"'{name}' is not a step. {_advice(name, FUNCTIONS, 'The steps')}")
    flags = {option.flag: option for option in options_of(name).values() if not option.positional}
    places = [option for option in options_of(name).values() if option.positional]
    given: dict[str, Any] = {}
    while words:
        word = words.pop(0)
        if not word.startswith("--"):
            if not places:
                raise UsageError(
                    f"{name} does not expect '{word}'; steps are joined by |, and lists by commas"
                )
            given[places.pop(0).name] = word
            continue
        flag, equals, attached = word.partition("=")
        if flag not in flags:
            advice = _advice(flag, flags, "Its options")
            raise UsageError(
                f"{name} has no option {flag}. {advice} Input and output options go outside the recipe"
            )
        kind = flags[flag].kind
        if equals:
            words.insert(0, attached)
        if len(words) < kind.words or (equals and not kind.words):
            raise UsageError(f"{name}: {flag} takes {kind.wanted if kind.words else 'no value'}")
        values, words = words[: kind.words], words[kind.words :]
        given[flags[flag].name] = values[0] if kind.words == 1 else values or True
    return expanded(name, given)


def _advice(word: str, known: Iterable[str], label: str) -> str:
    import difflib

    close = difflib.get_close_matches(word, known)
    return f"Did you mean {' or '.join(close)}?" if close else f"{label} are: {', '.join(known) or 'none'}."
