"""The folder, sys.path and os.environ. They are saved as changes, and paths follow the workspace if that moves."""

from __future__ import annotations

import os
import site
import sys
import time
from contextlib import suppress
from typing import Any

import sandbind_secrets

# The shell that started Python has set these.
SHELLS_OWN = frozenset({"", "PWD", "OLDPWD", "SHLVL", "_"})
OUR_FOLDER = os.path.dirname(__file__)


class Surroundings:
    def __init__(self) -> None:
        self.workspace = os.getcwd()
        # The workspace comes after the standard library, so that a user's json.py breaks nothing.
        self.first_packages = next((path for path in sys.path if path.endswith("-packages")), None)
        sys.path.insert(sys.path.index(self.first_packages) if self.first_packages else len(sys.path), "")
        self.base_path = [path for path in sys.path if path != OUR_FOLDER]
        self.base_environ = dict(os.environ)
        self.package_stamps = {folder: stamp(folder) for folder in package_folders()}

    def update_environ(self, given: dict[str, str]) -> None:
        """Applies only what differs between two turns, so that a cell's own changes last."""
        given = {"MPLBACKEND": "Agg", **given}
        for name in (self.base_environ.keys() | given.keys()) - SHELLS_OWN:
            if name not in given:
                os.environ.pop(name, None)
            elif self.base_environ.get(name) != given[name]:
                os.environ[name] = given[name]
        if self.base_environ.get("https_proxy") != given.get("https_proxy") and "urllib.request" in sys.modules:
            sys.modules["urllib.request"].install_opener(None)  # It keeps the proxy that it first found.
        self.base_environ = given
        # PYTHONPATH has the folder of the module "app" too, but Python may have started before there was one.
        folder = given.get("SANDBIND_APP")
        if folder and folder not in self.base_path:
            sys.path.insert(1, folder)
            self.base_path.insert(0, folder)

    def find_new_packages(self) -> None:
        """Does for what has been installed since what Python does at its start."""
        for folder, earlier in self.package_stamps.items():
            self.package_stamps[folder] = stamp(folder)
            if self.package_stamps[folder] in (earlier, None):
                continue
            before = set(sys.path)
            if folder not in before and self.first_packages in before:
                sys.path.insert(sys.path.index(str(self.first_packages)), folder)
            site.addsitedir(folder)
            self.base_path += [path for path in sys.path if path not in before]

    def folder(self) -> str | None:
        """Returns None if the folder has been removed."""
        with suppress(OSError):
            return os.getcwd()
        return None

    def describe(self, problems: dict[str, str]) -> dict[str, Any]:
        environ: dict[str, str | None] = {}
        for name in (os.environ.keys() | self.base_environ.keys()) - SHELLS_OWN:
            value = os.environ.get(name)
            if value == self.base_environ.get(name):
                continue
            if value and (secret := sandbind_secrets.find(memoryview(os.fsencode(value)))):
                problems[f"os.environ[{name!r}]"] = holds_secret(secret)
            else:
                environ[name] = value
        path = []
        for entry in sys.path:
            if not isinstance(entry, str) or entry == OUR_FOLDER:
                continue
            if secret := sandbind_secrets.find(memoryview(os.fsencode(entry))):
                problems["an entry of sys.path"] = holds_secret(secret)
            else:
                path.append(entry)
        return {
            "workspace": self.workspace,
            "folder": self.folder(),
            "path": path,
            "base_path": self.base_path,
            "environ": environ,
        }

    def relocate(self, path: str, saved: dict[str, Any]) -> str:
        earlier: str = saved["workspace"]
        return self.workspace + path[len(earlier):] if (path + "/").startswith(earlier + "/") else path

    def restore(self, saved: dict[str, Any]) -> None:
        for name, value in saved["environ"].items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        time.tzset()
        if set(saved["base_path"]) == set(self.base_path):
            path = saved["path"]
        else:
            first_base = next((i for i, entry in enumerate(saved["path"]) if entry in saved["base_path"]), 0)
            later = [entry for entry in saved["path"][first_base:] if entry not in saved["base_path"]]
            path = [self.relocate(entry, saved) for entry in saved["path"][:first_base]] + self.base_path
            path += [self.relocate(entry, saved) for entry in later]
        if saved["workspace"] != self.workspace and path is saved["path"]:
            path = [self.relocate(entry, saved) for entry in path]
        sys.path[:] = [OUR_FOLDER, *path]


def holds_secret(name: str) -> str:
    return f"it held the secret {name}, which is never saved: take that from os.environ again"


def package_folders() -> list[str]:
    return ([site.getusersitepackages()] if site.ENABLE_USER_SITE else []) + site.getsitepackages()


def stamp(folder: str) -> int | None:
    with suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return None
