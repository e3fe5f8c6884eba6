"""The replacements for those cuDNN functions that need a GPU."""

from tests.simulator import cudnn_classic, cudnn_graph, cudnn_handles
from tests.simulator.activation import real_function

__all__ = ["cudnn_classic", "cudnn_graph", "look_up"]


def look_up(library, name):
    """What `library.name` is under the simulator."""
    function = real_function(library, name)
    cudnn_handles.library = library
    return cudnn_handles.FUNCTIONS.get(name, function)
