"""From a policy to the one candidate that a plan runs."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pycudnn.arrays.dtypes import HALVES
from pycudnn.backends.base import Candidate, Run
from pycudnn.errors import (
    ArgumentError,
    DeviceError,
    Error,
    NoAlgorithmError,
    NotTunedError,
    OutOfMemoryError,
)
from pycudnn.find import store
from pycudnn.find.bench import Allocate
from pycudnn.find.offers import FLOAT_COPIES, Offers
from pycudnn.find.policy import Policy, pin_for, policy_or_default
from pycudnn.find.trials import Trial, measure, turns
from pycudnn.problems import Problem
from pycudnn.runtime import devices, libraries

log = logging.getLogger("pycudnn")


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    run: Run
    fallback: str | None


def offers_for(problem: Any, policy: Any, device: Any) -> Offers:
    """Check the arguments that all entrances share."""
    if not isinstance(problem, Problem):
        raise ArgumentError(f"problem must be a ConvProblem or a PoolProblem, not {problem!r}")
    return Offers(problem, policy_or_default(policy), devices.target(device))


def candidates(problem: Problem, policy: Policy | None = None, *, device: Any) -> list[Candidate]:
    """What the policy admits, best guess first. Nothing runs, so a device profile will do."""
    offers = offers_for(problem, policy, device)
    found: dict[str, Candidate] = {}
    if not problem.empty:
        with offers.device.current():
            for stage in offers.stages(measuring=False, listing=True):
                found = {candidate.algorithm: candidate for candidate in stage}
                if found:
                    break
    return list(found.values())


def search(problem: Problem, policy: Policy | None = None, *, device: Any) -> list[Trial]:
    """Check and time the candidates now, and store the trials: usable first, fastest first."""
    offers = offers_for(problem, policy, device)
    return [] if problem.empty else _search(offers, None, 0)


def _search(offers: Offers, allocate: Allocate | None, stream: int) -> list[Trial]:
    device = devices.device(offers.device)
    if device.kind == "cuda" and libraries.any_capturing(device, stream):
        raise DeviceError(
            "a search cannot run while a CUDA graph is being captured; "
            "make the call, or its plan, once before the capture"
        )
    try:
        trials = measure(offers, device, allocate or device.allocate, stream)
    finally:
        device.trim(stream)
    store.save(offers, trials)
    return trials


def choose(offers: Offers, allocate: Allocate | None = None, stream: int = 0) -> Choice:
    """Follow a pin, a stored result, a search or the best guess. A search runs on `stream`."""
    with offers.device.current():
        choice, source = _choose(offers, allocate, stream)
    log.info("%s on %s: %s (%s)", offers.problem, offers.device, choice.candidate.algorithm, source)
    if choice.fallback:
        log.warning("%s on %s falls back to %s", offers.problem, offers.device, choice.fallback)
    return choice


def _choose(offers: Offers, allocate: Allocate | None, stream: int) -> tuple[Choice, str]:
    effort = offers.policy.search
    if (pin := pin_for(offers.policy, offers.problem)) is not None:
        candidate = offers.named(pin)
        try:
            return Choice(candidate, candidate.build(), None), "pinned"
        except (DeviceError, OutOfMemoryError):
            raise
        except Error as error:
            raise NoAlgorithmError(f"the pinned {pin} cannot run: {error}") from error
    if effort in ("measure", "exhaustive"):
        with turns[offers.device.name]:  # whoever waited here finds the other's result
            entry = store.load(offers)
            if entry and entry.covers(offers) and (choice := _fastest(offers, entry.trials)):
                return choice, "stored"
            trials = _search(offers, allocate, stream)
        if choice := _fastest(offers, trials):
            return choice, "measured"
        raise offers.nothing_usable([f"{trial.algorithm}: {trial.status}" for trial in trials])
    entry = store.load(offers)
    if entry and (choice := _fastest(offers, entry.trials)):
        return choice, "stored"
    if effort == "stored":
        raise NotTunedError(
            f"{offers.problem} has no usable stored result on {offers.device.model}; tune it first"
        )
    return _guess(offers, entry.trials if entry else ()), "best guess"


def _fastest(offers: Offers, trials: Sequence[Trial]) -> Choice | None:
    """The fastest usable trial that the policy admits and that still builds."""
    for trial in trials:
        if trial.status == "ok" and trial.workspace_bytes <= offers.limits.workspace:
            try:
                candidate = offers.named(trial.algorithm)
                return Choice(candidate, candidate.build(), _fallback(offers, candidate, trials))
            except Error as error:
                log.debug("%s is passed over: %s", trial.algorithm, error)
    return None


def _guess(offers: Offers, trials: Sequence[Trial]) -> Choice:
    """The first candidate that builds and that no search has found at fault."""
    failures = {trial.algorithm: trial.status for trial in trials if trial.status != "ok"}
    for stage in offers.stages(measuring=False):
        for candidate in stage:
            if candidate.algorithm not in failures:
                try:
                    return Choice(
                        candidate, candidate.build(), _fallback(offers, candidate, trials)
                    )
                except OutOfMemoryError:
                    raise
                except Error as error:
                    failures[candidate.algorithm] = str(error)
    raise offers.nothing_usable([f"{name}: {why}" for name, why in failures.items()])


def _fallback(offers: Offers, chosen: Candidate, trials: Iterable[Trial]) -> str | None:
    """Which step up in precision was taken, and why."""
    if FLOAT_COPIES in chosen.algorithm.split("+"):
        step, lower = "float32 copies", f"{offers.problem.dtype} tensors"
        tried = [trial for trial in trials if FLOAT_COPIES not in trial.algorithm.split("+")]
    elif offers.wants_half_math and chosen.math not in HALVES:
        step, lower = "float32 math", "16-bit math"
        tried = [trial for trial in trials if trial.math in HALVES]
    else:
        return None
    if any(trial.status == "ok" for trial in tried):
        return None  # it simply was faster
    if tried:
        return f"{step}: every plan with {lower} was rejected, as in: {tried[0].status}"
    return f"{step}: {offers.device.model} has no plan with {lower} within the policy"
