"""Convolution and pooling on float64 NumPy arrays, one kernel tap at a time."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Window:
    """How a kernel moves over the spatial axes."""

    before: tuple
    after: tuple
    stride: tuple
    dilation: tuple

    def pad(self, array, value=0.0):
        widths = [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)]
        return np.pad(array, widths, constant_values=value)

    def crop(self, padded, shape):
        return padded[..., *(slice(b, b + n) for b, n in zip(self.before, shape[2:], strict=True))]

    def output(self, sizes, kernel):
        axes = zip(sizes, kernel, self.before, self.after, self.stride, self.dilation, strict=True)
        return tuple((n + b + a - d * (k - 1) - 1) // s + 1 for n, k, b, a, s, d in axes)

    def taps(self, kernel, output):
        """Each position in the kernel, with the index of the padded elements that it meets."""
        for tap in np.ndindex(*kernel):
            axes = zip(tap, self.dilation, self.stride, output, strict=True)
            yield tap, (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))


def to_tf32(array):
    """Round to the ten bits of mantissa that tensor cores keep of a float32."""
    mantissa, exponent = np.frexp(array)
    return np.ldexp(np.round(mantissa * 2048) / 2048, exponent)


def convolve(direction, first, second, shape, window, flip, rounding=None):
    """One pass, with the result's `shape`; `rounding` is the type of a narrow accumulator.

    The operands are (x, w) forward, (dy, w) for the data gradient and (x, dy) for the filter's.
    """
    x_shape, w_shape, y_shape = {
        "forward": (first.shape, second.shape, shape),
        "backward_data": (shape, second.shape, first.shape),
        "backward_filter": (first.shape, shape, second.shape),
    }[direction]
    batch, groups = x_shape[0], x_shape[1] // w_shape[1]
    spatial = tuple(range(2, len(shape))) if flip else ()

    def by_group(array):
        return array.reshape(batch, groups, array.shape[1] // groups, -1)

    def matrices(tap):
        return np.flip(second, spatial)[..., *tap].reshape(groups, -1, w_shape[1]).copy()

    def accumulate(total, term):
        total += term.reshape(total.shape)
        if rounding:
            total[...] = total.astype(rounding)

    result = window.pad(np.zeros(shape)) if direction == "backward_data" else np.zeros(shape)
    padded = None if direction == "backward_data" else window.pad(first)
    for tap, met in window.taps(w_shape[2:], y_shape[2:]):
        if direction == "forward":
            accumulate(result, matrices(tap) @ by_group(padded[met]))
        elif direction == "backward_data":
            accumulate(result[met], matrices(tap).mT @ by_group(first))
        else:
            accumulate(result[..., *tap], (by_group(second) @ by_group(padded[met]).mT).sum(0))
    if direction == "backward_data":
        return window.crop(result, shape)
    return np.flip(result, spatial) if direction == "backward_filter" else result


def pool(kind, x, kernel, window, propagate_nan, padding=-np.inf):
    """`kind` is "max", "average", or "average_inside", which does not count the padding."""
    padded = window.pad(x, padding if kind == "max" else 0.0)
    values = [padded[met] for _, met in window.taps(kernel, window.output(x.shape[2:], kernel))]
    if kind == "max":
        return (np.maximum if propagate_nan else np.fmax).reduce(values)
    return np.sum(values, axis=0) / _divisors(kind, x.shape, kernel, window)


def pool_backward(kind, dy, shape, kernel, window, x=None, y=None):
    """The gradient of `pool`; a maximum's goes to the first element that equals `y`."""
    result = window.pad(np.zeros(shape))
    if kind == "max":
        padded, unclaimed = window.pad(x, np.nan), np.ones(dy.shape, bool)
    else:
        dy = dy / _divisors(kind, shape, kernel, window)
    for _, met in window.taps(kernel, dy.shape[2:]):
        if kind == "max":
            chosen = unclaimed & (padded[met] == y)
            unclaimed &= ~chosen
            result[met] += np.where(chosen, dy, 0)
        else:
            result[met] += dy
    return window.crop(result, shape)


def _divisors(kind, shape, kernel, window):
    counted = window.pad(np.ones((1, 1, *shape[2:])), float(kind == "average"))
    return sum(counted[met] for _, met in window.taps(kernel, window.output(shape[2:], kernel)))
