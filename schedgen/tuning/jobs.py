"""A spaCy config as the user gave it, and the way from it to a pipeline ready to train."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._core.arguments import refuse
from .._core.config_limits import read_config
from .._core.config_text import entry, load
from .._core.extras import need
from .._core.user_code import import_code
from ..errors import ScheduleError, explain

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the steps done and the steps in all, or 0 if that is not known."""

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Job:
    """Plain types, so that it can go to another process. The file is read once, as `text`."""

    text: str
    overrides: dict[str, Any]
    code: str | None
    gpu_id: int

    @classmethod
    def read(
        cls, path: PathLike, overrides: Mapping[str, Any] | None, code: PathLike | None, gpu_id: int
    ) -> Job:
        need("spacy", "spacy")
        if not isinstance(path, (str, os.PathLike)):
            raise refuse("config", path, "is not the path of a config file.")
        if not {"nlp", "training"} <= set(load(path, overrides)):
            raise ScheduleError(
                f"{path}: is not a whole spaCy config: it needs [nlp] and [training]."
            )
        given = {
            k: str(v) if isinstance(v, os.PathLike) else v for k, v in (overrides or {}).items()
        }
        return cls(read_config(path), given, None if code is None else str(code), gpu_id)

    def config(self, overridden: bool = True) -> Any:
        from confection import Config

        overrides = self.overrides if overridden else {}
        return Config().from_str(self.text, overrides=overrides, interpolate=False)

    def pipeline(self, config: Any) -> Any:
        """An initialized pipeline, as `spacy train` makes it."""
        import spacy
        from spacy.training.initialize import init_nlp

        import_code(self.code)
        with spacy_errors("spaCy cannot set up this run"):
            if self.gpu_id >= 0:
                spacy.require_gpu(self.gpu_id)
            return init_nlp(config, use_gpu=self.gpu_id)

    def horizon(self, nlp: Any) -> int | str | None:
        """What `total_steps` should be: a reference, a number, or `None` if the run has no end."""
        training = nlp.config.interpolate()["training"]
        max_steps, epochs = training["max_steps"], training["max_epochs"]
        if 0 < epochs <= (max_steps or epochs):
            batches = 0
            for batches, _ in enumerate(training_batches(nlp, epochs)[1], 1):
                if 0 < max_steps < batches:
                    break
            else:
                return batches
        if max_steps <= 0:
            return None
        in_file = entry(self.config(overridden=False), "training.max_steps") is not None
        return "${training.max_steps}" if in_file else int(max_steps)


def training_batches(nlp: Any, epochs: int) -> tuple[dict[str, Any], Iterator[Any]]:
    """The resolved `[training]` block, and its batches. No limit is 0 epochs; streaming is -1."""
    from spacy.training.loop import create_train_batches
    from spacy.util import registry, resolve_dot_names

    config = nlp.config.interpolate()
    training = registry.resolve(config["training"])
    (corpus,) = resolve_dot_names(config, [training["train_corpus"]])
    return training, create_train_batches(nlp, corpus, training["batcher"], epochs)


@contextmanager
def spacy_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except ScheduleError:
        raise
    except Exception as error:
        raise ScheduleError(f"{doing}: {explain(error)}") from error
