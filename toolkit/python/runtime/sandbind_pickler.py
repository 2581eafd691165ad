"""Pickles values as they are: what cells defined by value, and what a module made as a reference to it.

Saved pickles name the functions that make their objects, in this module and those that it imports. Those names and
their arguments are a stored format.
"""

from __future__ import annotations

import enum
import functools
import gc
import importlib
import io
import os
import pickle
import re
import sys
import typing
import weakref
from collections import OrderedDict
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import sandbind_classes
import sandbind_code
import sandbind_functions
import sandbind_secrets
from sandbind_arrays import Arrays, is_a, is_frame, reduce_frame
from sandbind_instances import Layout, layout_of, reduce_instance
from sandbind_modules import Modules, Place
from sandbind_pieces import Pieces

PROTOCOL = 5
# These cannot change, and a tuple's items are looked at themselves. So it does not matter whether they are shared.
IMMUTABLE = frozenset({type(None), bool, int, complex, str, bytes, tuple, frozenset, range})
HEAP_TYPE = 1 << 9
CACHED_FUNCTION = type(functools.lru_cache(len))
DICT_VIEWS = {
    type(getattr(kind(), method)()): method for kind in (dict, OrderedDict) for method in ("keys", "values", "items")
}


class Context:
    """What the picklers of one save share."""

    def __init__(self, modules: Modules, pieces: Pieces | None) -> None:
        self.modules = modules
        self.places = modules.places()
        self.arrays = Arrays(pieces)
        self.layouts: dict[int, Layout | None] = {}
        if pieces is not None:
            self.places[id(pieces)] = ("pieces",)

    def layout(self, kind: type) -> Layout | None:
        if id(kind) not in self.layouts:
            self.layouts[id(kind)] = layout_of(kind, self.modules.is_users_class)
        return self.layouts[id(kind)]


class Pickler(pickle.Pickler):
    def __init__(self, file: Any, context: Context) -> None:
        super().__init__(file, PROTOCOL)
        self.context = context
        self.places = context.places
        # The objects that it has saved, by id. Another pickle that has one of them would make a second.
        self.objects: dict[int, object] = {}
        self.unshared: set[int] = set()
        self.codes: list[CodeType] = []
        self.used_pieces: set[str] = set()
        # The reason for each part of a definition that it has left out.
        self.left_out: dict[str, str] = {}

    def persistent_id(self, value: Any) -> Place | None:
        kind = type(value)
        if kind in IMMUTABLE or kind is float and value == value:
            return None
        key = id(value)
        if key in self.places:
            return self.places[key]
        self.objects[key] = value
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, type) or kind in (FunctionType, BuiltinFunctionType, CACHED_FUNCTION):
            return self.reduce_definition(value)
        if issubclass(kind, ModuleType):
            if sys.modules.get(value.__name__) is not value:
                raise TypeError("it holds a module that cannot be imported by its name")
            self.unshared.add(id(value))
            return importlib.import_module, (value.__name__,)
        if kind is CodeType:
            self.unshared.add(id(value))
            self.codes.append(value)
            return sandbind_code.reduce_code(value)
        if layout := self.context.layout(kind):
            return reduce_instance(value, layout)
        if "numpy" in sys.modules:
            if is_a(value, "numpy", "ndarray"):
                return self.context.arrays.reduce(value, self.used_pieces)
            if is_frame(value):
                return reduce_frame(value)
            if is_a(value, "numpy", "dtype") or is_a(value, "numpy", "generic"):
                self.unshared.add(id(value))
        return reduce_other(value)

    def reduce_definition(self, value: Any) -> Any:
        modules, kind = self.context.modules, type(value)
        if modules.is_importable(value):
            self.unshared.add(id(value))
            return NotImplemented
        if kind is BuiltinFunctionType and not isinstance(value.__self__, ModuleType):
            return NotImplemented  # It is a method.
        if place := modules.search(value):
            self.unshared.add(id(value))
            return identity, (Reference(place, self.places),)
        if kind is FunctionType:
            return sandbind_functions.reduce_function(value, has_own_globals=id(value.__globals__) not in self.places)
        if kind is CACHED_FUNCTION:
            if value.cache_info().currsize:
                self.left_out[f"the cache of {getattr(value, '__qualname__', 'a function')}"] = "it cannot be read"
            return sandbind_functions.reduce_cached(value)
        if kind is BuiltinFunctionType or not value.__flags__ & HEAP_TYPE:
            self.unshared.add(id(value))
            return NotImplemented
        return sandbind_classes.reduce_class(value, self.savable_attributes(value), modules.is_users_class)

    def savable_attributes(self, kind: type) -> dict[str, Any]:
        """Lets a class be saved without an attribute such as a lock."""
        attributes = sandbind_classes.own_attributes(kind)
        for name, value in list(attributes.items()):
            if name.startswith("__") or type(value) in (FunctionType, str, int, float):
                continue
            try:
                Trial(self.context).dump(value)
            except Exception as error:
                self.left_out[f"{kind.__qualname__}.{name}"] = f"it could not be saved ({reason(error)})"
                del attributes[name]
        return attributes


class Reference:
    """Stands for what a module had when it was imported."""

    made: list[Reference] = []  # This keeps their ids their own.

    def __init__(self, place: Place, places: dict[int, Place]) -> None:
        places[id(self)] = place
        self.made.append(self)


def identity(value: object) -> object:
    return value


class Nowhere:
    def write(self, _: object) -> None:
        pass


class Trial(Pickler):
    """Finds out whether a value can be saved, apart from the definitions and the arrays in it."""

    def __init__(self, context: Context) -> None:
        super().__init__(Nowhere(), context)

    def persistent_id(self, value: Any) -> Place | None:
        is_definition = isinstance(value, (type, FunctionType)) and not self.context.modules.is_importable(value)
        return ("skipped",) if is_definition or is_a(value, "numpy", "ndarray") else super().persistent_id(value)


class Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, modules: Modules, pieces: Pieces | None) -> None:
        super().__init__(file)
        self.modules = modules
        self.found: dict[Place, object] = {("pieces",): pieces}

    def persistent_load(self, place: Place) -> object:
        if place not in self.found:
            self.found[place] = self.modules.resolve(place)
        return self.found[place]


def reason(error: BaseException) -> str:
    return sandbind_secrets.mask(f"{type(error).__name__}: {error}")[:200]


def reduce_other(value: Any) -> Any:
    """Reduces the parts of definitions, and the ordinary values that pickle refuses or gets wrong."""
    kind = type(value)
    if kind is CellType:
        return sandbind_functions.reduce_cell(value)
    if kind is MethodType and isinstance(value.__func__, FunctionType):
        return sandbind_functions.make_method, (value.__func__, value.__self__)
    if kind in (classmethod, staticmethod):
        return kind, (value.__func__,)
    if issubclass(kind, property):
        arguments = (kind, value.fget, value.fset, value.fdel, value.__doc__)
        return make_property, arguments, getattr(value, "__dict__", None)
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is MappingProxyType:
        return make_proxy, (gc.get_referents(value)[0],)
    if kind in DICT_VIEWS:
        return call_method, (gc.get_referents(value)[0], DICT_VIEWS[kind])
    if kind is re.Match:
        return reduce_match(value)
    if kind is weakref.ref and value.__callback__ is None and value() is not None:
        return kind, (value(),)
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return kind, (), None, None, iter(list(value.items()))
    if issubclass(kind, enum.Enum) and kind.__members__.get(value._name_) is value:
        return sandbind_classes.enum_member, (kind, value._name_)
    if issubclass(kind, BaseException) and kind.__reduce__ is BaseException.__reduce__ and kind.__flags__ & HEAP_TYPE:
        return make_exception, (kind, value.args), vars(value)
    if kind in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom) and value.closed:
        return make_closed_file, (value.name, value.mode)
    if kind.__module__ == "dataclasses" and kind.__name__ in ("Field", "_DataclassParams"):
        return sandbind_classes.reduce_dataclass_part(value)
    if kind.__module__ in ("typing", "annotationlib"):
        return reduce_typing(value)
    return NotImplemented


def reduce_match(match: re.Match[Any]) -> Any:
    """Finds a way to match again that gives the same groups."""
    for method, start in (("search", match.pos), ("fullmatch", match.pos), ("match", match.start())):
        arguments = (match.string, start, match.endpos)
        again = getattr(match.re, method)(*arguments)
        if again and again.regs == match.regs:
            return call_method, (match.re, method, *arguments)
    return NotImplemented


def reduce_typing(value: Any) -> Any:
    kind = type(value).__name__
    if kind == "TypeVar":
        options = dict(bound=value.__bound__, covariant=value.__covariant__, contravariant=value.__contravariant__)
        return make_typing, (kind, (value.__name__, *value.__constraints__), options)
    if kind in ("ParamSpec", "TypeVarTuple"):
        return make_typing, (kind, (value.__name__,), {})
    if kind == "NewType":
        return make_typing, (kind, (value.__name__, value.__supertype__), {}), {"__module__": value.__module__}
    if kind == "ForwardRef":
        return make_typing, (kind, (value.__forward_arg__,), {})
    return NotImplemented


def make_typing(kind: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> object:
    return getattr(typing, kind)(*arguments, **options)


def make_property(kind: type[property], *parts: Any) -> property:
    made = property.__new__(kind)
    property.__init__(made, *parts)
    return made


def make_proxy(mapping: dict[Any, Any]) -> object:
    return MappingProxyType(mapping)


def call_method(target: object, name: str, *arguments: object) -> object:
    return getattr(target, name)(*arguments)


def make_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    """Passes over __init__, which often takes other arguments than it keeps."""
    return kind.__new__(kind, *arguments)


def make_closed_file(name: str, mode: str) -> object:
    """Makes what a "with open(...)" leaves behind."""
    with open(os.devnull, mode.replace("x", "w")) as file:
        getattr(file, "buffer", file).raw.name = name  # type: ignore[union-attr]
    return file
