"""Loads variables of the first format, which has one entry for each.

An entry has one of: module, to import or take an attribute of; source, a def or a class to run again, with its state;
pickle, a file; alias, another entry that is the same object.
"""

from __future__ import annotations

import importlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sandbind_code
from sandbind_state import State

Entry = dict[str, Any]


def load(state: State, entries: dict[str, Entry], attempt: Callable[[str, Callable[[], object]], bool]) -> list[str]:
    """Returns the names that have loaded. It goes round, since a value may need a class, and a def a value."""
    def assign(name: str) -> None:
        state.namespace[name] = load_entry(state, name, entries[name])

    loaded: list[str] = []
    left = sorted(entries, key=lambda name: ("module" not in entries[name], "source" not in entries[name]))
    while done := [name for name in left if attempt(name, lambda: assign(name))]:
        loaded += done
        left = [name for name in left if name not in done]
    # A decorator may have changed the values that it needed, as it did once before they were saved.
    decorated = [i for i, name in enumerate(loaded) if entries[name].get("source", "").startswith("@")]
    for name in loaded[:max(decorated, default=0)]:
        if "pickle" in entries[name] or "alias" in entries[name]:
            with suppress(Exception):
                assign(name)
    for name in loaded:
        if "state" in entries[name]:
            with suppress(Exception):
                for attribute, value in unpickle(state, entries[name]["state"]).items():
                    setattr(state.namespace[name], attribute, value)
    return loaded


def load_entry(state: State, name: str, entry: Entry) -> object:
    if "alias" in entry:
        return state.namespace[entry["alias"]]
    if "module" in entry:
        names = [entry["module"], *entry["submodules"]]
        for module in names:
            importlib.import_module(module)
        state.modules.refresh()
        state.modules.note_imports(names)
        return getattr(sys.modules[names[0]], entry["attribute"]) if "attribute" in entry else sys.modules[names[0]]
    if "source" not in entry:
        return unpickle(state, entry)
    source, filename = entry["source"], f"<definition of {name}>"
    sandbind_code.remember(filename, source)
    try:
        exec(compile(source, filename, "exec", dont_inherit=True), state.namespace)
    except NameError:  # Its annotations may name what is not there.
        exec(compile(source, filename, "exec", sandbind_code.LAZY_ANNOTATIONS), state.namespace)
    return state.namespace[name]


def unpickle(state: State, entry: Entry) -> Any:
    version = entry.get("dill_for")
    if version not in (None, sys.implementation.cache_tag):
        raise ValueError(f"it holds bytecode for {version}")
    with open(state.path(entry["pickle"]), "rb") as file:
        return (importlib.import_module("dill") if version else pickle).load(file)
