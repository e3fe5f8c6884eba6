"""Gives the simulated device to child processes: tests put this folder on PYTHONPATH."""

import os

if os.environ.get("PYCUDNN_TEST_GPU") == "simulated":
    from tests.simulator import activation

    activation.activate()
