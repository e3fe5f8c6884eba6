"""TH's signatures. The keywords `policy` and `device` are those of `pycudnn.conv3d`."""

from typing import Any

from pycudnn.find import Policy
from pycudnn.th import products
from pycudnn.th.geometry import Geometry
from pycudnn.th.update import update


def conv2Dmul(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """One plane with one kernel."""
    product = products.mul(t, k, Geometry((srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv3Dmul(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    sdepth: int,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """One plane with one kernel."""
    product = products.mul(t, k, Geometry((sdepth, srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv2Dcmul(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(P, ...) with (P, ...), plane by plane, gives (P, ...)."""
    product = products.cmul(t, k, Geometry((srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv3Dcmul(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    sdepth: int,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(P, ...) with (P, ...), plane by plane, gives (P, ...)."""
    product = products.cmul(t, k, Geometry((sdepth, srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv2Dmv(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(C, ...) with (K, C, ...), summed over C, gives (K, ...)."""
    product = products.mv(t, k, Geometry((srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv3Dmv(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    sdepth: int,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(C, ...) with (K, C, ...), summed over C, gives (K, ...)."""
    product = products.mv(t, k, Geometry((sdepth, srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv2Dmm(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(N, C, ...) with (K, C, ...), summed over C, gives (N, K, ...)."""
    product = products.mm(t, k, Geometry((srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv2Dger(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(C, ...) with (K, ...), every pair, gives (K, C, ...)."""
    product = products.ger(t, k, Geometry((srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv3Dger(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    sdepth: int,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(C, ...) with (K, ...), every pair, gives (K, C, ...)."""
    product = products.ger(t, k, Geometry((sdepth, srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv2Dmap(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    map: Any,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(P, ...) with (P, ...): row i of `map`, a 1-based (from, to), applies `k[i]`."""
    product = products.mapped(t, k, map, Geometry((srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv3Dmap(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    map: Any,
    sdepth: int,
    srow: int,
    scol: int,
    vf: str,
    xc: str,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(P, ...) with (P, ...): row i of `map`, a 1-based (from, to), applies `k[i]`."""
    product = products.mapped(t, k, map, Geometry((sdepth, srow, scol), vf, xc))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv2DRevger(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    srow: int,
    scol: int,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(C, ...) correlated with (K, ...) dilated by the strides gives (K, C, ...)."""
    product = products.revger(t, k, (srow, scol))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv3DRevger(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    sdepth: int,
    srow: int,
    scol: int,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """(C, ...) correlated with (K, ...) dilated by the strides gives (K, C, ...)."""
    product = products.revger(t, k, (sdepth, srow, scol))
    return update(r, beta, alpha, t, k, product, policy, device)


def conv2DRevgerm(
    r: Any,
    beta: float,
    alpha: float,
    t: Any,
    k: Any,
    srow: int,
    scol: int,
    *,
    policy: Policy | None = None,
    device: Any = None,
) -> Any:
    """`conv2DRevger` of (N, C, ...) and (N, K, ...), summed over N."""
    product = products.revger(t, k, (srow, scol), batch="N")
    return update(r, beta, alpha, t, k, product, policy, device)
