"""Describes an exception: with the cells' and the user's own frames, few of any library's, and advice."""

from __future__ import annotations

import itertools
import os
import traceback

from sandbind_display import shorten
from sandbind_modules import STANDARD_LIBRARY

OUR_FOLDER = os.path.dirname(__file__) + "/"


def describe(error: BaseException, missing: dict[str, str]) -> dict[str, str]:
    """missing has the reason for each variable that did not come back."""
    report = traceback.TracebackException.from_exception(error)
    chain = [report]
    for link in chain:
        link.stack = Stack(frame for frame in link.stack if not frame.filename.startswith(OUR_FOLDER))
        chain += [cause for cause in (link.__cause__, link.__context__) if cause]
        chain += getattr(link, "exceptions", None) or []
    text = "".join(report.format()) + advice(error, missing)
    return {"name": type(error).__name__, "message": shorten(str(report), 4000), "traceback": shorten(text, 32000)}


def is_a_librarys(frame: traceback.FrameSummary) -> bool:
    name = frame.filename
    return "-packages/" in name or name.startswith((STANDARD_LIBRARY, "<frozen ")) or name.endswith((".pyx", ".pxi"))


class Stack(traceback.StackSummary):
    def format(self, **_: object) -> list[str]:
        lines = []
        for is_library, run in itertools.groupby(self, is_a_librarys):
            frames = list(run)
            if is_library and len(frames) > 1:
                last = frames[-1]
                where = f"{last.filename.rpartition('-packages/')[2]}, line {last.lineno}, in {last.name}"
                lines.append(f"  [{len(frames)} frames in libraries, of which the last is {where}]\n")
            else:
                lines += traceback.StackSummary(frames).format()
        return lines


def advice(error: BaseException, missing: dict[str, str]) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "IPython":
        return "This is not IPython. Only `from IPython.display import ...` works, and display() is built in.\n"
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return "A cell has no input. Put the value in the code.\n"
    if isinstance(error, NameError):
        for name, why in missing.items():
            if f"'{name}'" in str(error):
                return f"{name} did not come back when Python started again, as {why}. Make it again.\n"
    return ""
