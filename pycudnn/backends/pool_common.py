"""What our own pooling kernels have in common, on the CPU and on a GPU."""

import math
from collections.abc import Callable, Sequence

from pycudnn.arrays.layouts import CHANNELS_LAST
from pycudnn.backends.base import Run
from pycudnn.problems.pool import Axis, PoolProblem

# The most cells that one cell's gradient may read in finding the maxima of its windows again.
_MOST_RESCANNED = 1 << 16

# step(stream, alpha, beta, x, y, indices, input) makes one pass over arrays at those addresses.
# A forward pass whose y is 0 writes the indices alone. A backward pass reads y and writes x, as
# gradients, and `input` is that of the forward pass.
Step = Callable[[int, float, float, int, int, int, int], None]


def outer_and_inner(problem: PoolProblem) -> tuple[int, int]:
    """Either layout as (outer, depth, height, width, inner)."""
    samples, channels = problem.input_shape[:2]
    return (samples, channels) if problem.layout == CHANNELS_LAST else (samples * channels, 1)


def reach(axis: Axis) -> int:
    """The extent of a window, cut short where it passes the whole padded input."""
    return min((axis.kernel - 1) * axis.dilation + 1, axis.before + axis.size + axis.after)


def counted_bounds(problem: PoolProblem, axis: Axis) -> tuple[int, int]:
    """The positions from and up to which an average counts cells."""
    return (-axis.before, axis.size + axis.after) if problem.count_include_pad else (0, axis.size)


def lacks_indices(problem: PoolProblem) -> bool:
    """Whether it is a backward pass that has to find the maxima first."""
    return problem.direction == "backward" and problem.kind == "max" and not problem.return_indices


def overlap(problem: PoolProblem) -> int:
    """The most windows that reach over one cell."""
    return math.prod(min(a.outputs, -(-reach(a) // a.stride)) for a in problem.axes)


def can_rescan(problem: PoolProblem) -> bool:
    """Whether finding the maxima anew for every cell, with no workspace, ends in bearable time."""
    return overlap(problem) * problem.window_cells <= _MOST_RESCANNED


def as_run(problem: PoolProblem, step: Step, find_indices: Step | None = None) -> Run:
    """`step` on the problem's arrays, after `find_indices` has filled the workspace."""
    backward, indexed = problem.direction == "backward", problem.return_indices

    def run(
        pointers: Sequence[int], workspace: int, stream: int, alpha: float, beta: float
    ) -> None:
        indices = pointers[2] if indexed else 0
        if not backward:
            step(stream, alpha, beta, pointers[0], pointers[1], indices, 0)
            return
        if find_indices:
            indices = workspace
            find_indices(stream, 1.0, 0.0, pointers[1], 0, indices, 0)
        step(stream, alpha, beta, pointers[-1], pointers[0], indices, pointers[1])

    return run
