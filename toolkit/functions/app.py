"""The application's functions. They run outside the sandbox, while a message is being answered.

Call one with keyword arguments, and it returns plain values. dir(app) lists them, and help(app.NAME) describes one.
"""

from __future__ import annotations

import inspect
import json
import keyword
import os
import socket
import struct
import sys
from collections.abc import Callable
from typing import IO, Any

# This tells the code that saves variables that the module is not the user's own.
__sandbind__ = True


class Error(Exception):
    """A call has failed."""


class BadArguments(Error, ValueError):
    """The arguments do not fit the function, which did not run."""


class Failed(Error):
    """The function has returned an error."""


class Panicked(Error):
    """The function has crashed."""


class Timeout(Error, TimeoutError):
    """The function took too long, and may have taken effect."""


class OverLimit(Error):
    """The call is too large, or one too many."""


class Unavailable(Error):
    """The function did not run, since no message is being answered, or it is no longer on offer."""


class Interrupted(Error):
    """The call was cut off, and may or may not have taken effect."""


_ERRORS = {error.__name__: error for error in Error.__subclasses__()}
_MANIFEST = os.path.join(os.path.dirname(os.path.abspath(__file__)), "functions.json")
_HEADER = struct.Struct(">cI")
_LARGEST_REQUEST = 2 << 20

_latest: tuple[object, dict[str, Any]] = (None, {})
_functions: dict[str, Any] = {}


def _manifest() -> dict[str, Any]:
    """Each message may have other functions."""
    global _latest
    status = os.stat(_MANIFEST)
    stamp = (status.st_ino, status.st_ctime_ns)
    if _latest[0] != stamp:
        with open(_MANIFEST, encoding="utf-8") as file:
            manifest = json.load(file)
        manifest["functions"] = {function["name"]: function for function in manifest["functions"] or ()}
        _latest = (stamp, manifest)
    return _latest[1]


def __dir__() -> list[str]:
    return [*_manifest()["functions"], "Error", *_ERRORS]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name == "__path__" and (folders := _own_folders()):
        return folders
    described = _manifest()["functions"].get(name)
    if described is None:
        offered = ", ".join(_manifest()["functions"]) or "none"
        raise AttributeError(
            f"the application has no function {name!r}: it has {offered}. A module of your own needs another name"
        )
    function = _functions.get(name) or _functions.setdefault(name, _make_function(name))
    if function.__doc__ != described["help"]:
        function.__signature__ = _signature(described["parameters"] or [])
        function.__doc__ = described["help"]
    return function


def _own_folders() -> list[str]:
    """This module would hide a folder named app that has no __init__.py, so it stands for that too."""
    folders = [os.path.abspath(os.path.join(parent, "app")) for parent in sys.path]
    return [folder for folder in folders if os.path.isdir(folder)]


def _make_function(name: str) -> Callable[..., Any]:
    def function(*positional: object, **arguments: object) -> Any:
        if positional:
            names = [parameter["name"] for parameter in _manifest()["functions"].get(name, {}).get("parameters") or ()]
            if len(positional) > len(names) or arguments.keys() & names[:len(positional)]:
                raise BadArguments(f"{name} takes {', '.join(names) or 'no arguments'}: give each by its name")
            arguments.update(zip(names, positional))
        return _call(name, arguments)

    function.__name__ = function.__qualname__ = name
    return function


def _signature(parameters: list[dict[str, Any]]) -> inspect.Signature:
    return inspect.Signature([
        inspect.Parameter(
            each["name"], inspect.Parameter.KEYWORD_ONLY, default=inspect.Parameter.empty if each["required"] else None,
        )
        for each in parameters
        if each["name"].isidentifier() and not keyword.iskeyword(each["name"])
    ])


def _plain(value: Any) -> object:
    """Converts what NumPy, pandas and the standard library have in place of plain values."""
    for method in ("isoformat", "tolist", "__fspath__"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, (set, frozenset, range, type({}.keys()), type({}.values()))):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not a plain value")


def _frame(value: object) -> bytes:
    data = json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False).encode()
    return _HEADER.pack(b"q", len(data)) + data


def _call(name: str, arguments: dict[str, object]) -> Any:
    try:
        request = _frame({"op": "call function", "input": {"name": name, "arguments": arguments}})
    except (TypeError, ValueError) as error:
        raise BadArguments(f"{name}: {error}") from None
    if len(request) > _LARGEST_REQUEST:
        raise OverLimit("the arguments are over 1 MiB as JSON")
    manifest = _manifest()
    # Each call has a connection of its own, so that threads and forked processes share nothing.
    with _connect(manifest["folders"]) as connection, connection.makefile("rb") as stream:
        connection.sendall(_frame({"protocol": manifest["protocol"]}) + request)
        answer = _read_answer(stream)
    if failure := answer.get("failure"):
        raise _ERRORS.get(failure, Error)(answer["message"])
    return answer.get("value")


def _connect(folders: list[str]) -> socket.socket:
    for folder in folders:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(None)
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                connection.connect(f"/proc/self/fd/{descriptor}/socket")  # The folder's own path may be too long.
            finally:
                os.close(descriptor)
            return connection
        except OSError:
            connection.close()
    raise Unavailable("the application's functions can be called only while a message is being answered")


def _read_answer(stream: IO[bytes]) -> Any:
    while len(header := stream.read(_HEADER.size)) == _HEADER.size:
        kind, size = _HEADER.unpack(header)
        data = stream.read(size)
        if kind == b"r" and len(data) == size:
            return json.loads(data)
        if kind == b"f" and len(data) == size:
            raise Error(json.loads(data)["message"])
    raise Interrupted("the call was cut off, and may or may not have taken effect")
