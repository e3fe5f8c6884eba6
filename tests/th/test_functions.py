"""Every TH function against plain loops and SciPy, and the rule for `r`."""

import numpy as np
import pytest
import torch
from scipy import signal

import pycudnn
from pycudnn import ArgumentError, th
from tests.support.arrays import DTYPES, VIEWS, address, arrange, normal, place, to_numpy
from tests.support.oracle import assert_matches
from tests.th import oracle

# The leading axes of t and of k.
LEADING = {
    "mul": ((), ()),
    "cmul": ((3,), (3,)),
    "mv": ((3,), (2, 3)),
    "mm": ((4, 3), (2, 3)),
    "ger": ((3,), (2,)),
    "map": ((3,), (3,)),
    "Revger": ((3,), (2,)),
    "Revgerm": ((4, 3), (4, 2)),
}
FUNCTIONS = [name for name in th.__all__ if name != "convsize"]
MAP = [[2, 1], [3, 3], [1, 1]]  # two rows meet in plane 1, and none goes to plane 2


class Case:
    def __init__(self, name, vf="V", xc="X", dtype="float64"):
        self.function, rank, self.kind = getattr(th, name), int(name[4]), name[6:]
        t_axes, k_axes = LEADING[self.kind]
        self.t = normal((*t_axes, *(5, 8, 11)[-rank:]), dtype, 1)
        self.k = normal((*k_axes, *(2, 3, 4)[-rank:]), dtype, 2)
        self.strides = (1, 2, 3)[-rank:]
        self.letters = () if "Rev" in name else (vf, xc)

    def __call__(self, r, beta, alpha, t, k, **options):
        table = [MAP] * (self.kind == "map")
        return self.function(r, beta, alpha, t, k, *table, *self.strides, *self.letters, **options)

    def expected(self, dtype=np.float64):
        t, k = self.t.astype(dtype), self.k.astype(dtype)
        return oracle.product(self.kind, t, k, self.strides, *self.letters, map=MAP)


def test_the_family_is_complete():
    both = {f"conv{rank}D{kind}" for rank in (2, 3) for kind in LEADING}
    assert set(FUNCTIONS) == both - {"conv3Dmm", "conv3DRevgerm"}


@pytest.mark.parametrize(
    ("name", "letters"),
    [(n, m) for n in FUNCTIONS for m in (["VX"] if "Rev" in n else ["VX", "VC", "FX", "FC"])],
)
def test_updates_r_in_place(name, letters, device):
    case = Case(name, *letters)
    plain = case.expected()
    old = normal(plain.shape, "float64", 3)
    r = place(old.copy(), device)
    assert case(r, 0.5, -2, place(case.t, device), place(case.k, device)) is r
    assert_matches(r, plain, "float64", old=old, alpha=-2, beta=0.5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_beta_zero_never_reads_r(name, device):
    case = Case(name)
    plain = case.expected()
    r = place(np.full(plain.shape, np.nan), device)
    case(r, 0, 3, place(case.t, device), place(case.k, device))
    assert_matches(r, plain, "float64", alpha=3)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_integers_are_exact(name, device):
    case = Case(name, "F", "C")
    case.t, case.k = (case.t * 2**21).astype(np.int64), (case.k * 2**21).astype(np.int64)
    plain = case.expected(object)
    r = place(np.full(plain.shape, 7), device)
    assert case(r, -3, 2, place(case.t, device), place(case.k, device)) is r
    assert to_numpy(r).tolist() == (2 * plain - 21).tolist()


@pytest.mark.parametrize("vf", "VF")
@pytest.mark.parametrize("xc", "XC")
def test_agrees_with_scipy(vf, xc):
    case = Case("conv3Dmul")
    theirs = signal.correlate if xc == "X" else signal.convolve
    expected = theirs(case.t, case.k, "valid" if vf == "V" else "full", "direct")
    np.testing.assert_allclose(
        th.conv3Dmul(None, 0, 1, case.t, case.k, 1, 1, 1, vf, xc), expected, atol=1e-12
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_keeps_the_type(dtype, device):
    case = Case("conv3Dmv", dtype=dtype)
    result = case(None, 9, 1, place(case.t, device), place(case.k, device))
    assert isinstance(result, np.ndarray if device == "cpu" else pycudnn.DeviceArray)
    assert_matches(result, case.expected(), dtype)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["conv2Dger", "conv2Dmap"])
def test_takes_any_strides(name, view, device):
    case = Case(name)
    case.t, case.k = arrange(case.t, view), arrange(case.k, view)
    result = case(None, 0, 1, place(case.t, device), place(case.k, device))
    assert_matches(result, case.expected(), "float64")


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_r_of_another_shape_is_returned_in_the_results(dtype, device):
    t, k = np.arange(35, dtype=dtype).reshape(5, 7), np.array([[1, 2], [3, 5]], dtype)
    plain = signal.correlate(t, k, "valid", "direct")
    operands = place(t, device), place(k, device), 1, 1, "V", "X"

    flat = place(np.arange(24, dtype=dtype), device)
    result = th.conv2Dmul(flat, 2, 1, *operands)
    assert address(result) == address(flat)
    expected = plain + 2 * np.arange(24).reshape(4, 6)
    np.testing.assert_allclose(to_numpy(result), expected, rtol=1e-14)

    # No view of a Fortran-order (3, 8) has the shape (4, 6).
    awkward = place(np.asfortranarray(np.arange(24, dtype=dtype).reshape(3, 8)), device)
    result = th.conv2Dmul(awkward, 2, 1, *operands)
    np.testing.assert_allclose(to_numpy(result), expected, rtol=1e-14)
    np.testing.assert_allclose(to_numpy(awkward), expected.reshape(3, 8), rtol=1e-14)


@pytest.mark.parametrize("r", [np.ones(5), np.ones(0, np.float32), np.ones((2, 2), np.int8)])
def test_r_of_another_size_is_ignored(r, device):
    case = Case("conv2Dmul")
    result = case(r, 100, 2, place(case.t, device), place(case.k, device))
    assert_matches(result, case.expected(), "float64", alpha=2)
    assert (r == 1).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
def test_the_result_is_in_the_inputs_library(dtype):
    t, k = torch.arange(6, dtype=dtype).reshape(2, 3), torch.ones(2, 2, dtype=dtype)
    result = th.conv2Dmul(None, 0, 1, t, k, 1, 1, "V", "X")
    assert (result.dtype, result.tolist()) == (dtype, [[8, 12]])
    r = torch.ones(2, dtype=dtype)
    assert th.conv2Dmul(r, 1, 1, t, k, 1, 1, "V", "X").shape == (1, 2)
    assert r.tolist() == [9, 13]


@pytest.mark.parametrize("name", ["conv2Dmap", "conv3DRevger"])
def test_host_arrays_can_run_on_the_gpu(name, simulator):
    case = Case(name)
    result = case(None, 0, 1, case.t, case.k, device="cuda")
    assert simulator.calls["cudnnBackendExecute"]
    assert_matches(result, case.expected(), "float64")


def test_the_policy_is_followed():
    case = Case("conv2Dmul")
    with pytest.raises(pycudnn.NoAlgorithmError):
        case(None, 0, 1, case.t, case.k, policy=pycudnn.Policy().set_mode("cpu:none"))


def test_a_map_keeps_nan_to_the_planes_it_connects(device):
    t, k = np.ones((3, 2, 2)), np.ones((3, 1, 1))
    t[0] = k[2] = np.nan
    table = place(np.array([[2.0, 3.0], [1.0, 1.0]]), device)  # floats, and fewer rows than kernels
    result = th.conv2Dmap(None, 0, 1, place(t, device), place(k, device), table, 1, 1, "V", "X")
    np.testing.assert_array_equal(to_numpy(result)[:, 0, 0], [np.nan, 0, 1])


def test_convsize():
    assert [th.convsize(x, 3, 2, "V") for x in (3, 4, 5, 8)] == [1, 1, 2, 3]
    assert [th.convsize(x, 3, 2, "F") for x in (1, 2, 8)] == [3, 5, 17]
    for wrong in [(2, 3, 1, "V"), (0, 1, 1, "F"), (4, 1, 0, "V"), (4, 1, 1, "S"), (4.0, 1, 1, "V")]:
        with pytest.raises(ArgumentError):
            th.convsize(*wrong)


def ones(*shape):
    return np.ones(shape)


PLAIN = (1, 1, "V", "X")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("conv2Dmul", (ones(1, 4, 4), ones(3, 3), *PLAIN), "t must have the axes"),
        ("conv2Dmv", (ones(1, 4, 4), ones(1, 3, 3), *PLAIN), "k must have the axes"),
        ("conv2Dmv", (ones(2, 4, 4), ones(1, 3, 3, 3), *PLAIN), "2 planes"),
        ("conv2Dmm", (ones(1, 2, 4, 4), ones(1, 3, 3, 3), *PLAIN), "2 planes"),
        ("conv2Dcmul", (ones(1, 4, 4), ones(2, 3, 3), *PLAIN), "1 planes"),
        ("conv2DRevgerm", (ones(2, 1, 4, 4), ones(1, 1, 3, 3), 1, 1), "2 samples"),
        ("conv2Dmm", (ones(0, 1, 4, 4), ones(1, 1, 3, 3), *PLAIN), "t is empty"),
        ("conv2Dger", (ones(1, 4, 4), ones(0, 3, 3), *PLAIN), "k is empty"),
        ("conv2Dmul", (ones(4, 4), ones(3, 3), 1, 1, "v", "X"), "vf"),
        ("conv2Dmul", (ones(4, 4), ones(3, 3), 1, 1, "V", "XC"), "xc"),
        ("conv2Dmul", (ones(4, 4), ones(3, 3), 0, 1, "V", "X"), "srow"),
        ("conv3DRevger", (ones(1, 1, 4, 4), ones(1, 1, 3, 3), -1, 1, 1), "sdepth"),
        ("conv2Dmul", (ones(4, 4), ones(3, 5), *PLAIN), "larger"),
        ("conv2DRevger", (ones(1, 4, 4), ones(1, 3, 3), 1, 2), "larger"),
        ("conv2Dmul", (ones(4, 4), ones(3, 3).astype("f"), *PLAIN), "k has type float32"),
        ("conv2Dmul", (ones(4, 4).astype("f"), ones(3, 3).astype("f"), *PLAIN), "r has type"),
        ("conv2Dmul", (ones(4, 4).astype("i"), ones(3, 3).astype("f"), *PLAIN), "float32"),
        ("conv2Dmul", (ones(4, 4) > 0, ones(3, 3) > 0, *PLAIN), "bool"),
        ("conv2Dmul", (None, ones(3, 3), *PLAIN), "t cannot"),
        *[
            ("conv2Dmap", (ones(2, 3, 4), ones(2, 3, 3), table, *PLAIN), "map")
            for table in (
                [[1, 1], [0, 1]],
                [[1, 1], [1, 3]],
                [[1, 1.5]],
                [[1, np.nan]],
                [[1, 1]] * 3,
                [1, 1],
                [[1, 1], [1]],
                [["1", "1"]],
                np.ones((0, 2)),
                None,
            )
        ],
    ],
)
def test_bad_input_leaves_r_untouched(name, arguments, message):
    r = np.full(4, 7.0)
    with pytest.raises(ArgumentError, match=message):
        getattr(th, name)(r, 2, 1, *arguments)
    assert (r == 7).all()


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_an_r_that_cannot_be_written_is_refused(dtype):
    t, k = np.ones((2, 2), dtype), np.ones((1, 1), dtype)
    repeated = np.lib.stride_tricks.as_strided(np.ones(2, dtype), (2, 2), (0, t.itemsize))
    for r, message in [(arrange(t, "read_only"), "read-only"), (repeated, "itself"), (t, "t or k")]:
        with pytest.raises(ArgumentError, match=message):
            th.conv2Dmul(r, 1, 1, t, k, *PLAIN)
        assert (r == 1).all()


def test_mixed_devices_are_refused(gpu):
    with pytest.raises(ArgumentError, match="r is on device cpu"):
        th.conv2Dmul(ones(2, 2), 1, 1, place(ones(2, 2), gpu), place(ones(1, 1), gpu), *PLAIN)
