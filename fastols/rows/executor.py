"""How a call runs its work: on which threads, and with what progress bar."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, TypeVar

from fastols.kernels.threads import ordered_map

Result = TypeVar("Result")
Task = tuple[float, Callable[[], Result]]  # How much of the total it is, and the work.
_PATIENCE = 2.0  # Seconds.


class Executor:
    """One call's threads. With ``progress=None``, a terminal gets a bar after two seconds."""

    def __init__(self, threads: int, progress: bool | None = False) -> None:
        terminal = progress is None and sys.stderr is not None and sys.stderr.isatty()
        self.threads = threads
        self.bar_due = time.monotonic() + (0 if progress else _PATIENCE if terminal else 1e99)

    def map(
        self, title: str, tasks: Iterable[Task[Result]], total: float | None
    ) -> Iterator[Result]:
        """The results of some tasks, in order. Only a few are drawn ahead of those taken."""
        return self.map_in_turns(title, [tasks], total, 3 * self.threads)

    def map_in_turns(
        self, title: str, turns: Iterable[Iterable[Task[Result]]], total: float | None, ahead: int
    ) -> Iterator[Result]:
        """The same for several lists of tasks. None is drawn until the one before is done."""
        bar, done = None, 0.0
        results = chain.from_iterable(
            ordered_map(_run, tasks, self.threads, ahead) for tasks in turns
        )
        with ExitStack() as stack:
            for amount, result in results:
                done += amount
                if bar is None and time.monotonic() >= self.bar_due:
                    bar = stack.enter_context(_new_bar())
                    bar.add_task(title, total=total)
                if bar is not None:
                    bar.update(bar.task_ids[0], completed=done)
                yield result


def _run(task: Task[Result]) -> tuple[float, Result]:
    return task[0], task[1]()


def _new_bar() -> Any:
    from rich import console, progress

    screen = console.Console(stderr=True)
    # In a log the finished bar stays, as nothing was drawn before it.
    return progress.Progress(
        console=screen, transient=screen.is_terminal, redirect_stdout=False, redirect_stderr=False
    )
