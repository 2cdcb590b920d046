"""A task's arguments by name: for the options that are functions of them, and to show them.

What is shown is read from the message's `argsrepr` and `kwargsrepr`. So no body is unpickled for it, its size
is bounded, and what a caller has hidden there stays hidden. It is stored masked, since no
program needs it.
"""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

from queuety.jobs.payloads.masking import MASK, looks_secret, masked

_MOST_CHARACTERS = 4096
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANY = inspect.signature(lambda *args, **kwargs: None)


class Arguments:
    def __init__(self, function: Callable[..., object] | None, *, passes_them_on: bool = False) -> None:
        """With `passes_them_on`, they are for another task, as those of `map` and `chunks` are."""
        signature = _ANY
        with suppress(TypeError, ValueError):  # there is none, or it tells nothing of itself
            signature = inspect.signature(function)  # type: ignore[arg-type]
        self._is_unknown, self._passes_them_on = function is None, passes_them_on
        self._parameters = parameters = list(signature.parameters.values())
        self._positional = [each.name for each in parameters if each.kind in _BY_POSITION]
        self._rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
        self.defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    @property
    def by_keyword(self) -> inspect.Signature:
        """As a job's has to be."""
        return inspect.Signature(
            [
                Parameter(each.name, each.kind)
                if each.kind is each.VAR_KEYWORD
                else Parameter(
                    each.name,
                    each.KEYWORD_ONLY,
                    default=() if each.kind is each.VAR_POSITIONAL else each.default,
                )
                for each in self._parameters
            ]
        )

    def named(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        named: dict[str, Any] = dict(zip(self._positional, args, strict=False))
        if rest := args[len(self._positional) :]:
            named[self._rest] = list(rest)
        return {**named, **kwargs}

    def shown(self, args_text: object, kwargs_text: object) -> dict[str, Any]:
        args, kwargs = _parsed(args_text or "()"), _parsed(kwargs_text or "{}")
        if self._is_unknown:
            args = [each if _is_number(each) else MASK for each in args] if isinstance(args, list) else [MASK]
        if self._passes_them_on:
            kwargs = (kwargs if isinstance(kwargs, dict) else {}) | {"it": MASK}
        shown = self.named(args if isinstance(args, list) else (), kwargs if isinstance(kwargs, dict) else {})
        if not isinstance(args, list):
            shown["(arguments)"] = MASK if any(map(looks_secret, self._positional)) else _unparsed(args_text)
        if not isinstance(kwargs, dict):
            shown["(keywords)"] = _unparsed(kwargs_text)
        without_secrets: dict[str, Any] = masked(shown)
        return without_secrets


def _is_number(value: object) -> bool:
    """Any other argument may be a secret, where its name is not known."""
    return value is None or isinstance(value, int | float)


def _parsed(text: object) -> object:
    """None if it is no Python, as with `<User: 7>`, or has been cut off."""
    if text in ("()", "{}"):
        return [] if text == "()" else {}
    if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
        return None
    try:
        return _plain(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _plain(node: ast.expr | None) -> object:
    """As JSON has it. Nothing is evaluated."""
    match node:
        case ast.Constant(str(text)):
            return _storable(text)
        case ast.Constant(None | bool() | int() | float() as value) if abs(value or 0) < 2**63:
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)) if value < 2**63:
            return -value
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return list(map(_plain, items))
        case ast.Dict(keys, values):
            return {str(_plain(name)): _plain(value) for name, value in zip(keys, values, strict=True)}
    return _unparsed(ast.unparse(node) if node else "")


def _unparsed(text: object) -> str:
    """Masking cannot tell its names from its values."""
    text = _storable(str(text)[:_MOST_CHARACTERS])
    return MASK if looks_secret(text) else text


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
