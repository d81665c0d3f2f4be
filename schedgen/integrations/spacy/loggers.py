"""`schedgen.Logger.v1`: shows the scheduled values, feeds the plateaus and saves their state."""

from __future__ import annotations

from typing import Any

from ..._core import arguments as check
from ...errors import ScheduleError
from ._config.layout import LOGGER
from ._hooks.logger import Hooks, Setup, Watcher


def logger(
    metric: Any = "score",
    logger: Any = None,
    console_output: Any = True,
    progress_bar: Any = False,
    first_step: Any = 0,
) -> Setup:
    """spaCy's table, with a column for each scheduled value.

    Args:
        metric: What plateaus receive at each evaluation: "score", or a key such as "ents_f".
        logger: Another logger, which gets everything, with the values among the scores.
        console_output: Whether to print the table. Turn it off if `logger` prints its own.
        progress_bar: Whether to show the way to the next evaluation.
        first_step: The number of this run's first update. `schedgen resume` sets it.
    """
    try:
        metric, console_output, progress_bar = (
            check.from_text(value) if isinstance(value, str) else value
            for value in (metric, console_output, progress_bar)
        )
        if not isinstance(metric, str) or not metric:
            raise check.refuse("metric", metric, 'must be "score" or a key such as "ents_f".')
        if logger is not None and not callable(logger):
            raise check.refuse("logger", logger, "must be a block with a @loggers line.")
        console_output = check.flag("console_output", console_output)
        progress_bar = check.flag("progress_bar", progress_bar)
        first_step = check.whole("first_step", first_step)
    except ScheduleError as error:
        raise error.located(section="training.logger", function=LOGGER) from None

    def table(*args: Any) -> Hooks:
        from spacy.training.loggers import console_logger

        return console_logger(progress_bar=progress_bar)(*args)  # type: ignore[no-any-return]

    return Watcher(table if console_output else None, logger, metric, first_step, saves=True)
