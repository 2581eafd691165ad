"""Rich results, by the _repr_*_ convention. It imports no library, and uses those that the cells have."""

from __future__ import annotations

import binascii
import io
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sandbind_arrays import is_a
from sandbind_secrets import mask

FORMS = {
    "png": "image/png", "jpeg": "image/jpeg", "svg": "image/svg+xml",
    "html": "text/html", "markdown": "text/markdown", "latex": "text/latex",
}
LARGEST_FORM = 3 << 20
LONGEST_SIDE = 2000


def shorten(text: str, limit: int) -> str:
    text = mask(text)
    if len(text) <= limit:
        return text
    return f"{text[:limit // 2]}\n[{len(text) - limit} characters dropped]\n{text[-limit // 2:]}"


def has_far_outliers(figure: Any) -> bool:
    """Reports whether a picture of all that a figure draws would be nearly empty."""
    with suppress(Exception):
        drawn = figure.get_tightbbox(figure.canvas.get_renderer())
        width, height = figure.get_size_inches()
        return bool(drawn.width > 4 * width or drawn.height > 4 * height)
    return False


def render_figure(figure: Any) -> dict[str, Any]:
    image = io.BytesIO()
    dpi = min(figure.dpi, LONGEST_SIDE / max(figure.get_size_inches()))
    cropped = has_far_outliers(figure)
    try:
        figure.savefig(image, format="png", dpi=dpi, bbox_inches=figure.bbox_inches if cropped else "tight")
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
    if cropped:
        return {"png": image.getvalue(), "note": "something, such as a label, lies far outside it and is not shown"}
    return {"png": image.getvalue()}


def render_image(original: Any) -> dict[str, Any]:
    small, image = original.copy(), io.BytesIO()
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    (small if small.mode in ("1", "L", "P", "RGB", "RGBA") else small.convert("RGB")).save(image, "PNG")
    if image.tell() <= LARGEST_FORM:
        return {"png": image.getvalue()}
    image = io.BytesIO()
    small.convert("RGB").save(image, "JPEG")
    return {"jpeg": image.getvalue()}


def render_plotly(figure: Any) -> dict[str, Any]:
    forms = {"html": figure.to_html(include_plotlyjs="cdn", full_html=False)}
    try:
        return {**forms, "png": figure.to_image(format="png")}
    except Exception:
        return {**forms, "note": "it is interactive, so only the user sees it. To see a chart, use matplotlib"}


def text_of(value: Any) -> str:
    if is_a(value, "plotly.basedatatypes", "BaseFigure"):
        return f"<a Plotly figure of {', '.join(trace.type for trace in value.data) or 'nothing'}>"
    return repr(value)


def render(value: Any) -> dict[str, Any]:
    if is_a(value, "matplotlib.figure", "Figure"):
        return render_figure(value)
    if is_a(value, "PIL.Image", "Image"):
        return render_image(value)
    if is_a(value, "plotly.basedatatypes", "BaseFigure"):
        return render_plotly(value)
    forms: dict[str, Any] = {}
    for form in ("mimebundle", *FORMS):
        # Asking the type keeps a class, and an object that has every attribute, from answering.
        if form not in forms and hasattr(type(value), f"_repr_{form}_"):
            with suppress(Exception):
                arguments = {"include": None, "exclude": None} if form == "mimebundle" else {}
                data = getattr(value, f"_repr_{form}_")(**arguments)
                data = data[0] if isinstance(data, tuple) else data
                bundle = data if arguments else {FORMS[form]: data}
                forms.update({name: bundle[mime] for name, mime in FORMS.items() if mime in bundle})
    return forms


def describe(value: object) -> dict[str, str]:
    display = {"text": shorten(text_of(value), 64000)}
    for form, data in render(value).items():
        if form == "note":
            display["text"] += f": {data}"
        elif isinstance(data, (str, bytes)) and len(data) > LARGEST_FORM:
            display["text"] += f"\n[its {form} is left out: it is over {LARGEST_FORM >> 20} MiB]"
        elif form in ("png", "jpeg") and isinstance(data, (str, bytes)):
            with suppress(ValueError):
                image = binascii.a2b_base64(data) if isinstance(data, str) else data
                display[form] = binascii.b2a_base64(image, newline=False).decode()
        elif isinstance(data, str):
            display[form] = mask(data)
    return display


class Displays:
    def __init__(self, send: Callable[[dict[str, str]], None]) -> None:
        self.send = send

    def display(self, *values: object, **_: object) -> None:
        """Shows values: images, figures and tables as such, and anything else as text."""
        for value in values:
            self.send(describe(value))

    def show_value(self, value: object) -> str:
        display = describe(value)
        if len(display) > 1:
            self.send(display)
        return display["text"]

    def show_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for number in pyplot.get_fignums():
                figure = pyplot.figure(number)
                if len(figure.get_children()) > 1:  # An empty one has its background.
                    self.display(figure)
                pyplot.close(figure)

    def close_figures(self) -> None:
        with suppress(Exception):
            sys.modules["matplotlib.pyplot"].close("all")
