"""The random generators that training draws from."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core.state import State


def python_state() -> list[Any]:
    version, words, gauss = random.getstate()
    return [version, list(words), gauss]


def set_python_state(state: list[Any]) -> None:
    random.setstate((state[0], tuple(state[1]), state[2]))


def capture() -> State:
    """The state of Python's, numpy's and torch's global generators, as JSON types."""
    numpy_state: Any = np.random.get_state()
    state = {
        "python": python_state(),
        "numpy": [numpy_state[0], numpy_state[1].tolist(), *numpy_state[2:]],
    }
    if torch := sys.modules.get("torch"):
        state["torch"] = [torch.get_rng_state().numpy().tobytes().hex()]
        if torch.cuda.is_initialized():
            state["torch"] += [s.numpy().tobytes().hex() for s in torch.cuda.get_rng_state_all()]
    return state


def restore(state: State) -> None:
    set_python_state(state["python"])
    np.random.set_state(tuple(state["numpy"]))
    if (torch := sys.modules.get("torch")) and "torch" in state:
        cpu, *gpus = (torch.ByteTensor(list(bytes.fromhex(text))) for text in state["torch"])
        torch.set_rng_state(cpu)
        if gpus and torch.cuda.device_count() == len(gpus):
            torch.cuda.set_rng_state_all(gpus)


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Leave the generators as they were."""
    state = capture()
    try:
        yield
    finally:
        restore(state)


def seed(number: int) -> None:
    """Seed the generators that `preserved` puts back. spaCy's way would seed the GPU's too."""
    random.seed(number)
    np.random.seed(number)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(number)
