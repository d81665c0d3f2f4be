"""The config block for an expression, with "100%" and "1 epoch" as they were written."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from .._core.lengths import RunLength, steps_of, within
from ..errors import ScheduleError
from ..expressions import parse

_RUNS = [
    (steps, epoch)
    for steps in (10**9, 10**6, 10**4, 1000, 100)
    for epoch in (10**6, 10**4, 100, 10, 1)
    if epoch < steps
]


def block_of(expression: str) -> dict[str, Any]:
    """A built schedule holds only numbers, so the expression is built for two different runs.

    A number that differs between them came from a length such as "100%", which is put back.
    """
    with contextlib.suppress(ScheduleError):
        return parse(expression).to_config()
    errors = []
    for steps, epoch in _RUNS:
        runs = RunLength(steps, epoch), RunLength(2 * steps, 3 * epoch)
        try:
            first, second = (_build(expression, run) for run in runs)
            return dict(_restored(first, second, _lengths(expression, runs)))
        except ScheduleError as error:
            errors.append(error)
    raise errors[0]


def _build(expression: str, run: RunLength) -> dict[str, Any]:
    return parse(expression, steps=run.steps, steps_per_epoch=run.steps_per_epoch).to_config()


def _lengths(expression: str, runs: tuple[RunLength, ...]) -> dict[tuple[int, ...], str]:
    """The lengths that an expression gives as text, by the steps that they are in each run."""

    def steps(text: str, run: RunLength) -> int:
        with within(run):
            return steps_of("length", text)

    lengths = {}
    for node in ast.walk(ast.parse(expression.strip(), mode="eval")):
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            with contextlib.suppress(ScheduleError):
                key = tuple(steps(text, run) for run in runs)
                lengths[key] = text
    return lengths


def _restored(first: Any, second: Any, lengths: dict[tuple[int, ...], str]) -> Any:
    if first == second:
        return first
    if isinstance(first, dict) and first.keys() == second.keys():
        return {key: _restored(first[key], second[key], lengths) for key in first}
    if isinstance(first, list):
        return [_restored(a, b, lengths) for a, b in zip(first, second, strict=True)]
    if isinstance(first, dict) or (first, second) not in lengths:
        raise ScheduleError("a length in this expression cannot be kept. Write the block by hand.")
    return lengths[first, second]
