"""Transformers' Trainer, Lightning and Accelerate, for real, on a tiny model."""

import json
import os
import socket

import pytest
from support import PROGRAMS, python

import schedgen as sg

torch = pytest.importorskip("torch", reason="needs torch: install the extra `torch`")

from schedgen.integrations.torch import Scheduler  # noqa: E402

DATA = [{"x": torch.tensor([float(i % 3)]), "labels": torch.tensor([1.0])} for i in range(48)]

# An evaluation every 3 updates, none better than the first that the plateau hears, after update 6.
EXPECTED = [0.1 * min(t / 4, (24 - t) / 20) * 0.5 ** max(t // 3 - 2, 0) for t in range(20)]


def watched_scheduler(parameters, used):
    optimizer = torch.optim.SGD(parameters, lr=1.0)
    optimizer.register_step_pre_hook(lambda opt, *_: used.append(opt.param_groups[0]["lr"]))
    return Scheduler(
        optimizer,
        sg.warmup(sg.plateau(sg.linear(0.1, 0, 20), mode="min", patience=1, factor=0.5), 4),
    )


class Tiny(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, x, labels):
        guess = super().forward(x)
        return {"loss": (guess - labels).square().mean(), "logits": guess}


def run_trainer(folder, resume=None, metric="stuck", eval_dataset=DATA[:4]):
    transformers = pytest.importorskip("transformers")
    from schedgen.integrations.transformers import PlateauCallback

    model, used = Tiny(), []
    scheduler = watched_scheduler(model.parameters(), used)
    args = transformers.TrainingArguments(
        folder, max_steps=20, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        eval_strategy="steps", eval_steps=3, eval_on_start=True, save_steps=9,
        use_cpu=True, report_to=[], disable_tqdm=True,
    )  # fmt: skip
    trainer = transformers.Trainer(
        model,
        args,
        train_dataset=DATA,
        eval_dataset=eval_dataset,
        compute_metrics=lambda _: {"stuck": 1.0},
        optimizers=(scheduler.optimizer, scheduler),
        callbacks=[PlateauCallback(metric)],
    )
    trainer.train(resume_from_checkpoint=resume)
    return used


def test_trainer_steps_once_an_update_and_resumes(tmp_path):
    assert run_trainer(tmp_path / "a") == pytest.approx(EXPECTED)
    assert run_trainer(tmp_path / "b", str(tmp_path / "a" / "checkpoint-9")) == pytest.approx(
        EXPECTED[9:]
    )


def test_trainer_with_several_evaluation_sets_and_with_an_unknown_metric(tmp_path):
    sets = {"one": DATA[:2], "two": DATA[:2], "three": DATA[:2]}
    assert run_trainer(tmp_path, metric="eval_two_stuck", eval_dataset=sets) == pytest.approx(
        EXPECTED
    )
    with pytest.raises(sg.ScheduleError, match=r"'eval_f1' was not logged.*eval_stuck"):
        run_trainer(tmp_path, metric="f1")


def run_lightning(folder, max_steps, resume=None):
    lightning = pytest.importorskip("lightning.pytorch")
    from schedgen.integrations.lightning import PlateauCallback, per_update

    used = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Tiny()

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def validation_step(self, batch):
            self.log("stuck", 1.0, batch_size=2)

        def configure_optimizers(self):
            return per_update(watched_scheduler(self.parameters(), used))

    saving = lightning.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1)
    trainer = lightning.Trainer(
        max_steps=max_steps, accumulate_grad_batches=2, val_check_interval=6, accelerator="cpu",
        callbacks=[PlateauCallback("stuck"), saving],
        logger=False, enable_progress_bar=False, enable_model_summary=False,
    )  # fmt: skip
    loaders = [torch.utils.data.DataLoader(data, batch_size=2) for data in (DATA, DATA[:4])]
    trainer.fit(Module(), *loaders, ckpt_path=resume)
    return used


@pytest.mark.parametrize("stop", [9, 12], ids=["mid-epoch", "epoch-end"])
def test_lightning_steps_once_an_update_and_resumes(tmp_path, stop):
    assert run_lightning(tmp_path / "a", 20) == pytest.approx(EXPECTED)
    assert run_lightning(tmp_path / "b", stop) == pytest.approx(EXPECTED[:stop])
    assert run_lightning(tmp_path / "c", 20, tmp_path / "b" / f"step={stop}.ckpt") == pytest.approx(
        EXPECTED[stop:]
    )


@pytest.mark.parametrize("processes", [1, 2])
def test_every_rank_uses_the_single_process_rates(tmp_path, processes):
    pytest.importorskip("accelerate")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    python(
        *("-m", "torch.distributed.run", "--nproc-per-node", processes),
        *("--master-addr", "127.0.0.1", "--master-port", port),
        *(PROGRAMS / "ranks.py", tmp_path),
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback},
    )
    for rank in range(processes):
        seen = json.loads((tmp_path / f"{rank}.json").read_text())
        assert (
            seen["ddp"] == seen["accelerate"] == pytest.approx([1 - t / 10000 for t in range(2501)])
        )
        assert seen["ddp"][2500] == 0.75
        # The mean loss is 5, 4, 4, 3, 3. Each rank alone would cut at other times.
        assert seen["ddp plateau"] == seen["accelerate plateau"] == [1, 1, 0.5, 0.5, 0.25]
        assert seen["reloaded"] == 0.75 - 1e-4
        assert "not finite" in seen["nan"]
