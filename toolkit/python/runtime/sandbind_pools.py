"""Lets a process that multiprocessing spawns find what cells have defined, as it would import a script's."""

from __future__ import annotations

import io
import sys
from contextlib import suppress
from typing import Any

import sandbind_code
from sandbind_modules import Modules
from sandbind_pickler import Context, Pickler, Trial, Unpickler
from sandbind_roots import variable_names


def adapt(reduction: Any, modules: Modules) -> None:
    dump = reduction.dump

    def dump_with_definitions(value: object, *arguments: Any, **options: Any) -> None:
        if isinstance(value, sys.modules["multiprocessing.process"].BaseProcess):
            value = Call(last, Call(define, *pack(modules)), value)
        dump(value, *arguments, **options)

    reduction.dump = dump_with_definitions


def prefer_fork(context: Any) -> None:
    """Keeps the default of Python before 3.14, with which each process has all the variables at no cost."""
    with suppress(AttributeError):
        context._default_context._default_context = context._concrete_contexts["fork"]


class Call:
    """Is unpickled as a function's result. Its arguments are unpickled in order."""

    def __init__(self, function: Any, *arguments: object) -> None:
        self.reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


def last(*values: object) -> object:
    return values[-1]


def pack(modules: Modules) -> tuple[list[str], bytes]:
    """Pickles the functions and the classes, and the variables that their code names."""
    namespace = modules.namespace
    modules.refresh()
    context = Context(modules, None)
    left = variable_names(namespace)
    wanted = {name for name in left if is_definition(namespace[name])}
    file = io.BytesIO()
    pickler = Pickler(file, context)
    packed = []
    while batch := [name for name in left if name in wanted]:
        left = [name for name in left if name not in wanted]
        for name in batch:
            if can_pickle(namespace[name], context):
                pickler.dump(namespace[name])
                packed.append(name)
        wanted = {name for code in pickler.codes for part in sandbind_code.nested(code) for name in part.co_names}
    return packed, file.getvalue()


def is_definition(value: object) -> bool:
    return callable(value) and getattr(value, "__module__", None) == "__main__" and hasattr(value, "__qualname__")


def can_pickle(value: object, context: Context) -> bool:
    try:
        (Pickler(io.BytesIO(), context) if is_definition(value) else Trial(context)).dump(value)
    except Exception:
        return False
    return True


def define(names: list[str], pickles: bytes) -> None:
    namespace = vars(sys.modules["__main__"])
    unpickler = Unpickler(io.BytesIO(pickles), Modules(namespace), None)
    for name in names:
        namespace[name] = unpickler.load()
