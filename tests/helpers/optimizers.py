"""Small torch optimizers for the scheduler's tests, and timm's real ones."""

import functools
import importlib
import importlib.util
import io
import sys
import types

import pytest
import torch

import schedgen as sg


def group(**options):
    return {"params": [torch.nn.Parameter(torch.zeros(1))], **options}


def rates(scheduler, n, key="lr"):
    seen = []
    for _ in range(n):
        seen.append(scheduler.optimizer.param_groups[0][key])
        scheduler.step()
    return seen


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def halving(**options):
    return sg.plateau(1.0, mode="min", patience=1, factor=0.5, **options)


@functools.cache
def timm():
    """timm's `optim` and `scheduler`, which need no torchvision though the rest of timm does.

    Three packages' `__init__` files are not run. Each gets only the name that is used from it.
    """
    spec = importlib.util.find_spec("timm")
    if spec is None:
        pytest.skip("needs timm: pip install --no-deps timm")
    package = sys.modules["timm"] = importlib.util.module_from_spec(spec)
    try:
        for name, module, function in [
            ("layers", "config", "use_reentrant_ckpt"),
            ("models", "_manipulate", "group_parameters"),
        ]:
            bare = sys.modules[f"timm.{name}"] = types.ModuleType(f"timm.{name}")
            bare.__path__ = [f"{package.__path__[0]}/{name}"]
            source = importlib.import_module(f"timm.{name}.{module}")
            setattr(bare, function, getattr(source, function))
        importlib.import_module("timm.optim")
        importlib.import_module("timm.scheduler")
    finally:  # other libraries must not find the partial package
        for name in [name for name in sys.modules if name.partition(".")[0] == "timm"]:
            del sys.modules[name]
    return package
