"""The optimizer's moving averages of a pipeline's weights."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from ..layers import Key, nodes, torch_modules

if TYPE_CHECKING:
    from spacy.language import Language


class Averages:
    """Starts them from trained weights, and puts them in place for an evaluation or a save.

    Args:
        nlp: The pipeline.
        optimizer: Its optimizer, which may keep no averages.
        trained: The components that start from trained weights.
        covers_torch: Whether torch models are averaged too, which thinc leaves out.
    """

    def __init__(
        self, nlp: Language, optimizer: Any, trained: Collection[str], covers_torch: bool
    ) -> None:
        self._nlp = nlp
        self._optimizer = optimizer
        self._trained = trained
        self._covers_torch = covers_torch
        self._needs_seeding = bool(trained) or covers_torch

    def seed_once(self) -> None:
        """thinc's averages start from zero, which would shrink weights that are trained already."""
        if not self._needs_seeding:
            return
        from thinc.api import torch2xp

        self._needs_seeding = False
        averages = self._optimizer.averages
        if averages is None:
            return
        for name, pipe in self._nlp.pipeline:
            if name in self._trained:
                for node in nodes(pipe):
                    for parameter in filter(node.has_param, node.param_names):
                        averages.setdefault((node.id, parameter), node.get_param(parameter).copy())
        if self._covers_torch:
            for key, weights in self._torch_weights():
                averages.setdefault(key, torch2xp(weights.float().clone()))

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Inside, the pipeline has the averages as its weights, if the optimizer keeps any."""
        from thinc.api import xp2torch

        averages = self._optimizer.averages
        raw = []
        try:
            if self._covers_torch and averages:
                for key, weights in self._torch_weights():
                    if key in averages:
                        raw.append((weights, weights.clone()))
                        weights.copy_(xp2torch(averages[key]).reshape(weights.shape))
            with self._nlp.use_params(averages):
                yield
        finally:
            for weights, kept in raw:
                weights.copy_(kept)

    def _torch_weights(self) -> Iterator[tuple[Key, Any]]:
        for _, pipe in self._nlp.pipeline:
            for shim, module in torch_modules(pipe):
                for name, weights in module.named_parameters():
                    yield (shim.id, name), weights.data
