"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_PATIENCE = 2.0  # Seconds.


class Progress:
    """``shown`` is True or False, or ``None`` to show a bar on a terminal after two seconds."""

    def __init__(self, shown: bool | None) -> None:
        terminal = sys.stderr is not None and sys.stderr.isatty()
        delay = 0.0 if shown else _PATIENCE if shown is None and terminal else float("inf")
        self.due = time.monotonic() + delay

    @contextmanager
    def task(self, title: str, total: int | None) -> Iterator[Callable[[float], None]]:
        """Give a function to call with each amount of work that is done."""
        bar: Any = None
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal bar, done
            done += amount
            if bar is None and time.monotonic() >= self.due:
                bar = stack.enter_context(_new_bar())
                bar.add_task(title, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        with ExitStack() as stack:
            yield advance


def _new_bar() -> Any:
    from rich import console, progress

    screen = console.Console(stderr=True)
    # In a log the finished bar stays, as nothing was drawn before it.
    return progress.Progress(
        console=screen, transient=screen.is_terminal, redirect_stdout=False, redirect_stderr=False
    )
