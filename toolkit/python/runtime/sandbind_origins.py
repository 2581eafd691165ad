"""Remembers which variables a def, a class or an import made, since those are better made again than pickled."""

from __future__ import annotations

import ast
import sys
import types
from collections.abc import Iterator
from typing import Any, Union

Definition = Union[ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef]


def global_statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.expr)):
        for child in ast.iter_child_nodes(node):
            yield from global_statements(child)


def first_line(node: Definition) -> int:
    return min(part.lineno for part in (node, *node.decorator_list))


def state_of(definition: object) -> dict[str, object]:
    """Returns what running a def or a class again might get wrong."""
    if isinstance(definition, types.FunctionType):
        own = {name: value for name, value in vars(definition).items() if not name.startswith("__")}
        return {"__defaults__": definition.__defaults__, "__kwdefaults__": definition.__kwdefaults__, **own}
    if not isinstance(definition, type) or hasattr(definition, "_member_map_"):  # an enum cannot change
        return {}

    def is_state(value: Any) -> bool:
        if isinstance(value, types.FunctionType):  # a method that was put there afterwards
            return value.__module__ == "__main__" and "." not in value.__qualname__
        return not callable(value) and not hasattr(value, "__get__")

    return {name: value for name, value in vars(definition).items()
            if not name.startswith(("__", "_abc_")) and is_state(value)}


class Origins:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.definitions: dict[str, tuple[object, str]] = {}
        self.attributes: dict[str, tuple[str, str]] = {}
        self.submodules: set[str] = set()

    def note(self, statement: ast.stmt, lines: list[str]) -> None:
        """Hears of each statement that has run at the top of a cell."""
        for node in global_statements(statement):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                self.note_definition(node, statement, lines)
            elif isinstance(node, ast.Import):
                self.submodules.update(a.name for a in node.names if "." in a.name and a.name in sys.modules)
            elif isinstance(node, ast.ImportFrom) and node.module in sys.modules:
                for alias in node.names:
                    for name in dir(sys.modules[node.module]) if alias.name == "*" else [alias.name]:
                        self.attributes[alias.asname or name] = (node.module, name)

    def note_definition(self, node: Definition, statement: ast.stmt, lines: list[str]) -> None:
        value, source = self.namespace.get(node.name), "\n".join(lines[first_line(node) - 1:node.end_lineno])
        if node is statement:
            self.definitions[node.name] = (value, source)
            return
        # Under an if or a try it may not have run.
        rivals = [other for other in global_statements(statement) if getattr(other, "name", None) == node.name]
        begins = value.__code__.co_firstlineno if isinstance(value, types.FunctionType) else None
        is_new = value is not self.definitions.get(node.name, (None,))[0]
        is_ours = getattr(value, "__module__", None) == "__main__"
        if is_new and is_ours and (begins == first_line(node) or isinstance(value, type) and len(rivals) == 1):
            self.definitions[node.name] = (value, "if True:\n" + source)

    def entry(self, name: str) -> dict[str, Any] | None:
        """Returns how to make a variable again, if it is still what its statement made."""
        value = self.namespace[name]
        if isinstance(value, types.ModuleType):
            below = sorted(module for module in self.submodules if module.startswith(value.__name__ + "."))
            return {"module": value.__name__, "submodules": below}
        if name in self.definitions and self.definitions[name][0] is value:
            return {"source": self.definitions[name][1]}
        module, attribute = self.attributes.get(name, ("", ""))
        if module and getattr(sys.modules.get(module), attribute, self) is value:
            return {"module": module, "submodules": [], "attribute": attribute}
        return None
