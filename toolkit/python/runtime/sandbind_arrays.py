"""Pickles NumPy's arrays so that a view keeps its base, and large data goes to pieces of its own with no copy."""

from __future__ import annotations

import importlib
import io
import os
import pickle
import sys
import weakref
from collections.abc import Callable
from typing import Any

from sandbind_pieces import Pieces, size_of

# An array of up to so many bytes stays in its pickle.
LARGEST_INLINE = 64 << 10
# An array of more objects than this is saved by so many at a time, if all are plain values.
BATCH = 250_000
PLAIN_VALUES = {"str", "bytes", "int", "float", "bool", "NoneType", "date", "Decimal"}


def numpy() -> Any:
    return importlib.import_module("numpy")


def is_a(value: object, module: str, name: str) -> bool:
    """Is isinstance for a class whose library need not have been imported."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(value), kind)


def is_frame(value: object) -> bool:
    return is_a(value, "pandas.core.generic", "NDFrame")


def least_size(value: Any) -> int:
    """Returns, at once, how many bytes a value takes at the least."""
    if type(value) in (bytes, bytearray, str):
        return len(value)
    if is_a(value, "numpy", "ndarray"):
        return int(value.nbytes) if value.flags.owndata and not value.dtype.hasobject else 0
    if is_frame(value):
        arrays = [block.values for block in getattr(vars(value).get("_mgr"), "blocks", ())]
        return sum(array.nbytes for array in arrays if is_a(array, "numpy", "ndarray") and not array.dtype.hasobject)
    return 0


def plain(array: Any) -> Any:
    return numpy().ndarray.view(array, numpy().ndarray)


def memory_order(array: Any) -> list[int]:
    """Returns the axes from the slowest to the quickest."""
    if array.flags.c_contiguous:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -int(array.strides[axis]))


def is_dense(array: Any) -> bool:
    return bool(plain(array).transpose(memory_order(array)).flags.c_contiguous)


def elements(owner: Any) -> Any:
    """Returns a flat view of a dense array or of a buffer, in the order of its memory."""
    if not is_a(owner, "numpy", "ndarray"):
        return numpy().frombuffer(owner, "u1")
    return plain(owner).transpose(memory_order(owner)).reshape(-1)


def address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def owner_of(array: Any) -> Any:
    """Returns the array or the buffer that has an array's memory."""
    owner = link = array
    while link is not None and array.size:
        if is_a(link, "numpy", "ndarray") and is_dense(link) or type(link) is bytearray or is_a(link, "array", "array"):
            owner = link
        link = link.obj if type(link) is memoryview else getattr(link, "base", None)
    return owner


class Arrays:
    """Reduces arrays for one save. With no pieces, all data stays in the pickle."""

    def __init__(self, pieces: Pieces | None) -> None:
        self.pieces = pieces
        # The pieces of each array so far, beside the array, which keeps its id its own.
        self.stored: dict[int, tuple[Any, list[str] | None]] = {}

    def reduce(self, array: Any, used_pieces: set[str]) -> Any:
        kind = type(array)
        if not kind.__reduce__.__qualname__.startswith(("ndarray.", "MaskedArray.")):
            return NotImplemented  # Its class knows better.
        attributes = getattr(array, "__dict__", {})
        owner = owner_of(array)
        if kind is numpy().memmap:
            attributes = {}
            if owner is array and array.mode not in ("c", None):
                mode = "r" if array.mode == "r" else "r+"
                order = "C" if array.flags.c_contiguous else "F"
                return kind, (str(array.filename), array.dtype, mode, array.offset, array.shape, order)
        elif owner is array and is_a(array.base, "mmap", "mmap") and array.flags.writeable:
            raise TypeError("it is mapped from a file")

        state = {"attributes": attributes, "is_writeable": array.flags.writeable}
        if owner is not array:
            if array.dtype.kind == "T":
                raise TypeError("it is a view of an array of StringDType")
            offset = address(array) - address(elements(owner))
            arguments = (kind, owner, offset, array.shape, array.strides, array.dtype)
            return make_view, arguments, state, None, None, set_array_state
        if not is_dense(array) or array.dtype.hasobject and array.dtype.kind != "O":
            return NotImplemented
        state.update(self.contents(array, used_pieces))
        return make_array, (kind, array.shape, memory_order(array), array.dtype), state, None, None, set_array_state

    def contents(self, array: Any, used_pieces: set[str]) -> dict[str, Any]:
        flat = elements(array)
        if id(array) not in self.stored:
            self.stored[id(array)] = (array, self.store(flat))
        names = self.stored[id(array)][1]
        if names is not None:
            used_pieces.update(names)
            return {"pieces": (self.pieces, names)}
        return {"objects": flat.tolist()} if array.dtype.hasobject else {"bytes": flat.tobytes()}

    def store(self, flat: Any) -> list[str] | None:
        if self.pieces is None or flat.nbytes <= LARGEST_INLINE:
            return None
        if not flat.dtype.hasobject:
            return self.pieces.store(memoryview(flat.view("u1")))
        if len(flat) <= BATCH:
            return None
        pieces, room, names = self.pieces, self.pieces.room, []
        for start in range(0, len(flat), BATCH):
            # Looking at an object writes to it, and so copies its page from the worker. A child gives that back.
            stored = in_child(lambda: store_plain_values(flat[start:start + BATCH], pieces))
            if stored is None:
                pieces.room = room
                return None
            pieces.reserve(sum(map(size_of, stored)))
            names += stored
        return names


def store_plain_values(batch: Any, pieces: Pieces) -> list[str] | None:
    values = batch.tolist()
    kinds = set(map(type, values))
    if any(kind.__name__ not in PLAIN_VALUES or kind.__module__ == "__main__" for kind in kinds):
        return None
    nan = numpy().nan  # Sets and "is" tell it from any other NaN.
    nans = [index for index, value in enumerate(values) if value is nan] if float in kinds else []
    return pieces.store(memoryview(pickle.dumps((values, nans), 5)))


def in_child(work: Callable[[], list[str] | None]) -> list[str] | None:
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            try:
                outcome: object = work()
            except Exception as error:
                outcome = (type(error), error.args)
            with open(writer, "wb") as file:
                pickle.dump(outcome, file)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answer:
        said = answer.read()
    os.waitpid(pid, 0)
    if not said:
        raise MemoryError
    result: list[str] | None | tuple[Any, Any] = pickle.loads(said)
    if isinstance(result, tuple):
        raise result[0](*result[1])
    return result


def make_array(kind: type, shape: tuple[int, ...], order: list[int], dtype: Any) -> Any:
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis] or 1
    return numpy().ndarray.__new__(kind, shape, dtype, strides=strides if order != sorted(order) else None)


class Window:
    """Describes part of another array's memory. Unlike a buffer, it may hold objects."""

    def __init__(self, base: Any, interface: dict[str, Any]) -> None:
        self.base = base
        self.__array_interface__ = interface


def make_view(kind: type, owner: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    memory = elements(owner)
    if not memory.dtype.hasobject:
        view = numpy().ndarray.__new__(kind, shape, dtype, memory, offset, strides)
        if kind is numpy().memmap:
            view.__array_finalize__(owner)
        return view
    data = (address(memory) + offset, False)
    interface = dict(version=3, data=data, shape=shape, strides=strides, typestr=dtype.str, descr=dtype.descr)
    return numpy().asarray(Window(owner, interface)).view(kind)


def set_array_state(array: Any, state: dict[str, Any]) -> None:
    if "bytes" in state and state["bytes"]:
        memoryview(elements(array).view("u1"))[:] = state["bytes"]
    if "objects" in state:
        flat = elements(array)
        for index, value in enumerate(state["objects"]):
            flat[index] = value
    if "pieces" in state:
        pieces, names = state["pieces"]
        with pieces.open(names) as file:
            read_elements(elements(array), file)
    if state["attributes"]:
        vars(array).update(state["attributes"])
    if not state["is_writeable"]:
        array.flags.writeable = False


def read_elements(flat: Any, file: io.BufferedReader) -> None:
    if not flat.dtype.hasobject:
        if file.readinto(memoryview(flat.view("u1"))) != flat.nbytes:
            raise EOFError("its data is cut short")
        return
    for start in range(0, len(flat), BATCH):
        values, nans = pickle.load(file)
        for index in nans:
            values[index] = numpy().nan
        flat[start:start + BATCH] = values


def reduce_frame(frame: Any) -> Any:
    """Adds what pandas leaves out of a pickle: attributes, and which data must be copied before it is written to."""
    reduced = frame.__reduce_ex__(5)
    if len(reduced) < 3 or reduced[2] is None:
        return reduced
    blocks = getattr(frame._mgr, "blocks", ())
    shared = [i for i, block in enumerate(blocks) if hasattr(block, "refs") and block.refs.has_reference()]
    attributes = {name: value for name, value in vars(frame).items() if not name.startswith("_")}
    return reduced[0], reduced[1], (reduced[2], attributes, shared), None, None, set_frame_state


def set_frame_state(frame: Any, state: tuple[Any, dict[str, Any], list[int]]) -> None:
    own_state, attributes, shared = state
    frame.__setstate__(own_state)
    vars(frame).update(attributes)
    for index in shared:
        # A block is copied before a write for as long as a shallow copy of it lives.
        block = frame._mgr.blocks[index]
        weakref.finalize(block, id, block.copy(deep=False))
