"""Capturing the problems that a program poses."""

from collections.abc import Iterator
from contextlib import contextmanager

from pycudnn.problems import Problem
from pycudnn.workloads.workload import Workload

# The open recordings, each a set in order of first use. Callers skip `note` while it is empty.
active: list[dict[Problem, None]] = []


def note(problem: Problem) -> None:
    for seen in active.copy():
        seen[problem] = None
