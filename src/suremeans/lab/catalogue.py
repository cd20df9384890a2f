"""Instances by name, as the command line spells them."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from suremeans.lab.hubs import hub, trap
from suremeans.lab.instance import Instance
from suremeans.lab.plane import planar, rectangle, slow_lloyd
from suremeans.lab.simplices import simplex

FAMILIES: dict[str, Callable[..., Instance]] = {
    family.__name__: family for family in (simplex, hub, trap, rectangle, planar, slow_lloyd)
}
SUITE = (
    "rectangle:100",
    "simplex:16,9",
    "simplex:32,6",
    "hub:64",
    "trap:16,8",
    "trap:64,8",
    "trap:64,16",
    "trap:256,4",
    "planar:16",
)


def named(text: str) -> Instance:
    """The instance for a name such as "trap:64,8" or "simplex:k=16,delta_squared=9,m=2"."""
    name, _, arguments = text.partition(":")
    if name not in FAMILIES:
        raise ValueError(f"There is no instance {name!r}. Choose from {', '.join(FAMILIES)}.")
    parts = [part.strip() for part in arguments.split(",") if part]
    positional = [_literal(part) for part in parts if "=" not in part]
    keywords = dict(setting(part) for part in parts if "=" in part)
    signature = inspect.signature(FAMILIES[name])
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        raise ValueError(
            f"{text!r}: {error}. Write {name}:{','.join(signature.parameters)}"
        ) from None
    return FAMILIES[name](*positional, **keywords)


def setting(text: str) -> tuple[str, Any]:
    """A name and a value from "name=value". The value is a Python literal, or else text."""
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise ValueError(f"Write an option as NAME=VALUE, not {text!r}.")
    return name, _literal(value)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text
