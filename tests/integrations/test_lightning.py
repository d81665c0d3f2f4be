"""Lightning, for real, on a tiny model."""

import itertools

import pytest

import schedgen as sg

torch = pytest.importorskip("torch", reason="needs torch: install the extra `torch`")
lightning = pytest.importorskip("lightning.pytorch", reason="needs the extra `test-torch`")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error:Scheduler", "error:PlateauCallback"),
]

from optimizers import halving
from tiny_runs import DATA, EXPECTED, Tiny, gan, muon, watched, watched_scheduler
from torch.optim import lr_scheduler

from schedgen.integrations.lightning import PlateauCallback, StopCallback, per_update
from schedgen.integrations.torch import Scheduler

callbacks = lightning.callbacks


class Module(lightning.LightningModule):
    def __init__(self, configure):
        super().__init__()
        self.backbone, self.head = torch.nn.Linear(1, 1), Tiny()
        self.configure, self.used = configure, []

    def training_step(self, batch):
        self.log("train_stuck", 1.0, batch_size=2)
        self.log("epoch_stuck", 1.0, batch_size=2, on_step=False, on_epoch=True)
        return self.head(self.backbone(batch["x"]), batch["labels"])["loss"]

    def validation_step(self, batch):
        self.log("stuck", 1.0, batch_size=2)

    def configure_optimizers(self):
        return self.configure(self.head.parameters(), self.used)


def fit(module, folder, *extra, batches=2, validate=False, resume=None, **options):
    """The rates that a run used. It saves a checkpoint at each validation or epoch."""
    saving = callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[*extra, saving], **quiet | options)
    train, dev = (torch.utils.data.DataLoader(DATA[: 2 * n], batch_size=2) for n in (batches, 2))
    trainer.fit(module, train, dev if validate else None, ckpt_path=resume)
    return module.used


def scheduled(schedule, wrap=per_update, **options):
    return Module(lambda *given: wrap(Scheduler(watched(*given, lr=0.1), schedule, **options)))


def falls(rates):
    """A new estimate of the run's length may lift the rate a little."""
    return max(b - a for a, b in itertools.pairwise(rates)) < 0.05 * rates[0]


def by_default(scheduler):
    return [scheduler.optimizer], [scheduler]


@pytest.mark.parametrize("stop", [9, 12], ids=["mid-epoch", "epoch-end"])
def test_it_steps_once_an_update_and_resumes(tmp_path, stop):
    def run(folder, max_steps, resume=None):
        return fit(
            Module(lambda *given: per_update(watched_scheduler(*given))),
            tmp_path / folder, PlateauCallback("stuck"), batches=24, validate=True, resume=resume,
            max_steps=max_steps, accumulate_grad_batches=2, val_check_interval=6,
        )  # fmt: skip

    assert run("a", 20) == pytest.approx(EXPECTED)
    assert run("b", stop) == pytest.approx(EXPECTED[:stop])
    assert run("c", 20, tmp_path / "b" / f"step={stop}.ckpt") == pytest.approx(EXPECTED[stop:])


def test_lengths_refer_to_the_trainers_run(tmp_path):
    module = scheduled("warmup_linear(0.06, '1 epoch', '100%')")
    used = fit(module, tmp_path, batches=5, accumulate_grad_batches=2, max_epochs=3)
    assert used == pytest.approx([0, 0.02, 0.04, 0.06, 0.05, 0.04, 0.03, 0.02, 0.01])
    with pytest.raises(sg.ScheduleError, match="Lightning cannot tell its length"):
        fit(scheduled("linear(1, 0, '100%')"), tmp_path, max_epochs=-1)


def test_numbers_are_updates_or_epochs_as_they_fit_and_otherwise_an_error(tmp_path):
    used = fit(scheduled(sg.linear(0.3, 0, 30), by_default), tmp_path, batches=10, max_epochs=3)
    assert used == pytest.approx([0.3 - t / 100 for t in range(30)])
    used = fit(scheduled(sg.step_decay(1, [2, 4], 0.5), by_default), tmp_path, max_epochs=6)
    assert used == [1] * 4 + [0.5] * 4 + [0.25] * 4
    module = scheduled(sg.warmup(0.1, 3), by_default)
    with pytest.raises(sg.ScheduleError, match="updates or epochs"):
        fit(module, tmp_path, batches=10, max_epochs=5)
    assert not module.used


def test_a_schedule_in_epochs_does_not_warn(tmp_path):
    used = fit(scheduled(sg.linear(0.03, 0, 3), by_default), tmp_path, max_epochs=3)
    assert used == pytest.approx([0.03, 0.03, 0.02, 0.02, 0.01, 0.01])


@pytest.mark.parametrize(
    ("metric", "validate"), [("train_stuck", False), ("epoch_stuck", False), ("epoch_stuck", True)]
)
def test_a_training_metric_reduces_the_rate_as_reduce_on_plateau_does(tmp_path, metric, validate):
    def theirs(*given):
        scheduler = lr_scheduler.ReduceLROnPlateau(watched(*given, lr=0.1), factor=0.5, patience=0)
        return {"optimizer": scheduler.optimizer, "lr_scheduler": scheduler, "monitor": metric}

    options = {"validate": validate, "max_epochs": 4}
    ours = fit(scheduled(halving() / 10), tmp_path, PlateauCallback(metric), **options)
    assert ours == fit(Module(theirs), tmp_path, **options)
    assert ours[-1] == 0.025


def test_a_plateau_that_would_get_no_metric_is_an_error_unless_the_module_observes(tmp_path):
    class Observing(Module):
        def on_train_epoch_end(self):
            self.lr_schedulers().observe(1.0)

    with pytest.raises(sg.ScheduleError, match='Add "monitor"'):
        fit(scheduled(halving()), tmp_path, max_steps=1)
    with pytest.raises(sg.ScheduleError, match=r"'f1', which was not logged.*train_stuck"):
        fit(scheduled(halving()), tmp_path, PlateauCallback("f1"), validate=True, max_epochs=1)
    assert fit(Observing(scheduled(halving()).configure), tmp_path, max_epochs=3)[-1] == 0.5


def test_the_cooled_model_is_validated_and_saved_once_whatever_the_intervals(tmp_path):
    class Finishing(Module):
        def on_train_batch_start(self, batch, index):
            if self.global_step == 10:
                self.lr_schedulers().finish(3)

        def on_validation_end(self):
            validated.append(self.global_step)

        def on_save_checkpoint(self, checkpoint):
            written.append(self.global_step)

    for extra in ([], [StopCallback(), PlateauCallback("stuck")]):
        validated, written = [], []
        saver = callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=10)
        limits = {"max_epochs": 9, "min_epochs": 9, "check_val_every_n_epoch": 5}
        trainer = lightning.Trainer(
            logger=False, callbacks=[saver, *extra], num_sanity_val_steps=0, **limits
        )
        data = torch.utils.data.DataLoader(DATA, batch_size=6)
        trainer.fit(Finishing(scheduled(0.1).configure), data, data)
        assert (trainer.global_step, validated, written) == (13, [13], [10, 13])


@pytest.mark.parametrize("relative", [False, True])
def test_backbone_finetuning_gets_the_rates_of_exponential_lr_and_resumes(tmp_path, relative):
    def run(module, folder, resume=None):
        unfreezing = callbacks.BackboneFinetuning(1, lambda epoch: 0.75)
        return fit(module, tmp_path / folder, unfreezing, max_epochs=4, resume=resume)

    def ours():
        rate = sg.exponential(1 if relative else 0.1, 0.5)
        return scheduled(rate, relative=relative, momentum=sg.linear(0.5, 0.9, 8))

    def theirs(*given):
        return per_update(lr_scheduler.ExponentialLR(watched(*given, lr=0.1), 0.5))

    used = run(ours(), "a")
    assert used[:6] == pytest.approx([0.1, 0.05, 0.025, 0.0025, 0.0125, 0.00125])
    assert used == pytest.approx(run(Module(theirs), "b"))
    resumed = run(ours(), "c", tmp_path / "a" / "step=4.ckpt")
    assert resumed == pytest.approx(run(Module(theirs), "d", tmp_path / "b" / "step=4.ckpt"))


def test_weight_averaging_takes_over_as_from_lambda_lr(tmp_path):
    def run(module, *extra):
        averaging = callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2)
        return fit(module, tmp_path, averaging, *extra, validate=True, max_epochs=4)

    def theirs(*given):
        return per_update(lr_scheduler.LambdaLR(watched(*given, lr=0.1), lambda t: 0.5**t))

    ours = run(scheduled(sg.exponential(0.1, 0.5) * halving()), PlateauCallback("stuck"))
    assert ours == pytest.approx(run(Module(theirs)))


class WithHyperparameters(Module):
    def __init__(self, rate):
        super().__init__(lambda *given: per_update(Scheduler(watched(*given), rate)))
        self.save_hyperparameters()


def test_a_schedule_among_the_hyperparameters_is_saved_logged_and_loaded(tmp_path):
    def run(**options):
        module = WithHyperparameters(
            sg.chain([0.06, 0.05], sg.linear(4, 0, 4) / 100, milestones=[2])
        )
        logger = lightning.loggers.CSVLogger(tmp_path)
        return fit(module, tmp_path, logger=logger, **options)

    assert run(max_epochs=1) == [0.06, 0.05]
    checkpoint = tmp_path / "step=2.ckpt"
    assert run(max_epochs=2, resume=checkpoint) == pytest.approx([0.04, 0.03])
    assert WithHyperparameters.load_from_checkpoint(checkpoint).hparams.rate.at(1) == 0.05


class FromFile(Module):
    def __init__(self, schedule: str):
        super().__init__(lambda *given: per_update(Scheduler(watched(*given), schedule)))

    def train_dataloader(self):
        return torch.utils.data.DataLoader(DATA[:4], batch_size=2)


def test_an_expression_in_a_lightning_cli_file(tmp_path, monkeypatch):
    pytest.importorskip("jsonargparse", reason="needs the extra `test-torch`")
    from lightning.pytorch.cli import LightningCLI

    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.yaml").write_text(
        "model:\n  schedule: linear(0.04, 0, '100%')\n"
        "trainer:\n  max_epochs: 2\n  accelerator: cpu\n  limit_val_batches: 0\n"
    )
    cli = LightningCLI(
        FromFile, args=["fit", "--config", "run.yaml"], seed_everything_default=False
    )
    assert cli.model.used == pytest.approx([0.04, 0.03, 0.02, 0.01])


class TwoOptimizers(lightning.LightningModule):
    def __init__(self, make):
        super().__init__()
        self.automatic_optimization = False
        self.model, _, self.scheduler, self.update = make()

    def training_step(self, batch):
        self.update(self.scheduler.last_epoch, self.optimizers())
        self.lr_schedulers().step()
        self.log("stuck", 1.0, batch_size=2)

    def configure_optimizers(self):
        return per_update(self.scheduler)

    @property
    def used(self):
        return [p.tolist() for p in self.model.parameters()], self.scheduler.get_last_lr()


@pytest.mark.parametrize("make", [muon, gan])
def test_two_optimizers_under_one_scheduler_resume_exactly(tmp_path, make):
    def run(resume=None):
        return fit(
            TwoOptimizers(make), tmp_path, PlateauCallback("stuck"), max_epochs=7, resume=resume
        )

    whole = run()
    assert whole == run(tmp_path / "step=12.ckpt") and whole[1] == [0.02 / 4, 0.001 / 4]


def test_one_plateau_in_two_schedulers_counts_each_score_once(tmp_path):
    class Falling(TwoOptimizers):
        def training_step(self, batch):
            self.update(0, self.optimizers())
            self.log("loss", 5.0 - self.current_epoch, batch_size=2)

        def configure_optimizers(self):
            rate, optimizers = halving(), self.scheduler.optimizers
            return optimizers, [Scheduler(each, rate) for each in optimizers]

    assert fit(Falling(gan), tmp_path, PlateauCallback("loss"), max_epochs=5)[1] == [1, 1]


def test_the_whole_run_is_right_when_the_accumulation_changes(tmp_path):
    changing = callbacks.GradientAccumulationScheduler({2: 4})
    used = fit(scheduled(sg.linear(1, 0, "100%")), tmp_path, changing, batches=8, max_epochs=5)
    assert used == pytest.approx([1 - t / 22 for t in range(22)])


def test_a_decay_that_ends_long_before_the_run_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="lr: the rate is zero from step 10"):
        fit(scheduled(sg.warmup_cosine(0.1, 2, 10)), tmp_path, batches=20, max_epochs=2)


def test_max_time_as_the_only_limit_is_a_budget(tmp_path):
    module = scheduled(sg.linear(0.1, 0, "100%"), by_default)
    used = fit(module, tmp_path, batches=24, max_time={"seconds": 2})
    assert falls(used) and used[-1] < 0.02


@pytest.mark.parametrize("patience", [1, 2])
def test_a_stall_ends_the_run_and_early_stopping_waits(tmp_path, patience):
    rate = sg.cooldown_on_plateau(0.1, mode="min", patience=1, fraction=2)
    extra = callbacks.EarlyStopping("stuck", patience=patience)
    used = fit(scheduled(rate), tmp_path, extra, validate=True, max_epochs=50)
    assert used == pytest.approx([0.1] * 4 + [0.1 * (1 - t / 8) for t in range(8)])


def test_a_budget_ends_a_run_with_no_other_limit(tmp_path):
    module = scheduled(sg.linear(0.1, 0, "100%"), budget=1)
    used = fit(
        module, tmp_path, StopCallback(), batches=24, max_epochs=-1, enable_progress_bar=True
    )
    assert falls(used) and module.optimizers().param_groups[0]["lr"] == 0
