"""Devices, with their memory, streams, timers and small kernels."""
