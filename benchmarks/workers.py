"""Two `schedgen tune` workers on one PostgreSQL study, one of which is killed.

    python benchmarks/workers.py

It starts a server of its own on a socket in a temporary folder. It needs `initdb` and `pg_ctl` on
the path, and psycopg2.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
from runs import ONE_THREAD, setup, write

TRIALS = 4


@contextlib.contextmanager
def server(folder):
    data, quiet = folder / "data", {"check": True, "stdout": subprocess.DEVNULL, "cwd": folder}
    if os.geteuid() == 0:  # PostgreSQL wants an ordinary user
        shutil.chown(folder, "nobody")
        quiet["user"] = "nobody"
    subprocess.run(["initdb", "-D", data, "-U", "tune", "-A", "trust"], **quiet)
    subprocess.run(["pg_ctl", "-D", data, "-o", f"-h '' -k {folder}", "-w", "start"], **quiet)
    try:
        yield f"postgresql+psycopg2://tune@/postgres?host={folder}"
    finally:
        subprocess.run(["pg_ctl", "-D", data, "stop"], **quiet)


def finished(url):
    trials = optuna.load_study(study_name="schedgen", storage=url).trials
    return {trial.number: trial.value for trial in trials if trial.value is not None}


def main(folder, url):
    config, logs = write("tagger", setup("tagger-small")), [folder / "a.log", folder / "b.log"]
    command = [sys.executable, "-m", "schedgen", "tune", config, "-o", folder / "tuned.cfg"]
    command += ["--trials", str(TRIALS), "--storage", url, "--training.max_steps", "100"]
    workers = [subprocess.Popen(command, env=ONE_THREAD, stderr=log.open("w")) for log in logs]
    while "..." not in logs[0].read_text().partition("scored")[2] and workers[0].poll() is None:
        time.sleep(0.1)  # until it has finished one trial and has begun another
    before = finished(url)
    workers[0].kill()
    statuses, after = [worker.wait() for worker in workers], finished(url)
    kept = len(before.items() & after.items())
    print(f"exit statuses {statuses}; {kept} of {len(before)} trials kept; {len(after)} in the end")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, server(Path(name)) as url:
        main(Path(name), url)
