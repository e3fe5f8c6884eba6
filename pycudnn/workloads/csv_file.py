"""Workloads as CSV files, the way spreadsheets save them and people type them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pycudnn.errors import ArgumentError
from pycudnn.runtime.paths import replace_file
from pycudnn.workloads.layer import Layer
from pycudnn.workloads.rows import COLUMNS, CellError, layer_of, rows_of

MOST_ROWS = 100_000
_MOST_BYTES = 64 << 20
_HEAD_ROWS = 50  # titles and notes may stand above the header
_DELIMITERS = ",;\t|"


def read(path: Path) -> list[Layer]:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ArgumentError(f"{path}: a workload may have {MOST_ROWS:,} rows and 64 MiB at most")
    text = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best()
    return parse(str(text or ""), str(path))


def parse(text: str, source: str) -> list[Layer]:
    """The layers in a table. Errors count rows as a spreadsheet does."""
    delimiter, header_row, header = _find_header(text, source)
    for column in COLUMNS:
        if header.count(column) > 1:
            raise ArgumentError(f"{source}: row {header_row}, column {column}: appears twice")
    filled = (row for row in _rows(text, delimiter, source, header_row) if _has_data(row[1]))
    rows = list(itertools.islice(filled, MOST_ROWS + 1))
    if len(rows) > MOST_ROWS:
        raise ArgumentError(f"{source}: a workload may have {MOST_ROWS:,} rows at most")

    layers: list[Layer] = []
    for number, cells in rows:
        if cells[0].isalpha() and list(map(_column, cells)) == header:  # joined files
            continue
        named = dict(itertools.zip_longest(header, cells, fillvalue=""))
        if number == rows[-1][0] and cells[0].lower() == "total" and not named.get("kind"):
            continue  # a spreadsheet's row of sums
        try:
            _check_length(header, cells)
            layers.append(layer_of(named, f"layer{len(layers) + 1}"))
        except CellError as error:
            raise ArgumentError(f"{source}: row {number}, {error}") from None
    if not layers:
        raise ArgumentError(f"{source}: there are no layers below the header in row {header_row}")
    return layers


def _check_length(header: list[str], cells: list[str]) -> None:
    """A row that has gained or lost a cell would put sizes in the wrong columns."""
    lost = [name for name in header[len(cells) :] if name in COLUMNS]
    if lost or any(cells[len(header) :]):
        column = lost[0] if lost else str(len(header) + 1)
        raise CellError(column, f"the row has {len(cells)} cells, but the header has {len(header)}")


def _has_data(cells: list[str]) -> bool:
    is_comment = bool(cells) and cells[0].startswith("#") and not any(map(str.isdigit, cells))
    return any(cells) and not is_comment


def _rows(text: str, delimiter: str, source: str, skip: int = 0) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if number > skip:
                yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise ArgumentError(f"{source}: row {number + 1} is not CSV: {error}") from None


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower().lstrip("#\ufeff ")).replace("padding", "pad")


def _find_header(text: str, source: str) -> tuple[str, int, list[str]]:
    """The delimiter, number and column names of the first row that names the most columns."""
    most, best = 1, None
    for delimiter in _DELIMITERS:
        with suppress(ArgumentError):
            for number, cells in itertools.islice(
                _rows(text[:65536], delimiter, source), _HEAD_ROWS
            ):
                header = list(map(_column, cells))
                if (known := len(set(header).intersection(COLUMNS))) > most:
                    most, best = known, (delimiter, number, header)
    if best is None:
        raise ArgumentError(
            f"{source}: row 1: found no header with the columns n, c, d, h, w, k, kd, kh and kw; "
            "a workload is a CSV file or a model whose name ends in .onnx"
        )
    return best


def write(path: Path, layers: Iterable[Layer]) -> None:
    rows = [row for layer in layers for row in rows_of(layer)]
    used = set().union(*rows) or set("ncdhwk")
    text = io.StringIO()
    writer = csv.DictWriter(text, [column for column in COLUMNS if column in used])
    writer.writeheader()
    writer.writerows(rows)
    try:
        replace_file(path.resolve(), text.getvalue().encode())
    except OSError as error:
        raise ArgumentError(f"{path} cannot be written: {error.strerror}") from None
