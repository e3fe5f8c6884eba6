"""The suites of scripts/benchmark.py.

Each module whose name has no leading underscore is a suite. It defines `cases(options)`, which
yields a `_harness.Case` for each row and leaves the costly work to that case's `measure`.
"""
