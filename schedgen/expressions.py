"""`parse`: schedules written as Python expressions, read without running any."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

from ._core.cursor import fitted
from ._core.run_lengths import given_run
from .errors import ScheduleError, brief
from .registration import get
from .schedule import Schedule, coerce

MAX_CHARACTERS = 10**6
MAX_OPERATORS = 1000  # Python nests a long sum, and its parser gives up at a few thousand terms

_OPERATOR = re.compile(r"[\w.)\]](?<![\d.][eE])\s*[-+*/]")
# An int is raised to a power as a float, because an int power could take for ever.
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda base, exponent: (float(base) if type(base) is int else base) ** exponent,
}
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_ALLOWED = "Use registered names, literals and arithmetic."
_WORDS = {"true": True, "false": False, "null": None}


def parse(
    text: str, *, steps: float | None = None, steps_per_epoch: float | None = None
) -> Schedule:
    """Read an expression of registered names, literals and arithmetic, such as a `repr`.

    Args:
        text: The expression. It is never run as Python.
        steps: The run's length, which percentages such as "100%" refer to.
        steps_per_epoch: The updates in an epoch, for lengths such as "3 epochs". With neither,
            such lengths stay as written.

    >>> parse("warmup(cosine(1e-3, 0, 10**3), 100) / 2")
    divide(warmup(cosine(0.001, 0, 1000), 100), 2)
    >>> parse("warmup_linear.v1(1.0, 2, 10)").at(1)
    0.5
    """
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise ScheduleError(
            f"text={brief(text)} must be a string of up to 10**6 characters.", function="parse"
        )
    if len(_OPERATOR.findall(text)) > MAX_OPERATORS:
        raise ScheduleError(
            f"{brief(text)} is past the limit of 1,000 operators. Give the terms to one add().",
            function="parse",
        )
    if re.search(r"\d,0\d", _STRING.sub("", text)):  # as in 0,001 and 10,000
        raise _comma_error(text)
    run = given_run("parse", steps, steps_per_epoch)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.strip(), mode="eval")
        is_bracketed = text.lstrip().startswith("(") and not re.search(r"\d,\d", text)
        if isinstance(tree.body, ast.Tuple) and not is_bracketed:
            raise _comma_error(text)
        return fitted(coerce("parse: text", _evaluate(tree.body)), run)
    except ScheduleError:
        raise
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", error.args[0])
        raise ScheduleError(
            f"{brief(text)} is not an expression: {cause}.", function="parse"
        ) from None
    except (RecursionError, MemoryError):
        raise ScheduleError(f"{brief(text)} is nested too deeply.", function="parse") from None


def _comma_error(text: str) -> ScheduleError:
    return ScheduleError(
        f"{brief(text)} has a comma. Write a decimal point (0.001), no thousands separator "
        "(10000), and brackets around a list ([1, 2]).",
        function="parse",
    )


def _refuse(node: ast.AST, problem: str) -> ScheduleError:
    return ScheduleError(f"{brief(ast.unparse(node))} {problem}", function="parse")


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_evaluate, items))
        case ast.Dict(keys=keys, values=values) if all(isinstance(k, ast.Constant) for k in keys):
            return {_evaluate(k): _evaluate(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_operand(operand)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _operand(operand)
        case ast.BinOp():
            return _from_the_left(node)
        case ast.Call(func=func, args=args, keywords=keywords):
            factory = get(_name(func))
            kwargs = {word.arg: _evaluate(word.value) for word in keywords if word.arg}
            if len(kwargs) != len(keywords):
                raise _refuse(node, "must name each argument once.")
            return factory(*map(_evaluate, args), **kwargs)
        case ast.Name() | ast.Attribute():
            raise _refuse(node, "is a bare name. Call a schedule, and put a string in quotes.")
    raise _refuse(node, f"is not allowed. {_ALLOWED}")


def _operand(node: ast.expr) -> Any:
    value = _evaluate(node)
    if type(value) not in (int, float, Schedule):
        raise _refuse(node, "is not a number or a schedule, so it takes no arithmetic.")
    return value


def _from_the_left(node: ast.expr) -> Any:
    """A long sum nests to the left, deeper than a recursion could follow."""
    operations = []
    while isinstance(node, ast.BinOp):
        operations.append(node)
        node = node.left
    value = _operand(node)
    for each in reversed(operations):
        value = _apply(each, each.op, value, _operand(each.right))
    return value


def _apply(node: ast.expr, op: ast.AST, left: Any, right: Any) -> Any:
    numbers = not isinstance(left, Schedule) and not isinstance(right, Schedule)
    by_schedule = isinstance(op, (ast.Div, ast.Pow)) and isinstance(right, Schedule)
    if type(op) not in _OPERATORS or (isinstance(op, ast.FloorDiv) and not numbers) or by_schedule:
        raise _refuse(node, "is not allowed. Schedules take +, - and *, and / or ** with a number.")
    try:
        value = _OPERATORS[type(op)](left, right)
        if numbers:  # whole results read as ints; large ones stay floats, and so stay small
            return int(value) if abs(value) <= 2**53 and value == int(value) else float(value)
    except ScheduleError:
        raise
    except (ArithmeticError, TypeError) as error:
        raise _refuse(node, f"has no value: {error}.") from None
    return value


def _name(node: ast.expr) -> str:
    """The registry name in `cosine`, `schedgen.cosine`, `decaying.v1` or `get("decaying.v1")`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="schedgen"), attr=name) if (
            name != "get"
        ):
            return name
        case ast.Call(func=ast.Name(id="get"), args=[ast.Constant(value=str(name))], keywords=[]):
            return name
        case ast.Attribute():
            return ast.unparse(node)
    raise _refuse(node, "is not the name of a schedule.")
