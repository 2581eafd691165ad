"""All that a save covers, and the folder that it goes to.

The folder is a stored format, which docs/formats.md describes.
"""

from __future__ import annotations

import json
import os
from typing import Any

from sandbind_modules import Modules
from sandbind_surroundings import Surroundings

FORMAT = 2
MANIFEST = "variables.json"
LATEST = "latest.json"


class State:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.surroundings = Surroundings()
        self.modules = Modules(namespace)
        self.hidden = os.path.join(self.surroundings.workspace, ".sandbind")
        self.folder = os.path.join(self.hidden, "python")
        # How many cells have been compiled, and the flags of "from __future__" that they have set.
        self.count = 0
        self.flags = 0
        # What failed to load stays saved until its name is used again, since another sandbox may load it.
        self.unloaded_groups: list[dict[str, Any]] = []
        self.unloaded_format1: dict[str, dict[str, Any]] = {}
        # Why each variable that did not come back did not.
        self.missing: dict[str, str] = {}

    def forget_unloaded(self, everything: bool = False) -> None:
        """Drops what failed to load, if its name has been used again."""
        def is_wanted(name: str) -> bool:
            return not everything and name not in self.namespace

        for group in self.unloaded_groups:
            group["roots"] = [[name, kind if is_wanted(name) else None] for name, kind in group["roots"]]
        self.unloaded_groups = [group for group in self.unloaded_groups if any(kind for _, kind in group["roots"])]
        self.unloaded_format1 = {name: entry for name, entry in self.unloaded_format1.items() if is_wanted(name)}
        self.missing = {name: why for name, why in self.missing.items() if is_wanted(name)}

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def read(self, name: str) -> Any:
        with open(self.path(name), encoding="utf-8") as file:
            return json.load(file)

    def make_folder(self) -> None:
        if not os.path.isdir(self.folder):
            os.makedirs(self.folder)
            with open(os.path.join(self.hidden, ".gitignore"), "w") as file:
                file.write("*\n")
