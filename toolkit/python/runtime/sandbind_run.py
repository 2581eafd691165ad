"""Runs one cell, a statement at a time."""

from __future__ import annotations

import __future__ as futures
import ast
import importlib
import linecache
import os
import signal
import sys
import traceback
import types
from contextlib import suppress
from typing import Any

import sandbind_notebook
from sandbind_display import Displays, shorten
from sandbind_variables import Variables

CO_COROUTINE = 0x80
OUR_FOLDER = os.path.dirname(__file__)


class Runner:
    def __init__(self, namespace: dict[str, Any], displays: Displays, variables: Variables) -> None:
        self.namespace, self.displays, self.variables = namespace, displays, variables
        self.count = 0
        self.flags: int = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.loop: Any = None
        self.interruptible = False

    def interrupt(self, *_: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def run(self, code: str) -> dict[str, Any]:
        self.count += 1
        result: dict[str, Any] = {}
        signal.signal(signal.SIGINT, self.interrupt)
        try:
            try:
                self.interruptible = True
                importlib.invalidate_caches()  # another tool may have just written a module
                self.drive(code, result)
                self.displays.show_figures()
            finally:
                self.interruptible = False
        except BaseException as error:
            result.setdefault("exception", describe(error))
            self.displays.close_figures()
        signal.signal(signal.SIGINT, self.interrupt)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        return result

    def compile_cell(self, code: str) -> tuple[list[str], list[tuple[ast.stmt, types.CodeType]]]:
        name = f"<cell {self.count}>"
        lines = code.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
        linecache.cache[name] = (len(code), None, [line + "\n" for line in lines], name)
        statements = sandbind_notebook.parse(lines, name).body
        steps: list[tuple[ast.stmt, types.CodeType]] = []
        for node in statements:
            if isinstance(node, ast.ImportFrom) and node.module == "__future__" and node.names[0].name == "annotations":
                self.flags |= futures.annotations.compiler_flag
            if node is statements[-1] and isinstance(node, ast.Expr) and not code.rstrip().endswith(";"):
                steps.append((node, compile(ast.Expression(node.value), name, "eval", self.flags, True)))
            else:
                steps.append((node, compile(ast.Module([node], []), name, "exec", self.flags, True)))
        return lines, steps

    def drive(self, code: str, result: dict[str, Any]) -> None:
        """Starts an event loop only for a cell that awaits, so that others can call asyncio.run."""
        lines, steps = self.compile_cell(code)
        work = self.execute(lines, steps, result)
        if not any(step.co_flags & CO_COROUTINE for _, step in steps):
            with suppress(StopIteration):
                work.send(None)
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
            result["exception"] = describe(KeyboardInterrupt())

    async def execute(self, lines: list[str], steps: list[tuple[ast.stmt, types.CodeType]],
                      result: dict[str, Any]) -> None:
        try:
            value = None
            for node, step in steps:
                self.displays.capture_show()
                value = eval(step, self.namespace)
                if step.co_flags & CO_COROUTINE:
                    value = await value
                self.variables.origins.note(node, lines)
            if value is not None:
                result["value"] = self.displays.show_value(value)
        except BaseException as error:
            result["exception"] = describe(error)


def describe(error: BaseException) -> dict[str, str]:
    report = traceback.TracebackException.from_exception(error)
    chain = [report]
    for link in chain:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(OUR_FOLDER)]
        chain += [cause for cause in (link.__cause__, link.__context__) if cause]
        chain += getattr(link, "exceptions", None) or []
    text = "".join(report.format()) + sandbind_notebook.advice(error)
    return {"name": type(error).__name__, "message": shorten(str(report), 4000), "traceback": shorten(text, 32000)}
