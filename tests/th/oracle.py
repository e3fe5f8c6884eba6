"""TH's definitions as plain loops over planes and elements."""

import numpy as np


def plane(t, k, strides, vf, xc):
    """One plane with one kernel. Python integers stay exact."""
    k = np.flip(k) if vf + xc in ("VC", "FX") else k
    axes = list(zip(t.shape, k.shape, strides, strict=True))

    def window(index):
        return tuple(slice(i * s, i * s + n) for i, (_, n, s) in zip(index, axes, strict=True))

    if vf == "V":
        result = np.zeros([(x - n) // s + 1 for x, n, s in axes], t.dtype)
        for index in np.ndindex(result.shape):
            result[index] = (t[window(index)] * k).sum()
    else:
        result = np.zeros([(x - 1) * s + n for x, n, s in axes], t.dtype)
        for index in np.ndindex(t.shape):
            result[window(index)] += t[index] * k
    return result


def dilated(t, k, strides):
    spread = np.zeros([(n - 1) * s + 1 for n, s in zip(k.shape, strides, strict=True)], k.dtype)
    spread[tuple(slice(None, None, s) for s in strides)] = k
    return plane(t, spread, [1] * t.ndim, "V", "X")


def product(kind, t, k, strides, vf="V", xc="X", map=None):
    def one(a, b):
        return plane(a, b, strides, vf, xc)

    match kind:
        case "mul":
            return one(t, k)
        case "cmul":
            return np.array([one(a, b) for a, b in zip(t, k, strict=True)])
        case "mv":
            return np.array([product("cmul", t, row, strides, vf, xc).sum(0) for row in k])
        case "mm":
            return np.array([product("mv", sample, k, strides, vf, xc) for sample in t])
        case "ger":
            return np.array([[one(a, b) for a in t] for b in k])
        case "Revger":
            return np.array([[dilated(a, b, strides) for a in t] for b in k])
        case "Revgerm":
            return sum(product("Revger", a, b, strides) for a, b in zip(t, k, strict=True))
        case "map":
            result = np.zeros((len(k), *one(t[0], k[0]).shape), t.dtype)
            for kernel, (source, target) in zip(k, map, strict=False):
                result[target - 1] += one(t[source - 1], kernel)
            return result
