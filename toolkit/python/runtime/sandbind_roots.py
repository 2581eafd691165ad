"""What is saved: the variables, and the state that cells may have changed outside them."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import sandbind_secrets
from sandbind_arrays import is_a
from sandbind_classes import own_attributes
from sandbind_functions import contents_of, set_attributes
from sandbind_instances import is_constant
from sandbind_modules import ABSENT, Imported, Modules, Place

# The kinds of root. The value of the last two is a function and its arguments, to call once it has been loaded: for a
# state with its group, and for a setting after all groups.
VARIABLE, STATE, SETTING = "variable", "state", "setting"

# Python puts these in a module's namespace by itself.
PYTHONS_OWN = frozenset({
    "__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtins__", "__file__", "__cached__",
    "__path__", "__warningregistry__", "__annotations__", "__annotate__", "__conditional_annotations__",
})
UNCHANGING = (type(None), bool, int, float, complex, str, bytes, ModuleType, BuiltinFunctionType, enum.Enum)


class Root(NamedTuple):
    name: str
    kind: str
    value: Any
    # For a state of a user's module, the module and its attribute.
    attribute: tuple[str, str] | None = None


def variable_names(namespace: dict[str, Any]) -> list[str]:
    return [name for name in list(namespace) if isinstance(name, str) and name not in PYTHONS_OWN]


def module_state(modules: Modules, places: dict[int, Place]) -> Iterator[Root]:
    """Yields what puts the user's own modules back as they are, once they have been imported again."""
    for module, known in modules.users.items():
        # Even a number or a text may differ after a new import. One root has them all, since they are many.
        constants = {}
        for name in {**known.attributes, **known.current}:
            value = known.current.get(name, ABSENT)
            if name in PYTHONS_OWN:
                continue
            if is_constant(value) and not holds_secret(value):
                constants[name] = value
                continue
            for action in attribute_state(module, known, name, modules, places):
                yield Root(f"{module}.{name}", STATE, action, (module, name))
        if constants:
            yield Root(f"{module}.*", STATE, (set_attributes, known.module, constants))


def holds_secret(constant: object) -> bool:
    if isinstance(constant, tuple):
        return any(map(holds_secret, constant))
    return isinstance(constant, str) and sandbind_secrets.mask(constant) != constant


def attribute_state(
    module: str, known: Imported, name: str, modules: Modules, places: dict[int, Place],
) -> Iterator[tuple[Any, ...]]:
    value = known.current.get(name, ABSENT)
    kind = type(value)
    is_original = value is known.attributes.get(name, ABSENT)
    if issubclass(kind, (type, FunctionType)) and value.__module__ == "__main__":
        is_original = False  # The statement that imported the module put it there.
    if value is ABSENT:
        yield remove, known.module, name
    elif id(value) in places:
        if not is_original:
            yield setattr, known.module, name, value
        if places[id(value)][1:3] == (module, name) and not issubclass(kind, UNCHANGING):
            yield fill, value, *state_of(value)
    elif is_original and issubclass(kind, type):
        if value.__module__ == module:
            yield fill_class, value, {**class_state(value), **new_methods(value, known.class_attributes[name])}
    elif is_original and kind is FunctionType:
        has_state = vars(value) or value.__closure__ or value.__defaults__ or value.__kwdefaults__
        if value.__module__ == module and has_state:
            yield fill_function, value, function_state(value), [contents_of(cell) for cell in value.__closure__ or ()]
    elif not is_original or not (issubclass(kind, UNCHANGING) or callable(value) and modules.is_importable(value)):
        yield setattr, known.module, name, value


def remove(module: ModuleType, name: str) -> None:
    vars(module).pop(name, None)


def state_of(value: Any) -> tuple[Any, dict[str, Any]]:
    """Returns copies of an object's items and of its attributes."""
    items: Any = None
    if isinstance(value, dict):
        items = list(value.items())
    elif isinstance(value, (list, set)):
        items = list(value)
    attributes = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items():
            if isinstance(slot, MemberDescriptorType) and "__slots__" in vars(kind) and hasattr(value, name):
                attributes[name] = getattr(value, name)
    return items, attributes


def fill(target: Any, items: Any, attributes: dict[str, Any]) -> None:
    if isinstance(target, dict):
        target.clear()
        for key, item in items:
            target[key] = item
    elif isinstance(target, list):
        target[:] = items
    elif isinstance(target, set):
        target.clear()
        target.update(items)
    getattr(target, "__dict__", {}).clear()
    for name, value in attributes.items():
        object.__setattr__(target, name, value)


def class_state(kind: type) -> dict[str, Any]:
    """Returns a module's class's data, and the methods that cells have put on it."""
    def is_state(name: str, value: object) -> bool:
        function = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
        if isinstance(function, FunctionType):
            return function.__globals__.get("__name__") == "__main__"
        return not name.startswith("__") and not hasattr(type(value), "__get__")

    return {name: value for name, value in own_attributes(kind).items() if is_state(name, value)}


def new_methods(kind: type, imported: dict[str, Any]) -> dict[str, Any]:
    """Returns those that a class has got since its import, wherever they were defined."""
    changed = {name: value for name, value in own_attributes(kind).items() if value is not imported.get(name, ABSENT)}
    return {name: value for name, value in changed.items() if callable(value) or hasattr(type(value), "__get__")}


def fill_class(kind: type, attributes: dict[str, Any]) -> None:
    for name in class_state(kind).keys() - attributes.keys():
        type.__delattr__(kind, name)
    for name, value in attributes.items():
        type.__setattr__(kind, name, value)


def function_state(function: FunctionType) -> dict[str, Any]:
    return {**vars(function), "__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}


def fill_function(function: FunctionType, attributes: dict[str, Any], closure: list[dict[str, Any]]) -> None:
    set_attributes(function, attributes)
    for cell, contents in zip(function.__closure__ or (), closure):
        set_attributes(cell, contents)


def library_state(modules: Modules, places: dict[int, Place], afresh: list[str]) -> Iterator[Root]:
    """Yields what cells have changed in libraries. It adds to afresh the variables whose changes cannot be known."""
    for spelling, (owner, name) in modules.patches.items():
        if name in vars(owner):
            yield Root(spelling, SETTING, (setattr, owner, name, vars(owner)[name]))
    for name in variable_names(modules.namespace):
        value = modules.namespace[name]
        place = places.get(id(value), ())
        if place[:1] != ("attribute",) or place[1] in (*modules.users, "sys") or is_setting(value):
            continue
        if type(value) in (dict, list, set):
            yield Root(f"the contents of {name}", STATE, (fill, value, *state_of(value)))
        elif can_change(value):
            afresh.append(name)


def is_setting(value: object) -> bool:
    is_pandas = value is getattr(sys.modules.get("pandas"), "options", ABSENT)
    return value is os.environ or is_pandas or is_a(value, "matplotlib", "RcParams")


def can_change(value: object) -> bool:
    with suppress(Exception):
        has_state = type(value).__hash__ is None or bool(getattr(value, "__dict__", None))
        return has_state and not callable(value) and not isinstance(value, enum.Enum)
    return True
