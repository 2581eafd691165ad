"""The process that runs cells, and has the variables. The guest starts it, and keeps each cell's output and time."""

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

# The guest sends a line of JSON for each cell on the first of these descriptors, and reads messages from the second.
REQUESTS, MESSAGES = 3, 4
# The shell that started Python has set these.
SHELLS_OWN = ("PWD", "OLDPWD", "SHLVL", "_")


def set_up() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.set_inheritable(REQUESTS, False)
    os.set_inheritable(MESSAGES, False)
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
    for name in (before.keys() | now.keys()) - {"", *SHELLS_OWN}:
        if name not in now:
            os.environ.pop(name, None)
        elif before.get(name) != now[name]:
            os.environ[name] = now[name]


def main(unloadable: list[str]) -> None:
    try:
        serve(unloadable)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(70)  # without waiting for a cell's threads


def serve(unloadable: list[str]) -> None:
    set_up()
    pid, environ, sending = os.getpid(), dict(os.environ), _thread.allocate_lock()
    channel = open(MESSAGES, "wb")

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
    for line in open(REQUESTS, "rb"):
        request = json.loads(line)
        update_environ(environ, request["environ"])
        environ = request["environ"]
        open_streams()
        result = runner.run(request["work"]["code"])
        if os.getpid() != pid:  # the cell has forked
            os._exit(0)
        with variables.saving(request["name"], request["work"]["max_saved"]):
            send("result", result)
