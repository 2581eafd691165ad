"""Values as files that are named for their hash, so that an unchanged one is not written or backed up again."""

from __future__ import annotations

import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

PROTOCOL = 5


class TooLarge(Exception):
    pass


class Measure:
    """A file that only hashes and counts."""

    def __init__(self, limit: int) -> None:
        import hashlib
        self.hash, self.size, self.limit = hashlib.sha256(), 0, limit

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self.size += view.nbytes
        if self.size > self.limit:
            raise TooLarge("the variables are over the limit on what is saved")
        self.hash.update(view)


def dump_plainly(value: object, file: Any) -> None:
    pickle.dump(value, file, PROTOCOL)


class NewestClasses(pickle.Pickler):
    """Saves an instance of a class whose cell has since been run again as one of the newer class."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            newest = getattr(sys.modules["__main__"], value.__qualname__, None)
            if isinstance(newest, type) and newest is not value:
                return importlib.import_module("pkgutil").resolve_name, ("__main__:" + value.__qualname__,)
        return NotImplemented


def dump_with_newest_classes(value: object, file: Any) -> None:
    NewestClasses(file, PROTOCOL).dump(value)


def dump_with_dill(value: object, file: Any) -> None:
    def refuse_files(part: object) -> None:
        # dill would open it again, and so empty one that was being written.
        if isinstance(part, io.IOBase) and not isinstance(part, (io.BytesIO, io.StringIO)):
            raise TypeError("it holds a file")
        if part is os.environ:  # which has the lease's secrets
            raise TypeError("it holds os.environ")

    pickler = importlib.import_module("dill").Pickler(file, PROTOCOL, byref=True, recurse=False)
    pickler.persistent_id = refuse_files
    pickler.dump(value)


def can_save(value: object) -> bool:
    for dump in (dump_plainly, dump_with_dill):
        with suppress(Exception):
            dump(value, Measure(sys.maxsize))
            return True
    return False


class Pickles:
    def __init__(self, folder: str, limit: int) -> None:
        self.folder, self.room = folder, limit

    def save(self, value: object) -> dict[str, Any]:
        try:
            return {"pickle": self.store(value, dump_plainly)}
        except (TooLarge, OSError):
            raise
        except Exception as error:
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                return {"pickle": self.store(value, dump_with_newest_classes)}
            try:  # lambdas and closures, as bytecode
                return {"pickle": self.store(value, dump_with_dill), "dill_for": sys.implementation.cache_tag}
            except ImportError:
                raise error from None

    def store(self, value: object, dump: Callable[[object, Any], None]) -> str:
        measure = Measure(self.room)
        dump(value, measure)
        name = measure.hash.hexdigest()[:32] + ".pickle"
        path, temporary = os.path.join(self.folder, name), os.path.join(self.folder, f"new-{os.getpid()}.pickle")
        if not os.path.exists(path):
            with open(temporary, "wb") as file:
                dump(value, file)
            os.replace(temporary, path)
        self.room -= measure.size
        return name

    def keep_only(self, names: list[str]) -> None:
        for name in set(os.listdir(self.folder)).difference(names):
            if name.endswith(".pickle"):
                os.remove(os.path.join(self.folder, name))

    def load(self, entry: dict[str, Any]) -> Any:
        version = entry.get("dill_for")
        if version not in (None, sys.implementation.cache_tag):
            raise ValueError(f"it holds bytecode for {version}")
        with open(os.path.join(self.folder, entry["pickle"]), "rb") as file:
            return (importlib.import_module("dill") if version else pickle).load(file)
