"""Optional dependencies."""

from __future__ import annotations

from importlib.util import find_spec

from ..errors import ScheduleError


def need(module: str, extra: str) -> None:
    """Raise an error that names the extra to install, if `module` is missing."""
    if find_spec(module) is None:
        raise ScheduleError(f"this needs {module}. Install schedgen with its extra `{extra}`.")
