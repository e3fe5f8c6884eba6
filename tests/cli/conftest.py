"""Running the command."""

import sys
from typing import NamedTuple

import pytest


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys, empty_store):
    """Runs `pycudnn` with some arguments in this process."""
    from pycudnn.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pycudnn", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def pools(tmp_path):
    """Writes a workload of so many distinct layers that are quick to tune on the CPU."""

    def write(count):
        rows = "".join(f"pool{index},avg,1,2,{8 + index},2\n" for index in range(count))
        (tmp_path / "pools.csv").write_text(f"layer,kind,n,c,w,kw\n{rows}")
        return tmp_path / "pools.csv"

    return write
