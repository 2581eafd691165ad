"""Stands for IPython.display in a cell's imports, where IPython is not installed."""

from __future__ import annotations

import builtins
import json
from typing import Any


def display(*values: object, **options: object) -> None:
    getattr(builtins, "display")(*values, **options)


def clear_output(wait: bool = False) -> None:
    """Does nothing, since a result has all the output."""


class DisplayObject:
    mime_type = "text/plain"

    def __init__(self, data: Any = None, url: str | None = None, filename: str | None = None, **_: object) -> None:
        if filename:
            with open(filename, encoding="utf-8") as file:
                data = file.read()
        self.data = data
        self.url = url

    def __repr__(self) -> str:
        return str(self.data or self.url)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {self.mime_type: self.data}


class HTML(DisplayObject):
    mime_type = "text/html"


class Markdown(DisplayObject):
    mime_type = "text/markdown"


class Latex(DisplayObject):
    mime_type = "text/latex"


class Math(Latex):
    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {self.mime_type: f"$\\displaystyle {self.data.strip('$')}$"}


class SVG(DisplayObject):
    mime_type = "image/svg+xml"

    def __init__(self, data: Any = None, url: str | None = None, filename: str | None = None) -> None:
        is_file = isinstance(data, str) and "<" not in data
        super().__init__(None if is_file else data, url, data if is_file else filename)

    def __repr__(self) -> str:
        return "<an SVG image>"


class Code(DisplayObject):
    pass


class JSON(DisplayObject):
    def __repr__(self) -> str:
        return json.dumps(self.data, indent=2, ensure_ascii=False, default=str)


class Image(DisplayObject):
    def __init__(self, data: Any = None, url: str | None = None, filename: str | None = None, **_: object) -> None:
        if isinstance(data, str) and "://" in data:
            data, url = None, data
        if filename or data is not None and not isinstance(data, bytes):
            with open(filename or data, "rb") as file:
                data = file.read()
        super().__init__(data, url)

    def __repr__(self) -> str:
        return "<an image>" if self.data else f"<the image at {self.url}, which is not fetched>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        if not self.data:
            return {}
        return {"image/jpeg" if self.data.startswith(b"\xff\xd8") else "image/png": self.data}
