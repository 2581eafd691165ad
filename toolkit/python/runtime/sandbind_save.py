"""Saves the state as a graph. Roots that share an object go in one pickle, and any other in its own.

It runs in a forked process, which it is free to spoil.
"""

from __future__ import annotations

import gc
import json
import math
import os
import sys
import time
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import sandbind_code
import sandbind_roots
import sandbind_secrets
import sandbind_settings
from sandbind_arrays import least_size
from sandbind_modules import ABSENT
from sandbind_pickler import Context, Pickler, reason
from sandbind_pieces import HoldsSecret, Pieces, TooLarge, Writer
from sandbind_roots import VARIABLE, Root
from sandbind_state import FORMAT, MANIFEST, State
from sandbind_surroundings import holds_secret

# Pickles up to this size share one file.
LARGEST_SHARED = 64 << 10
DEEPEST = 20_000


class Request(NamedTuple):
    """What the worker knows at the end of a cell, and a fork would lose."""

    cell: str
    limit: int
    settings: list[Root]
    has_threads: bool


class Pickled(NamedTuple):
    roots: list[Root]
    writer: Writer
    used_pieces: set[str]
    files: set[str]


class Save:
    def __init__(self, state: State, request: Request, fatal: list[str], announce: Callable[[str], None]) -> None:
        """fatal has the roots at which an earlier try died, and announce hears of each before it is pickled."""
        self.began = time.process_time()
        self.state = state
        self.request = request
        self.fatal = fatal
        self.announce = announce
        self.pieces = Pieces(state.folder, request.limit)
        self.context = Context(state.modules, self.pieces)
        self.problems: dict[str, str] = {}
        # The variables with a problem that may be worth writing to a file.
        self.at_risk: list[str] = []
        self.notes: list[str] = []
        self.pickled: list[Pickled] = []
        # For each object, the first of those that has it, beside the object, which keeps its id its own.
        self.owners: dict[int, int] = {}
        self.kept: list[object] = []
        # For each of those, an earlier one of its group, or itself.
        self.parents: list[int] = []

    def run(self) -> None:
        gc.disable()  # A collection would copy every page from the worker.
        warnings.simplefilter("ignore")
        sys.setrecursionlimit(DEEPEST)
        # What could be pickled only by its name there could not be loaded, and would cost its whole group.
        sys.modules["__main__"] = types.ModuleType("__main__")
        self.state.make_folder()
        first_names: dict[int, int] = {}
        for root in self.roots():
            self.add(root, first_names)
        self.pieces.room = math.inf  # Each root has been counted.
        groups = [self.join(members) for members in self.groups()]
        self.announce("")
        self.publish([group for group in groups if group])

    def roots(self) -> list[Root]:
        """Puts definitions before the values that may need them, and small values before large ones."""
        namespace, modules, places = self.state.namespace, self.state.modules, self.context.places
        variables = [Root(name, VARIABLE, namespace[name]) for name in sandbind_roots.variable_names(namespace)]
        definitions = (type, types.FunctionType, types.ModuleType)
        variables.sort(key=lambda root: -1 if issubclass(type(root.value), definitions) else least_size(root.value))
        afresh: list[str] = []
        errors: dict[str, BaseException] = {}
        roots = [
            *self.request.settings,
            *sandbind_settings.after_fork(errors),
            *sandbind_roots.module_state(modules, places),
            *sandbind_roots.library_state(modules, places, afresh),
            *variables,
        ]
        self.problems.update({name: explain(error) for name, error in errors.items()})
        if afresh:
            self.notes.append(f"These are imported afresh, without any change that a cell made: {', '.join(afresh)}.")
        if self.request.has_threads:
            self.notes.append("The threads that were running have ended.")
        return roots

    def add(self, root: Root, first_names: dict[int, int]) -> None:
        """Pickles a root alone, to learn whether it can be saved, and what it shares."""
        index = len(self.pickled)
        is_alias = root.kind == VARIABLE and id(root.value) in first_names
        if is_alias and not is_trivial(root.value):
            self.pickled.append(self.pickled[first_names[id(root.value)]]._replace(roots=[root]))
            self.parents.append(first_names[id(root.value)])
            return
        if root.name in self.fatal:
            self.fail(root, "saving it took too much memory or time", is_at_risk=True)
            return
        room = self.pieces.room
        try:
            pickled, pickler = self.pickle([root])
        except BaseException as error:
            self.pieces.room = room
            # A secret is not to be written anywhere.
            is_at_risk = is_data(root.value, error) and not isinstance(error, HoldsSecret)
            self.fail(root, explain(error), is_at_risk)
            return
        self.pickled.append(pickled)
        self.parents.append(index)
        self.problems.update(pickler.left_out)
        if root.kind == VARIABLE:
            first_names[id(root.value)] = index
        self.kept.append(pickler.objects)
        for key in pickler.objects.keys() - pickler.unshared:
            owner = self.owners.setdefault(key, index)
            if owner != index:
                first, second = sorted((self.leader(owner), self.leader(index)))
                self.parents[second] = first

    def fail(self, root: Root, why: str, is_at_risk: bool) -> None:
        self.problems[root.name] = why
        if root.kind == VARIABLE and is_at_risk:
            self.at_risk.append(root.name)
        if root.attribute is None:
            return
        module, name = root.attribute
        known = self.state.modules.users[module]
        if known.current.get(name) is known.attributes.get(name, ABSENT):
            # A connection that the module opens is opened again, for its variables too.
            value = known.current[name]
            self.context.places[id(value)] = ("attribute", module, name, type(value).__name__)
            aliases = [alias for alias, other in self.state.namespace.items() if other is value]
            subject = f"it, like the variable {', '.join(aliases)}," if aliases else "it"
            self.problems[root.name] = f"{why}, so {subject} is as a new import makes it"

    def pickle(self, roots: list[Root]) -> tuple[Pickled, Pickler]:
        writer = Writer(self.pieces)
        pickler = Pickler(writer, self.context)
        for root in roots:
            self.announce(root.name)
            pickler.dump(root.value)
        if writer.names or len(writer.unstored) > LARGEST_SHARED:
            writer.flush()
        files = {code.co_filename for code in pickler.codes if sandbind_code.is_cell(code.co_filename)}
        return Pickled(roots, writer, pickler.used_pieces, files), pickler

    def leader(self, index: int) -> int:
        while self.parents[index] != index:
            self.parents[index] = self.parents[self.parents[index]]
            index = self.parents[index]
        return index

    def groups(self) -> list[list[Pickled]]:
        groups: dict[int, list[Pickled]] = {}
        for index, pickled in enumerate(self.pickled):
            groups.setdefault(self.leader(index), []).append(pickled)
        self.owners.clear()
        self.kept.clear()
        return list(groups.values())

    def join(self, members: list[Pickled]) -> Pickled | None:
        if len(members) == 1:
            return members[0]
        roots = [member.roots[0] for member in members]
        for root in roots:
            if root.name in self.fatal:  # It is another name of a value that can be saved.
                self.fail(root, "saving it took too much memory or time", is_at_risk=True)
        try:
            return self.pickle([root for root in roots if root.name not in self.fatal])[0]
        except BaseException as error:
            for root in roots:
                self.fail(root, explain(error), is_at_risk=True)
            return None

    def publish(self, groups: list[Pickled]) -> None:
        state = self.state
        shared = bytearray()
        entries: list[dict[str, Any]] = []
        for group in groups:
            entries.append({
                "roots": [[root.name, root.kind] for root in group.roots],
                "pickle": group.writer.names,
                "span": [len(shared), len(shared) + len(group.writer.unstored)],
                "data": sorted(group.used_pieces),
                "sources": sorted(group.files),
            })
            shared += group.writer.unstored
        shared_names = self.pieces.store_checked(memoryview(shared))
        for entry in entries:
            if entry["pickle"]:
                del entry["span"]
            else:
                entry["pickle"] = shared_names
        entries += state.unloaded_groups

        sources = {name: sandbind_code.source_of(name) for entry in entries for name in entry["sources"]}
        sources = {name: source for name, source in sources.items() if sandbind_secrets.mask(source) == source}
        source_names = self.pieces.store_checked(memoryview(json.dumps(sources).encode()))
        surroundings = state.surroundings.describe(self.problems)
        manifest = {
            "format": FORMAT,
            "cell": self.request.cell,
            "python": sandbind_code.version(),
            "seconds": round(time.process_time() - self.began + os.times().children_user, 1),
            "count": state.count,
            "lazy_annotations": bool(state.flags),
            "surroundings": surroundings,
            "imports": list(state.modules.asked_for),
            "own_modules": {name: [known.file, known.checksum] for name, known in state.modules.users.items()},
            "patches": list(state.modules.patches),
            "order": sandbind_roots.variable_names(state.namespace),
            "groups": entries,
            "format1": state.unloaded_format1,
            "sources": source_names,
            "problems": {name: sandbind_secrets.mask(why) for name, why in self.problems.items()},
            "at_risk": self.at_risk,
            "notes": self.notes,
        }
        temporary = state.path(MANIFEST + ".new")
        with open(temporary, "w", encoding="utf-8") as file:
            file.write(json.dumps(manifest))
        os.replace(temporary, state.path(MANIFEST))
        needed = {name for entry in entries for name in entry["pickle"] + entry["data"]}
        needed.update(entry.get("state", entry).get("pickle") for entry in state.unloaded_format1.values())
        self.pieces.keep_only(needed.union(source_names))


def is_trivial(value: object) -> bool:
    """Reports whether two names for a value are no reason to save them together."""
    return value is None or type(value) in (bool, int) or issubclass(type(value), types.ModuleType)


def is_data(value: object, error: BaseException) -> bool:
    """Reports whether what failed to save may be worth writing to a file, as a connection or a generator is not."""
    is_large = isinstance(error, (TooLarge, MemoryError))
    is_table = type(value).__module__.partition(".")[0] in ("numpy", "pandas")
    return is_large or is_table or issubclass(type(value), (dict, list, set, tuple))


def explain(error: BaseException) -> str:
    if isinstance(error, HoldsSecret):
        return holds_secret(str(error))
    if isinstance(error, TooLarge):
        return str(error)
    if isinstance(error, MemoryError):
        return "saving it took too much memory or time"
    return f"it could not be saved ({reason(error)})"
