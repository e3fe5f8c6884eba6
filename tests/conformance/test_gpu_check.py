"""scripts/gpu_check.py never passes on less than a real GPU and groups that end well."""

import subprocess
import sys

import pytest

from scripts import gpu_check


def test_it_fails_where_there_is_no_gpu(no_gpu_env, tmp_path):
    command = [sys.executable, gpu_check.__file__, "--output", tmp_path]
    result = subprocess.run(command, env=no_gpu_env, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("no usable GPU: pycudnn.errors.DeviceError")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("body", "limit", "reported"),
    [
        ("pass", 60, None),
        ("raise OSError(__file__)", 60, "OSError: .../test_it.py"),
        ("import os; os._exit(9)", 60, "status 9"),
        ("import pytest; pytest.skip()", 60, "status 0"),
        ("import time; time.sleep(60)", 0.5, "past its limit"),
    ],
)
def test_how_a_group_ends(monkeypatch, tmp_path, body, limit, reported):
    test = tmp_path / "test_it.py"
    test.write_text(f"def test_it():\n    {body}\n")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(gpu_check, "pytest_arguments", lambda name: ["-m", "pytest", str(test)])
    outcome = gpu_check.run_group("one", limit)
    assert str(tmp_path) not in outcome.log
    assert [reported in message for _, message in outcome.failures] == [True] * bool(reported)


@pytest.mark.parametrize(
    ("output", "reported"),
    [
        ("ERROR SUMMARY: 0 errors", None),
        ("RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", None),
        ("Invalid __global__ read of size 2\\n========= ERROR SUMMARY: 10 errors", "Invalid"),
        ("COMPUTE-SANITIZER", "no verdict"),
        (None, "not on the PATH"),
    ],
)
def test_a_sanitized_group_needs_a_clean_verdict(monkeypatch, tmp_path, output, reported):
    test, tool = tmp_path / "test_it.py", tmp_path / "sanitizer"
    test.write_text("def test_it():\n    pass\n")
    if output:
        skip_options = 'while [ "${1#--}" != "$1" ]; do shift; done'
        tool.write_text(f'#!/bin/sh\n{skip_options}\n"$@"\nprintf "========= {output}\\n"\n')
        tool.chmod(0o755)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(gpu_check, "SANITIZER", str(tool))
    monkeypatch.setattr(gpu_check, "pytest_arguments", lambda name: ["-m", "pytest", str(test)])
    outcome = gpu_check.run_group("memcheck", 60)
    assert [reported in message for _, message in outcome.failures] == [True] * bool(reported)


def test_the_sanitizer_is_given_tests_and_kernels_that_exist():
    for _, tests in gpu_check.SANITIZED.values():
        for test in tests:
            path, name = test.split("::")
            assert f"def {name}(" in (gpu_check.ROOT / path).read_text()
    watched = {option.rpartition("=")[2] for option in gpu_check.sanitizer_command("memcheck")}
    assert watched >= {"depthwise", "strided_copy", "channel_sums", "dots"}
