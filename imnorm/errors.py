"""The errors that a user can cause. Each message names the cause and the way out."""

from collections.abc import Iterable

_NAMES_SHOWN = 40


class ImnormError(ValueError):
    """Base of every error that imnorm raises on purpose."""


class UsageError(ImnormError):
    """The request is wrong or was refused; the command exits with status 2."""


class RefusedError(UsageError):
    """A refusal that only comes to light during the work. It ends the job rather than fail one input."""


class InputError(ImnormError):
    """An input cannot be read or processed; the command exits with status 1."""


class MismatchError(InputError):
    """Inputs that must agree in size, depth or channels do not. Skipping one would hide the cause."""


class OutputError(ImnormError):
    """A result cannot be stored; the command stops with status 1."""


class Notice(UserWarning):
    """Something that the command would print as a notice."""


def listed(names: Iterable[str]) -> str:
    """Names for a message, cut short if there are many."""
    names = sorted(names)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return (", ".join(names[:_NAMES_SHOWN]) or "none") + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
