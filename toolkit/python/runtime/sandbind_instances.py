"""Pickles an object of the user's class without the class's own code.

pickle would call its __new__, __init__ or __setitem__ again, with other arguments than they were written for.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any, NamedTuple

IMMUTABLE_BASES = (int, float, complex, str, bytes, tuple)
BASES = (OrderedDict, defaultdict, deque, dict, list, set, bytearray, frozenset, *IMMUTABLE_BASES, object)
# The classes of these modules keep nothing but attributes.
PLAIN_MODULES = ("abc", "collections", "collections.abc", "contextlib", "numbers", "typing")
# A class with one of these has its own way to be pickled.
HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


class Layout(NamedTuple):
    base: Any
    slots: list[str]
    has_own_hash: bool


def layout_of(kind: type, is_users: Callable[[type], bool]) -> Layout | None:
    """Returns None for a class that is left to pickle."""
    if not is_users(kind):
        return None
    slots = []
    for each in kind.__mro__:
        if is_users(each):
            if any(hook in vars(each) for hook in HOOKS):
                return None
            slots += [name for name, value in vars(each).items() if isinstance(value, MemberDescriptorType)]
        elif each not in BASES and each.__module__ not in PLAIN_MODULES:
            return None
    base = next(each for each in kind.__mro__ if each in BASES)
    return Layout(base, slots, kind.__hash__ not in (None, base.__hash__))


def reduce_instance(value: Any, layout: Layout) -> tuple[Any, ...]:
    base = layout.base
    attributes, slots = None, {}
    with suppress(AttributeError):
        attributes = object.__getattribute__(value, "__dict__")
    for name in layout.slots:
        with suppress(AttributeError):
            slots[name] = object.__getattribute__(value, name)
    early = {}
    if layout.has_own_hash:  # In a cycle, it is put in a set before it has its state.
        early = {name: item for name, item in {**(attributes or {}), **slots}.items() if is_constant(item)}
    arguments = (type(value), base, constructor_arguments(value, base), early)
    return make_instance, arguments, (base, contents_of(value, base), attributes, slots), None, None, fill_instance


def is_constant(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return value is None or type(value) in (bool, int, float, complex, str, bytes)


def constructor_arguments(value: Any, base: Any) -> tuple[Any, ...]:
    if base is frozenset:
        return (list(frozenset.__iter__(value)),)
    return tuple(base.__getnewargs__(value)) if base in IMMUTABLE_BASES else ()


def contents_of(value: Any, base: Any) -> tuple[Any, ...]:
    """Returns the arguments of the base's __init__."""
    if base is defaultdict:
        return value.default_factory, list(dict.items(value))
    if base is deque:
        return list(deque.__iter__(value)), value.maxlen
    if base in (dict, OrderedDict):
        return (list(base.items(value)),)
    return (list(base.__iter__(value)),) if base in (list, set, bytearray) else ()


def make_instance(kind: type, base: Any, arguments: tuple[Any, ...], early: dict[str, Any]) -> object:
    value = base.__new__(kind, *arguments)
    for name, item in early.items():
        with suppress(AttributeError):  # A property of the same name has no setter.
            object.__setattr__(value, name, item)
    return value


def fill_instance(value: Any, state: tuple[Any, tuple[Any, ...], dict[Any, Any] | None, dict[str, Any]]) -> None:
    base, contents, attributes, slots = state
    if base is OrderedDict:  # Its __init__ would call the subclass's __setitem__.
        for key, item in contents[0]:
            OrderedDict.__setitem__(value, key, item)
    elif contents:
        base.__init__(value, *contents)
    if attributes is not None:
        intern_keys(attributes)
        object.__setattr__(value, "__dict__", attributes)  # Something else may hold this very dictionary.
    for name, item in slots.items():
        object.__setattr__(value, name, item)


def intern_keys(attributes: dict[Any, Any]) -> None:
    """Keeps the attributes as quick to look up as they were."""
    if type(attributes) is dict:
        interned = {sys.intern(key) if type(key) is str else key: item for key, item in attributes.items()}
        attributes.clear()
        attributes.update(interned)
