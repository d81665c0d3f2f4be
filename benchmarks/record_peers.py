"""Record values from Composer, mmengine, ignite, pytorch-optimizer and timm, for the tests.

    pip install --no-deps mosaicml pytorch-ignite pytorch-optimizer timm && pip install mmengine
    python benchmarks/record_peers.py

Composer's package needs torchvision, so only its schedulers and its `Time` are imported.
"""

import importlib
import importlib.util
import json
import sys
import types
from importlib.metadata import version
from pathlib import Path

import torch

TESTS = Path(__file__).parent.parent / "tests"
LR, STEPS = 0.1, 120


def optimizer():
    return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], LR)


def stepped(own, scheduler):
    return [(own.param_groups[0]["lr"], own.step(), scheduler.step())[0] for _ in range(STEPS)]


def composer(name, params):
    if "composer" not in sys.modules:
        root = importlib.util.find_spec("composer").submodule_search_locations[0]
        for package in ("composer", "composer.core", "composer.optim"):
            sys.modules[package] = types.ModuleType(package)
            sys.modules[package].__path__ = [f"{root}/{package.partition('.')[2]}"]
        sys.modules["composer.utils"] = types.ModuleType("composer.utils")
        spec = importlib.util.spec_from_file_location("enums", f"{root}/utils/string_enum.py")
        spec.loader.exec_module(enums := importlib.util.module_from_spec(spec))
        sys.modules["composer.utils"].StringEnum = enums.StringEnum
        vars(sys.modules["composer.core"]).update(
            vars(importlib.import_module("composer.core.time")), State=object
        )
    core = sys.modules["composer.core"]

    def in_batches(key, value):
        if key == "milestones":
            return [f"{each}ba" for each in value]
        is_time = key in ("step_size", "decay_period", "t_0", "t_max", "t_warmup")
        return f"{value}ba" if is_time else value

    make = getattr(importlib.import_module("composer.optim.scheduler"), name)
    scheduler = make(**{key: in_batches(key, value) for key, value in params.items()})
    whole = core.Time.from_batch(STEPS)
    states = (
        types.SimpleNamespace(timestamp=core.Timestamp(batch=t), max_duration=whole)
        for t in range(STEPS)
    )
    return [LR * scheduler(state) for state in states]


def mmengine(name, params):
    make = getattr(importlib.import_module("mmengine.optim.scheduler"), name)
    return stepped(own := optimizer(), make(own, by_epoch=False, **params))


def ignite(name, params):
    make, own = getattr(importlib.import_module("ignite.handlers"), name), optimizer()
    scheduler = make(own, "lr", **params)
    return [scheduler(None) or own.param_groups[0]["lr"] for _ in range(STEPS)]


def pytorch_optimizer(name, params):
    make = getattr(importlib.import_module("pytorch_optimizer.lr_scheduler"), name, None)
    make = make or getattr(importlib.import_module("pytorch_optimizer"), name)
    scheduler = make(own := optimizer(), **params)
    if name in ("LinearScheduler", "CosineScheduler"):  # they set a rate at their first step
        scheduler.step()
    return stepped(own, scheduler)


def timm(name, params):
    sys.path.append(str(TESTS / "helpers"))
    scheduler = getattr(importlib.import_module("optimizers").timm().scheduler, name)(
        optimizer(), **params
    )
    return [scheduler._get_lr(t)[0] for t in range(STEPS)]


WARMED = {"t_warmup": 12, "t_max": STEPS}
CYCLES = {"start_value": 0.1, "end_value": 0.01, "cycle_size": 20}
WARMING = {"t_max": STEPS, "max_lr": 0.1, "min_lr": 0.01, "init_lr": 0.02, "warmup_steps": 12}
CASES = {
    (composer, "mosaicml"): {
        "StepScheduler": {"step_size": 25, "gamma": 0.3},
        "MultiStepScheduler": {"milestones": [30, 70], "gamma": 0.3},
        "ConstantScheduler": {"alpha": 0.4, "t_max": 50},
        "LinearScheduler": {"alpha_i": 0.9, "alpha_f": 0.1, "t_max": 100},
        "ExponentialScheduler": {"gamma": 0.7, "decay_period": 15},
        "CosineAnnealingScheduler": {"t_max": 100, "alpha_f": 0.1},
        "CosineAnnealingWarmRestartsScheduler": {"t_0": 15, "t_mult": 2, "alpha_f": 0.1},
        "PolynomialScheduler": {"power": 2.5, "t_max": STEPS, "alpha_f": 0.1},
        "MultiStepWithWarmupScheduler": {"t_warmup": 12, "milestones": [30, 70], "gamma": 0.3},
        "ConstantWithWarmupScheduler": {"t_warmup": 12, "alpha": 0.4, "t_max": STEPS},
        "LinearWithWarmupScheduler": {**WARMED, "alpha_i": 0.9, "alpha_f": 0.1},
        "CosineAnnealingWithWarmupScheduler": {**WARMED, "alpha_f": 0.1},
        "PolynomialWithWarmupScheduler": {**WARMED, "power": 2.5, "alpha_f": 0.1},
    },
    (mmengine, "mmengine"): {
        "StepLR": {"step_size": 25, "gamma": 0.3},
        "MultiStepLR": {"milestones": [30, 70], "gamma": 0.3},
        "ConstantLR": {"factor": 0.4, "end": 50},
        "ExponentialLR": {"gamma": 0.97},
        "LinearLR": {"start_factor": 0.1, "end_factor": 0.9, "end": 50},
        "PolyLR": {"eta_min": 0.01, "power": 2.5, "end": 100},
        "CosineAnnealingLR": {"T_max": STEPS, "eta_min": 0.01},
        "CosineRestartLR": {
            "periods": [20, 45, 55],
            "restart_weights": [1, 0.3, 0.6],
            "eta_min": 0.01,
        },
        "OneCycleLR": {
            "eta_max": 0.5,
            "total_steps": STEPS,
            "pct_start": 0.3,
            "div_factor": 25,
            "final_div_factor": 100,
        },
    },
    (ignite, "pytorch-ignite"): {
        "LinearCyclicalScheduler": {**CYCLES, "cycle_mult": 2},
        "CosineAnnealingScheduler": {**CYCLES, "cycle_mult": 2},
        "PiecewiseLinear": {"milestones_values": [(10, 0.01), (40, 0.1), (90, 0.03)]},
    },
    (pytorch_optimizer, "pytorch_optimizer"): {
        "REXScheduler": {"total_steps": 100, "max_lr": 0.1, "min_lr": 0.01},
        "CosineAnnealingWarmupRestarts": {
            "first_cycle_steps": 20,
            "cycle_mult": 2,
            "max_lr": 0.1,
            "min_lr": 0.01,
            "warmup_steps": 5,
            "gamma": 0.7,
        },
        "LinearScheduler": WARMING,
        "CosineScheduler": WARMING,
        "get_wsd_schedule": {"num_warmup_steps": 12, "num_stable_steps": 60, "num_decay_steps": 48},
    },
    (timm, "timm"): {
        "CosineLRScheduler": {"t_initial": 100, "lr_min": 0.01, "k_decay": 1.7},
        "PolyLRScheduler": {"t_initial": 100, "lr_min": 0.01, "k_decay": 1.7, "power": 0.5},
    },
}

if __name__ == "__main__":
    with open(TESTS / "fixtures" / "more_peers.jsonl", "w") as file:
        for (record, package), cases in CASES.items():
            for name, params in cases.items():
                case = {"name": f"{record.__name__}.{name}", "version": version(package)}
                values = [float(f"{value:.12g}") for value in record(name, params)]
                print(
                    json.dumps(case | {"params": {"lr": LR, **params}, "values": values}), file=file
                )
