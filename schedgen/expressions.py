"""`parse`: schedules written as Python expressions, read without running any."""

from __future__ import annotations

import ast
import io
import operator
import tokenize
import warnings
from collections.abc import Callable
from typing import Any

from ._core.calls import fitted
from ._core.lengths import given_run
from .errors import ScheduleError, brief
from .registration import get
from .schedule import Schedule, coerce

MAX_CHARACTERS = 10**6

# Python nests a long sum, and its parser gives up at a few thousand terms. A chain of comparisons
# stays flat, so these operators are parsed as comparisons.
_AS_COMPARISON = {"+": "<", "-": ">", "*": "<=", "/": ">=", "//": "=="}
# An int is raised to a power as a float, because an int power could take for ever.
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.add,
    ast.Gt: operator.sub,
    ast.LtE: operator.mul,
    ast.GtE: operator.truediv,
    ast.Eq: operator.floordiv,
    ast.Pow: lambda base, exponent: (float(base) if type(base) is int else base) ** exponent,
}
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
    multiply(warmup(cosine(0.001, 0, 1000), 100), 0.5)
    >>> parse("warmup_linear.v1(1.0, 2, 10)").at(1)
    0.5
    """
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise ScheduleError(
            f"text={brief(text)} must be a string of up to 10**6 characters.", function="parse"
        )
    run = given_run("parse", steps, steps_per_epoch)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(_flattened(text.strip()), mode="eval")
        return fitted(coerce("parse: text", _evaluate(tree.body)), run)
    except ScheduleError:
        raise
    except (SyntaxError, ValueError, tokenize.TokenError) as error:
        cause = getattr(error, "msg", error.args[0])
        raise ScheduleError(
            f"{brief(text)} is not an expression: {cause}.", function="parse"
        ) from None
    except (RecursionError, MemoryError):
        raise ScheduleError(f"{brief(text)} is nested too deeply.", function="parse") from None


def _flattened(text: str) -> str:
    words, after_operand = [], False
    for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
        if token.string in _AS_COMPARISON.values():
            raise ScheduleError(f"{token.string!r} is not allowed. {_ALLOWED}", function="parse")
        if token.type not in (tokenize.COMMENT, tokenize.NL):
            is_operator = after_operand and token.string in _AS_COMPARISON
            words.append(_AS_COMPARISON[token.string] if is_operator else token.string)
            after_operand = token.type != tokenize.OP or token.string in ")]}"
    return " ".join(words).strip()


def _refuse(node: ast.AST, problem: str) -> ScheduleError:
    text = ast.unparse(node)
    for written, comparison in _AS_COMPARISON.items():
        text = text.replace(f" {comparison} ", f" {written} ")
    return ScheduleError(f"{brief(text)} {problem}", function="parse")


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
        case ast.BinOp(left=left, op=op, right=right):
            return _apply(node, op, _operand(left), _operand(right))
        case ast.Compare():
            return _sum_of_products(node)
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


def _sum_of_products(node: ast.Compare) -> Any:
    signs, terms = [], [_operand(node.left)]
    for op, operand in zip(node.ops, map(_operand, node.comparators), strict=True):
        if isinstance(op, (ast.Lt, ast.Gt)):
            signs.append(op)
            terms.append(operand)
        else:
            terms[-1] = _apply(node, op, terms[-1], operand)
    value = terms[0]
    for sign, term in zip(signs, terms[1:], strict=True):
        value = _apply(node, sign, value, term)
    return value


def _apply(node: ast.expr, op: ast.AST, left: Any, right: Any) -> Any:
    numbers = not isinstance(left, Schedule) and not isinstance(right, Schedule)
    by_schedule = isinstance(op, (ast.GtE, ast.Pow)) and isinstance(right, Schedule)
    if type(op) not in _OPERATORS or (isinstance(op, ast.Eq) and not numbers) or by_schedule:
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
