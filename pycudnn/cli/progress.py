"""A session's progress on stderr: a bar in a terminal, and otherwise a line for each search."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pycudnn.cli.output import pass_name, printable, say
from pycudnn.find import Tuned
from pycudnn.problems import Problem


class _Estimate:
    """A search costs something whatever its size, and more with its arithmetic."""

    def __init__(self, problems: list[Problem]) -> None:
        mean = sum(problem.flops for problem in problems) / len(problems)
        self._costs = {problem: 1 + problem.flops / mean for problem in problems}
        self._left, self._searched = sum(self._costs.values()), 0.0
        self._start = time.monotonic()

    def seconds_left(self, tuned: Tuned) -> float | None:
        cost = self._costs[tuned.problem]
        self._left -= cost
        self._searched += cost * (tuned.status == "measured")
        elapsed = time.monotonic() - self._start
        return max(0, elapsed * self._left / self._searched) if self._searched else None


@contextmanager
def showing_progress(
    labels: Mapping[Problem, str], time_limit: float | None
) -> Iterator[Callable[[Tuned], None]]:
    """Yields the function to call with each outcome."""
    estimate = _Estimate(list(labels))
    deadline = time.monotonic() + (float("inf") if time_limit is None else time_limit)
    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=2,  # it shares the CPU with what is being timed
        transient=True,
    )
    task = bar.add_task("starting", total=len(labels))

    def advance(tuned: Tuned) -> None:
        text = f"{labels[tuned.problem]} {pass_name(tuned.problem)}: {tuned.status}"
        if (seconds := estimate.seconds_left(tuned)) is not None:
            seconds = min(seconds, max(0, deadline - time.monotonic()))
            text = f"{timedelta(seconds=round(seconds))} left; {text}"
        bar.update(task, advance=1, description=printable(text))
        if not sys.stderr.isatty() and tuned.status != "stored":
            say(f"[{bar.tasks[0].completed:.0f}/{len(labels)}] {text}")

    if sys.stderr.isatty():
        with bar:
            yield advance
    else:
        yield advance
