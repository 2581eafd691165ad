"""Runs one cell, a statement at a time."""

from __future__ import annotations

import importlib
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import sandbind_code
import sandbind_errors
from sandbind_code import Step
from sandbind_display import Displays
from sandbind_magics import UsageError
from sandbind_roots import variable_names
from sandbind_state import State

CO_COROUTINE = 0x80


class Runner:
    def __init__(self, state: State, displays: Displays) -> None:
        self.state = state
        self.namespace = state.namespace
        self.displays = displays
        self.loop: Any = None
        self.is_interruptible = False
        self.wants_restart = False

    def interrupt(self, *_: object) -> None:
        if self.is_interruptible:
            raise KeyboardInterrupt

    def run(self, source: str, refusal: str) -> dict[str, Any]:
        """Returns the cell's report. With a refusal, that is its error, and nothing runs."""
        result: dict[str, Any] = {}
        signal.signal(signal.SIGINT, self.interrupt)
        try:
            try:
                self.is_interruptible = True
                if refusal:
                    raise UsageError(refusal)
                self.find_new_packages()
                self.drive(self.compile(source), result)
                self.displays.show_figures()
            finally:
                self.is_interruptible = False
        except BaseException as error:
            result.setdefault("exception", self.describe(error))
            self.displays.close_figures()
        signal.signal(signal.SIGINT, self.interrupt)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        return result

    def describe(self, error: BaseException) -> dict[str, str]:
        return sandbind_errors.describe(error, self.state.missing)

    def compile(self, source: str) -> list[Step]:
        self.state.count += 1
        filename = f"<cell {self.state.count}>"
        source = source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        sandbind_code.remember(filename, source)
        steps, self.state.flags = sandbind_code.compile_cell(source, filename, self.state.flags)
        return steps

    def drive(self, steps: list[Step], result: dict[str, Any]) -> None:
        """Starts an event loop only for a cell that awaits, so that others can call asyncio.run."""
        work = self.report(steps, result)
        if not any(step.code.co_flags & CO_COROUTINE for step in steps):
            finish(work)
            return
        import asyncio
        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        task = self.loop.create_task(work)
        try:
            self.loop.run_until_complete(task)
        except KeyboardInterrupt:
            if task.cancel():
                self.loop.run_until_complete(task)
            result["exception"] = self.describe(KeyboardInterrupt())

    async def report(self, steps: list[Step], result: dict[str, Any]) -> None:
        try:
            value = None
            for step in steps:
                try:
                    value = eval(step.code, self.namespace)
                    if step.code.co_flags & CO_COROUTINE:
                        value = await value
                finally:
                    self.state.modules.note(step.statement)
            if value is not None:
                result["value"] = self.displays.show_value(value)
        except BaseException as error:
            result["exception"] = self.describe(error)

    def run_nested(self, source: str) -> object:
        """Runs the code of a line such as %time, and returns its value."""
        value = None
        for step in self.compile(source):
            if step.code.co_flags & CO_COROUTINE:
                raise UsageError("await works only in a plain cell")
            try:
                value = eval(step.code, self.namespace)
            finally:
                self.state.modules.note(step.statement)
        return value

    def reset(self) -> None:
        for name in variable_names(self.namespace):
            del self.namespace[name]
        self.state.forget_unloaded(everything=True)

    def restart(self) -> None:
        self.wants_restart = True
        print("[Python starts again before the next cell, and keeps the variables that it can save.]")

    def find_new_packages(self) -> None:
        self.state.surroundings.find_new_packages()
        importlib.invalidate_caches()  # Another tool may have just written a module.


def finish(work: Coroutine[Any, Any, None]) -> None:
    """Runs a coroutine that never waits."""
    with suppress(StopIteration):
        work.send(None)
