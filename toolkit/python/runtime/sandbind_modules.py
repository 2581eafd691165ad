"""Knows what each module had when it was imported, and so what the cells have changed, and which files were edited."""

from __future__ import annotations

import ast
import binascii
import enum
import importlib
import os
import sys
import types
from contextlib import suppress
from typing import Any

# Where an object is found again: ("globals", module), or ("attribute", module, name, the name of its type).
Place = tuple[str, ...]

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
NOT_THE_USERS = (STANDARD_LIBRARY, os.path.dirname(__file__) + "/")
# These are saved by their value or by their own name, even if a module happens to have them too.
PLACELESS = frozenset({
    type(None), bool, int, complex, str, bytes, tuple, frozenset, types.FunctionType, types.BuiltinFunctionType,
})
ABSENT = object()


class Imported:
    """A module, as it was when its import had ended."""

    def __init__(self, module: types.ModuleType) -> None:
        self.module = module
        self.current: dict[str, Any] = object.__getattribute__(module, "__dict__")  # This wakes no lazy module.
        self.attributes = dict(self.current)
        self.file = str(self.attributes.get("__file__") or "")
        self.is_users = self.file.endswith(".py") and "-packages/" not in self.file
        self.is_users &= not self.file.startswith(NOT_THE_USERS) and "__sandbind__" not in self.attributes
        self.checksum = checksum(self.file) if self.is_users else None
        self.stamp: object = None
        # What each class of a user's module had, by its name there.
        classes = {name: kind for name, kind in self.attributes.items() if self.is_users and type in type(kind).__mro__}
        self.class_attributes = {name: dict(vars(kind)) for name, kind in classes.items()}

    def was_edited(self) -> bool:
        """Reports each edit of its file once."""
        try:
            status = os.stat(self.file)
        except OSError:
            return False
        earlier, self.stamp = self.stamp, (status.st_ino, status.st_ctime_ns, status.st_size)
        if earlier == self.stamp:
            return False
        return checksum(self.file) != self.checksum if self.is_users else earlier is not None


def checksum(file: str) -> int | None:
    try:
        with open(file, "rb") as source:
            return binascii.crc32(source.read())
    except OSError:
        return None


class Modules:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.main = sys.modules["__main__"]
        self.imported: dict[str, Imported] = {}
        self.users: dict[str, Imported] = {}
        self.count = 0
        # The modules that cells have imported by name, in order.
        self.asked_for: dict[str, None] = {}
        # The attributes of libraries' modules and classes that cells have set, by how they spelled them.
        self.patches: dict[str, tuple[Any, str]] = {}

    def refresh(self) -> None:
        """Notes the modules that have been imported, or reloaded, since it was last called."""
        for name, known in list(self.users.items()):
            is_reloaded = known.current.get("__spec__") is not known.attributes.get("__spec__")
            if is_reloaded or sys.modules.get(name) is not known.module:
                del self.users[name], self.imported[name]
                self.count = 0
        if self.count == len(sys.modules):
            return
        self.count = len(sys.modules)
        for name, module in list(sys.modules.items()):
            if name not in self.imported and module is not self.main and issubclass(type(module), types.ModuleType):
                self.imported[name] = known = Imported(module)
                if known.is_users:
                    self.users[name] = known

    def note(self, statement: ast.stmt) -> None:
        """Hears of each statement at the top of a cell, once it has run."""
        self.refresh()
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                self.note_imports([alias.name for alias in node.names])
            elif isinstance(node, ast.ImportFrom) and node.module:
                self.note_imports([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                owner = self.look_up(node.value)
                if self.is_librarys(owner) and (owner, node.attr) != (sys, "path"):
                    self.patches[ast.unparse(node)] = (owner, node.attr)

    def note_imports(self, names: list[str]) -> None:
        for name in names:
            if name in self.imported and name not in self.asked_for:
                self.asked_for[name] = None
                if not self.imported[name].is_users:
                    self.imported[name].was_edited()  # This takes its first stamp.

    def look_up(self, node: ast.expr) -> object:
        """Follows a dotted name through modules and classes, and runs no code."""
        if isinstance(node, ast.Name):
            return self.namespace.get(node.id)
        if isinstance(node, ast.Attribute):
            owner = self.look_up(node.value)
            if issubclass(type(owner), (type, types.ModuleType)):
                return vars(owner).get(node.attr)
        return None

    def is_librarys(self, owner: Any) -> bool:
        if issubclass(type(owner), types.ModuleType):
            return owner.__name__ in self.imported and owner.__name__ not in self.users
        return issubclass(type(owner), type) and not self.is_users_class(owner) and self.is_importable(owner)

    def is_users_class(self, kind: type) -> bool:
        return kind.__module__ == "__main__" or kind.__module__ in self.users

    def edited(self) -> list[str]:
        """Returns the modules whose files have changed since it was last called, and are not what was imported."""
        names = [name for name in dict.fromkeys([*self.users, *self.asked_for]) if name in self.imported]
        names = [name for name in names if self.imported[name].was_edited()]
        for name in set(names) & set(self.users):
            # Python would trust this after an edit that took under a second, and kept the size.
            with suppress(OSError, ValueError):
                os.remove(importlib.import_module("importlib.util").cache_from_source(self.users[name].file))
        return names

    def still_old(self, edited: list[str]) -> list[str]:
        """Leaves out the modules that have been reloaded."""
        users = self.users
        current = {name for name in users.keys() & edited if checksum(users[name].file) == users[name].checksum}
        return sorted(set(edited) - current)

    def is_importable(self, definition: Any) -> bool:
        """Reports whether a function or a class is found by its own name after a new import."""
        if getattr(definition, "__globals__", None) is self.namespace:
            return False
        known = self.imported.get(getattr(definition, "__module__", None) or "")
        if known is None:
            # The saver imports some modules of its own.
            module = sys.modules.get(getattr(definition, "__module__", None) or "")
            if module is None or module.__name__ == "__main__":
                return False
            known = self.imported[module.__name__] = Imported(module)
        first, *rest = getattr(definition, "__qualname__", "").split(".")
        found = getattr(known.module, first, ABSENT)
        if found is not known.attributes.get(first, ABSENT if known.is_users else found):
            return False
        for name in rest:
            found = getattr(found, name, ABSENT)
        return found is definition

    def search(self, definition: Any) -> Place | None:
        """Returns where a module had a function or a class that its own name does not find."""
        if getattr(definition, "__module__", None) == "__main__":
            return None
        for module, known in self.imported.items():
            for name, value in known.attributes.items():
                if value is definition:
                    return ("attribute", module, name, type(value).__name__)
        return None

    def places(self) -> dict[int, Place]:
        """Returns, by id, the objects that are saved as a reference to the module that made them."""
        ranked: dict[int, tuple[tuple[int, ...], Place]] = {}
        for module, known in self.imported.items():
            for name, value in known.attributes.items():
                kind = type(value)
                if kind in PLACELESS or name.startswith("__") or known.current.get(name) is not value:
                    continue
                if not has_place(value, known.is_users and not self.is_users_class(kind)):
                    continue
                # A short and public name is the likeliest to be there in another version.
                rank = (known.is_users, "._" in f".{module}.{name}", module.count("."))
                if id(value) not in ranked or rank < ranked[id(value)][0]:
                    ranked[id(value)] = (rank, ("attribute", module, name, kind.__name__))
        places = {key: place for key, (_, place) in ranked.items()}
        places.update({id(known.current): ("globals", module) for module, known in self.imported.items()})
        places[id(self.namespace)] = ("globals", "__main__")
        places[id(self.main)] = ("main",)
        return places

    def resolve(self, place: Place) -> object:
        if place == ("main",):
            return self.main
        module = importlib.import_module(place[1])
        if place[0] == "globals":
            return vars(module)
        _, _, name, kind = place
        self.refresh()
        value = self.imported[place[1]].attributes.get(name, ABSENT)
        if value is ABSENT:
            value = getattr(module, name)
        # A library may have put it there only later. The standard library's types change with its version.
        is_standard = os.path.dirname(self.imported[place[1]].file) + "/" == STANDARD_LIBRARY
        if type(value).__name__ != kind and not is_standard:
            raise TypeError(f"{place[1]}.{name} is no longer a {kind}")
        return value


def has_place(value: object, only_if_fillable: bool) -> bool:
    """What a user's module holds has a place only if its state can be put back into the object that is there."""
    kind = type(value)
    if kind is float:
        return value != value  # Sets and "is" tell one NaN from another.
    if issubclass(kind, (type, types.ModuleType)) or kind.__name__ == "Pattern" or kind.__name__.endswith("DType"):
        return False
    if kind.__name__.startswith("dtype["):
        return False
    return not only_if_fillable or kind is object or issubclass(kind, (dict, list, set, enum.Enum))
