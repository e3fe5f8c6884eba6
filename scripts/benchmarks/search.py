"""The default search beside the exhaustive one: what it costs, and how fast its winner is."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import pycudnn
from benchmarks._harness import Case, Row, race, wall
from benchmarks._layers import layers
from benchmarks._pytorch import configure, normal, policy_of, trial_details
from pycudnn import ConvProblem, find


def cases(options: Namespace) -> Iterator[Case]:
    configure(options)
    for name, group, problem in layers(options, ConvProblem):
        rows = cache(partial(measure, problem, options))
        for index, aspect in enumerate(("cost", "winner")):
            yield Case(name, f"{aspect}, {group}", lambda r=rows, i=index: r()[i], "Exhaustive")


def measure(problem: ConvProblem, options: Namespace) -> tuple[Row, Row]:
    """The default goes first, so it is the one that pays for loading kernels."""
    costs, plans, details = [], [], {}
    for effort in ("measure", "exhaustive"):
        policy = replace(policy_of(options), search=effort)
        search = partial(find.search, problem, policy, device=options.device)
        trials, seconds = wall(search, options.on_gpu)
        pinned = policy.set_mode(**{problem.direction: trials[0]})
        plans.append(pycudnn.plan(problem, pinned, device=options.device))
        costs.append(seconds)
        details[effort] = [trial_details(trial) for trial in trials]
    operands = [normal(spec, options.device) for spec in problem.operands.values()]
    calls = [partial(plan, *operands) for plan in plans]
    for call in calls:
        call()
    counts = " and ".join(str(len(trials)) for trials in details.values())
    return (
        Row(*costs, note=f"{counts} trials", details=details),
        Row(*race(calls, options.on_gpu), note=" and ".join(plan.algorithm for plan in plans)),
    )
