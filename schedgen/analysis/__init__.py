"""Plot and check schedules before training."""

from .checks import check, check_training
from .parts import Finding
from .pictures import plot
from .rate_rules import judge_values

__all__ = ["Finding", "check", "check_training", "judge_values", "plot"]
