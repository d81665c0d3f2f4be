"""Stored pickles name `schedgen.call.rebuild`, so this module stays."""

from ._core.calls import rebuild

__all__ = ["rebuild"]
