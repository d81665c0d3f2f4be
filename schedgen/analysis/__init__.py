"""Plot and check schedules before training."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .checks import check, check_training
    from .parts import Finding
    from .pictures import plot

__all__ = ["Finding", "check", "check_training", "plot"]


def __getattr__(name: str) -> object:
    """Load each on first use. Looking at a run needs none of the rules."""
    if name in ("check", "check_training"):
        from . import checks

        return getattr(checks, name)
    if name == "Finding":
        from . import parts

        return parts.Finding
    if name == "plot":
        from . import pictures

        return pictures.plot
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
