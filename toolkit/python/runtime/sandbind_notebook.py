"""Notebook habits: each works, or raises an error that says what to do instead."""

from __future__ import annotations

import ast
import importlib
import os
import re
import site
import sys
import types
from collections.abc import Callable

HABIT = re.compile(r"(\s*)([!%].*|pip3? (?:install|uninstall|list|show)\b.*)")
INSTEAD = {
    "time": "use time.perf_counter()",
    "timeit": "use the timeit module",
    "writefile": "use open(path, 'w').write(text)",
    "env": "use os.environ",
    "run": "use runpy.run_path(path), or !python3 path",
}

reset: Callable[[], None]


class UsageError(Exception):
    __module__ = "builtins"


def parse(lines: list[str], name: str) -> ast.Module:
    """Rewrites, in place, only the lines that Python refuses, so that text in a string is left alone."""
    first, _, rest = "\n".join(lines).lstrip().partition("\n")
    if first.strip() in ("%%bash", "%%sh"):
        lines[:] = [f"__import__({__name__!r}).run([{first.strip()[2:]!r}, '-c', {rest!r}])"]
    while True:
        try:
            tree: ast.Module = compile("\n".join(lines), name, "exec", ast.PyCF_ONLY_AST, True)
            return tree
        except SyntaxError as error:
            number = min(error.lineno or 1, len(lines)) - 1
            if not (habit := HABIT.fullmatch(lines[number])):
                raise
        if habit[2].endswith("\\") and number + 1 < len(lines):
            lines[number + 1] = lines[number][:-1] + lines[number + 1]
            lines[number] = ""
            continue
        lines[number] = f"{habit[1]}__import__({__name__!r}).obey({habit[2]!r})"


def expand(line: str, frame: types.FrameType) -> str:
    """Fills in {expression} and $variable as IPython does, and leaves those that are not Python's to the shell."""
    def fill(found: re.Match[str]) -> str:
        quoted = line.count("'", 0, found.start()) % 2
        if found[1] and (quoted or found[1] not in {**frame.f_globals, **frame.f_locals}):
            return found[0]
        try:
            return str(eval(found[1] or found[2], frame.f_globals, frame.f_locals))
        except Exception:
            return found[0]
    return re.sub(r"\$(\w+)|\$?\{([A-Za-z_][^{}]*)\}", fill, line)


def obey(line: str) -> None:
    import shlex
    line = expand(line, sys._getframe(1))
    word, _, rest = line.lstrip("%").partition(" ")
    if word in ("pip", "pip3", "!pip", "!pip3"):
        run(["/bin/sh", "-c", f"{shlex.quote(sys.executable)} -m pip {rest}"])
    elif line.startswith("!"):
        run(["/bin/sh", "-c", line[1:]])
    elif word in ("ls", "pwd", "cat", "mkdir"):
        run(["/bin/sh", "-c", line[1:]])
    elif word == "cd":
        os.chdir(os.path.expanduser(rest.strip().strip("'\"") or "~"))
    elif word == "reset":
        reset()
    elif word not in ("matplotlib", "config"):
        instead = INSTEAD.get(word, "write plain Python, or start a line with ! for a shell command")
        raise UsageError(f"this is not IPython, and has no {line.split()[0]}: {instead}")


def run(command: list[str]) -> None:
    import subprocess
    if code := subprocess.call(command):
        print(f"[the command exited with the code {code}]")
    own_packages = site.getusersitepackages()  # which a first install has just made
    if site.ENABLE_USER_SITE and own_packages not in sys.path and os.path.isdir(own_packages):
        site.addsitedir(own_packages)
    importlib.invalidate_caches()


def advice(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "IPython":
        return "This is not IPython. display() is built in, and shows images, figures and tables.\n"
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return "A cell has no input. Put the value in the code.\n"
    if isinstance(error, SyntaxError) and re.search(r"=\s*[!%]", error.text or ""):
        return "This is not IPython. For a command's output, use subprocess.getoutput(command).\n"
    return ""
