"""Other libraries' schedulers in schedgen's terms, each a function of that library's arguments."""

import itertools
import operator
from functools import partial

import numpy as np

from schedgen import (
    as_schedule,
    chain,
    clip,
    constant,
    cosine,
    cosine_restarts,
    cycle,
    cyclic,
    exponential,
    from_function,
    greedy,
    inverse_time,
    linear,
    multiply,
    one_cycle,
    piecewise,
    plateau,
    polynomial,
    ramp,
    skip,
    step_decay,
    stretch,
    warmup,
    warmup_linear,
)

PEERS = {}
MOMENTUM = {}
FUNCTIONS = {
    "power": lambda a, t: a**t,
    "inverse_time": lambda a, t: 1 / (1 + a * t),
    "constant": lambda a, t: a,
    "one_minus_a_over_next": lambda a, t: 1 - a / (t + 1),
}


def peer(library, *names, table=PEERS):
    def add(function):
        table.update({(library, name): function for name in names or [function.__name__]})
        return function

    return add


def arguments(library, params):
    """A case's arguments, with its functions and nested schedulers built."""

    def convert(value):
        if isinstance(value, list):
            return [convert(item) for item in value]
        if isinstance(value, dict) and "fn" in value:
            return partial(FUNCTIONS[value["fn"]], value["a"])
        if isinstance(value, dict) and "name" in value:
            base = {"lr": params["lr"]} if "lr" in params else {}
            built = build(library, value["name"], base | value["params"])
            return (built, value["num_steps"]) if "num_steps" in value else built
        return value

    return {key: convert(value) for key, value in params.items()}


def build(library, name, params):
    kwargs = arguments(library, params)
    per_epoch = kwargs.pop("updates_per_epoch", None)
    schedule = PEERS[library, name](**kwargs)
    return stretch(schedule, per_epoch, staircase=True) if per_epoch else schedule


def wave(top, bottom, steps, cycles=0.5):
    """A cosine that goes on swinging, `cycles` whole waves in `steps`."""
    return cyclic(top, bottom, steps / (2 * cycles), shape="cosine")


def products(start, factors):
    return as_schedule(itertools.accumulate(factors, operator.mul, initial=start))


def delayed(schedule, steps):
    return warmup(schedule, steps, start=schedule.value)


# torch

torch = partial(peer, "torch")
torch("LambdaLR")(lambda lr, lr_lambda: lr * from_function(lr_lambda))
torch("MultiplicativeLR")(lambda lr, lr_lambda: products(lr, map(lr_lambda, itertools.count(1))))
torch("StepLR")(
    lambda lr, step_size, gamma=0.1: exponential(lr, gamma, every=step_size, staircase=True)
)
torch("MultiStepLR")(lambda lr, milestones, gamma=0.1: step_decay(lr, sorted(milestones), gamma))
torch("ConstantLR")(lambda lr, factor, total_iters: chain(lr * factor, lr, durations=[total_iters]))
torch("ExponentialLR")(lambda lr, gamma: exponential(lr, gamma))
torch("PolynomialLR")(lambda lr, total_iters, power=1: polynomial(lr, 0, total_iters, power))
torch("CosineAnnealingLR")(lambda lr, T_max, eta_min=0: wave(lr, eta_min, T_max))
torch("SequentialLR")(lambda lr, schedulers, milestones: chain(*schedulers, milestones=milestones))
torch("ChainedScheduler")(lambda lr, schedulers: lr * multiply(*(s / lr for s in schedulers)))
STRATEGIES = {"cos": "cosine", "linear": "linear"}


@torch()
def LinearLR(lr, start_factor=1 / 3, end_factor=1, total_iters=5):
    return linear(lr * start_factor, lr * end_factor, total_iters)


@torch()
def CosineAnnealingWarmRestarts(lr, T_0, T_mult=1, eta_min=0):
    return cosine_restarts(lr, T_0, growth=T_mult, end=eta_min)


@torch()
def CyclicLR(
    base_lr,
    max_lr,
    step_size_up,
    step_size_down=None,
    mode="triangular",
    gamma=1,
    scale_fn=None,
    scale_mode="cycle",
    **momentum,
):
    if scale_fn is None:
        shrink = {"triangular": {}, "triangular2": {"decay": 0.5}, "exp_range": {"gamma": gamma}}
        return cyclic(base_lr, max_lr, step_size_up, step_size_down, **shrink[mode])
    scale = from_function(scale_fn)
    if scale_mode == "cycle":
        scale = stretch(skip(scale, 1), step_size_up + (step_size_down or step_size_up))
    return base_lr + cyclic(0, max_lr - base_lr, step_size_up, step_size_down) * scale


@torch("CyclicLR", table=MOMENTUM)
def cyclic_momentum(base_lr, max_lr, base_momentum, max_momentum, **rest):
    return CyclicLR(max_momentum, base_momentum, **rest)


def torch_cycle(start, peak, end, total_steps, pct_start, anneal_strategy, three_phase, **rest):
    shape, rise = STRATEGIES[anneal_strategy], pct_start * total_steps - 1
    if not three_phase:
        return one_cycle(
            peak, total_steps - 1, warmup_steps=rise, start=start, end=end, shape=shape
        )
    there_and_back = one_cycle(
        peak, 2 * rise, warmup_steps=rise, start=start, end=start, shape=shape
    )
    return chain(there_and_back, ramp(start, end, total_steps - 1 - 2 * rise, shape=shape))


@torch()
def OneCycleLR(max_lr, div_factor, final_div_factor, **rest):
    return torch_cycle(max_lr / div_factor, max_lr, max_lr / div_factor / final_div_factor, **rest)


@torch("OneCycleLR", table=MOMENTUM)
def one_cycle_momentum(base_momentum, max_momentum, **rest):
    return torch_cycle(max_momentum, base_momentum, max_momentum, **rest)


@torch()
def SWALR(lr, swa_lr, anneal_epochs=10, anneal_strategy="cos"):
    return warmup(swa_lr, anneal_epochs, start=lr, shape=STRATEGIES[anneal_strategy])


@peer("transformers", "get_reduce_on_plateau_schedule")
@torch()
def ReduceLROnPlateau(
    lr, mode, factor, patience, threshold, threshold_mode="rel", cooldown=0, min_lr=0, eps=1e-8
):
    floor = lr  # torch drops a cut of `eps` or less, so the rate stops at the first such one
    while floor - max(floor * factor, min_lr) > eps:
        floor = max(floor * factor, min_lr)
    margin = {"rtol" if threshold_mode == "rel" else "atol": threshold}
    return plateau(
        lr,
        mode=mode,
        patience=patience + 1,
        factor=factor,
        cooldown=cooldown,
        floor=floor,
        **margin,
    )


# transformers

transformers = partial(peer, "transformers")
transformers("get_constant_schedule")(lambda lr: constant(lr))
transformers("get_constant_schedule_with_warmup")(
    lambda lr, num_warmup_steps: warmup(lr, num_warmup_steps)
)


@transformers()
def get_linear_schedule_with_warmup(lr, num_warmup_steps, num_training_steps):
    return warmup_linear(lr, num_warmup_steps, num_training_steps)


@transformers("get_cosine_schedule_with_warmup", "get_cosine_with_min_lr_schedule_with_warmup")
def hf_cosine(lr, num_warmup_steps, num_training_steps, num_cycles=0.5, min_lr=0, min_lr_rate=0):
    body = wave(lr, min_lr or lr * min_lr_rate, num_training_steps - num_warmup_steps, num_cycles)
    return warmup(body, num_warmup_steps)


@transformers()
def get_cosine_with_min_lr_schedule_with_warmup_lr_rate(
    lr, num_warmup_steps, warmup_lr_rate=None, **rest
):
    early = skip(hf_cosine(lr, num_warmup_steps, **rest), 1)
    if warmup_lr_rate is None or not num_warmup_steps:
        return early
    return warmup(
        skip(early, num_warmup_steps - 1), num_warmup_steps - 1, start=lr * warmup_lr_rate
    )


@transformers()
def get_cosine_with_hard_restarts_schedule_with_warmup(
    lr, num_warmup_steps, num_training_steps, num_cycles=1
):
    period = (num_training_steps - num_warmup_steps) / num_cycles
    return warmup(cosine_restarts(lr, period, count=num_cycles), num_warmup_steps)


@transformers()
def get_polynomial_decay_schedule_with_warmup(
    lr, num_warmup_steps, num_training_steps, lr_end=1e-7, power=1
):
    return warmup(
        polynomial(lr, lr_end, num_training_steps - num_warmup_steps, power), num_warmup_steps
    )


@transformers()
def get_inverse_sqrt_schedule(lr, num_warmup_steps, timescale=None):
    every = timescale or num_warmup_steps or 10_000
    return warmup(inverse_time(lr, 1, power=0.5, every=every), num_warmup_steps)


@transformers()
def get_wsd_schedule(
    lr,
    num_warmup_steps,
    num_decay_steps,
    num_training_steps=None,
    num_stable_steps=None,
    warmup_type="linear",
    decay_type="cosine",
    min_lr_ratio=0,
    num_cycles=0.5,
):
    low = lr * min_lr_ratio
    if num_stable_steps is None:
        num_stable_steps = num_training_steps - num_warmup_steps - num_decay_steps
    rise = (lambda p: 1 - np.sqrt(1 - p)) if warmup_type == "1-sqrt" else warmup_type
    if decay_type == "cosine":
        fall = wave(lr, low, num_decay_steps, num_cycles)
    else:
        fall = ramp(lr, low, num_decay_steps, shape=decay_type.removeprefix("1-"))
    top = warmup(lr, num_warmup_steps, start=low, shape=rise)
    return chain(top, fall, low, durations=[num_warmup_steps + num_stable_steps, num_decay_steps])


@transformers()
def get_adafactor_schedule(relative_step, warmup_init, scale_parameter):
    assert relative_step and not scale_parameter, "the rest is not a function of the step"
    cap = linear(1e-6, 1 + 1e-6, 10**6) if warmup_init else 0.01
    return clip(inverse_time(1, 1, power=0.5), high=cap)


# optax

optax = partial(peer, "optax")
optax("constant_schedule")(constant)
optax("join_schedules")(lambda schedules, boundaries: chain(*schedules, milestones=boundaries))


@optax("polynomial_schedule", "linear_schedule")
def polynomial_schedule(init_value, end_value, transition_steps, power=1, transition_begin=0):
    return delayed(polynomial(init_value, end_value, transition_steps, power), transition_begin)


@optax("piecewise_constant_schedule", "piecewise_interpolate_schedule")
def optax_piecewise(init_value, boundaries_and_scales, interpolate_type="constant"):
    steps, scales = zip((0, init_value), *sorted(map(tuple, boundaries_and_scales)), strict=True)
    return piecewise(steps, np.cumprod(scales), shape=interpolate_type)


@optax()
def exponential_decay(
    init_value, transition_steps, decay_rate, transition_begin=0, staircase=False, end_value=None
):
    body = exponential(
        init_value, decay_rate, every=transition_steps, staircase=staircase, end=end_value
    )
    return delayed(body, transition_begin)


@optax()
def cosine_decay_schedule(init_value, decay_steps, alpha=0, exponent=1):
    def shape(p):
        return 1 - ((1 + np.cos(np.pi * p)) / 2) ** exponent

    return ramp(init_value, init_value * alpha, decay_steps, shape=shape)


@optax()
def linear_onecycle_schedule(
    transition_steps, peak_value, pct_start, pct_final, div_factor, final_div_factor
):
    start = peak_value / div_factor
    steps = [int(share * transition_steps) for share in (0, pct_start, pct_final, 1)]
    return piecewise(steps, [start, peak_value, start, start / final_div_factor])


@optax()
def cosine_onecycle_schedule(transition_steps, peak_value, pct_start, div_factor, final_div_factor):
    start, rise = peak_value / div_factor, int(pct_start * transition_steps)
    return one_cycle(
        peak_value, transition_steps, warmup_steps=rise, start=start, end=start / final_div_factor
    )


@optax()
def warmup_constant_schedule(init_value, peak_value, warmup_steps):
    return warmup(peak_value, warmup_steps, start=init_value)


@optax()
def warmup_cosine_decay_schedule(
    init_value, peak_value, warmup_steps, decay_steps, end_value=0, exponent=1
):
    body = cosine_decay_schedule(
        peak_value, decay_steps - warmup_steps, end_value / peak_value, exponent
    )
    return warmup(body, warmup_steps, start=init_value)


@optax()
def warmup_exponential_decay_schedule(init_value, peak_value, warmup_steps, **rest):
    return warmup(exponential_decay(peak_value, **rest), warmup_steps, start=init_value)


@optax()
def sgdr_schedule(cosine_kwargs):
    return chain(*(warmup_cosine_decay_schedule(**kwargs) for kwargs in cosine_kwargs))


@optax()
def reduce_on_plateau(lr, accumulation_size=1, min_scale=0, **same):
    return plateau(lr, mode="min", average=accumulation_size, floor=lr * min_scale, **same)


# timm

timm = partial(peer, "timm")


def timm_warmup(body, lr, warmup_t=0, warmup_lr_init=0, warmup_prefix=False, t_in_epochs=True):
    """timm's warmup aims at `lr`, whatever the body gives where they meet."""
    rise = warmup(lr, warmup_t, start=warmup_lr_init)
    return chain(rise, body if warmup_prefix else skip(body, warmup_t))


def timm_cycles(shape, lr, t_initial, lr_min=0, cycle_mul=1, cycle_decay=1, cycle_limit=1, **rest):
    repeat = partial(cycle, growth=cycle_mul, count=cycle_limit)
    peaks = repeat(ramp(lr, 0, t_initial, shape=shape), decay=cycle_decay)
    return peaks + repeat(ramp(0, lr_min, t_initial, shape=shape)), rest


@timm()
def CosineLRScheduler(lr, k_decay=1, **options):
    body, rest = timm_cycles(lambda p: (1 - np.cos(np.pi * p**k_decay)) / 2, lr, **options)
    return timm_warmup(body, lr, **rest)


@timm()
def PolyLRScheduler(lr, power=0.5, k_decay=1, **options):
    body, rest = timm_cycles(lambda p: 1 - (1 - p**k_decay) ** power, lr, **options)
    return timm_warmup(body, lr, **rest)


@timm()
def TanhLRScheduler(lr, lb=-7, ub=3, **options):
    body, rest = timm_cycles(lambda p: (1 + np.tanh(lb + (ub - lb) * p)) / 2, lr, **options)
    return timm_warmup(body, lr if rest.get("warmup_prefix") else body.at(rest["warmup_t"]), **rest)


@timm()
def StepLRScheduler(lr, decay_t, decay_rate=1, **rest):
    return timm_warmup(exponential(lr, decay_rate, every=decay_t, staircase=True), lr, **rest)


@timm()
def MultiStepLRScheduler(lr, decay_t, decay_rate=1, **rest):
    return timm_warmup(skip(step_decay(lr, decay_t, decay_rate), 1), lr, **rest)


@timm()
def WSDLRScheduler(
    lr,
    t_initial,
    decay_t,
    warmup_t,
    warmup_lr_init,
    lr_min=0,
    stable_fn="constant",
    stable_timescale=None,
    stable_power=0.5,
    decay_fn="1-sqrt",
    decay_power=0.5,
    decay_ratio=0.1,
):
    stable = constant(lr)
    if stable_fn != "constant":
        power = 0.5 if stable_fn == "rsqrt" else stable_power
        stable = clip(
            inverse_time(lr, 1, power=power, every=stable_timescale or warmup_t), low=lr_min
        )
    shape = {
        "1-sqrt": "sqrt",
        "power": lambda p: p**decay_power,
        "exp": lambda p: (1 - decay_ratio**p) / (1 - decay_ratio),
    }.get(decay_fn, decay_fn)
    share = delayed(ramp(1, 0, decay_t, shape=shape), t_initial - decay_t)
    return warmup(lr_min + (stable - lr_min) * share, warmup_t, start=warmup_lr_init)


@timm()
def PlateauLRScheduler(
    lr, warmup_t, warmup_lr_init, decay_rate, patience_t, threshold, cooldown_t, lr_min, mode
):
    body = ReduceLROnPlateau(lr, mode, decay_rate, patience_t, threshold, "rel", cooldown_t, lr_min)
    # It ignores the metric that comes just before step `warmup_t`, too.
    return chain(warmup(lr, warmup_t, start=warmup_lr_init), body, milestones=[warmup_t + 1])


@peer("transformers")
def get_greedy_schedule(lr, mode, factor, patience, threshold, threshold_mode, eps=1e-8, **rest):
    return greedy(
        lr,
        mode=mode,
        patience=patience + 1,
        factor=factor,
        **{"atol" if threshold_mode == "abs" else "rtol": threshold},
        cooldown=rest["cooldown"],
        warmup=rest["warmup"],
        floor=rest["min_lr"],
        ceiling=rest["max_lr"],
        min_change=eps,
        window=rest["window_size"] if rest["smooth"] else 1,
        reset_after=rest["reset_start"],
    )


# Keras

keras = partial(peer, "keras")


@keras()
def ExponentialDecay(initial_learning_rate, decay_steps, decay_rate, staircase=False):
    return exponential(initial_learning_rate, decay_rate, every=decay_steps, staircase=staircase)


@keras()
def InverseTimeDecay(initial_learning_rate, decay_steps, decay_rate, staircase=False):
    return inverse_time(initial_learning_rate, decay_rate, every=decay_steps, staircase=staircase)


@keras()
def PiecewiseConstantDecay(boundaries, values):
    return chain(*values, milestones=[step + 1 for step in boundaries])


@keras()
def PolynomialDecay(
    initial_learning_rate, decay_steps, end_learning_rate=1e-4, power=1, cycle=False
):
    def over(steps):
        return polynomial(initial_learning_rate, end_learning_rate, steps, power)

    if not cycle:
        return over(decay_steps)
    return from_function(lambda t: over(decay_steps * max(1, -(-t // decay_steps))).at(t))


@keras()
def CosineDecay(initial_learning_rate, decay_steps, alpha=0, warmup_target=None, warmup_steps=0):
    if warmup_target is None:
        return cosine(initial_learning_rate, initial_learning_rate * alpha, decay_steps)
    body = cosine(warmup_target, warmup_target * alpha, decay_steps)
    return warmup(body, warmup_steps, start=initial_learning_rate)


@keras()
def CosineDecayRestarts(initial_learning_rate, first_decay_steps, t_mul=2, m_mul=1, alpha=0):
    low = initial_learning_rate * alpha
    return cycle(
        cosine(initial_learning_rate, low, first_decay_steps), growth=t_mul, decay=m_mul, base=low
    )


@keras("ReduceLROnPlateau")
def keras_plateau(lr, factor, patience, mode, min_delta=1e-4, cooldown=0, min_lr=0):
    return plateau(
        lr,
        mode=mode,
        patience=max(patience, 1),
        factor=factor,
        atol=min_delta,
        cooldown=max(cooldown - 1, 0),
        floor=min_lr,
    )


@keras()
def LearningRateScheduler(lr, multiply_by):
    return skip(products(lr, map(multiply_by, itertools.count())), 1)


# thinc

thinc = partial(peer, "thinc")
thinc("constant")(lambda rate: constant(rate))
thinc("constant_then")(lambda rate, steps, schedule: chain(rate, schedule, durations=[steps]))
thinc("decaying")(lambda base_rate, decay, t=0: skip(inverse_time(base_rate, decay), t))
thinc("compounding")(lambda start, stop, compound, t=0: exponential(start, compound, end=stop))
thinc("warmup_linear")(lambda initial_rate, **same: warmup_linear(initial_rate, **same))
thinc("cyclic_triangular")(lambda min_lr, max_lr, period: skip(cyclic(min_lr, max_lr, period), 1))


@thinc()
def slanted_triangular(max_rate, num_steps, cut_frac=0.1, ratio=32, t=0):
    cut, low = int(num_steps * cut_frac), max_rate / ratio
    return skip(warmup_linear(max_rate, cut, cut / cut_frac, start=low, end=low), 1 + t)
