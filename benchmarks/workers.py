"""Two `schedgen tune` workers on one study: left alone, and with one of them killed.

    python benchmarks/workers.py [STORAGE_URL]

Without a URL the study is in SQLite. With one, it adds two studies to that database.
"""

import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import optuna
from treebank import ONE_THREAD, TREEBANK, prepare

TRIALS = 6


def ended(url, name):
    try:
        trials = optuna.load_study(study_name=name, storage=url).trials
    except KeyError:
        return {}
    return {t.number: t.value for t in trials if t.state == optuna.trial.TrialState.COMPLETE}


def main(folder, storage):
    data = [*prepare(folder), "--training.max_steps", "100"]
    for kill in (False, True):
        name, logs = f"workers-{uuid.uuid4().hex[:8]}", [Path(folder, f"{i}.log") for i in (0, 1)]
        command = [sys.executable, "-m", "schedgen", "tune", TREEBANK / "tagger.cfg", *data]
        output = Path(folder, f"{name}.cfg")
        command += ["-o", output, "--trials", str(TRIALS), "--study", name]
        command += ["--storage", storage] if storage else []
        url = storage or f"sqlite:///{output}.db"
        workers = [
            subprocess.Popen(
                command, env=ONE_THREAD, stdout=subprocess.DEVNULL, stderr=log.open("w")
            )
            for log in logs
        ]
        before = {}
        if kill:
            while logs[0].read_text().count(": 1/101") < 2 and workers[0].poll() is None:
                time.sleep(0.1)  # until it has finished one trial and is in the middle of another
            before = ended(url, name)
            workers[0].kill()
        statuses, after = [worker.wait() for worker in workers], ended(url, name)
        assert len(after) == TRIALS + 1 and before.items() <= after.items(), (before, after)
        print(
            f"{'one killed' if kill else 'left alone'}: exit statuses {statuses}; "
            f"trials finished by each {[log.read_text().count(': 100/101') for log in logs]}; "
            f"{len(after)} in the study"
            + (f", among them all {len(before)} from before the kill" if kill else "")
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder, sys.argv[1] if len(sys.argv) > 1 else None)
