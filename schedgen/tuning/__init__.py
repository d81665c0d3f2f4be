"""Find a rate, and other training settings, by training. spaCy and Optuna are imported on use."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .pipelines import find_lr
    from .results import RangeTest
    from .search import tune
    from .sweeping import sweep

__all__ = ["RangeTest", "find_lr", "sweep", "tune"]


def __getattr__(name: str) -> object:
    """Load each on first use. A range test in torch needs nothing of spaCy's trainer."""
    if name == "RangeTest":
        from . import results

        return results.RangeTest
    if name == "find_lr":
        from . import pipelines

        return pipelines.find_lr
    if name == "sweep":
        from . import sweeping

        return sweeping.sweep
    if name == "tune":
        from . import search

        return search.tune
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
