"""Pickles a function by value, with the defaults and the closure that it was made with."""

from __future__ import annotations

import functools
import types
from contextlib import suppress
from typing import Any

ATTRIBUTES = ("__module__", "__qualname__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__")


def reduce_function(function: types.FunctionType, has_own_globals: bool) -> tuple[Any, ...]:
    """has_own_globals means that they are no module's, as after an exec."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    state = dict(vars(function))
    for name in ATTRIBUTES:
        with suppress(NameError):  # Annotations may be evaluated only now.
            state[name] = getattr(function, name)
    scope = Scope.of(function.__globals__) if has_own_globals else function.__globals__
    return make_function, (code, scope, function.__name__, cells), state, None, None, set_attributes


class Scope:
    """Stands for globals that are no module's. Their functions can be made before they are filled."""

    known: dict[int, Scope] = {}

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    @classmethod
    def of(cls, names: dict[str, Any]) -> Scope:
        return cls.known.setdefault(id(names), cls(names))

    def __reduce__(self) -> tuple[Any, ...]:
        return make_scope, (), None, None, iter(self.names.items())


def make_scope() -> dict[str, Any]:
    return {"__builtins__": __builtins__}


def make_function(
    code: types.CodeType | None, scope: dict[str, Any], name: str, cells: dict[str, types.CellType],
) -> Any:
    if code is None:
        return make_stand_in(name)
    closure = tuple(cells.get(variable, types.CellType()) for variable in code.co_freevars)
    return types.FunctionType(code, scope, name, None, closure)


def make_stand_in(name: str) -> Any:
    def stand_in(*_: object, **__: object) -> None:
        raise RuntimeError(f"{name} was made by another version of Python: run its definition again")
    return stand_in


def is_stand_in(value: object) -> bool:
    return isinstance(value, types.FunctionType) and value.__code__ is make_stand_in("").__code__


def set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def contents_of(cell: types.CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def reduce_cell(cell: types.CellType) -> tuple[Any, ...]:
    return make_cell, (), contents_of(cell), None, None, set_attributes


def make_cell() -> types.CellType:
    return types.CellType()


def make_method(function: Any, instance: object) -> types.MethodType:
    return types.MethodType(function, instance)


def reduce_cached(cached: Any) -> tuple[Any, ...]:
    """Takes what functools.lru_cache returns, whose cache cannot be read."""
    state = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
    return make_cached, (cached.__wrapped__, cached.cache_parameters()), state, None, None, set_attributes


def make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
