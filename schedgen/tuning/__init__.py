"""Find a rate, and other training settings, by training. spaCy and Optuna are imported on use."""

from .search import tune
from .suggestions import find_lr, sweep

__all__ = ["find_lr", "sweep", "tune"]
