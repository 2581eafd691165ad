"""Saves the variables in the workspace after each cell, and loads them at the next start.

The folder is a stored format. variables.json is one set, tagged with its cell. Each entry has one of: module, to
import or take an attribute of; source, a def or a class to run again, with its state; pickle, a file named for its
hash; alias, another entry that is the same object; problem, why it was not saved. latest.json has the last cell and
its names, to show that a set is behind.
"""

from __future__ import annotations

import fcntl
import importlib
import json
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sandbind_origins import Origins, state_of
from sandbind_pickles import Pickles, can_save
from sandbind_saver import Saver

Entry = dict[str, Any]


def reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:200]


class Variables:
    def __init__(self, namespace: dict[str, Any], workspace: str) -> None:
        self.namespace = namespace
        self.hidden = os.path.join(workspace, ".sandbind")
        self.folder = os.path.join(self.hidden, "python")
        self.origins = Origins(namespace)
        # What failed to load stays saved until its name is used again, since another sandbox may load it.
        self.unloaded: dict[str, Entry] = {}
        self.saver = Saver()
        self.process = os.urandom(8).hex()

    def reset(self) -> None:
        for name in self.names():
            del self.namespace[name]
        self.unloaded.clear()

    def names(self) -> list[str]:
        return [name for name in list(self.namespace) if isinstance(name, str) and not name.startswith("__")]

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
        """Starts a save after the body. Backups wait for its lock, which is held from before the body."""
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
                self.saver.start(lambda fatal, announce: self.save(cell, limit, fatal, announce), lock)
            os.close(lock)

    def save(self, cell: str, limit: int, fatal: list[str], announce: Callable[[str], None]) -> None:
        pickles, entries = Pickles(self.folder, limit), dict(self.unloaded)
        first_names: dict[str, str] = {}
        earlier: dict[str, Entry] = {}
        with suppress(Exception):
            earlier = self.read("variables.json")["variables"]
        origins = {name: self.origins.entry(name) for name in self.names()}
        for name in sorted(origins, key=lambda name: origins[name] is None):
            value = self.namespace[name]
            identity = f"{self.process} {id(value)}"
            first = first_names.setdefault(identity, name)
            if name in fatal or earlier.get(name, {}).get("fatal_object") == identity:
                entries[name] = {"problem": "saving it took too much memory or time", "fatal_object": identity}
                continue
            announce(name)
            try:
                if first != name and origins[name] is None:
                    entries[name] = entries[first] if "problem" in entries[first] else {"alias": first}
                else:
                    entries[name] = origins[name] or pickles.save(value)
                if "source" in entries[name]:
                    state = state_of(value)
                    for attribute in [attribute for attribute in state if not can_save(state[attribute])]:
                        entries[f"{name}.{attribute}"] = {"problem": "it could not be saved, and is as it was defined"}
                        del state[attribute]
                    entries[name]["state"] = pickles.save(state)
            except BaseException as error:
                entries[name] = {"problem": f"it could not be saved ({reason(error)})"}
        announce("")
        self.write("variables.json", {"format": 1, "cell": cell, "variables": entries})
        pickles.keep_only([entry.get("state", entry).get("pickle") for entry in entries.values()])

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
        restored = sorted(name for name in entries if name not in missing)
        return {"restored": restored, "missing": missing, "stale": latest_cell not in (None, saved_cell)}

    def load_entries(self, entries: dict[str, Entry], missing: dict[str, str], announce: Callable[[str], None]) -> None:
        """Goes round until no more load, since a value may need a class, and a def a value."""
        pickles, loaded = Pickles(self.folder, 0), []
        left = sorted(entries, key=lambda name: ("module" not in entries[name], "source" not in entries[name]))
        while True:
            for name in left:
                announce(name)
                try:
                    self.namespace[name] = self.load_entry(name, entries[name], pickles)
                    missing.pop(name, None)
                    loaded.append(name)
                except BaseException as error:
                    missing[name] = f"it could not be loaded ({reason(error)})"
            if all(name in missing for name in left):
                break
            left = [name for name in left if name in missing]
        # A decorator may have changed the values that it needed, as it did once before they were saved.
        decorated = [i for i, name in enumerate(loaded) if entries[name].get("source", "").startswith("@")]
        for name in loaded[:max(decorated, default=0)]:
            if "pickle" in entries[name] or "alias" in entries[name]:
                with suppress(Exception):
                    self.namespace[name] = self.load_entry(name, entries[name], pickles)
        for name in [name for name in entries if "state" in entries[name] and name not in missing]:
            announce(name)
            with suppress(Exception):
                for attribute, value in pickles.load(entries[name]["state"]).items():
                    setattr(self.namespace[name], attribute, value)

    def load_entry(self, name: str, entry: Entry, pickles: Pickles) -> object:
        if "alias" in entry:
            return self.namespace[entry["alias"]]
        if "module" in entry:
            for module in (entry["module"], *entry["submodules"]):
                importlib.import_module(module)
            self.origins.submodules.update(entry["submodules"])
            if "attribute" not in entry:
                return sys.modules[entry["module"]]
            self.origins.attributes[name] = (entry["module"], entry["attribute"])
            return getattr(sys.modules[entry["module"]], entry["attribute"])
        if "source" not in entry:
            return pickles.load(entry)
        source, file = entry["source"], f"<definition of {name}>"
        linecache.cache[file] = (len(source), None, [line + "\n" for line in source.split("\n")], file)
        try:
            exec(compile(source, file, "exec", dont_inherit=True), self.namespace)
        except NameError:  # with this module's lazy annotations, they may name what is not there
            exec(compile(source, file, "exec"), self.namespace)
        self.origins.definitions[name] = (self.namespace[name], source)
        return self.namespace[name]
