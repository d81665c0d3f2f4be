"""What schedgen costs, as a ratio to its peers in the same run.

    python benchmarks/speed.py [PART ...] [--all]

A row that gives the worst of a kind is followed by all the others with `--all`.
Each pair is timed in alternation, and the figure is the median of the rounds' ratios.
"""

import compileall
import json
import os
import platform
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import deque
from functools import partial
from importlib.metadata import version
from itertools import islice, repeat
from pathlib import Path

import jax
import numpy as np
import optax
import thinc.api
import torch
import transformers
from overhead import BUILT_INS, COMBINATORS

import schedgen as sg
from schedgen.integrations.torch import Scheduler

jax.config.update("jax_enable_x64", True)

ROUNDS = 21
N = 200_000
PEAK, WARMUP, TOTAL = 1e-3, 1000, 10**6
CONFIG = Path(__file__).parent.parent / "configs" / "spacy_tagger.cfg"


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(work, peer, ours, theirs, per=1, rounds=ROUNDS):
    """The ratio and its row. `ours` and `theirs` each set a run up, untimed, and return it."""
    pairs = []
    for turn in range(rounds + 1):
        runs = [ours(), theirs()]
        times = {run: timed(run) for run in (runs if turn % 2 else runs[::-1])}
        pairs.append([times[run] / per for run in runs])
    mine, other = np.median(pairs[1:], axis=0)
    ratio = statistics.median(a / b for a, b in pairs[1:])
    return ratio, f"| {work} | {show(mine)} | {peer} | {show(other)} | {ratio:.3f} |"


def compare(*args, **options):
    print(measure(*args, **options)[1], flush=True)


def worst(work, peer, cases, theirs, per):
    rows = [
        measure(f"{work}: `{name}`", peer, ours, theirs, per, 7) for name, ours in cases.items()
    ]
    for _, row in sorted(rows, reverse=True)[: None if "--all" in sys.argv else 1]:
        print(row, flush=True)


def show(seconds):
    unit, scale = next(
        (u, s) for u, s in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3), ("s", 1)) if seconds * s < 999
    )
    return f"{seconds * scale:.3g} {unit}"


def simple():
    return sg.warmup_cosine(PEAK, WARMUP, TOTAL)


def deep():
    """Ten combinators, one inside the other, all of them in force while it is timed."""
    s = sg.cycle(sg.cosine(PEAK, 0, 20_000), decay=0.9)
    s = sg.stretch(sg.skip(s, 7), 1.5)
    s = sg.clip(s * sg.inverse_time(1, 1e-5) + 1e-6, high=PEAK)
    s = sg.chain(PEAK, s, milestones=[100])
    return sg.cooldown(sg.warmup(sg.skip(s, 3), WARMUP), 1000, TOTAL)


def from_registry(schedule):
    return thinc.api.registry.resolve({"rate": schedule.to_config()})["rate"]


def thincs():
    return thinc.api.warmup_linear(PEAK, WARMUP, TOTAL)


def drawing(make, n=N):
    def setup():
        source = make()

        def run():
            for _ in repeat(None, n):
                next(source)

        return run

    return setup


def observed(make, native):
    """A metric every 100 steps that never improves, so every tenth of them brings a reduction."""

    def setup():
        schedule = sg.plateau(make(), mode="min", patience=10, factor=0.99)
        source = from_registry(schedule) if native else schedule
        observe = sg.as_schedule(source).observe

        def run():
            for _ in repeat(None, N // 100):
                for _ in repeat(None, 100):
                    next(source)
                observe(1.0)

        return run

    return setup


def calling(function, arguments):
    return lambda: lambda: deque(map(function, arguments), maxlen=0)


def streams():
    for name, make in (("warmup + cosine", simple), ("tree 10 deep", deep)):
        for how, source in (
            ("Schedule", make),
            ("registry", lambda make=make: from_registry(make())),
        ):
            work = f"`next()`, {name}, {how}"
            compare(work, "thinc", drawing(source), drawing(thincs), N)
            compare(work, "`repeat`", drawing(source), drawing(lambda: repeat(PEAK)), N)
            ours = observed(make, native=how == "registry")
            compare(f"{work}, under a plateau", "thinc", ours, drawing(thincs), N)
    wrapped = {
        "a wrapped thinc generator": lambda: sg.as_schedule(thincs()),
        "a thinc generator inside `warmup`": lambda: sg.warmup(thincs(), 100),
    }
    for name, make in wrapped.items():
        compare(
            f"`next()`, {name}", "thinc", drawing(make, N // 10), drawing(thincs, N // 10), N // 10
        )


def combinators():
    def started():
        source = thincs()
        next(source)  # past its zero, which a geometric shape refuses
        return source

    n = N // 10
    cases = {name: drawing(lambda f=f: f(started()), n) for name, f in COMBINATORS.items()}
    worst("`next()`, a thinc generator under a combinator", "thinc", cases, drawing(thincs, n), n)


def built_ins():
    steps = random.Random(0).choices(range(1100), k=2000)
    cases = {name: calling(schedule.at, steps) for name, schedule in BUILT_INS.items()}
    worst("`at(step)` of a built-in", "`cosine`", cases, cases["cosine"], len(steps))
    table = [np.random.default_rng(0).random(TOTAL)]
    ours, theirs = calling(sg.from_values, table), calling(np.ndarray.tolist, table)
    compare("`from_values`, an array of 10^6", "its `tolist`", ours, theirs, rounds=7)


def random_access():
    ours, theirs = simple(), optax.warmup_cosine_decay_schedule(0.0, PEAK, WARMUP, TOTAL)
    jitted, steps = jax.jit(theirs), jax.numpy.arange(TOTAL)
    assert jitted(steps).dtype == np.float64
    np.testing.assert_allclose(ours.values(TOTAL), jitted(steps), rtol=1e-9, atol=1e-18)
    whole = calling(lambda t: jitted(t).block_until_ready(), [steps] * 3)
    compare("`values(10**6)`", "optax, jit", calling(ours.values, [TOTAL] * 3), whole, 3)
    some = random.Random(0).sample(range(TOTAL), 2000)
    each = calling(lambda t: jitted(t).block_until_ready(), some)
    compare("`at(step)`, random steps", "optax, jit", calling(ours.at, some), each, 2000)


def scaling():
    for name, schedule in (
        ("warmup + cosine", sg.warmup_cosine(PEAK, 100, 10**10)),
        ("growing restarts", sg.cosine_restarts(PEAK, 300, growth=1.01)),
    ):
        far, near = (
            calling(lambda t, s=schedule: next(s.seek(t)), [t] * 300) for t in (10**9, 10**3)
        )
        compare(f"`seek(10**9)` and `next`, {name}", "`seek(10**3)`", far, near, 300)
    chains = [sg.chain(*(sg.cosine(1, 0, 20) for _ in range(n))) for n in (10_000, 1000)]

    def through(chain):
        """From end to end, and the short one ten times: the same number of steps."""
        run = drawing(lambda: chain, chain.length)()
        return lambda: lambda: [(chain.seek(0), run()) for _ in range(N // chain.length)]

    compare("chain of 10,000 pieces, per step", "chain of 1,000", *map(through, chains), N)


def torch_steps():
    schedulers = torch.optim.lr_scheduler

    def stepping(build):
        def setup():
            optimizer = torch.optim.SGD([torch.zeros(1)], lr=PEAK)
            scheduler = build(optimizer)
            optimizer.step()
            return calling(lambda _: scheduler.step(), range(10_000))()

        return setup

    def sequential(optimizer):
        rise = schedulers.LinearLR(optimizer, 1e-6, total_iters=WARMUP)
        fall = schedulers.CosineAnnealingLR(optimizer, TOTAL - WARMUP)
        return schedulers.SequentialLR(optimizer, [rise, fall], [WARMUP])

    hf = partial(
        transformers.get_cosine_schedule_with_warmup,
        num_warmup_steps=WARMUP,
        num_training_steps=TOTAL,
    )
    ours = stepping(lambda optimizer: Scheduler(optimizer, simple()))
    for name, peer in (("torch `SequentialLR`", sequential), ("transformers", hf)):
        compare("`Scheduler.step()`", name, ours, stepping(peer), 10_000)


def control():
    """A step that takes a millisecond, with a budget and a control folder and without."""

    def stepping(**options):
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=PEAK)
        scheduler = Scheduler(optimizer, simple(), **options)

        def step(_):
            end = time.perf_counter() + 1e-3
            optimizer.step()
            while time.perf_counter() < end:
                pass
            scheduler.step()

        step(None)  # the first takes the folder, which is start-up
        return calling(step, range(200))

    with tempfile.TemporaryDirectory() as folder:
        ours = stepping(budget="1h", control=folder)
        compare("a step of 1 ms with `budget=` and `control=`", "without", ours, stepping(), 200)


def long_run():
    """A million steps under a budget, with a row of the history every hundred."""
    optimizer, rows = torch.optim.SGD([torch.zeros(1)], lr=PEAK), []
    with tempfile.TemporaryDirectory() as folder:
        rate = sg.warmup_cosine(PEAK, WARMUP, "100%")
        scheduler = Scheduler(optimizer, rate, budget="2m", control=folder)
        for step in range(1, TOTAL + 1):
            scheduler.step()
            if step % 100 == 0:
                rows.append(timed(partial(scheduler.observe, 1.0)))
        size = len(json.dumps(scheduler.state_dict()))
    first, last = (1e3 * np.median(part) for part in (rows[:1000], rows[-1000:]))
    print(
        f"\nAfter 10^6 steps under a budget the state has {size:,} bytes. The first 1,000 rows of "
        f"the history took {first:.2f} ms each, and the last 1,000 of 10,000 took {last:.2f} ms."
    )


def start_up():
    compileall.compile_dir(Path(sg.__file__).parent, quiet=1)  # as pip does

    def process(*args):
        run = partial(
            subprocess.run, [sys.executable, *map(str, args)], check=True, stdout=subprocess.DEVNULL
        )
        return lambda: run

    compare(
        "`import schedgen`",
        "`import numpy, catalogue`",
        process("-c", "import schedgen"),
        process("-c", "import numpy, catalogue"),
    )
    for args in (["--help"], ["check", CONFIG]):
        ours, spacy = process("-m", "schedgen", *args), process("-c", "import spacy")
        compare(
            f"`schedgen {args[0]}`",
            "`import spacy`, torch installed",
            ours,
            spacy,
            rounds=5,
        )


def memory():
    """What each built-in holds early in a run of ten million steps, and at its end."""
    sys.path.append(str(Path(__file__).parents[1] / "docs"))
    from gallery import EXAMPLES, example

    growth = {}
    for name in EXAMPLES:
        schedule = example(name)
        held = []
        for n in (10**5, 10**7):  # tracing is slow, so it covers the last steps of each stretch
            blocks = sys.getallocatedblocks()
            deque(islice(schedule, n - 50_000), maxlen=0)
            tracemalloc.start()
            deque(islice(schedule, 50_000), maxlen=0)
            held.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        growth[name] = (*held, sys.getallocatedblocks() - blocks)
    early, late, blocks = (max(column) for column in zip(*growth.values(), strict=True))
    print(
        f"\nMemory, the worst of {len(growth)} built-ins: a peak of {early / 1e6:.2f} MB at "
        f"step 10^5 and {late / 1e6:.2f} MB at step 10^7, with {blocks} more Python objects alive."
    )


def main():
    packages = ", ".join(
        f"{name} {version(name)}"
        for name in ("numpy", "thinc", "jax", "optax", "torch", "transformers")
    )
    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    print(f"Python {platform.python_version()}, {machine}; {packages}\n")
    print("| work | time | peer | its time | ratio |\n|---|--:|---|--:|--:|")
    chosen = set(sys.argv[1:]) - {"--all"}
    tables = (streams, combinators, built_ins, random_access, scaling, torch_steps, control)
    for part in (*tables, start_up, long_run, memory):
        if not chosen or part.__name__ in chosen:
            part()


if __name__ == "__main__":
    main()
