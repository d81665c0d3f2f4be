"""For spaCy: training, an optimizer, a logger and callbacks. This does not import spaCy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .callbacks import components, dropout
    from .loggers import logger
    from .own_loop import create_optimizer
    from .training import Difference, Outcome, compare, finish, train

__all__ = [
    "Difference",
    "Outcome",
    "compare",
    "components",
    "create_optimizer",
    "dropout",
    "finish",
    "logger",
    "train",
]


def __getattr__(name: str) -> object:
    """Load each on first use. Resolving a block needs none of them."""
    if name in ("components", "dropout"):
        from . import callbacks

        return getattr(callbacks, name)
    if name == "logger":
        from .loggers import logger

        return logger
    if name == "create_optimizer":
        from .own_loop import create_optimizer

        return create_optimizer
    if name in __all__:
        from . import training

        return getattr(training, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
