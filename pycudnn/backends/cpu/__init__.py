"""The CPU backend: several methods for each convolution, ranked by their own cost estimates."""

from pycudnn.backends.cpu.catalogue import candidates, resolve

__all__ = ["candidates", "resolve"]
