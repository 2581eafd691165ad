"""A module of the user's own, for the random programs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

settings: dict[object, object] = {"rate": 1}
limit = 0


class Base:
    kinds: list[object] = []

    def __init_subclass__(cls) -> None:
        Base.kinds.append(cls)

    def get(self) -> object:
        return limit, len(settings)


single = Base()


def counted(function: Callable[[], object]) -> Callable[[], object]:
    calls = 0

    @functools.wraps(function)
    def wrapper() -> object:
        nonlocal calls
        calls += 1
        return calls, function()

    return wrapper


@counted
def tick(seen: list[Any] = []) -> object:
    seen.append(limit)
    return len(seen)
