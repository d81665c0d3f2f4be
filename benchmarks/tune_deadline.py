"""Whether `schedgen tune --budget` ends on time, also when trials hang.

python benchmarks/tune_deadline.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from treebank import ONE_THREAD, TREEBANK, prepare

BUDGET = 40
CODE = """
import pathlib, signal, time, spacy

count = pathlib.Path(__file__).with_suffix(".count")
with count.open("a") as file:
    file.write(".")
process = len(count.read_text())  # 1 is the range test, and 2 the baseline

@spacy.registry.callbacks("hang.v1")
def hang():
    def before_update(nlp, info):
        if info["step"] == 5 and {when}:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(10**6)
    return before_update
"""
CASES = {
    "nothing hangs": "False",
    "one trial hangs": "process == 3",
    "every trial after the baseline hangs": "process >= 3",
    "the baseline hangs": "process == 2",
    "the range test hangs": "process == 1",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        overrides = [*prepare(folder), "--training.max_steps", 200]
        config = Path(folder, "config.cfg")
        text = (TREEBANK / "tagger.cfg").read_text().replace("before_update = null\n", "")
        config.write_text(f'{text}\n\n[training.before_update]\n@callbacks = "hang.v1"\n')
        for number, (case, when) in enumerate(CASES.items()):
            code, output = Path(folder, f"code{number}.py"), Path(folder, f"{number}.cfg")
            code.write_text(CODE.format(when=when))
            options = ["-o", output, "--budget", f"{BUDGET}s", "--code", code, *overrides]
            command = [sys.executable, "-m", "schedgen", "tune", config, *options]
            began = time.monotonic()
            done = subprocess.run(list(map(str, command)), env=ONE_THREAD, capture_output=True)
            print(
                f"{case}: {time.monotonic() - began:.1f} s of {BUDGET}, exit {done.returncode}, "
                f"{done.stderr.count(b' left')} trials, {done.stderr.count(b'timed out')} timed "
                f"out, {'a' if output.exists() else 'no'} config written",
                flush=True,
            )
