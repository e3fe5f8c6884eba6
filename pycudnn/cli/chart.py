"""Where a report's chart of time against workspace puts its marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pycudnn.find import Trial
from pycudnn.units import format_bytes, format_seconds

# The plot's edges, in the units of the page's SVG. No workspace has a column of its own.
LEFT, ZERO, FIRST, RIGHT, TOP, BOTTOM = 64, 80, 125, 440, 14, 190
_MOST_TICKS = 5


@dataclass(frozen=True)
class Chart:
    points: list[tuple[float, float, Trial]]
    frontier: list[Trial]
    steps: str  # the frontier, as an SVG path
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def frontier(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that no other beats without more workspace, from the leanest to the fastest."""
    found: list[Trial] = []
    for trial in sorted(trials, key=lambda each: (each.workspace_bytes, each.seconds)):
        if not found or trial.seconds < found[-1].seconds:
            found.append(trial)
    return found


def chart_of(trials: Sequence[Trial]) -> Chart:
    """Both axes are logarithmic. All trials must have been timed."""
    sizes = [math.log2(each.workspace_bytes) for each in trials if each.workspace_bytes] or [20]
    step = max(1, math.ceil((math.ceil(max(sizes)) - int(min(sizes))) / (_MOST_TICKS - 1)))
    least = int(min(sizes))
    most = least + step * max(1, math.ceil((max(sizes) - least) / step))
    times = [math.log(max(each.seconds, 1e-9)) for each in trials]
    margin = max(0.05, (max(times) - min(times)) / 12)
    low, high = min(times) - margin, max(times) + margin

    def x(nbytes: int) -> float:
        share = (math.log2(nbytes) - least) / (most - least) if nbytes else None
        return ZERO if share is None else round(FIRST + share * (RIGHT - FIRST), 1)

    def y(seconds: float) -> float:
        share = (math.log(max(seconds, 1e-9)) - low) / (high - low)
        return round(BOTTOM - share * (BOTTOM - TOP), 1)

    best = frontier(trials)
    steps = "".join(f"H{x(each.workspace_bytes)}V{y(each.seconds)}" for each in best[1:])
    marks = [math.exp(low + (high - low) * tick / (_MOST_TICKS - 1)) for tick in range(_MOST_TICKS)]
    powers = [0, *(1 << power for power in range(least, most + 1, step))]
    return Chart(
        [(x(each.workspace_bytes), y(each.seconds), each) for each in reversed(trials)],
        best,
        f"M{x(best[0].workspace_bytes)} {y(best[0].seconds)}{steps}H{RIGHT}",
        [(x(nbytes), format_bytes(nbytes).replace(".0 ", " ")) for nbytes in powers],
        [(y(seconds), format_seconds(seconds)) for seconds in marks],
    )
