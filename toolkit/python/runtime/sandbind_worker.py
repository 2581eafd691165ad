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

import sandbind_libraries
import sandbind_magics
import sandbind_secrets
from sandbind_display import Displays
from sandbind_load import Load
from sandbind_run import Runner
from sandbind_state import State
from sandbind_variables import Variables

# The guest sends a line of JSON for the start, and one for each cell, on the first of these descriptors. It reads
# messages from the second.
REQUESTS, MESSAGES = 3, 4


def set_up() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.set_inheritable(REQUESTS, False)
    os.set_inheritable(MESSAGES, False)
    # Out of memory, the kernel kills a snapshot first, and Python before a small command only if Python is large.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("500")
    open_streams()
    faulthandler.enable(2, all_threads=False)
    sys.modules["__main__"] = types.ModuleType("__main__")
    vars(sys.modules["__main__"])["__builtins__"] = vars(builtins)
    sys.argv = [""]


def open_streams() -> None:
    """Gives each cell working streams, whatever the last did to them."""
    if sys.stdin is None or sys.stdin.closed:
        sys.stdin = open(os.devnull)
    for number, name in ((1, "stdout"), (2, "stderr")):
        with suppress(Exception):
            if getattr(sys, name).closed:
                setattr(sys, name, open(number, "w", buffering=1, closefd=False))
            getattr(sys, name).reconfigure(encoding="utf-8", errors="backslashreplace")


class Worker:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.requests = open(REQUESTS, "rb")
        self.messages = open(MESSAGES, "wb")
        self.sending = _thread.allocate_lock()
        self.state = State(vars(sys.modules["__main__"]))
        self.displays = Displays(lambda display: self.send("display", display))
        self.runner = Runner(self.state, self.displays)
        self.variables = Variables(self.state)
        # The modules whose edits no result has told of.
        self.edited: list[str] = []
        setattr(builtins, "display", self.displays.display)
        sandbind_magics.host = self.runner
        sandbind_libraries.install(self.displays, self.state.modules)
        self.state.modules.refresh()

    def send(self, kind: str, value: object) -> None:
        if os.getpid() == self.pid:
            with self.sending:  # The first newline ends a message that an interrupt has cut.
                self.messages.write(b"\n" + json.dumps({"kind": kind, "value": value}).encode() + b"\n")
                self.messages.flush()

    def receive(self) -> dict[str, Any]:
        request: dict[str, Any] = json.loads(self.requests.readline() or os._exit(0))
        sandbind_secrets.names.update(request["secrets"] or {})
        self.state.surroundings.update_environ(request["environ"])
        return request

    def serve(self) -> None:
        refusal = self.load(self.receive())
        while not self.runner.wants_restart:
            self.run(self.receive(), refusal)
            refusal = ""

    def load(self, start: dict[str, Any]) -> str:
        """Returns why the first cell must not run, or ""."""
        load = Load(self.state, start["unloadable"] or [], lambda name: self.send("loading", name))
        load.run(start["has_run"])
        self.displays.close_figures()  # Those that were variables have been shown before.
        self.send("ready", load.report(start["untold"]))
        return load.refusal

    def run(self, request: dict[str, Any], refusal: str) -> None:
        open_streams()
        self.edited += self.state.modules.edited()
        result = self.runner.run(request["work"]["code"], refusal)
        if os.getpid() != self.pid:  # The cell has forked.
            os._exit(0)
        self.state.modules.refresh()
        self.variables.after_cell(request["name"], request["work"]["max_saved"])
        if result.get("exception", {}).get("name") != "KeyboardInterrupt":  # That result may reach nobody.
            result["unsaved"] = self.variables.untold()
            result["edited"] = [] if self.runner.wants_restart else self.state.modules.still_old(self.edited)
            self.edited = []
        self.send("last result" if self.runner.wants_restart else "result", result)


def main() -> None:
    code = 70
    try:
        set_up()
        Worker().serve()
        code = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)  # without waiting for a cell's threads
