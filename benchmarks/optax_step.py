"""A jitted optax step with `to_optax`, beside the same step with optax's own schedule."""

import statistics
import time

import jax
import jax.numpy as jnp
import optax

from schedgen import warmup_cosine
from schedgen.integrations.optax import to_optax

PEAK, WARMUP, TOTAL = 1e-3, 1000, 10**6
ROUNDS = 41


def stepper(schedule, width, updates):
    """A function that gives the seconds for one AdamW step on a tanh layer of this width."""
    optimizer = optax.adamw(schedule)
    batch = jax.random.normal(jax.random.key(0), (32, width))

    @jax.jit
    def step(weights, state):
        gradient = jax.grad(lambda w: jnp.mean((jnp.tanh(batch @ w) - batch) ** 2))(weights)
        change, state = optimizer.update(gradient, state, weights)
        return optax.apply_updates(weights, change), state

    def timed():
        weights = jnp.zeros((width, width))
        carried = jax.block_until_ready((weights, optimizer.init(weights)))
        start = time.perf_counter()
        for _ in range(updates):
            carried = step(*carried)
        jax.block_until_ready(carried)
        return (time.perf_counter() - start) / updates

    timed()  # compiles
    return timed


def row(width, updates):
    ours = stepper(to_optax(warmup_cosine(PEAK, WARMUP, TOTAL), TOTAL), width, updates)
    theirs = stepper(optax.warmup_cosine_decay_schedule(0, PEAK, WARMUP, TOTAL), width, updates)
    pairs = []
    for turn in range(ROUNDS):
        times = {run: run() for run in ((ours, theirs) if turn % 2 else (theirs, ours))}
        pairs.append((times[ours], times[theirs]))
    mine, other = (statistics.median(column) * 1e6 for column in zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    print(
        f"| jitted AdamW step with `to_optax`, {width**2:,} weights | {mine:.3g} µs "
        f"| optax's own schedule | {other:.3g} µs | {ratio:.2f} |"
    )


if __name__ == "__main__":
    print("| work | time | peer | its time | ratio |\n|---|--:|---|--:|--:|")
    row(4, 2000)  # so small that the schedule is as large a part of the step as it can be
    row(256, 100)
