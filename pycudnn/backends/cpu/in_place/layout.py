"""Dividing the work into tasks: a tile of positions for a block of outputs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from pycudnn.arrays.dtypes import ITEMSIZE
from pycudnn.arrays.layouts import Shape
from pycudnn.backends.cpu.direct import planning
from pycudnn.backends.cpu.direct.shapes import PANEL_BYTES, Tile, extent_of, tiles_for
from pycudnn.backends.cpu.geometry import Geometry, ceil_div
from pycudnn.backends.cpu.in_place.segments import Segment, segments_of
from pycudnn.backends.cpu.method import SMALL_CALL, Resources

# Rows that all panels visit before the next ones, so that the source is fetched at an even pace.
CHUNK = 48
_POSITIONS = (1024, 256, 64)  # in a tile
_MOST_CLASSES = 2048  # of positions with the same taps; each task looks through them all
_MOST_TAPS = 64  # along an axis, beyond which its edges fall apart into single positions
_CACHED_BYTES = 512 << 10  # of a tile's window, which its next slice should still find


class Layout:
    """One thread's scratch holds the packed weights of a block, and the tables of a task."""

    def __init__(
        self,
        geometry: Geometry,
        segments: Sequence[Sequence[Segment]],
        kernel: Tile,
        threads: int,
        outputs: int,
        tile: Shape,
    ) -> None:
        self.geometry, self.segments, self.kernel = geometry, segments, kernel
        self.threads, self.outputs, self.tile = threads, outputs, tile
        self.panel_bytes = _panel_bytes(geometry, kernel)
        self.parts = planning.offsets(
            packed=ceil_div(outputs, kernel.width) * self.panel_bytes,
            bias=outputs * ITEMSIZE[kernel.dtype],
            rows=16 * math.prod(tile),
            whole_taps=16 * geometry.taps,
            last_taps=16 * geometry.taps,
        )
        self.nbytes = self.parts["scratch_bytes"]
        self.tiles = planning.tile_count(geometry, tile)
        self.blocks = geometry.groups * ceil_div(geometry.outputs, outputs)
        self.tasks = self.blocks * self.tiles

    def _counts(self) -> list[int]:
        """The positions, the pieces that segments have in tiles, and the taps of each kind."""
        counts = [self.geometry.batch] * 4
        for segments, size in zip(self.segments, self.tile, strict=True):
            rows = []
            for _, positions, taps, _ in segments:
                pieces = (positions.stop - 1) // size - positions.start // size + 1
                rows.append([n * k for k in (1, len(taps)) for n in (len(positions), pieces)])
            counts = [n * sum(column) for n, *column in zip(counts, *rows, strict=True)]
        return counts

    def _summing_cycles(self) -> float:
        g, kernel = self.geometry, self.kernel
        positions, pieces, products, piece_taps = self._counts()
        total: float = self.blocks * (3 * positions + 60 * pieces + 3 * piece_taps)
        whole, left = divmod(g.outputs, kernel.width)
        for tile, panels in ((kernel, whole), (kernel.narrowed(g.outputs), left > 0)):
            # Each piece ends in a tile that is about half empty.
            taps = products / tile.rows + piece_taps / 2
            streaming = 0.15 * tile.vectors if self.panel_bytes > PANEL_BYTES else 0
            run = (tile.term_cycles(tile.rows) + streaming) * g.inputs + (0 if tile.lanewise else 2)
            ends = positions * (tile.vectors + 2) + 30 * (pieces + positions / CHUNK)
            total += g.groups * panels * (taps * run + ends)
        return total

    def _memory_cycles(self) -> float:
        g, unit = self.geometry, ITEMSIZE[self.kernel.dtype]
        d, h, w = (
            min(extent_of(axis, n), axis.source) for axis, n in zip(g.axes, self.tile, strict=True)
        )
        channels = self.outputs if self.kernel.lanewise else g.inputs
        reach = extent_of(g.axes[0], 1)
        if reach * h * w * channels * unit > _CACHED_BYTES:
            d = self.tile[0] * reach
        read = self.tasks * d * h * w * channels
        written = g.batch * g.groups * g.outputs * math.prod(axis.result for axis in g.axes)
        return unit * (read + written) / 10

    @cached_property
    def _work(self) -> tuple[float, float]:
        """The cycles of all tasks, and of packing one block."""
        packing = self.outputs * (self.geometry.inputs * self.geometry.taps + 20)
        return self._summing_cycles() + self._memory_cycles(), packing

    @property
    def workers(self) -> int:
        tasks, packing = self._work
        small = tasks + self.blocks * packing < SMALL_CALL
        return 1 if small else min(self.threads, self.tasks)

    def cycles(self) -> float:
        (tasks, packing), workers = self._work, self.workers
        if workers == 1:
            return tasks + self.blocks * packing
        # Threads seldom keep pace, so the last task is partly run alone.
        rounds = ceil_div(self.tasks, workers) + 0.2
        packs = min(rounds, self.blocks * workers, self.blocks / workers + 2, self.blocks)
        return tasks / self.tasks * rounds + packs * packing + SMALL_CALL / 2


def _panel_bytes(geometry: Geometry, kernel: Tile) -> int:
    return geometry.taps * geometry.inputs * kernel.width * ITEMSIZE[kernel.dtype]


def _tiles(geometry: Geometry) -> Iterator[Shape]:
    """Whole lines if they fit, in one slice or in several that share their neighbours."""
    depth, height, width = (axis.count for axis in geometry.axes)
    for positions, slices in itertools.product(_POSITIONS, (1, 8)):
        w = planning.even_block(width, positions // min(slices, depth))
        h = planning.even_block(height, positions // min(slices, depth) // w)
        yield planning.even_block(depth, positions // (h * w)), h, w


def layouts(geometry: Geometry, lanewise: bool, resources: Resources) -> Iterator[Layout]:
    """Those that fit. A panel has all the terms of its sums, so there may be none."""
    if max(axis.taps for axis in geometry.axes) > _MOST_TAPS:
        return
    segments = [segments_of(axis) for axis in geometry.axes]
    if math.prod(map(len, segments)) > _MOST_CLASSES:
        return
    tiles, room = sorted(set(_tiles(geometry))), resources.scratch
    for kernel in tiles_for(geometry.dtype, geometry.outputs, lanewise):
        most = room * 15 // 16 // _panel_bytes(geometry, kernel) * kernel.width
        blocks = planning.halvings(geometry.outputs, 64, most, kernel.width) if most else []
        for outputs, tile in itertools.product(blocks[:3], tiles):
            layout = Layout(geometry, segments, kernel, resources.threads, outputs, tile)
            if layout.nbytes <= room:
                yield layout
