"""The errors that cross layers. Each type says whose problem it is."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class UserError(ValueError):
    """Bad input or set-up. The message is one line that names the cause and the fix; the exit status is 2."""


class InfrastructureError(RuntimeError):
    """A server or simulator failed. It is retried, and never counts as the agent's failure."""


class ContextLimitError(RuntimeError):
    """The prompt and the reply that was asked for do not fit the model's context."""


class UnfinishedError(RuntimeError):
    """Work is left that repeating the command will resume; the exit status is 1."""


def first_line(error: BaseException) -> str:
    """A library's error as the cause in a one-line message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """An error for a mistyped name, with the nearest valid one."""
    names = sorted(valid)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return UserError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    return UserError(f"unknown {kind} {name!r}; choose from {', '.join(names[:20]) or 'nothing'}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra provides."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{error.name} is not installed; in a wmaudit checkout, run: pip install '.[{extra}]'"
        ) from error
