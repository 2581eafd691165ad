"""Notebook habits: each works, or raises an error that says what to do instead."""

from __future__ import annotations

import importlib
import io
import os
import re
import sys
import time
import types
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, Protocol

import sandbind_ipython  # noqa: F401  A cell's "from IPython import display" takes it from here.

IGNORED = ("matplotlib", "config", "xmode", "precision", "colors")
RELOADING = "call importlib.reload(module), or run %restart, which imports all modules again and keeps the variables"


class Host(Protocol):
    """What runs the cells."""

    namespace: dict[str, Any]

    def run_nested(self, source: str) -> object: ...
    def reset(self) -> None: ...
    def restart(self) -> None: ...
    def find_new_packages(self) -> None: ...


host: Host


class UsageError(Exception):
    __module__ = "builtins"


def run_line(line: str, is_assigned: bool) -> object:
    frame = sys._getframe(1)
    word, _, rest = line.lstrip("%").partition(" ")
    if word in ("time", "timeit"):
        return run_cell(word + (" " + rest if word == "timeit" else ""), "" if word == "timeit" else rest)
    line = expand(line, frame)
    word, _, rest = line.lstrip("%").partition(" ")
    rest = rest.strip()
    if word in ("pip", "pip3", "!pip", "!pip3"):
        import shlex
        return run(["/bin/sh", "-c", f"{shlex.quote(sys.executable)} -m pip {rest}"], is_assigned)
    if line.startswith("!") or word in ("ls", "cat", "mkdir"):
        return run(["/bin/sh", "-c", line.lstrip("!%")], is_assigned)
    if word == "pwd":
        return os.getcwd()
    if word == "env":
        return set_or_get_variable(rest)
    if word == "cd":
        os.chdir(os.path.expanduser(rest.strip("'\"") or "~"))
    elif word == "run":
        run_script(rest)
    elif word == "reset":
        host.reset()
    elif word == "restart":
        host.restart()
    elif word in ("who", "whos"):
        print(*sorted(name for name in host.namespace if not name.startswith("_")))
    elif word == "autoreload":
        print(f"[Modules are not reloaded by themselves: {RELOADING}.]")
    elif word not in IGNORED and (word, rest) != ("load_ext", "autoreload"):
        raise unknown("%" + word)
    return None


def run_cell(line: str, body: str) -> object:
    word, _, rest = line.strip().partition(" ")
    if word == "time":
        return time_once(body)
    if word in ("bash", "sh"):
        run([word, "-c", body], False)
    elif word == "timeit":
        time_repeatedly(rest.strip(), body)
    elif word in ("writefile", "file"):
        write_file(rest.strip(), body)
    elif word == "capture":
        with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
            host.run_nested(body)
        if rest.strip().isidentifier():
            host.namespace[rest.strip()] = types.SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())
    else:
        raise unknown("%%" + word)
    return None


def unknown(magic: str) -> UsageError:
    return UsageError(f"this is not IPython, and has no {magic}: write plain Python, or a shell command after !")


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


def run(command: list[str], is_assigned: bool) -> list[str] | None:
    """Returns the lines that it printed, if they are assigned."""
    import subprocess
    try:
        if is_assigned:
            printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
            return printed.decode(errors="replace").splitlines()
        if code := subprocess.call(command):
            print(f"[the command exited with the code {code}]")
        return None
    finally:
        host.find_new_packages()


def set_or_get_variable(text: str) -> object:
    name, *value = re.split(r"\s*=\s*|\s+", text, maxsplit=1)
    if not value:
        return os.environ[name] if name else dict(os.environ)
    os.environ[name] = value[0]
    return None


def run_script(line: str) -> None:
    import shlex
    earlier, sys.argv = sys.argv, shlex.split(line)
    try:
        with open(sys.argv[0], encoding="utf-8") as file:
            host.namespace["__file__"] = os.path.abspath(sys.argv[0])
            host.run_nested(file.read())
    finally:
        sys.argv = earlier
        host.namespace.pop("__file__", None)


def write_file(line: str, body: str) -> None:
    name = re.sub(r"^(-a|--append)\s+", "", line)
    with open(os.path.expanduser(name.strip("'\"")), "w" if name == line else "a", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") else body + "\n")
    print("Writing", name)
    importlib.invalidate_caches()


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e9:.4g} ns"


def time_once(source: str) -> object:
    began, cpu = time.perf_counter(), time.process_time()
    value = host.run_nested(source)
    print(f"CPU times: total: {duration(time.process_time() - cpu)}")
    print(f"Wall time: {duration(time.perf_counter() - began)}")
    return value


def time_repeatedly(line: str, body: str) -> None:
    import statistics
    import timeit
    counts = {}
    while option := re.match(r"-([nr])\s*(\d+)\s*", line):
        counts[option[1]] = int(option[2])
        line = line[option.end():]
    timer = timeit.Timer(body or line, line if body else "", globals=host.namespace)
    loops = counts.get("n") or timer.autorange()[0]
    times = [total / loops for total in timer.repeat(counts.get("r", 7), loops)]
    mean, deviation = duration(statistics.mean(times)), duration(statistics.pstdev(times))
    print(f"{mean} ± {deviation} per loop (mean ± std. dev. of {len(times)} runs, {loops:,} loops each)")


def explain(value: Any) -> None:
    import inspect
    try:
        print(f"Signature: {getattr(value, '__name__', '')}{inspect.signature(value)}")
    except (TypeError, ValueError):
        print("Type:", type(value).__name__)
    print(inspect.getdoc(value) or "")
