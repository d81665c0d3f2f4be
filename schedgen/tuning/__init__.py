"""Find a rate, and other training settings, by training. spaCy and Optuna are imported on use."""

from .search import tune
from .suggestions import RangeTest, find_lr, sweep

__all__ = ["RangeTest", "find_lr", "sweep", "tune"]
