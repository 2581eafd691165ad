"""Bytes as files that are named for their hash, so that what has not changed is not written or backed up again."""

from __future__ import annotations

import io
import os
import pickle
from contextlib import suppress
from typing import Any

import sandbind_secrets

PIECE_SIZE = 32 << 20
SUFFIX = ".piece"
# Only pieces up to this size are checked against their names, since checking takes longer than reading.
LARGEST_CHECKED = 1 << 20


class TooLarge(Exception):
    def __str__(self) -> str:
        return "the variables are over the limit on what is saved"


class HoldsSecret(Exception):
    pass


def name_of(data: bytes | memoryview) -> str:
    import hashlib
    return f"{hashlib.sha256(data).hexdigest()[:32]}-{len(data)}{SUFFIX}"


def size_of(name: str) -> int:
    return int(name.removesuffix(SUFFIX).rpartition("-")[2])


def refuse_secrets(data: memoryview) -> None:
    if name := sandbind_secrets.find(data):
        raise HoldsSecret(name)


class Pieces:
    """A folder of pieces, with room for so many more bytes."""

    def __init__(self, folder: str, room: float = 0) -> None:
        self.folder = folder
        self.room = room

    def reserve(self, size: int) -> None:
        if size > self.room:
            raise TooLarge
        self.room -= size

    def store(self, data: memoryview) -> list[str]:
        self.reserve(len(data))
        refuse_secrets(data)
        return self.store_checked(data)

    def store_checked(self, data: memoryview) -> list[str]:
        return [self.store_piece(data[start:start + PIECE_SIZE]) for start in range(0, len(data), PIECE_SIZE)]

    def store_piece(self, data: memoryview) -> str:
        name = name_of(data)
        with suppress(OSError, ValueError):
            self.open_piece(name).close()
            return name
        temporary = os.path.join(self.folder, f"new-{os.getpid()}{SUFFIX}")
        try:
            with open(temporary, "wb") as file:
                file.write(data)
            os.replace(temporary, os.path.join(self.folder, name))
        finally:
            with suppress(OSError):
                os.remove(temporary)
        return name

    def open_piece(self, name: str) -> io.RawIOBase | io.BytesIO:
        path = os.path.join(self.folder, name)
        if os.path.getsize(path) != size_of(name):
            raise ValueError("its file has been changed")
        if size_of(name) > LARGEST_CHECKED:
            return io.FileIO(path)
        with open(path, "rb") as file:
            data = file.read()
        if name_of(data) != name:
            raise ValueError("its file has been changed")
        return io.BytesIO(data)

    def open(self, names: list[str]) -> io.BufferedReader:
        return io.BufferedReader(Reader(self, names), 1 << 16)

    def keep_only(self, names: set[str]) -> None:
        for name in set(os.listdir(self.folder)) - names:
            if name.endswith((SUFFIX, ".pickle")):
                os.remove(os.path.join(self.folder, name))


class Reader(io.RawIOBase):
    """Reads pieces one after another."""

    def __init__(self, pieces: Pieces, names: list[str]) -> None:
        self.files = map(pieces.open_piece, names)
        self.file = next(self.files, None)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self.file is not None:
            if count := self.file.readinto(buffer):
                return count
            self.file.close()
            self.file = next(self.files, None)
        return 0

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
        super().close()


class Writer:
    """A file for a pickler. It stores each piece as that fills, and keeps the rest in `unstored`."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces = pieces
        self.names: list[str] = []
        self.unstored = bytearray()
        # A secret may begin in one write, and end in the next.
        self.latest = b""

    def write(self, written: Any) -> None:
        data = written.raw() if isinstance(written, pickle.PickleBuffer) else memoryview(written)
        self.pieces.reserve(len(data))
        if overlap := sandbind_secrets.longest():
            refuse_secrets(memoryview(self.latest + data[:overlap]))
            refuse_secrets(data)
            self.latest = (self.latest + data[-overlap:])[-overlap:]
        if len(self.unstored) + len(data) > PIECE_SIZE:
            self.flush()
        if len(data) > PIECE_SIZE:
            self.names += self.pieces.store_checked(data)
        else:
            self.unstored += data

    def flush(self) -> None:
        self.names += self.pieces.store_checked(memoryview(self.unstored))
        self.unstored = bytearray()
