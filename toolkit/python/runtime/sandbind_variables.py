"""Saves the variables in the workspace after each cell, and loads them at the next start.

The folder is a stored format. variables.json is one set, tagged with its cell. Each entry has one of: module, to
import; source, a def or a class to run again; pickle, a file named for its hash; alias, another entry that is the
same object; problem, why it was not saved. latest.json has the last cell and its names, to show that a set is behind.
"""

from __future__ import annotations

import ast
import fcntl
import importlib
import json
import linecache
import os
import signal
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sandbind_pickles import Pickles

LONGEST_SAVE = 55  # a backup waits for a minute

Entry = dict[str, Any]


def reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def state_of(definition: object) -> dict[str, object]:
    """Returns what running a def or a class again might get wrong."""
    if isinstance(definition, types.FunctionType):
        return {"__defaults__": definition.__defaults__, "__kwdefaults__": definition.__kwdefaults__, **vars(definition)}
    attributes = vars(definition) if isinstance(definition, type) else {}
    return {name: value for name, value in attributes.items()
            if not name.startswith("_") and not callable(value) and not hasattr(value, "__get__")}


class Variables:
    def __init__(self, namespace: dict[str, Any], workspace: str) -> None:
        self.namespace = namespace
        self.hidden = os.path.join(workspace, ".sandbind")
        self.folder = os.path.join(self.hidden, "python")
        self.definitions: dict[str, tuple[object, str]] = {}
        self.submodules: set[str] = set()
        # What failed to load stays saved until its name is used again, since another sandbox may load it.
        self.unloaded: dict[str, Entry] = {}
        self.saver = 0

    def reset(self) -> None:
        for name in self.names():
            del self.namespace[name]
        self.unloaded.clear()

    def names(self) -> list[str]:
        return [name for name in list(self.namespace) if isinstance(name, str) and not name.startswith("__")]

    def note(self, node: ast.stmt, lines: list[str]) -> None:
        """Hears of each statement that has run at the top of a cell."""
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            first = min(part.lineno for part in (node, *node.decorator_list))
            self.definitions[node.name] = (self.namespace.get(node.name), "\n".join(lines[first - 1:node.end_lineno]))
        elif isinstance(node, ast.Import):
            self.submodules.update(alias.name for alias in node.names if "." in alias.name and not alias.asname)

    def read(self, name: str) -> Any:
        with open(os.path.join(self.folder, name), encoding="utf-8") as file:
            return json.load(file)

    def write(self, name: str, value: object) -> None:
        path = os.path.join(self.folder, name)
        with open(path + ".new", "w", encoding="utf-8") as file:
            file.write(json.dumps(value))
        os.replace(path + ".new", path)

    def lock(self, kind: int) -> int:
        descriptor = os.open(self.hidden, os.O_RDONLY)
        fcntl.flock(descriptor, kind)
        return descriptor

    @contextmanager
    def saving(self, cell: str, limit: int) -> Iterator[None]:
        """Saves in a forked process, so the next cell need not wait. Backups wait for its lock, held from before the body."""
        lock, names = -1, self.names()
        self.unloaded = {name: entry for name, entry in self.unloaded.items() if name not in self.namespace}
        with suppress(OSError):
            if not os.path.isdir(self.folder) and (names or self.unloaded):
                os.makedirs(self.folder)
                with open(os.path.join(self.hidden, ".gitignore"), "w") as file:
                    file.write("*\n")
            if os.path.isdir(self.folder):
                lock = self.lock(fcntl.LOCK_SH)
                self.write("latest.json", {"cell": cell, "names": names})
        yield
        if lock >= 0:
            with suppress(OSError):
                self.start_saver(cell, limit)
            os.close(lock)

    def start_saver(self, cell: str, limit: int) -> None:
        with suppress(ChildProcessError):
            if self.saver and os.waitpid(self.saver, os.WNOHANG)[0] == 0:
                os.kill(self.saver, signal.SIGKILL)
                os.waitpid(self.saver, 0)
        self.saver = 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forking beside threads, for which there is the alarm
            self.saver = os.fork()
        if self.saver:
            os.setpgid(self.saver, self.saver)  # so that it outlives an interrupt or a crash of the next cell
            return
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(LONGEST_SAVE)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
                file.write("1000")
            self.save(cell, limit)
        finally:
            os._exit(0)

    def save(self, cell: str, limit: int) -> None:
        pickles, entries = Pickles(self.folder, limit), dict(self.unloaded)
        first_names: dict[int, str] = {}
        defined = {name for name, (value, _) in self.definitions.items() if self.namespace.get(name, self) is value}
        for name in sorted(self.names(), key=lambda name: name not in defined):
            value = self.namespace[name]
            try:
                if first_names.setdefault(id(value), name) != name and "problem" not in entries[first_names[id(value)]]:
                    entries[name] = {"alias": first_names[id(value)]}
                elif isinstance(value, types.ModuleType):
                    below = sorted(module for module in self.submodules if module.startswith(value.__name__ + "."))
                    entries[name] = {"module": value.__name__, "submodules": below}
                elif name in defined:
                    entries[name] = {"source": self.definitions[name][1]}
                    with suppress(Exception):
                        entries[name]["state"] = pickles.save(state_of(value))
                else:
                    entries[name] = pickles.save(value)
            except BaseException as error:
                entries[name] = {"problem": f"it could not be saved ({reason(error)})"}
        self.write("variables.json", {"format": 1, "cell": cell, "variables": entries})
        pickles.keep_only([part.get("pickle") for entry in entries.values() for part in (entry, entry.get("state", {}))])

    def load(self, unloadable: list[str], announce: Callable[[str], None]) -> dict[str, Any] | None:
        """Returns what came back and what did not, or None if there never were any variables."""
        entries: dict[str, Entry] = {}
        missing: dict[str, str] = {}
        saved_cell = latest_cell = None
        with suppress(OSError):
            os.close(self.lock(fcntl.LOCK_EX))  # the last process's saver may still be at work
        try:
            saved = self.read("variables.json")
            entries, saved_cell = {name: dict(entry) for name, entry in saved["variables"].items()}, saved["cell"]
        except FileNotFoundError:
            pass
        except Exception as error:
            missing["*"] = f"the saved variables are damaged ({reason(error)})"
        with suppress(Exception):
            latest = self.read("latest.json")
            missing.update({name: "it had not been saved yet" for name in latest["names"] if name not in entries})
            latest_cell = latest["cell"]
        missing.update({name: entries.pop(name)["problem"] for name in list(entries) if "problem" in entries[name]})
        missing.update({name: "loading it crashed or hung Python" for name in unloadable if name in entries})
        self.load_entries({name: entry for name, entry in entries.items() if name not in missing}, missing, announce)
        self.unloaded = {name: entry for name, entry in entries.items() if name in missing}
        if not entries and not missing:
            return None
        restored = [name for name in entries if name not in missing]
        return {"restored": restored, "missing": missing, "stale": latest_cell not in (None, saved_cell)}

    def load_entries(self, entries: dict[str, Entry], missing: dict[str, str], announce: Callable[[str], None]) -> None:
        """Goes round until no more load, since a value may need a class, and a def a value."""
        pickles, left = Pickles(self.folder, 0), sorted(entries, key=lambda name: "module" not in entries[name])
        while True:
            for name in left:
                announce(name)
                try:
                    self.namespace[name] = self.load_entry(name, entries[name], pickles)
                    missing.pop(name, None)
                except BaseException as error:
                    missing[name] = f"it could not be loaded ({reason(error)})"
            if all(name in missing for name in left):
                break
            left = [name for name in left if name in missing]
        for name in [name for name in entries if "state" in entries[name] and name not in missing]:
            announce(name)
            with suppress(Exception):  # an enum refuses, and has no need
                for attribute, value in pickles.load(entries[name]["state"]).items():
                    setattr(self.namespace[name], attribute, value)

    def load_entry(self, name: str, entry: Entry, pickles: Pickles) -> object:
        if "alias" in entry:
            return self.namespace[entry["alias"]]
        if "module" in entry:
            for module in (entry["module"], *entry["submodules"]):
                importlib.import_module(module)
            self.submodules.update(entry["submodules"])
            return sys.modules[entry["module"]]
        if "source" not in entry:
            return pickles.load(entry)
        source, file = entry["source"], f"<definition of {name}>"
        linecache.cache[file] = (len(source), None, [line + "\n" for line in source.split("\n")], file)
        # This module's annotations are lazy, and so are these: they may name what has not come back.
        exec(compile(source, file, "exec"), self.namespace)
        self.definitions[name] = (self.namespace[name], source)
        return self.namespace[name]
