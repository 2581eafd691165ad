"""Undoes what modules do to their surroundings when they are imported again."""

from __future__ import annotations

import builtins
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any


def folder_above(file: str, depth: int) -> str:
    """Returns the folder on the path for a module's file, which is so many packages deep."""
    for _ in range(depth + (2 if os.path.basename(file) == "__init__.py" else 1)):
        file = os.path.dirname(file)
    return file


@contextmanager
def first_on_path(folder: str | None) -> Iterator[None]:
    """Also undoes what the import does to the path, which has been restored with that already."""
    before = list(sys.path)
    if folder:
        first_packages = next((i for i, path in enumerate(before) if not path or "-packages" in path), len(before))
        sys.path.insert(first_packages, folder)
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def environ_kept(allow_new: bool) -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.update(before)
        if not allow_new:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]


@contextmanager
def files_kept(workspace: str) -> Iterator[None]:
    """Puts back each file of the workspace that is opened for writing meanwhile."""
    import shutil
    import tempfile
    plain_open = builtins.open
    copies: dict[str, IO[bytes]] = {}
    is_watching = True

    def watched_open(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if is_watching and not isinstance(file, int) and set(mode) & set("wa+"):
            path = os.path.realpath(os.fsdecode(file))
            if path not in copies and path.startswith(os.path.realpath(workspace) + "/") and os.path.isfile(path):
                copy = temporary_files.enter_context(tempfile.TemporaryFile())
                with plain_open(path, "rb") as original:
                    shutil.copyfileobj(original, copy)
                copies[path] = copy
        return plain_open(file, mode, *arguments, **options)

    with ExitStack() as temporary_files:
        for module in (builtins, io):
            setattr(module, "open", watched_open)
        try:
            yield
        finally:
            is_watching = False  # A module may have kept the function.
            for module in (builtins, io):
                setattr(module, "open", plain_open)
            for path, copy in copies.items():
                copy.seek(0)
                with plain_open(path, "wb") as original:
                    shutil.copyfileobj(copy, original)
