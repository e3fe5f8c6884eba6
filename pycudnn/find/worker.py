"""The process in which a tuning session searches, so that a bad candidate can kill only that.

It takes `Task`s over a connection. For each it sends ("running", name or None) around every
candidate and ("log", level, text) for every record, and ends with ("done", Tuned, stored data)
or, just before it exits, ("broken", reason).
"""

import logging
import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from pycudnn.errors import DeviceError, Error, OutOfMemoryError
from pycudnn.find import store
from pycudnn.find.choice import choose, covering, offers_for, winner
from pycudnn.find.layout_saving import layout_saving
from pycudnn.find.policy import Policy
from pycudnn.find.trials import Trial, watching
from pycudnn.problems import Problem
from pycudnn.runtime import devices

# An executor never says when its session has ended, and an idle worker holds GPU memory.
_IDLE_SECONDS = 20


@dataclass(frozen=True)
class Tuned:
    """What became of one problem in a session.

    `status` is "measured", "stored" (nothing had to be timed), "skipped" (the time limit came
    first) or "failed", in which case `error` says why. `device` is the model that it ran on.
    `layout_saving` is the seconds that a pass just measured would save in channels-last arrays.
    """

    problem: Problem
    status: str
    device: str | None = None
    winner: Trial | None = None
    trials: tuple[Trial, ...] = field(default=(), repr=False)
    error: str | None = None
    layout_saving: float = field(default=0.0, repr=False)


@dataclass(frozen=True)
class Task:
    problem: Problem
    policy: Policy
    device: str | None
    timeout: float | None  # the seconds after which a candidate counts as hung
    known: Any = None  # what the session's own machine has stored for the problem
    crashed: dict[str, str] = field(default_factory=dict)  # algorithm: reason


class _Forwarder(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self._connection.send(("log", record.levelno, record.getMessage()))


def serve(descriptor: int) -> None:
    """Answer tasks until the session goes away or falls silent."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    log = logging.getLogger("pycudnn")
    log.setLevel(logging.DEBUG)
    log.addHandler(_Forwarder(connection))
    with suppress(EOFError, ConnectionError):
        while connection.poll(_IDLE_SECONDS) and _answer(connection.recv(), connection):
            pass
    os._exit(0)  # tidying up could fail or hang on a GPU that has faulted


def _exit_with_parent() -> None:
    os.read(0, 1)  # nothing is ever written, so this returns when the other end closes
    os._exit(0)


def _answer(task: Task, connection: Connection) -> bool:
    """Whether this process is still fit for another task."""
    try:
        tuned = _tune(task, connection)
    except Exception as error:
        reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        if isinstance(error, DeviceError) or not isinstance(error, Error):
            connection.send(("broken", reason))
            return False
        tuned = Tuned(task.problem, "failed", error=reason)
    connection.send(("done", tuned, store.data_of(task.problem)))
    return True


def _tune(task: Task, connection: Connection) -> Tuned:
    device = devices.device(task.device or devices.preferred())
    offers = offers_for(task.problem, task.policy, device)
    if task.known:
        store.merge_data(task.known)
    for algorithm, reason in task.crashed.items():
        store.mark(offers, algorithm, reason)

    entry = covering(offers)
    if entry and (best := winner(offers, entry)):
        status = "measured" if task.crashed else "stored"
        return Tuned(task.problem, status, device.model, best, tuple(entry.trials))

    def announce(algorithm: str | None) -> None:
        if algorithm is None:  # a GPU's fault must come to light while its cause is the suspect
            with device.current():
                device.download(0, 0, 0)
        connection.send(("running", algorithm))

    with watching(announce):
        chosen = choose(offers).candidate.algorithm
    entry = store.load(store.key_of(offers))
    trials = tuple(entry.trials) if entry else ()
    best = next((each for each in trials if (each.algorithm, each.status) == (chosen, "ok")), None)
    if best is None:
        raise OutOfMemoryError("too little memory is free for any algorithm that was measured")
    saving = 0.0
    with suppress(OutOfMemoryError):  # only advice is lost
        saving = layout_saving(task.problem, trials, device)
    return Tuned(task.problem, "measured", device.model, best, trials, layout_saving=saving)
