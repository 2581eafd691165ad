"""Sets libraries up as a notebook has them, as each is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sandbind_pools
import sandbind_settings
from sandbind_display import Displays
from sandbind_modules import Modules

Hook = Callable[[Any], None]


class AfterImport:
    """A finder that finds nothing itself, and adds a hook to what the others find."""

    def __init__(self, hooks: dict[str, Hook]) -> None:
        self.hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.hooks:
            return None
        finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) != name:  # Only a loader that is this module's alone is changed.
            return spec
        execute = loader.exec_module

        def execute_and_hook(module: Any) -> None:
            execute(module)
            with suppress(Exception):  # Another version of the library then keeps its own ways.
                self.hooks[name](module)

        loader.exec_module = execute_and_hook
        return spec


def install(displays: Displays, modules: Modules) -> None:
    defaults = sandbind_settings.defaults

    def pandas(module: Any) -> None:
        module.set_option("display.max_columns", 50)  # Its default is to fit a terminal, by hiding columns.
        defaults["pandas"] = sandbind_settings.pandas_options()

    def matplotlib(_: Any) -> None:
        defaults["matplotlib"] = sandbind_settings.matplotlib_settings()

    def font_manager(module: Any) -> None:
        defaults["fonts"] = len(module.fontManager.ttflist)

    def pyplot(module: Any) -> None:
        module.show = lambda *_, **__: displays.show_figures()

    def figure(module: Any) -> None:
        module.Figure.show = lambda value, *_, **__: displays.display(value)

    def pillow(module: Any) -> None:
        module.Image.show = lambda value, *_, **__: displays.display(value)

    def plotly(module: Any) -> None:
        module.show = lambda value, *_, **__: displays.display(value)

    def ipython(module: Any) -> None:
        module.display = displays.display
        module.clear_output = lambda *_, **__: None

    hooks: dict[str, Hook] = {
        "pandas": pandas,
        "matplotlib": matplotlib,
        "matplotlib.font_manager": font_manager,
        "matplotlib.pyplot": pyplot,
        "matplotlib.figure": figure,
        "PIL.Image": pillow,
        "plotly.io": plotly,
        "IPython.core.display_functions": ipython,
        "IPython.display": ipython,
        "multiprocessing.reduction": lambda module: sandbind_pools.adapt(module, modules),
        "multiprocessing.context": sandbind_pools.prefer_fork,
    }
    finder: Any = AfterImport(hooks)
    sys.meta_path.insert(0, finder)
