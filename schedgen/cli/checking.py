"""`check`: a config's findings, and an exit status for them."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from .._config.user_code import import_code
from .._core import arguments
from ..errors import ScheduleError
from .options import Code, Count, Json, StepsPerEpoch, split_overrides, steps_option
from .terminal import complain, print_json, say

if TYPE_CHECKING:
    from ..analysis.parts import Finding

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}


def check(
    configs: Annotated[
        list[str],
        typer.Argument(
            metavar="CONFIG...",
            help="Configs or expressions. Overrides such as --training.max_steps 5000 may follow.",
        ),
    ],
    as_json: Json = False,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="A rule to leave out. May be repeated.")
    ] = None,
    steps: Annotated[
        int | None, steps_option("--steps", "The run's updates, in place of the config's.")
    ] = None,
    steps_per_epoch: StepsPerEpoch = None,
    count: Count = False,
    trainer: Annotated[
        str,
        typer.Option(
            metavar="spacy|schedgen", help="Whether spacy train or schedgen train will run it."
        ),
    ] = "spacy",
    code: Code = None,
) -> None:
    """Find mistakes in a config's schedules, without building its model.

    Exits with 1 on an error or a warning, 2 on a file that it cannot read, and otherwise 0.
    """
    from .._rules.problems import RULES
    from ..analysis import checks
    from ..analysis.parts import Finding

    paths, overrides = split_overrides(configs)
    rules = []
    for word in ignore or []:
        rules += [arguments.choice("--ignore", rule, RULES) for rule in word.split(",")]
    arguments.choice("--trainer", trainer, checks.TRAINERS)
    import_code(code)
    findings: list[Finding] = []
    for path in paths:
        try:
            found = checks.check(
                path,
                overrides=overrides,
                steps=steps,
                steps_per_epoch=steps_per_epoch,
                count=count,
                trainer=trainer,
                ignore=rules,
            )
        except ScheduleError as error:
            complain(str(error))
            findings.append(Finding(path, "", "unreadable", "error", str(error.located(file=None))))
            continue
        findings += found
        if not as_json:
            _print(path, found)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    if any(finding.rule == "unreadable" for finding in findings):
        raise typer.Exit(2)
    raise typer.Exit(int(any(finding.severity != "note" for finding in findings)))


def _print(path: str, findings: list[Finding]) -> None:
    for each in findings:
        say(
            f"{path} [{each.section}] " if each.section else f"{path} ",
            (each.severity, _STYLES[each.severity]),
            f" {each.rule}: {each.message}",
        )
    counts = Counter(finding.severity for finding in findings)
    tally = [f"{counts[s]} {s}{'s' if counts[s] > 1 else ''}" for s in _STYLES if counts[s]]
    say((f"{path}: {', '.join(tally) or 'no findings'}", "bold"))
