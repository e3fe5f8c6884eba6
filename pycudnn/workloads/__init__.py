"""Lists of problems."""

from pycudnn.workloads.builtin import builtin, builtin_names
from pycudnn.workloads.workload import Layer, Workload

__all__ = ["Layer", "Workload", "builtin", "builtin_names"]
