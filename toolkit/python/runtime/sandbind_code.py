"""Compiles cells, and finds a function's code again on another version of Python."""

from __future__ import annotations

import __future__ as futures
import ast
import linecache
import marshal
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import sandbind_notebook

LAZY_ANNOTATIONS: int = futures.annotations.compiler_flag


class Step(NamedTuple):
    statement: ast.stmt
    code: types.CodeType


def remember(filename: str, source: str) -> None:
    """Gives tracebacks, and a save, a cell's lines."""
    linecache.cache[filename] = (len(source), None, [line + "\n" for line in source.split("\n")], filename)


def source_of(filename: str) -> str:
    """Returns a cell's source, or "" for any other file."""
    return "".join(linecache.getlines(filename)).removesuffix("\n") if is_cell(filename) else ""


def is_cell(filename: str) -> bool:
    return filename.startswith(("<cell ", "<definition of "))


def compile_cell(source: str, filename: str, flags: int) -> tuple[list[Step], int]:
    """Returns code for each statement, and the flags for the next cell. Only the last gives a value."""
    lines = source.split("\n")
    statements = sandbind_notebook.parse(lines, filename).body
    steps = []
    for node in statements:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            flags |= LAZY_ANNOTATIONS if any(alias.name == "annotations" for alias in node.names) else 0
        all_flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        if node is statements[-1] and isinstance(node, ast.Expr) and not ends_in_semicolon(node, lines):
            code = compile(ast.Expression(node.value), filename, "eval", all_flags, True)
        else:
            code = compile(ast.Module([node], []), filename, "exec", all_flags, True)
        steps.append(Step(node, code))
    return steps, flags


def ends_in_semicolon(node: ast.stmt, lines: list[str]) -> bool:
    last_line = lines[(node.end_lineno or 1) - 1].encode()
    return last_line[node.end_col_offset:].lstrip().startswith(b";")


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


def outline(code: types.CodeType) -> str:
    """Tells most lambdas on one line apart, on any version of Python."""
    constants = [constant for constant in code.co_consts if isinstance(constant, (str, float))]
    return repr((code.co_varnames[:code.co_argcount], sorted(code.co_names), constants))


def reduce_code(code: types.CodeType) -> tuple[Any, ...]:
    where = (code.co_filename, code.co_flags & LAZY_ANNOTATIONS, code.co_name, code.co_firstlineno, outline(code))
    return make_code, (version(), marshal.dumps(code), *where)


def version() -> str:
    return f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


def make_code(
    made_by: str, compiled: bytes, filename: str, flags: int, name: str, line: int, its_outline: str,
) -> types.CodeType | None:
    """Returns None for code of another version that no cell has the source of."""
    if made_by == version():
        code: types.CodeType = marshal.loads(compiled)
        return code
    found = []
    with suppress(SyntaxError):
        for step in compile_cell(source_of(filename), filename, flags)[0]:
            found += [code for code in nested(step.code) if (code.co_name, code.co_firstlineno) == (name, line)]
    if len(found) > 1:
        found = [code for code in found if outline(code) == its_outline]
    return found[0] if len(found) == 1 else None
