"""Find a rate schedule for a spaCy config by training. spaCy and Optuna are imported on use."""

from .range_test import find_lr
from .search import tune

__all__ = ["find_lr", "tune"]
