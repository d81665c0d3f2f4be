"""`schedgen train --resume`, killed with SIGKILL again and again until it has finished.

Usage: killed_runs.py CONFIG OUTPUT KILLS FEWEST MOST

Each run is a fork of this process, which saves importing spaCy each time. Every other one is
killed from a timer, within FEWEST to MOST updates of its first. The rest are killed in a save, at
a random one of its file operations. After each kill, whatever models there are must load.
"""

import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import spacy
from thinc.api import Optimizer

from schedgen.integrations.spacy import train

config, output = sys.argv[1], Path(sys.argv[2])
kills, fewest, most = map(int, sys.argv[3:])
chance = random.Random(0)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_in_training(updates, fraction):
    original, times = Optimizer.step_schedules, [time.monotonic()]

    def step_schedules(self):
        original(self)
        times.append(time.monotonic())
        if len(times) == updates + 1:
            threading.Timer(fraction * min(times[-1] - times[-2], 0.01), die).start()

    Optimizer.step_schedules = step_schedules


def kill_in_save(wanted, count):
    seen = []

    def audit(event, args):
        if (
            event == wanted
            and os.path.join(".schedgen", "") in str(args)
            and "lock" not in str(args)
        ):
            seen.append(event)
            if len(seen) == count:
                die()

    sys.addaudithook(audit)


def fork(work, *args):
    if not (child := os.fork()):
        work(*args)
        train(config, output, resume=True)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


for turn in range(kills):
    if turn % 2 == 0:
        status = fork(kill_in_training, chance.randint(fewest, most), chance.random())
    elif turn % 4 == 1:
        status = fork(kill_in_save, "os.rename", turn // 4 % 3 + 1)
    else:
        status = fork(kill_in_save, "open", chance.randint(1, 25))
    assert status == -signal.SIGKILL, f"run {turn} ended with {status}"
    for model in output.glob("model-*"):
        if "transformer" not in os.listdir(model):  # torch's threads do not survive a fork
            spacy.load(model)("the dog sees Oslo")
assert fork(lambda: None) == 0
