"""`schedgen tune --budget` against Optuna's TPE on full runs, on tagger.cfg.

    python benchmarks/tune_tpe.py [SECONDS]

Both get the same time, settings and training processes. Each seed is a search of each kind, whose
best config is then trained with that seed.
"""

import sys
import time

import optuna
from comparing import describe
from runs import place, setup, train
from tune_budget import tuned

from schedgen.tuning._search import processes
from schedgen.tuning.jobs import Job, rate_block
from schedgen.tuning.policy import SHAPES

SEEDS = range(3)


def by_tpe(budget, seed):
    config = setup("tagger")
    folder = place("tpe", config.to_str(interpolate=False), budget, seed)
    written = folder / "tuned.cfg"
    if written.exists():
        return written.read_text()
    folder.mkdir(parents=True, exist_ok=True)
    config.to_disk(folder / "given.cfg", interpolate=False)
    job = Job.read(folder / "given.cfg", {"system.seed": seed}, None, -1)
    outline = job.start().outline()
    deadline = time.monotonic() + budget

    def objective(trial):
        rate = rate_block(
            shape=trial.suggest_categorical("shape", list(SHAPES)),
            peak=trial.suggest_float("peak", 1e-4, 0.1, log=True),
            warmup=trial.suggest_float("warmup", 0.02, 0.3, log=True),
            total_steps="100%",
        )
        settings = {
            "rate": rate,
            "dropout": trial.suggest_float("dropout", 0, 0.5),
            "L2": trial.suggest_float("L2", 0.001, 1, log=True),
            "batch": trial.suggest_float("batch", 0.25, 4, log=True),
        }
        for name in ("scale:tok2vec", "scale:tagger"):
            settings[name] = trial.suggest_float(name, 1 / 16, 16, log=True)
        values = job.values_for(settings, outline)
        trial.set_user_attr("text", job.text_with(values))
        left = deadline - time.monotonic()
        return processes.run("train", job.changed(values), lambda *_: None, left)["score"]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, timeout=budget, catch=(processes.RunFailed,))
    print(f"TPE, seed {seed}: {[t.value and round(t.value, 4) for t in study.trials]}")
    print(study.best_params, flush=True)
    written.write_text(study.best_trial.user_attrs["text"])
    return written.read_text()


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    budget = int(sys.argv[1]) if len(sys.argv) > 1 else 600
    pairs = [(tuned("tagger", budget, seed), by_tpe(budget, seed)) for seed in SEEDS]
    for label, configs in zip(("tune", "TPE"), zip(*pairs, strict=True), strict=True):
        print(f"{label}: {describe([train(*run) for run in zip(configs, SEEDS, strict=True)])}")
