"""Run under torchrun: each rank writes the rates that it used, with DDP and with Accelerate."""

import json
import math
import sys
import warnings
from pathlib import Path

import torch
from accelerate import Accelerator

import schedgen as sg
from schedgen.integrations.accelerate import per_update
from schedgen.integrations.torch import Scheduler

torch.distributed.init_process_group("gloo")
rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
folder, x, seen = Path(sys.argv[1]), torch.zeros(1, 1), {}
OWN_LOSSES = [[5, 4, 4, 3, 3]] if ranks == 1 else [[5, 6, 1, 2, 0], [5, 2, 7, 4, 6]]


def watched(model, name):
    optimizer, seen[name] = torch.optim.SGD(model.parameters()), []
    optimizer.register_step_pre_hook(lambda opt, *_: seen[name].append(opt.param_groups[0]["lr"]))
    return optimizer


def reductions(scheduler):
    return [
        scheduler.observe(torch.tensor(loss)) or scheduler.get_last_lr()[0]
        for loss in OWN_LOSSES[rank]
    ]


def halving(optimizer):
    return Scheduler(optimizer, sg.plateau(1.0, mode="min", patience=1, factor=0.5))


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
scheduler = Scheduler(watched(model, "ddp"), sg.linear(1, 0, 10000))
for _ in range(2501):
    with model.no_sync():
        model(x).sum().backward()
    model(x).sum().backward()
    scheduler.optimizer.step()
    scheduler.optimizer.zero_grad()
    scheduler.step()
seen["ddp plateau"] = reductions(scheduler := halving(scheduler.optimizer))
with warnings.catch_warnings(record=True) as caught:
    scheduler.observe(math.nan if rank == 0 else -100.0)
seen["nan"] = [scheduler.get_last_lr()[0], *(str(each.message) for each in caught)]
try:
    scheduler.observe("high" if rank == 0 else 1.0)
except sg.ScheduleError as error:
    seen["text"] = str(error)

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
assert accelerator.num_processes == ranks
model = torch.nn.Linear(1, 1)
model, optimizer = accelerator.prepare(model, watched(model, "accelerate"))
scheduler = per_update(accelerator, Scheduler(optimizer, sg.linear(1, 0, 10000)))
for _ in range(2 * 2501):
    with accelerator.accumulate(model):
        accelerator.backward(model(x).sum())
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
accelerator.save_state(folder / "state")
accelerator.wait_for_everyone()
scheduler.step()
accelerator.load_state(folder / "state")
seen["reloaded"] = scheduler.get_last_lr()[0]
seen["accelerate plateau"] = reductions(per_update(accelerator, halving(optimizer)))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    scheduler.step()
    prepared = accelerator.prepare(Scheduler(optimizer, sg.linear(1, 0, 10)))
    prepared.step()
    prepared.step()
seen["prepared"] = [str(each.message) for each in caught]
scheduler.seek(5000)
seen["sought"] = scheduler.get_last_lr()

(folder / f"{rank}.json").write_text(json.dumps(seen))
torch.distributed.destroy_process_group()
