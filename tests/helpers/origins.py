"""The schedulers of the four libraries that schedgen first set out to cover."""

from functools import partial

from peers import peer

from schedgen import (
    chain,
    constant,
    cosine,
    cosine_restarts,
    cyclic,
    exponential,
    linear,
    one_cycle,
    plateau,
    warmup,
)


@peer("mlpractical")
def CosineAnnealingWithWarmRestarts(
    min_learning_rate,
    max_learning_rate,
    total_iters_per_period,
    max_learning_rate_discount_factor,
    period_iteration_expansion_factor,
):
    return cosine_restarts(
        max_learning_rate,
        total_iters_per_period,
        end=min_learning_rate,
        growth=period_iteration_expansion_factor,
        decay=max_learning_rate_discount_factor,
    )


@peer("gluonts")
def MetricAttentiveScheduler(base_lr, decay_factor, patience, objective, min_lr):
    return plateau(base_lr, mode=objective, patience=patience, factor=decay_factor, floor=min_lr)


coach = partial(peer, "rl-coach")
coach("ConstantSchedule")(lambda initial_value: constant(initial_value))


@coach()
def LinearSchedule(initial_value, final_value, decay_steps):
    return linear(initial_value, final_value, decay_steps)


@coach()
def ExponentialSchedule(initial_value, final_value, decay_coefficient):
    return exponential(initial_value, decay_coefficient, end=final_value)


@coach()
def PieceWiseSchedule(schedules):
    pieces, steps = zip(*schedules, strict=True)
    return chain(*pieces, durations=[steps[0] + 1, *steps[1:-1]])


oarust = partial(peer, "oarust")
oarust("SequentialScheduler")(
    lambda schedulers, milestones: chain(*schedulers, milestones=milestones)
)


@oarust()
def CosineScheduler(max_learning_rate, min_learning_rate, total_steps):
    return cosine(max_learning_rate, min_learning_rate, total_steps)


@oarust()
def WarmupScheduler(target_learning_rate, warmup_steps, after=None):
    rise = warmup(target_learning_rate, warmup_steps - 1, start=target_learning_rate / warmup_steps)
    return rise if after is None else chain(rise, after, milestones=[warmup_steps])


@oarust()
def OneCycleScheduler(
    max_learning_rate, total_steps, percent_start, division_factor, final_division_factor
):
    low = max_learning_rate / division_factor / final_division_factor
    return one_cycle(
        max_learning_rate, total_steps, warmup_steps=percent_start * total_steps, start=low, end=low
    )


@oarust()
def CyclicScheduler(base_learning_rate, max_learning_rate, step_size_up, mode, gamma):
    shrink = {"Triangular": {}, "Triangular2": {"decay": 0.5}, "ExpRange": {"gamma": gamma}}
    return cyclic(base_learning_rate, max_learning_rate, step_size_up, **shrink[mode])


@oarust()
def CosineWarmRestartsScheduler(
    max_learning_rate, initial_period, period_multiplier, min_learning_rate
):
    return cosine_restarts(
        max_learning_rate, initial_period, growth=period_multiplier, end=min_learning_rate
    )


@oarust()
def LinearWarmupCosineScheduler(warmup_steps, total_steps, max_learning_rate, min_learning_rate):
    fall = cosine(max_learning_rate, min_learning_rate, total_steps - warmup_steps)
    on_time = WarmupScheduler(max_learning_rate, warmup_steps, fall)
    return chain(on_time, on_time, milestones=[1])  # it is read one step late


@oarust()
def ReduceOnPlateauScheduler(
    initial_learning_rate, factor, patience, threshold, min_learning_rate, mode
):
    return plateau(
        initial_learning_rate,
        mode=mode.lower(),
        patience=patience + 1,
        factor=factor,
        atol=threshold,
        floor=min_learning_rate,
    )
