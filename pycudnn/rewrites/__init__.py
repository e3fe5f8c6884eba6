"""Turning a problem into an easier one plus the copies around it. Nothing here chooses."""

from pycudnn.rewrites.naming import Rewrite, rewrite

__all__ = ["Rewrite", "rewrite"]
