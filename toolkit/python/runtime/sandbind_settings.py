"""The settings of the libraries that most change a cell's result. Each is saved only if its library is in use."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from sandbind_roots import SETTING, Root

# What each library began with, from its hook in sandbind_libraries.
defaults: dict[str, Any] = {"warnings": list(warnings.filters), "recursion": sys.getrecursionlimit()}
defaults["umask"] = os.umask(0)
os.umask(defaults["umask"])


def before_fork() -> list[Root]:
    """Returns the settings that a fork, or the saver, changes."""
    roots = []
    if random := sys.modules.get("random"):
        roots.append(Root("the state of random", SETTING, (call, "random", "setstate", random.getstate())))
    if warnings.filters != defaults["warnings"]:
        roots.append(Root("the filters of warnings", SETTING, (set_filters, list(warnings.filters))))
    if sys.getrecursionlimit() != defaults["recursion"]:
        roots.append(Root("the recursion limit", SETTING, (call, "sys", "setrecursionlimit", sys.getrecursionlimit())))
    return roots


def after_fork(problems: dict[str, BaseException]) -> Iterator[Root]:
    for module, name, read in READERS:
        try:
            if module in sys.modules and (action := read(sys.modules[module])):
                yield Root(name, SETTING, action)
        except Exception as error:
            problems[name] = error


def call(module: str, function: str, *arguments: object) -> None:
    getattr(importlib.import_module(module), function)(*arguments)


def set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    getattr(warnings, "filters")[:] = filters


def read_umask(_: Any) -> tuple[Any, ...] | None:
    umask = os.umask(defaults["umask"])  # The saver's own files get the usual one.
    return (call, "os", "umask", umask) if umask != defaults["umask"] else None


def read_arguments(_: Any) -> tuple[Any, ...] | None:
    return (set_arguments, list(sys.argv)) if sys.argv != [""] else None


def set_arguments(arguments: list[str]) -> None:
    sys.argv[:] = arguments


def read_decimal(decimal: Any) -> tuple[Any, ...]:
    return call, "decimal", "setcontext", decimal.getcontext()


def read_numpy(numpy: Any) -> tuple[Any, ...]:
    return set_numpy, numpy.get_printoptions(), numpy.geterr()


def set_numpy(printing: dict[str, Any], errors: dict[str, str]) -> None:
    numpy = importlib.import_module("numpy")
    now = numpy.get_printoptions()
    numpy.set_printoptions(**{name: value for name, value in printing.items() if now.get(name, value) != value})
    numpy.seterr(**errors)


def read_numpy_random(random: Any) -> tuple[Any, ...]:
    return call, "numpy.random", "set_state", random.get_state(legacy=False)


def pandas_options() -> dict[str, Any]:
    def flatten(options: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in options.items():
            yield from flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]

    return dict(flatten(sys.modules["pandas._config.config"]._global_config, ""))


def changes(now: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in now.items() if name in before and value != before[name]}


def read_pandas(_: Any) -> tuple[Any, ...] | None:
    changed = changes(pandas_options(), defaults["pandas"])
    return (set_pandas, changed) if changed else None


def set_pandas(options: dict[str, Any]) -> None:
    for name, value in options.items():
        call("pandas", "set_option", name, value)


def matplotlib_settings() -> dict[str, Any]:
    """Reading an item in the usual way would choose a backend. seaborn changes the colours of the letters."""
    parameters = {name: value for name, value in dict.items(sys.modules["matplotlib"].rcParams) if name != "backend"}
    colours = sys.modules["matplotlib.colors"].get_named_colors_mapping()
    return {**parameters, **{"colour " + letter: colours[letter] for letter in "bgrcmyk"}}


def read_matplotlib(_: Any) -> tuple[Any, ...] | None:
    changed = changes(matplotlib_settings(), defaults["matplotlib"])
    return (set_matplotlib, changed) if changed else None


def set_matplotlib(settings: dict[str, Any]) -> None:
    matplotlib = importlib.import_module("matplotlib")
    for name, value in settings.items():
        if name.startswith("colour "):
            matplotlib.colors.get_named_colors_mapping()[name[-1]] = value
        else:
            matplotlib.rcParams[name] = value


def read_fonts(font_manager: Any) -> tuple[Any, ...] | None:
    added = font_manager.fontManager.ttflist[defaults["fonts"]:]
    return (add_fonts, added) if added else None


def add_fonts(fonts: list[Any]) -> None:
    importlib.import_module("matplotlib.font_manager").fontManager.ttflist.extend(fonts)


READERS: list[tuple[str, str, Callable[[Any], tuple[Any, ...] | None]]] = [
    ("os", "the umask", read_umask),
    ("sys", "sys.argv", read_arguments),
    ("decimal", "the context of decimal", read_decimal),
    ("numpy", "NumPy's settings", read_numpy),
    ("numpy.random", "the state of numpy.random", read_numpy_random),
    ("pandas", "pandas' options", read_pandas),
    ("matplotlib", "matplotlib's settings", read_matplotlib),
    ("matplotlib.font_manager", "matplotlib's added fonts", read_fonts),
]
