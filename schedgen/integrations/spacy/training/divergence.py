"""Telling that a run has diverged, and what to do about it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...._core.shell import command_line
from ...._core.state import State
from ....errors import ScheduleError
from ..layers import nodes
from .loop import Loop


class DivergedError(ScheduleError):
    """A run's weights or outputs have overflowed."""

    account = ""  # what happened, without the advice


def has_sound_weights(loop: Loop) -> bool:
    layers = [node for _, pipe in loop.nlp.pipeline for node in nodes(pipe)]
    weights = [n.get_param(p) for n in layers for p in n.param_names if n.has_param(p)]
    return all(each.size == 0 or float(abs(each).max()) < 1e6 for each in weights)


def is_divergence(error: Exception, loop: Loop) -> bool:
    """Components raise all sorts of errors once their weights, or their outputs, overflow."""
    from spacy.errors import Errors

    if isinstance(error, ScheduleError):
        return False
    return error.args[:1] == (Errors.E940,) or not has_sound_weights(loop)


def diverged(
    loop: Loop, output: Path, saved_at: int | None, requests: Mapping[str, State]
) -> DivergedError:
    """`requests` are those that the run has taken since it was last saved."""
    left = "Nothing was saved"
    if saved_at is not None:
        kept = [(score, step) for score, step in loop.progress.results if step <= saved_at]
        if kept:
            left = f"model-best is of step {max(kept)[1]:,}"
    advice = "Start again with a lower rate, and --force; schedgen find-lr suggests one."
    for name, request in requests.items():
        if request.get("factor", 0) > 1:
            words = ["schedgen", "requests", output, "--withdraw", name]
            advice = (
                f"A request had multiplied the rate by {request['factor']:g}. To go on "
                f"without it, run `{command_line(words)}`, and then --resume."
            )
    account = (
        f"the run diverged at step {loop.progress.step:,}, at a rate of "
        f"{loop.live.optimizer_rate:.4g}. {left}"
    )
    error = DivergedError(f"{account}. {advice}")
    error.account = account
    return error
