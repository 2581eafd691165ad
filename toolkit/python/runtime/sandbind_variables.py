"""Arranges a save after each cell, and tells of what cannot be saved while the cells still have it."""

from __future__ import annotations

import fcntl
import io
import json
import os
import sys
from contextlib import suppress
from typing import Any

import sandbind_settings
from sandbind_arrays import least_size
from sandbind_pieces import TooLarge
from sandbind_roots import variable_names
from sandbind_save import Request, Save
from sandbind_snapshot import Snapshots
from sandbind_state import LATEST, MANIFEST, State

ALL = "*"


class Variables:
    def __init__(self, state: State) -> None:
        self.state = state
        self.snapshots = Snapshots(state)
        # Why each variable cannot be saved, as far as is known, and those of which a result has told.
        self.unsaved: dict[str, str] = {}
        self.told: set[str] = set()

    def after_cell(self, cell: str, limit: int) -> None:
        """Takes a snapshot. Once it has returned, the last save is no longer current, and backups wait for the next."""
        self.state.forget_unloaded()
        names = variable_names(self.state.namespace)
        lock = -1
        try:
            self.state.make_folder()
            lock = os.open(self.state.hidden, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_SH)
        except OSError as error:
            self.unsaved[ALL] = describe(error)
        self.learn(self.snapshots.discard())
        self.mark_latest(cell, names)
        for name in names:
            with suppress(Exception):
                flush_file(self.state.namespace[name])
                if least_size(self.state.namespace[name]) > limit:
                    self.unsaved[name] = str(TooLarge())
        if lock >= 0:
            request = Request(cell, limit, sandbind_settings.before_fork(), has_threads())
            try:
                self.snapshots.take(lambda fatal, announce: Save(self.state, request, fatal, announce).run(), lock)
            except OSError as error:
                self.unsaved[ALL] = describe(error)
            os.close(lock)
        self.unsaved = {name: why for name, why in self.unsaved.items() if name in self.state.namespace or name == ALL}
        self.told &= self.unsaved.keys()

    def learn(self, has_saved: bool | None) -> None:
        if has_saved is False:
            self.unsaved[ALL] = "the last save failed, as it does on a full disk"
        elif has_saved:
            with suppress(Exception):
                manifest = self.state.read(MANIFEST)
                self.unsaved = {name: manifest["problems"][name] for name in manifest["at_risk"]}

    def mark_latest(self, cell: str, names: list[str]) -> None:
        """A save is current only if this file is whole, and names its cell. Emptying a file needs no room."""
        surroundings = self.state.surroundings
        latest = {"cell": cell, "names": names, "workspace": surroundings.workspace, "folder": surroundings.folder()}
        try:
            with open(self.state.path(LATEST), "w", encoding="utf-8") as file:
                file.write(json.dumps(latest))
        except OSError as error:
            self.unsaved[ALL] = describe(error)
            with suppress(OSError):
                os.remove(self.state.path(LATEST))

    def untold(self) -> dict[str, str]:
        news = {name: why for name, why in self.unsaved.items() if name not in self.told}
        self.told |= news.keys()
        return news


def describe(error: OSError) -> str:
    return f"saving fails ({error.strerror})"


def flush_file(value: Any) -> None:
    """Keeps what was written to a file that is still open, which a sleep would lose."""
    if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom) and value.seekable():
        value.flush()


def has_threads() -> bool:
    """Reports whether any thread is running, apart from those that pools and progress bars keep."""
    threading = sys.modules.get("threading")
    for thread in threading.enumerate() if threading else ():
        target = getattr(thread, "_target", None) or getattr(thread, "function", None) or type(thread)
        package = str(getattr(target, "__module__", "")).partition(".")[0]
        if package not in ("threading", "concurrent", "multiprocessing", "tqdm"):
            return True
    return False
