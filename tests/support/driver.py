"""For tests that call the CUDA driver themselves."""


def ok(result):
    """The value, if any, of a `cuda.bindings.driver` call that must have succeeded."""
    status, *values = result
    assert status == 0
    return values[0] if values else None
