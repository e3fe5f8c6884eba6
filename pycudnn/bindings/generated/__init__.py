"""Declarations derived from the cuDNN headers by scripts/generate_bindings.py."""
