"""Pickles a class by value. Its body, its decorators and the user's hooks for new classes do not run again."""

from __future__ import annotations

import abc
import collections
import enum
import importlib
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sandbind_functions import is_stand_in

# Python makes these with each class, or from another attribute.
AUTOMATIC = {
    "__dict__", "__weakref__", "__slots__", "__slotnames__", "_abc_impl",
    "__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__",
}
NAMEDTUPLES_OWN = {"__new__", "_make", "_replace", "__replace__", "_asdict", "__repr__", "__getnewargs__"}
ENUMS_HOOKS = {"_missing_", "_generate_next_value_"}


def own_attributes(kind: type) -> dict[str, Any]:
    """Returns those that making the class does not give it."""
    def is_slot(value: object) -> bool:
        return isinstance(value, types.MemberDescriptorType) and value.__objclass__ is kind

    attributes = {name: value for name, value in vars(kind).items() if name not in AUTOMATIC and not is_slot(value)}
    if type(attributes.get("__doc__")).__module__ == "dataclasses":  # It is made on demand.
        attributes["__doc__"] = kind.__doc__
    if isinstance(kind, enum.EnumMeta):
        made = {name for name in attributes if is_sunder(name) and name not in ENUMS_HOOKS}
        made |= {"__new__", *kind.__members__}
    elif is_namedtuple(kind):
        made = {name for name in NAMEDTUPLES_OWN if not is_a_cells(attributes.get(name))} | set(attributes["_fields"])
    else:
        made = {"__replace__"} if getattr(attributes.get("__replace__"), "__module__", "") == "dataclasses" else set()
    return {name: value for name, value in attributes.items() if name not in made}


def is_sunder(name: str) -> bool:
    return name.startswith("_") and name.endswith("_") and not name.startswith("__")


def is_a_cells(method: object) -> bool:
    return isinstance(method, types.FunctionType) and method.__globals__.get("__name__") == "__main__"


def is_namedtuple(kind: type) -> bool:
    return kind.__bases__ == (tuple,) and "_fields" in vars(kind) and "_make" in vars(kind)


def reduce_class(kind: type, attributes: dict[str, Any], is_users: Callable[[type], bool]) -> tuple[Any, ...]:
    body: dict[str, Any] = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    body.update({name: vars(kind)[name] for name in ("__slots__", "__orig_bases__") if name in vars(kind)})
    hooked = [base for base in kind.__mro__[1:] if "__init_subclass__" in vars(base) and is_users(base)]
    state: dict[str, Any] = {"attributes": {**attributes, **annotations_of(kind)}, "qualname": kind.__qualname__}
    if isinstance(kind, abc.ABCMeta):
        state["registered"] = [known() for known in getattr(abc, "_get_dump")(kind)[0]]

    maker: Callable[..., type] = make_class
    arguments: tuple[Any, ...] = (type(kind), kind.__name__, kind.__bases__, body, hooked)
    if isinstance(kind, enum.EnumMeta):
        members: dict[str, Any] = dict(kind.__members__)
        maker = make_enum
        # The names of what Python's own enums are made of differ between its versions.
        meta = None if type(kind) is enum.EnumMeta else type(kind)
        arguments = (meta, *arguments[1:], [(name, each._value_, data_of(each)) for name, each in members.items()])
        state["boundary"] = getattr(vars(kind).get("_boundary_"), "value", None)
        state["members"] = {name: attributes_of(member) for name, member in members.items()}
    elif is_namedtuple(kind):
        maker = make_namedtuple
        arguments = (kind.__name__, vars(kind)["_fields"], kind.__new__.__defaults__)
    return maker, arguments, state, None, None, set_class_state


def annotations_of(kind: type) -> dict[str, Any]:
    if "__annotations__" in vars(kind):
        return {"__annotations__": vars(kind)["__annotations__"]}
    with suppress(ImportError):  # From Python 3.14 they are evaluated on demand.
        annotationlib = importlib.import_module("annotationlib")
        try:
            found = annotationlib.get_annotations(kind)
        except Exception:
            found = annotationlib.get_annotations(kind, format=annotationlib.Format.STRING)
        return {"__annotations__": found} if found else {}
    return {}


def data_of(member: Any) -> tuple[Any, ...]:
    """Returns what makes the member as the type that its enum mixes in, such as int."""
    mixed_in = member._member_type_
    if hasattr(mixed_in, "__getnewargs__"):
        return tuple(mixed_in.__getnewargs__(member))
    if mixed_in.__new__ is not object.__new__:
        raise TypeError(f"its members are of the type {mixed_in.__name__}")
    return ()


def attributes_of(member: enum.Enum) -> dict[str, Any]:
    return {name: value for name, value in vars(member).items() if not is_sunder(name) and name != "__objclass__"}


@contextmanager
def without_hooks(bases: list[type]) -> Iterator[None]:
    hooks = [(base, vars(base)["__init_subclass__"]) for base in bases if "__init_subclass__" in vars(base)]
    try:
        for base, _ in hooks:
            type.__setattr__(base, "__init_subclass__", classmethod(lambda _: None))
        yield
    finally:
        for base, hook in hooks:
            type.__setattr__(base, "__init_subclass__", hook)


def make_class(meta: type[type], name: str, bases: tuple[type, ...], body: dict[str, Any], hooked: list[type]) -> type:
    with without_hooks(hooked):
        if issubclass(meta, abc.ABCMeta):
            kind = type.__new__(meta, name, bases, body)
            getattr(abc, "_abc_init")(kind)
            return kind
        return type.__new__(meta, name, bases, body)


def make_namedtuple(name: str, fields: tuple[str, ...], defaults: tuple[Any, ...] | None) -> type:
    return collections.namedtuple(name, fields, rename=True, defaults=defaults)


def make_enum(
    meta: type[enum.EnumMeta] | None, name: str, bases: tuple[type, ...], body: dict[str, Any], hooked: list[type],
    members: list[tuple[str, object, tuple[Any, ...]]],
) -> type:
    def make_member(kind: Any, index: Any) -> object:
        _, value, data = members[index[0] if isinstance(index, tuple) else index]
        member = kind._member_type_.__new__(kind, *data)
        member._value_ = value
        return member

    prepared = enum.EnumMeta.__prepare__(name, bases)
    for key, value in {**body, "__new__": make_member, "__init__": lambda *_: None}.items():
        prepared[key] = value
    for index, (member_name, _, _) in enumerate(members):
        prepared[member_name] = index
    with without_hooks(hooked):
        kind = enum.EnumMeta.__new__(meta or enum.EnumMeta, name, bases, prepared)
    for ours in {"__init__", "__new_member__"} & set(vars(kind)):
        type.__delattr__(kind, ours)
    return kind


def enum_member(kind: Any, name: str) -> object:
    return kind._member_map_[name]


def set_class_state(kind: Any, state: dict[str, Any]) -> None:
    for name, value in {**state["attributes"], "__qualname__": state["qualname"]}.items():
        type.__setattr__(kind, name, value)
    for name, attributes in state.get("members", {}).items():
        vars(enum_member(kind, name)).update(attributes)
    for registered in state.get("registered", ()):
        abc.ABCMeta.register(kind, registered)
    if state.get("boundary") and hasattr(enum, "FlagBoundary"):
        type.__setattr__(kind, "_boundary_", getattr(enum, "FlagBoundary")(state["boundary"]))
    if "__dataclass_params__" in vars(kind):
        complete_dataclass(kind)


def complete_dataclass(kind: Any) -> None:
    """Gives one from another version of Python its generated methods, from a subclass that adds nothing."""
    import dataclasses
    if hasattr(dataclasses, "_replace") and "__replace__" not in vars(kind):
        type.__setattr__(kind, "__replace__", getattr(dataclasses, "_replace"))
    methods = [name for name, value in vars(kind).items() if is_stand_in(value)]
    if not methods:
        return
    options = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
    twin = make_class(type(kind), kind.__name__, (kind,), {"__module__": kind.__module__}, list(kind.__mro__[:-1]))
    dataclasses.dataclass(**{option: getattr(kind.__dataclass_params__, option) for option in options})(twin)
    for name in set(methods) & set(vars(twin)):
        type.__setattr__(kind, name, vars(twin)[name])


def reduce_dataclass_part(part: Any) -> tuple[Any, ...]:
    """Takes a field or a dataclass's options, whose slots differ between versions of Python."""
    slots = {name: getattr(part, name) for name in type(part).__slots__}
    return make_dataclass_part, ("name" in slots,), slots, None, None, set_known_slots


def make_dataclass_part(is_field: bool) -> object:
    import dataclasses
    if not is_field:
        return getattr(dataclasses.make_dataclass("Empty", []), "__dataclass_params__")
    return dataclasses.fields(dataclasses.make_dataclass("One", ["field"]))[0]


def set_known_slots(target: Any, slots: dict[str, Any]) -> None:
    for name in set(slots) & set(type(target).__slots__):
        setattr(target, name, slots[name])
