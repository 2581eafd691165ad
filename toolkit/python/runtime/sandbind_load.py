"""Loads the state at Python's start, and tells what is not as it was."""

from __future__ import annotations

import ast
import fcntl
import gc
import importlib
import io
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import sandbind_code
import sandbind_format1
from sandbind_modules import checksum
from sandbind_pickler import Unpickler, reason
from sandbind_pieces import Pieces
from sandbind_reimport import environ_kept, files_kept, first_on_path, folder_above
from sandbind_roots import SETTING, STATE, VARIABLE
from sandbind_state import FORMAT, LATEST, MANIFEST, State

FATAL = "loading it crashed or hung Python"


class Load:
    def __init__(self, state: State, fatal: list[str], announce: Callable[[str], None]) -> None:
        """fatal has the steps at which an earlier Python died, and announce hears of each before it is taken."""
        self.state = state
        self.fatal = fatal
        self.announce = announce
        self.pieces = Pieces(state.folder)
        self.shared: dict[str, bytes] = {}
        self.restored: list[str] = []
        self.missing: dict[str, str] = {}
        self.notes: list[str] = []
        self.is_stale = False
        # refusal is why the first cell must not run, if it must not.
        self.refusal = ""
        # The user's modules whose saved state is not put back.
        self.afresh: list[str] = []
        self.settings: list[tuple[str, tuple[Any, ...]]] = []

    def run(self, has_run: bool) -> None:
        """has_run means that an earlier Python in this sandbox has finished a cell."""
        self.await_saver()
        latest: dict[str, Any] = {}
        with suppress(Exception):
            latest = dict(self.state.read(LATEST))
        try:
            manifest = self.state.read(MANIFEST)
            # Only the end of a later cell spoils that file, so no write has to succeed for a save to be called old.
            self.is_stale = latest.get("cell") != manifest["cell"] or not os.access(self.state.path(LATEST), os.W_OK)
            with quietly():
                self.load(manifest, latest)
        except FileNotFoundError:
            self.is_stale = False
            if has_run and not latest:
                self.missing["*"] = "they were never saved, or the folder .sandbind was removed"
            if "folder" in latest:
                self.enter(latest["folder"], latest)
        except Exception as error:
            self.is_stale = False
            self.missing["*"] = f"the saved variables are damaged ({reason(error)})"
        for name in latest.get("names", ()):
            if name not in self.state.namespace and "*" not in self.missing:
                self.missing.setdefault(name, "it had not been saved yet")
        self.state.missing = dict(self.missing)
        self.state.modules.refresh()

    def await_saver(self) -> None:
        """The last process's saver may still be at work, and has limits of its own."""
        with suppress(OSError):
            hidden = os.open(self.state.hidden, os.O_RDONLY)
            deadline = time.monotonic() + 240
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(hidden, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    self.announce("")
                    time.sleep(0.02)
            os.close(hidden)

    def load(self, manifest: dict[str, Any], latest: dict[str, Any]) -> None:
        if manifest["format"] == 1:
            self.load_format1(manifest["variables"])
            return
        if manifest["format"] != FORMAT:
            raise ValueError("a later version of sandbind saved them")
        state, saved = self.state, manifest["surroundings"]
        state.count = manifest["count"]
        state.flags = sandbind_code.LAZY_ANNOTATIONS if manifest["lazy_annotations"] else 0
        self.missing.update(manifest["problems"])
        self.notes += manifest["notes"]
        if manifest["python"] != sandbind_code.version():
            self.notes.append(f"They were saved by {manifest['python']}, and this is {sandbind_code.version()}.")
        if saved["workspace"] != state.surroundings.workspace:
            self.notes.append(f"The workspace is now {state.surroundings.workspace}, and was {saved['workspace']}.")
        state.surroundings.restore(saved)
        with suppress(OSError, ValueError), self.pieces.open(manifest["sources"]) as file:
            for filename, source in json.load(file).items():
                sandbind_code.remember(filename, source)

        # A module may read a file by a relative path, and was most likely imported from the workspace.
        self.import_modules(manifest)
        where = latest if "folder" in latest else saved
        self.enter(where["folder"], where)
        self.load_groups(manifest["groups"])
        self.load_format1(manifest["format1"])
        for name, action in self.settings:
            self.attempt(name, lambda: action[0](*action[1:]))
        for spelling in manifest["patches"]:
            state.modules.note(ast.parse(spelling + " = None").body[0])
        for name in manifest["order"]:
            if name in state.namespace:
                state.namespace[name] = state.namespace.pop(name)

    def attempt(self, name: str, step: Callable[[], object]) -> bool:
        if name in self.fatal:
            self.missing[name] = FATAL
            return False
        self.announce(name)
        try:
            step()
        except BaseException as error:
            self.missing[name] = f"it could not be loaded ({reason(error)})"
            return False
        return True

    def enter(self, folder: str | None, saved: dict[str, Any]) -> None:
        try:
            os.chdir(self.state.surroundings.relocate(folder, saved) if folder else "")
        except OSError:
            self.refusal = (
                f"this cell did not run, since Python's working folder{f', {folder},' if folder else ''} is gone. "
                "The next starts in the workspace"
            )

    def import_modules(self, manifest: dict[str, Any]) -> None:
        modules = self.state.modules
        own = {
            name: self.state.surroundings.relocate(file, manifest["surroundings"])
            for name, (file, _) in manifest["own_modules"].items()
        }
        edited = [name for name in own if checksum(own[name]) not in (manifest["own_modules"][name][1], None)]
        if edited:  # They are in the order in which their imports ended, so a later one may have taken from it.
            self.afresh = list(own)[list(own).index(edited[0]):]
        for name in edited:
            with suppress(OSError):  # Python would trust this after a quick edit that kept the size.
                os.remove(importlib.import_module("importlib.util").cache_from_source(own[name]))
        files = files_kept(self.state.surroundings.workspace) if own else nullcontext()
        with environ_kept(allow_new=bool(edited)), files:
            imported = [name for name in {**dict.fromkeys(manifest["imports"]), **own} if self.import_module(name, own)]
        modules.refresh()
        modules.note_imports(manifest["imports"])
        self.note_own_modules([name for name in own if name in imported])

    def import_module(self, name: str, own: dict[str, str]) -> bool:
        # The folder that it was found in may no longer be on the path.
        top = name.partition(".")[0]
        file = own.get(top) or own.get(name)
        depth = 0 if top in own else name.count(".")
        with first_on_path(folder_above(file, depth) if file else None):
            if self.attempt(f"the module {name}", lambda: importlib.import_module(name)):
                return True
        self.missing[f"the module {name}"] += ". Once that is mended, %restart brings back what needs it"
        return False

    def note_own_modules(self, imported: list[str]) -> None:
        if afresh := [name for name in imported if name in self.afresh]:
            self.notes.append(
                "A module was edited, so these are as a new import makes them, without any change that a cell made "
                f"to them: {', '.join(afresh)}."
            )
        if kept := [name for name in imported if name not in self.afresh]:
            self.notes.append(f"These modules ran again, and then got back the data that they had: {', '.join(kept)}.")

    def load_groups(self, groups: list[dict[str, Any]]) -> None:
        """Goes round until no more load, since a class's own code may need another variable."""
        while True:
            failed = [group for group in groups if not self.load_group(group)]
            if len(failed) in (0, len(groups)):
                break
            groups = failed
        for group in failed:
            group["roots"] = [[name, kind if kind == VARIABLE else None] for name, kind in group["roots"]]
        self.state.unloaded_groups = failed

    def load_group(self, group: dict[str, Any]) -> bool:
        names = [name for name, kind in group["roots"] if kind]
        variables = [name for name, kind in group["roots"] if kind == VARIABLE]
        if self.attempt(names[0], lambda: self.unpickle(group)):
            self.restored += variables
            for name in names:
                if self.missing.get(name, "").startswith("it could not be loaded"):
                    del self.missing[name]
            return True
        why = self.missing.pop(names[0])
        # The state of a module that could not be imported is not news.
        for name in names:
            if f"the module {name.rpartition('.')[0]}" not in self.missing:
                self.missing[name] = why
        for name in variables:
            self.state.namespace.pop(name, None)
        return False

    def unpickle(self, group: dict[str, Any]) -> None:
        actions = []
        with self.open(group) as file:
            unpickler = Unpickler(file, self.state.modules, self.pieces)
            for name, kind in group["roots"]:
                value = unpickler.load()
                if kind == VARIABLE:
                    self.state.namespace[name] = value
                else:
                    actions.append((name, kind, value))
        self.state.modules.refresh()
        for name, kind, action in actions:
            if kind == STATE and name.rpartition(".")[0] not in self.afresh:
                action[0](*action[1:])
        self.settings += [(name, action) for name, kind, action in actions if kind == SETTING]

    def open(self, group: dict[str, Any]) -> io.BufferedIOBase:
        if "span" not in group:
            return self.pieces.open(group["pickle"])
        key = " ".join(group["pickle"])
        if key not in self.shared:
            with self.pieces.open(group["pickle"]) as file:
                self.shared[key] = file.read()
        return io.BytesIO(self.shared[key][slice(*group["span"])])

    def load_format1(self, entries: dict[str, dict[str, Any]]) -> None:
        self.missing.update({name: entry["problem"] for name, entry in entries.items() if "problem" in entry})
        entries = {name: entry for name, entry in entries.items() if "problem" not in entry}
        loaded = sandbind_format1.load(self.state, entries, self.attempt)
        for name in loaded:
            self.missing.pop(name, None)
        self.restored += loaded
        self.state.unloaded_format1 = {name: entry for name, entry in entries.items() if name not in loaded}
        if loaded:
            self.notes.append(
                "An older version saved them. It kept no folder or setting, and made a copy of each object that two "
                "variables shared."
            )

    def report(self, untold: dict[str, Any] | None) -> dict[str, Any] | None:
        """Adds an earlier report that has reached nobody. It returns None if there is nothing to tell."""
        untold = untold or {}
        missing = {name: why for name, why in untold.get("missing", {}).items() if name not in self.restored}
        missing.update(self.missing)
        notes = list(dict.fromkeys(untold.get("notes", []) + self.notes))
        is_stale = self.is_stale or untold.get("stale", False)
        if not (self.restored or missing or notes or is_stale or self.settings):
            return None
        return {"restored": sorted(self.restored), "missing": missing, "stale": is_stale, "notes": notes}


@contextmanager
def quietly() -> Iterator[None]:
    """Drops what modules print as they are imported again, and spares the new objects some collections."""
    streams = {number: os.dup(number) for number in (1, 2)}
    with open(os.devnull, "w") as nothing:
        for number in streams:
            os.dup2(nothing.fileno(), number)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        for number, stream in streams.items():
            os.dup2(stream, number)
            os.close(stream)
