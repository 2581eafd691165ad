"""Describes all that a random program can see: each value, which objects are one, what calls give, and settings."""

from __future__ import annotations

import collections
import copy
import decimal
import enum
import functools
import os
import random
import sys
import types
import warnings
from typing import Any

VALUES = (type(None), bool, int, float, str, decimal.Decimal, enum.Enum)


def everything(namespace: dict[str, Any]) -> str:
    seen: dict[int, tuple[int, object]] = {}
    own = {f"own.{name}": getattr(namespace["own"], name) for name in ("settings", "limit", "Base", "single")}
    variables = {name: value for name, value in namespace.items() if name[-1].isdigit() and "unsavable" not in name}
    lines = [f"{name}: {describe(value, seen)}" for name, value in {**own, **variables}.items()]
    for name, value in variables.items():
        if name.startswith(("function", "object")):
            lines.append(f"{name}(): {describe(call(value if name[0] == 'f' else value.get), seen)}")
    return "\n".join(lines + settings())


def call(function: Any) -> object:
    try:
        return function()
    except Exception as error:
        return type(error).__name__


def settings() -> list[str]:
    found = [
        random.random(),
        decimal.Decimal(1) / 7,
        [name for name in os.getcwd().split("/") if len(name) == 2],
        os.path.exists("log") and open("log").read(),
        sorted(item for item in os.environ.items() if item[0].startswith("V")),
        [path for path in sys.path if len(path) == 2],
        [str(entry[1]) for entry in warnings.filters if entry[0] == "error"],
    ]
    if "pandas" in sys.modules:
        numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
        found += [repr(numpy.random.rand(1)), pandas.Series([1 / 7]).to_string()]
    return list(map(str, found))


def describe(value: Any, seen: dict[int, tuple[int, object]]) -> str:
    def each(parts: Any) -> str:
        return "[" + ", ".join(describe(part, seen) for part in parts) + "]"

    def attributes(names: Any) -> str:
        return each(item for item in names.items() if not item[0].startswith("_"))

    kind = type(value).__name__
    if isinstance(value, enum.Enum):
        return repr(value) + describe(type(value), seen)
    if isinstance(value, VALUES):
        return repr(value)
    if isinstance(value, tuple):
        return kind + each(value)
    if id(value) in seen:
        return f"@{seen[id(value)][0]}"
    seen[id(value)] = (len(seen), value)
    if isinstance(value, enum.EnumMeta):
        return str(list(value.__members__))
    if isinstance(value, type):
        return value.__name__ + (each(value.__bases__) + attributes(vars(value)) if value is not object else "")
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__name__ + each([value.__defaults__, *cells])
    if isinstance(value, (types.MethodType, staticmethod)):
        return each([value.__func__, getattr(value, "__self__", None)])
    if isinstance(value, functools.partial):
        return describe(value.func, seen)
    if isinstance(value, dict):
        return kind + each(value.items())
    if isinstance(value, (list, collections.deque)) or kind == "dict_values":
        return kind + each(value)
    if isinstance(value, set):
        return str(sorted(value))
    if kind == "list_iterator":
        return each(copy.copy(value))
    if kind in ("ndarray", "DataFrame"):
        return str(getattr(value, "values", value).tolist())
    if kind == "Generator":
        return str(value.random())
    if kind == "member_descriptor":
        return kind
    return each([type(value), getattr(value, "a", None)]) + attributes(vars(value))
