"""Progress on standard error: a live bar with an ETA on a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

LOG_INTERVAL_S = 30

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def use_plain_lines() -> None:
    """For processes that share a terminal, whose bars would overwrite each other."""
    _console.is_interactive = False


def note(message: str) -> None:
    _console.print(message)


@contextmanager
def progress(label: str, total: int, completed: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar; `completed` is work that an earlier run finished."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(
        *columns, TimeElapsedColumn(), TimeRemainingColumn(), console=_console, disable=not _console.is_interactive
    )
    task_id = bar.add_task(label, total=total, completed=completed)
    task = bar.tasks[0]
    started = logged = time.monotonic()

    def log() -> None:
        nonlocal logged
        logged = time.monotonic()
        line = f"{label}: {task.completed:.0f}/{total} in {timedelta(seconds=round(logged - started))}"
        if completed < task.completed < total:
            left = (logged - started) * (total - task.completed) / (task.completed - completed)
            line += f", ETA {timedelta(seconds=round(left))}"
        note(line)

    def advance(count: int) -> None:
        bar.advance(task_id, count)
        if bar.disable and time.monotonic() - logged > LOG_INTERVAL_S:
            log()

    with bar:
        yield advance
    if bar.disable:
        log()
