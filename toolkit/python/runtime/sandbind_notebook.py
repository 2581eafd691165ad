"""Parses a cell, and turns the lines that only a notebook knows into calls of sandbind_magics."""

from __future__ import annotations

import ast
import re
import sys

# An indentation, any assignment, and the line itself.
HABIT = re.compile(r"(\s*)([\w.,\s]+=\s*)?([!%].*|pip3? (?:install|uninstall|list|show)\b.*)")
QUESTION = re.compile(r"(\s*)(?:\?{1,2}([\w.]+)|([\w.]+)\?{1,2})\s*")
MAGICS = "__import__('sandbind_magics')"
DISPLAY_MODULES = ("IPython.display", "IPython.core.display")


def parse(lines: list[str], filename: str) -> ast.Module:
    """Rewrites, in place, only the lines that Python refuses, so that text in a string is left alone."""
    first, _, rest = "\n".join(lines).lstrip().partition("\n")
    if first.startswith("%%"):
        lines[:] = [f"{MAGICS}.run_cell({first[2:]!r}, {rest!r})"]
    while True:
        try:
            tree: ast.Module = compile("\n".join(lines), filename, "exec", ast.PyCF_ONLY_AST, True)
            break
        except SyntaxError as error:
            if not rewrite(lines, min(error.lineno or 1, len(lines)) - 1):
                raise
    if any("IPython" in line for line in lines) and not has_ipython():
        redirect_imports(tree)
    return tree


def rewrite(lines: list[str], number: int) -> bool:
    """Reports whether the line was a notebook's."""
    if question := QUESTION.fullmatch(lines[number]):
        lines[number] = f"{question[1]}{MAGICS}.explain({question[2] or question[3]})"
        return True
    if not (habit := HABIT.fullmatch(lines[number])):
        return False
    if habit[3].endswith("\\") and number + 1 < len(lines):
        lines[number + 1] = lines[number][:-1] + lines[number + 1]
        lines[number] = ""
    else:
        lines[number] = f"{habit[1]}{habit[2] or ''}{MAGICS}.run_line({habit[3]!r}, {bool(habit[2])})"
    return True


def has_ipython() -> bool:
    from importlib.util import find_spec
    return "IPython" in sys.modules or find_spec("IPython") is not None


def redirect_imports(tree: ast.Module) -> None:
    """Gives only cells a stand-in for IPython.display. A library that found one would take this for a notebook."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in DISPLAY_MODULES:
            node.module = "sandbind_ipython"
        elif isinstance(node, ast.ImportFrom) and node.module == "IPython" and node.names[0].name == "display":
            node.module = "sandbind_magics"
            node.names[0].asname = node.names[0].asname or "display"
            node.names[0].name = "sandbind_ipython"
        elif isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name in DISPLAY_MODULES and alias.asname:
                    alias.name = "sandbind_ipython"
