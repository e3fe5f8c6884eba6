"""Lists of problems: built-in, from CSV or ONNX files, or recorded."""

from pycudnn.workloads.layer import Layer
from pycudnn.workloads.loading import builtin, builtin_names, load
from pycudnn.workloads.workload import Workload

__all__ = ["Layer", "Workload", "builtin", "builtin_names", "load"]
