"""A tiny autograd framework that embeds pycudnn, with its own stream and GPU allocator.

It recovers the weight of a 3D convolution by gradient descent. Needs a GPU.
"""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
from cuda.bindings import driver

import pycudnn


def ok(result):
    status, *values = result
    assert status == 0, status
    return values[0] if values else None


ok(driver.cuInit(0))
ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(0))))
STREAM = int(ok(driver.cuStreamCreate(1)))
IDLE = defaultdict(list)


class Block:
    """Cached GPU memory. All work is on one stream, so a dropped block can be reused at once."""

    def __init__(self, nbytes, stream=STREAM):
        self.idle = IDLE[nbytes, stream]
        self.ptr = self.idle.pop() if self.idle else int(ok(driver.cuMemAlloc(nbytes or 1)))

    def __del__(self):
        self.idle.append(self.ptr)


class Tensor:
    """float32 values on the GPU. `backward(gradient)` passes a gradient on to their source."""

    def __init__(self, shape, backward=None):
        self.shape, self.backward = shape, backward
        self.block = Block(4 * math.prod(shape))

    @staticmethod
    def of(values):
        values, tensor = np.ascontiguousarray(values, np.float32), Tensor(values.shape)
        ok(driver.cuMemcpyHtoDAsync(tensor.block.ptr, values.ctypes.data, values.nbytes, STREAM))
        return tensor

    def numpy(self):
        values = np.empty(self.shape, np.float32)
        ok(driver.cuMemcpyDtoHAsync(values.ctypes.data, self.block.ptr, values.nbytes, STREAM))
        ok(driver.cuStreamSynchronize(STREAM))
        return values


@cache
def planned(problem):
    return pycudnn.plan(problem, device="cuda", allocator=Block)


def run(problem, *operands):
    plan, result = planned(problem), Tensor(problem.result_shape)
    workspace = Block(plan.workspace_bytes)
    pointers = [tensor.block.ptr for tensor in (*operands, result)]
    plan.launch(*pointers, workspace=workspace.ptr, stream=STREAM)
    return result


def conv(x, w):
    problem = pycudnn.ConvProblem(input_shape=x.shape, weight_shape=w.shape, padding=1)

    def backward(gradient):
        if x.backward:
            x.backward(run(replace(problem, direction="backward_data"), gradient, w))
        if w.backward:
            w.backward(run(replace(problem, direction="backward_filter"), x, gradient))

    y = run(problem, x, w)
    y.backward = backward
    return y


def main():
    random = np.random.default_rng(0)
    x = Tensor.of(random.standard_normal((4, 2, 8, 8, 8)))
    target = conv(x, Tensor.of(random.standard_normal((2, 2, 3, 3, 3)))).numpy()
    weight = np.zeros((2, 2, 3, 3, 3))
    for step in range(8):
        w, gradients = Tensor.of(weight), []
        w.backward = gradients.append
        y = conv(x, w)
        error = y.numpy() - target
        y.backward(Tensor.of(2 * error / error.size))
        weight -= 0.8 * gradients[0].numpy()
        print(f"step {step}: loss {np.mean(error**2):.6f}")


if __name__ == "__main__":
    main()
