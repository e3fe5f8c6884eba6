"""A 3D convolution by cuDNN's classic calls on raw pointers. Needs a GPU."""

import ctypes

import numpy as np

import pycudnn
from pycudnn import bindings as cudnn
from pycudnn.descriptors import ConvolutionDescriptor, FilterDescriptor, Handle, TensorDescriptor

rng = np.random.default_rng(0)
volume = rng.standard_normal((2, 4, 8, 16, 16), dtype=np.float32)
weight = rng.standard_normal((8, 4, 3, 3, 3), dtype=np.float32)

# Descriptors say what the memory holds; cuDNN works out the output's shape.
x_desc = TensorDescriptor(volume.shape, "float32")
w_desc = FilterDescriptor(weight.shape, "float32")
conv_desc = ConvolutionDescriptor(stride=1, padding=1)
y_desc = TensorDescriptor(conv_desc.output_shape(x_desc, w_desc), "float32")

# Any device memory will do: the calls below see only its addresses.
x, w = pycudnn.to_device(volume), pycudnn.to_device(weight)
y = pycudnn.to_device(np.zeros(y_desc.shape, np.float32))

with Handle("cuda") as handle:
    # Ask cuDNN to rank its algorithms, and take the best that can run.
    ranking = (cudnn.cudnnConvolutionFwdAlgoPerf_t * cudnn.CUDNN_CONVOLUTION_FWD_ALGO_COUNT)()
    count = ctypes.c_int()
    cudnn.cudnnGetConvolutionForwardAlgorithm_v7(
        handle, x_desc, w_desc, conv_desc, y_desc, len(ranking), ctypes.byref(count), ranking
    )
    algo = next(r.algo for r in ranking[: count.value] if r.status == cudnn.CUDNN_STATUS_SUCCESS)

    size = ctypes.c_size_t()
    cudnn.cudnnGetConvolutionForwardWorkspaceSize(
        handle, x_desc, w_desc, conv_desc, y_desc, algo, ctypes.byref(size)
    )
    workspace = pycudnn.to_device(np.zeros(size.value // 4 + 1, np.float32))

    alpha, beta = ctypes.c_float(1), ctypes.c_float(0)
    cudnn.cudnnConvolutionForward(
        handle,
        ctypes.byref(alpha),
        x_desc,
        x.ptr,
        w_desc,
        w.ptr,
        conv_desc,
        algo,
        workspace.ptr,
        size.value,
        ctypes.byref(beta),
        y_desc,
        y.ptr,
    )
    result = y.numpy()

np.testing.assert_allclose(result, pycudnn.conv3d(volume, weight, padding=1), atol=1e-3)
print(f"algorithm {algo}, {size.value} bytes of workspace: output {result.shape} matches the CPU")
