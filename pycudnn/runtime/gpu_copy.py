"""Fitting the copy kernel's tiles to a pair of views."""

from dataclasses import dataclass, replace

from pycudnn.arrays.dtypes import ITEMSIZE
from pycudnn.arrays.view import View
from pycudnn.runtime import kernels
from pycudnn.runtime.device import Copy, Epilogue, Target

_MAX_AXES = 10
_VECTOR_BYTES = 16
_TILE = 8  # elements, at most, on a side


@dataclass(frozen=True)
class _Axis:
    """One axis of the copy, with strides in elements."""

    size: int
    source_size: int
    source: int
    target: int
    channel: bool = False


_NO_AXIS = _Axis(1, 1, 0, 0)


def copier(device: Target, source: View, target: View, epilogue: Epilogue) -> Copy:
    """See `Target.copier`. Both views must be regular."""
    if not target.size:
        return lambda *arguments: None
    axes = _merged_axes(source, target, epilogue.bias or source.shape != target.shape)
    launches = {0: _launch(device, source, target, axes, epilogue, _VECTOR_BYTES)}

    def copy(
        source_ptr: int,
        target_ptr: int,
        stream: int,
        bias: int = 0,
        alpha: float = 1.0,
        beta: float = 0.0,
        /,
    ) -> None:
        odd = (source_ptr | target_ptr) % _VECTOR_BYTES
        alignment = odd & -odd
        if alignment not in launches:
            launches[alignment] = _launch(device, source, target, axes, epilogue, alignment)
        addresses = source_ptr + source.ptr, target_ptr + target.ptr, bias
        launches[alignment](stream, alpha, beta, *addresses)

    return copy


def index_type(threads: int) -> str:
    """The C type that counts so many threads; the narrow one divides much faster."""
    return "int64" if threads >> 31 else "unsigned"


def _merged_axes(source: View, target: View, keep_channels: bool) -> list[_Axis]:
    """The axes from the target's fastest on, with neighbours joined where both views allow."""
    units = ITEMSIZE[source.dtype], ITEMSIZE[target.dtype]
    columns = zip(target.shape, source.shape, source.strides, target.strides, strict=True)
    axes = [
        _Axis(size, given, step // units[0], stride // units[1], keep_channels and index == 1)
        for index, (size, given, step, stride) in enumerate(columns)
        if size > 1 or not given
    ]
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.target)):
        last = merged[-1] if merged else None
        if (
            last
            and not (last.channel or axis.channel)
            and (axis.source, axis.target) == (last.source * last.size, last.target * last.size)
        ):
            merged[-1] = replace(
                last, size=last.size * axis.size, source_size=last.size * axis.size
            )
        else:
            merged.append(axis)
    return merged or [_NO_AXIS]


def _width(view: View, alignment: int, multiples: list[int]) -> int:
    """The longest vector whose every access is aligned: its length must divide all `multiples`."""
    unit = ITEMSIZE[view.dtype]
    width = min(_TILE, max(1, alignment // unit))
    while width > 1 and any(value % width for value in (view.ptr // unit, *multiples)):
        width //= 2
    return width


def _launch(
    device: Target,
    source: View,
    target: View,
    axes: list[_Axis],
    epilogue: Epilogue,
    alignment: int,
) -> kernels.Launch:
    def source_width(along: _Axis) -> int:
        strides = [axis.source for axis in axes if axis is not along]
        return _width(source, alignment, [along.size, along.source_size, *strides])

    across, *others = axes
    columns = 1
    if across.target == 1:
        columns = _width(target, alignment, [across.size, *(axis.target for axis in others)])
    transposed = next((axis for axis in others if axis.source == 1), None)
    if transposed and across.source != 1:
        down, rows, load = transposed, source_width(transposed), "COLUMN"
    else:
        # Narrow rows are taken several at a time, to keep enough loads in flight.
        down = others[0] if others else _NO_AXIS
        rows = _TILE // columns if others else 1
        load = "ROW" if across.source == 1 and source_width(across) >= columns else "ELEMENT"

    def step(axis: _Axis, count: int) -> list[int]:
        parts = axis.source, axis.target, axis is down, axis is across, axis.channel
        return [part * count for part in parts]

    tiles_across, tiles_down = across.size // columns, -(-down.size // rows)
    order = [(tiles_across, step(across, columns)), (tiles_down, step(down, rows))]
    if load == "COLUMN":
        # A warp covers a patch of tiles, so that its loads and its stores both fill whole sectors.
        wide = min(16, max(4, 64 // (columns * ITEMSIZE[target.dtype])))
        wide = tiles_across if tiles_across < 2 * wide else wide
        tall = tiles_down if tiles_down <= max(tiles_across, 32) else 32
        order = [
            (wide, step(across, columns)),
            (tall, step(down, rows)),
            (-(-tiles_across // wide), step(across, columns * wide)),
            (-(-tiles_down // tall), step(down, rows * tall)),
        ]
    order += [(axis.size, step(axis, 1)) for axis in others if axis is not down]
    order = [(count, steps) for count, steps in order if count > 1]

    threads, table = 1, []
    for count, steps in order:
        threads *= count
        table += [*kernels.divisor(count), *steps]
    table += [0] * 8 * (_MAX_AXES - len(order))
    source_channels = source.shape[1] if source.shape != target.shape else 2**62
    bounds = threads, down.size, across.size, source_channels
    return kernels.prepare(
        device,
        package="pycudnn.runtime",
        file="copy.cu",
        name="strided_copy",
        macros={
            "SOURCE": source.dtype,
            "TARGET": target.dtype,
            "ROWS": rows,
            "COLUMNS": columns,
            "LOAD": load,
            "INDEX": index_type(threads),
            "ARITHMETIC": any(epilogue),
        },
        pointers=3,
        constants=[
            *bounds,
            epilogue.relu,
            len(order),
            *step(down, 1),
            *step(across, 1),
            *table,
        ],
        grid=[kernels.blocks(threads)],
    )
