"""The process that runs cells, and has the variables."""

from __future__ import annotations

import _thread
import builtins
import faulthandler
import json
import os
import signal
import sys
import types
from contextlib import suppress
from typing import Any

import sandbind_notebook
from sandbind_display import Displays
from sandbind_run import Runner
from sandbind_variables import Variables

# These belong to the command that brought a cell, and not to the cell.
COMMANDS_OWN = ("SANDBIND_COMMAND", "PWD", "OLDPWD", "SHLVL", "_")


def isolate(keep: list[int], output: int) -> None:
    """Drops what was inherited from the server."""
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(output, 1)
    os.dup2(output, 2)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in keep:
            with suppress(OSError):
                os.close(descriptor)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("900")
    open_streams()
    faulthandler.enable(2, all_threads=False)


def open_streams() -> None:
    """Gives each cell working streams, whatever the last did to them."""
    if sys.stdin is None or sys.stdin.closed:
        sys.stdin = open(os.devnull)
    for number, name in ((1, "stdout"), (2, "stderr")):
        with suppress(Exception):
            if getattr(sys, name).closed:
                setattr(sys, name, open(number, "w", buffering=1, closefd=False))
            getattr(sys, name).reconfigure(encoding="utf-8", errors="backslashreplace")


def make_main() -> dict[str, Any]:
    sys.modules["__main__"] = module = types.ModuleType("__main__")
    sys.argv = [""]
    # The workspace comes after the standard library, so that a user's json.py breaks nothing.
    packages = [i for i, path in enumerate(sys.path) if path.endswith("-packages")]
    sys.path.insert(packages[0] if packages else len(sys.path), "")
    os.environ.setdefault("MPLBACKEND", "Agg")
    return vars(module)


def update_environ(before: dict[str, str], now: dict[str, str]) -> None:
    """Applies only what differs between two turns, so that a cell's own changes last."""
    for name in (before.keys() | now.keys()) - {"", *COMMANDS_OWN}:
        if name not in now:
            os.environ.pop(name, None)
        elif before.get(name) != now[name]:
            os.environ[name] = now[name]


def main(requests: int, messages: int, output: int, unloadable: list[str]) -> None:
    isolate([requests, messages], output)
    pid, environ, sending = os.getpid(), dict(os.environ), _thread.allocate_lock()
    channel = open(messages, "wb")

    def send(kind: str, value: object) -> None:
        if os.getpid() == pid:
            with sending:  # the first newline ends a message that an interrupt has cut
                channel.write(b"\n" + json.dumps({"kind": kind, "value": value}).encode() + b"\n")
                channel.flush()

    namespace, displays = make_main(), Displays(lambda display: send("display", display))
    setattr(builtins, "display", displays.display)
    variables = Variables(namespace, os.getcwd())
    sandbind_notebook.reset = variables.reset
    runner = Runner(namespace, displays, variables)
    send("ready", variables.load(unloadable, lambda name: send("loading", name)))
    displays.close_figures()  # those that were variables have been shown before
    for line in open(requests, "rb"):
        request = json.loads(line)
        update_environ(environ, request["environ"])
        environ = request["environ"]
        open_streams()
        result = runner.run(request["code"])
        if os.getpid() != pid:  # the cell has forked
            os._exit(0)
        with variables.saving(request["name"], request["max_saved"]):
            send("result", result)
