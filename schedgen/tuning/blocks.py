"""The config block for a suggested rate."""

from __future__ import annotations

from typing import Any

from ..recipes import inverse_sqrt

Settings = dict[str, Any]
WARMUP = 0.1  # of the run. Scores were flat from 3% to 25%
ENDLESS_WARMUP = 200  # steps, for a run with no end: spaCy's first evaluation after step 0


def rate_block(
    peak: float, total_steps: int | str | None, shape: str = "warmup_linear", warmup: float = WARMUP
) -> Settings:
    """The block of a warmup and a decay. `warmup` is a fraction of the run."""
    if total_steps is None:  # a run with no end has nothing to decay towards
        return inverse_sqrt(peak, ENDLESS_WARMUP).to_config()
    block: Settings = {
        "@schedules": f"schedgen.{shape}.v1",
        "peak": peak,
        "warmup_steps": f"{warmup:.0%}",
    }
    if shape == "wsd":
        block["decay_steps"] = "30%"
    block["total_steps"] = total_steps
    return block
