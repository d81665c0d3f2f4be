"""Find a rate, and other training settings, by training. spaCy and Optuna are imported on use."""

from .range_test import RangeTest, find_lr, sweep
from .search import tune

__all__ = ["RangeTest", "find_lr", "sweep", "tune"]
