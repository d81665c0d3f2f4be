"""`python -m spacy`, with a record of what each update really used. It does not import schedgen.

Usage: watched_spacy.py RECORD KILL_AFTER ARGS...   (KILL_AFTER updates it gets SIGKILL; 0: never)
"""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

from spacy.language import Language
from thinc.api import Optimizer

record, kill_after = Path(sys.argv.pop(1)), int(sys.argv.pop(1))
updates, current = [], {}


def watch(cls, name):
    def install(note):
        original = getattr(cls, name)

        def watched(self, *args, **kwargs):
            result = original(self, *args, **kwargs)
            note(self, result, *args)
            record.write_text(json.dumps(updates)) if name in (
                "step_schedules",
                "evaluate",
            ) else None
            return result

        setattr(cls, name, watched)

    return install


@watch(Optimizer, "__call__")
def applied(optimizer, *_):
    current.update(learn_rate=optimizer.learn_rate, beta1=optimizer.b1)


@watch(Language, "update")
def updated(nlp, _, examples):
    if len(updates) == kill_after > 0:
        os.kill(os.getpid(), signal.SIGKILL)
    nodes = [node for _, pipe in nlp.pipeline for node in pipe.model.walk()]
    current["dropout"] = sorted(
        {n.attrs["dropout_rate"] for n in nodes if "dropout_rate" in n.attrs}
    )
    current["examples"] = current.get("examples", 0) + len(examples)
    current["words"] = current.get("words", 0) + sum(map(len, examples))


@watch(Optimizer, "step_schedules")
def stepped(*_):
    updates.append(dict(current))
    current.clear()


@watch(Language, "evaluate")
def evaluated(_, scores, *args):
    updates[-1]["score"] = scores.get("tag_acc")


runpy.run_module("spacy", run_name="__main__")
