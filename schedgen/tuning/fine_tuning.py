"""The two range tests for a pretrained model under new layers, in spaCy and in torch alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from .measuring import LossCurve
from .valleys import find_edge, peak_for

_NEW_LAYERS = 0.1  # on a frozen encoder they tolerate a far higher rate than is good for them
# A pretrained encoder is ruined well before a flat loss shows that. On hard tasks of two classes,
# MiniLM and DistilBERT both did worse at each doubling from 5e-5, and learnt nothing at 4e-4.
_UNDER_EDGE = 10
_HIGHEST_UNSEEN = 7e-5

_NO_VALLEY = "The loss has no valley, and begins to rise at about {:.2g}."


def run_both(
    test_new: Callable[[], LossCurve],
    test_pretrained: Callable[[str, float], LossCurve],
    names: Iterable[str],
    steps: int | None,
    plain_sgd: bool,
) -> tuple[LossCurve, dict[str, LossCurve]]:
    """First the new layers, with the rest frozen. Then each pretrained part, while those learn.

    Args:
        test_new: Makes the first test.
        test_pretrained: Makes a second, given the part's name and the new layers' rate.
        names: Of the pretrained parts.
        steps: The length of the run that the peaks are for.
        plain_sgd: Whether the optimizer has neither momentum nor Adam's scaling.
    """
    new = read_new(test_new(), steps, plain_sgd)
    if new.peak is None:
        return new, {}
    pretrained = {}
    for name in names:
        pretrained[name] = _read_pretrained(test_pretrained(name, new.peak), steps, plain_sgd)
    return new, pretrained


def read_whole(curve: LossCurve, steps: int | None, plain_sgd: bool) -> LossCurve:
    """For a model that is trained at one rate."""
    if not curve.valley:
        return curve
    return curve.with_peak(*peak_for(curve.valley, steps, plain_sgd))


def read_new(curve: LossCurve, steps: int | None, plain_sgd: bool) -> LossCurve:
    """On a hard task they learn nothing alone. Then the rise of the loss stands for the valley."""
    if curve.valley is None and (edge := _edge(curve)):
        curve = replace(curve, valley=edge, reason=_NO_VALLEY.format(edge))
    if curve.valley is None:
        return curve
    peak, why = peak_for(curve.valley * _NEW_LAYERS, steps, plain_sgd)
    layers = f" New layers on an encoder do best at {_NEW_LAYERS:g} times that."
    return curve.with_peak(peak, layers + why)


def _read_pretrained(curve: LossCurve, steps: int | None, plain_sgd: bool) -> LossCurve:
    if curve.valley is None and (edge := _edge(curve)):
        rate = min(edge / _UNDER_EDGE, _HIGHEST_UNSEEN)
        reason = f"{_NO_VALLEY.format(edge)} Pretrained layers need far less, so take {rate:.2g}."
        curve = replace(curve, valley=rate, reason=reason)
    return read_whole(curve, steps, plain_sgd)


def _edge(curve: LossCurve) -> float | None:
    return find_edge(np.array(curve.rates), np.array(curve.losses))
