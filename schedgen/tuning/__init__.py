"""Find a rate, and other training settings, by training. spaCy and Optuna are imported on use."""

from .range_test import find_lr, sweep
from .search import tune

__all__ = ["find_lr", "sweep", "tune"]
