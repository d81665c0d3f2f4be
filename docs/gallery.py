"""Draw docs/gallery.md and its plots from the code.

    python docs/gallery.py

The examples here are also the built-ins whose memory the speed benchmark watches.
"""

import inspect
import math
import os
import sys
from pathlib import Path

import schedgen as sg
from schedgen._config.writing import format_block
from schedgen.analysis.figures import new_figure, save_figure, style
from schedgen.analysis.pictures import plot

DOCS = Path(__file__).parent

GROUPS = {
    "Recipes": {
        "warmup_linear": ("warmup_linear(0.001, '10%', 1000)", 1100),
        "warmup_cosine": ("warmup_cosine(0.001, 100, 1000, end=0.0001)", 1100),
        "wsd": ("wsd(0.001, 50, '20%', 1000, shape='sqrt')", 1100),
        "inverse_sqrt": ("inverse_sqrt(0.001, 100)", 1100),
        "one_cycle": ("one_cycle(0.001, 1000)", 1100),
        "cyclic": ("cyclic(0.0001, 0.001, 125, decay=0.7)", 1100),
        "cosine_restarts": ("cosine_restarts(0.001, 150, growth=2, decay=0.8, count=3)", 1100),
    },
    "Shapes": {
        "constant": ("constant(0.001)", 1100),
        "linear": ("linear(0.001, 0.0001, 1000)", 1100),
        "cosine": ("cosine(0.001, 0.0001, 1000)", 1100),
        "ramp": ("ramp(0.001, 0.0001, 1000, shape='sqrt')", 1100),
        "polynomial": ("polynomial(0.001, 0.0001, 1000, 3)", 1100),
        "exponential": ("exponential(0.001, 0.5, every=200, end=0.0001)", 1100),
        "inverse_time": ("inverse_time(0.001, 0.01)", 1100),
        "step_decay": ("step_decay(0.001, [400, 800], factor=0.3)", 1100),
        "piecewise": ("piecewise([0, 200, 600, 1000], [0.0002, 0.001, 0.0004, 0.0])", 1100),
        "from_values": ("from_values([0.0005, 0.001, 0.0008, 0.0002])", 8),
    },
    "Combinators": {
        "warmup": ("warmup(exponential(0.001, 0.997), 150)", 1100),
        "cooldown": ("cooldown(inverse_sqrt(0.001, 100), '20%', 1000)", 1100),
        "chain": ("chain(0.001, cosine(0.0006, 0, 600), milestones=[400])", 1100),
        "cycle": ("cycle(warmup_linear(0.001, 30, 200), growth=1.5, decay=0.7)", 1100),
        "plateau": ("plateau(0.001, mode='max', patience=2, factor=0.5)", 1100),
        "greedy": ("greedy(0.001, mode='max', patience=2, factor=0.8)", 1100),
        "adaptive": ("adaptive(0.001, bold_driver, mode='max')", 1100),
        "cooldown_on_plateau": ("cooldown_on_plateau(0.001, mode='max', patience=5)", 1100),
        "noise": ("noise(cosine(0.001, 0, 1000), 0.1, after_steps=200, steps=500)", 1100),
        "divide": ("divide(cosine(0.001, 0, 1000), 4)", 1100),
        "power": ("power(linear(1e-06, 4e-06, 1000), 0.5)", 1100),
        "add": ("add(linear(0.001, 0, 1000), cyclic(0, 0.0002, 50))", 1100),
        "multiply": ("multiply(cosine(0.001, 0, 1000), cyclic(1, 0.5, 50))", 1100),
        "clip": ("clip(cosine(0.001, 0, 1000), low=0.0002, high=0.0008)", 1100),
        "skip": ("skip(one_cycle(0.001, 1000), 200)", 1100),
        "stretch": ("stretch(cosine(0.001, 0, 10), 100, staircase=True)", 1100),
        "rounded": ("rounded(linear(16, 128, 1000), multiple=16)", 1100),
        "resumed": (
            "resumed(one_cycle(0.001, 1000), {'version': 1, 'step': 500, 'plateaus': []})",
            1100,
        ),
    },
}
EXAMPLES = {name: example for group in GROUPS.values() for name, example in group.items()}
OVERVIEW = [
    "warmup_cosine",
    "wsd",
    "one_cycle",
    "cosine_restarts",
    "cyclic",
    "cooldown",
    "cycle",
    "plateau",
]


def bold_driver():
    factor, last = 1.0, -math.inf
    while True:
        score = yield factor
        factor *= 1.1 if score > last else 0.7
        last = score


def example(name):
    """An expression cannot hold a function, so `adaptive` is built here."""
    if name == "adaptive":
        return sg.adaptive(0.001, bold_driver, mode="max")
    return sg.parse(EXAMPLES[name][0])


def code_and_block(name):
    if name != "adaptive":
        return EXAMPLES[name][0], example(name).to_config()
    code = [
        "import math\nimport spacy\n",
        inspect.getsource(bold_driver),
        'spacy.registry.misc.register("bold_driver.v1", func=lambda: bold_driver)  # for the block',
        EXAMPLES[name][0],
    ]
    block = {"@schedules": "schedgen.adaptive.v1", "schedule": 0.001, "mode": "max"}
    return "\n".join(code), block | {"rule": {"@misc": "bold_driver.v1"}}


def values(name):
    """A plateau gets a score every 100 steps, which stops rising at step 300."""
    schedule = example(name)
    steps = EXAMPLES[name][1]
    return [schedule.send(None if step % 100 else min(step, 300)) for step in range(steps)]


def draw(axes, name):
    drawn = values(name)
    axes.plot(drawn, drawstyle="steps-post" if len(drawn) < 50 else "default", linewidth=1.8)
    axes.set_ylim(-0.03 * max(drawn), 1.08 * max(drawn))


def page():
    lines = [
        "# Gallery",
        "",
        "`python docs/gallery.py` writes this page and its plots from the code. "
        "[The reference](reference.md) has the conventions and the easings behind `shape`.",
        "",
        *(
            f"- {title}: " + ", ".join(f"[{n}](#{n})" for n in group)
            for title, group in GROUPS.items()
        ),
    ]
    for title, group in GROUPS.items():
        lines += ["", f"## {title}"]
        for name in group:
            code, block = code_and_block(name)
            function = sg.get(name)
            bare = [
                p.replace(annotation=p.empty)
                for p in inspect.signature(function).parameters.values()
            ]
            section = (
                "training.batcher.size" if name == "rounded" else "training.optimizer.learn_rate"
            )
            lines += ["", f"### {name}", "", f"`{name}{inspect.Signature(bare)}`", ""]
            lines += [inspect.getdoc(function).partition("\n\nArgs:")[0], ""]
            if "mode" in inspect.signature(function).parameters:
                lines += ["Here a score comes every 100 steps, and stops rising at step 300.", ""]
            lines += [f"![{name}](images/{name}.png)", "", "```python", code, "```", ""]
            lines += ["```ini", format_block(section, block), "```"]
    return "\n".join(lines) + "\n"


def main():
    (DOCS / "images").mkdir(exist_ok=True)
    (DOCS / "gallery.md").write_text(page())
    for name in sys.argv[1:] or EXAMPLES:
        figure = new_figure(4.4, 1.7)
        draw(axes := figure.subplots(), name)
        style(axes, "step", "")
        save_figure(figure, DOCS / "images" / f"{name}.png")
    if len(sys.argv) == 1:
        draw_overviews()


def draw_overviews():
    figure = new_figure(8, 2.8)
    for index, (axes, name) in enumerate(zip(figure.subplots(2, 4).flat, OVERVIEW, strict=True)):
        draw(axes, name)
        axes.lines[0].set_color(colour := f"C{index}")
        axes.fill_between(*axes.lines[0].get_data(), color=colour, alpha=0.12)
        axes.set_title(name, fontsize="medium", family="monospace")
        axes.set(xticks=[], yticks=[])
        axes.spines[["top", "right", "left"]].set_visible(False)
    save_figure(figure, DOCS / "images" / "overview.png")
    os.chdir(DOCS.parent)
    plot(
        "configs/one_cycle.cfg",
        "wsd(0.01, 30, 200, 600)",
        output="docs/images/plot.png",
        force=True,
    )


if __name__ == "__main__":
    main()
