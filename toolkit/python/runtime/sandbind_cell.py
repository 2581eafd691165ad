"""One cell as the server keeps it: a log of JSON lines, whose last is the result. This is a stored format."""

from __future__ import annotations

import codecs
import json
import os
from contextlib import suppress
from typing import Any

MOST_DISPLAYS = 32
MOST_DISPLAY_BYTES = 16 << 20
MOST_FILE_BYTES = 128 << 20
CELLS_KEPT = 128
BYTES_KEPT = 256 << 20


def append(path: str, data: bytes) -> bool:
    """Reports whether the disk had room."""
    try:
        with open(path, "ab") as file:
            file.write(data)
    except OSError:
        return False
    return True


class Cell:
    def __init__(self, path: str, request: dict[str, Any]) -> None:
        self.path, self.request = path, request
        self.log = bytearray()
        self.done = False
        self.deadline = 0.0
        self.stopping = ""  # why it is being stopped, if it is
        self.interrupts = 0
        self.half: int = request["max_output"] // 2
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.output_size = self.file_size = self.displays = self.display_bytes = self.displays_dropped = 0
        self.tail = bytearray()

    def load(self) -> bool:
        """Reads the log of a cell that was asked for before, and ends it if its server could not."""
        try:
            with open(self.path, "rb+") as file:
                self.log += file.read()
                del self.log[self.log.rfind(b"\n") + 1:]
                file.truncate(len(self.log))
        except FileNotFoundError:
            return False
        self.done = self.log.startswith(b'{"result"', self.log.rfind(b"\n", 0, -1) + 1)
        if not self.done:
            with suppress(OSError):
                self.output_size = self.file_size = os.path.getsize(self.path + ".txt")
            self.finish({"end": "lost", "variables_lost": True})
        return True

    def add(self, kind: str, value: object) -> None:
        line = json.dumps({kind: value}).encode() + b"\n"
        self.log += line
        append(self.path, line)

    def add_output(self, data: bytes) -> None:
        """Logs the first half of the limit as it comes, and keeps the last half for the end."""
        if self.file_size == self.output_size < MOST_FILE_BYTES and append(self.path + ".txt", data):
            self.file_size += len(data)
        room = max(0, self.half - self.output_size)
        self.output_size += len(data)
        if text := self.decoder.decode(data[:room]):
            self.add("output", text)
        self.tail += data[room:]
        del self.tail[:-self.half]

    def add_display(self, display: object, size: int) -> None:
        if self.displays == MOST_DISPLAYS or self.display_bytes + size > MOST_DISPLAY_BYTES:
            self.displays_dropped += 1
            return
        self.displays += 1
        self.display_bytes += size
        self.add("display", display)

    def finish(self, result: dict[str, Any]) -> None:
        dropped = self.output_size - self.half - len(self.tail)
        if self.tail and dropped > 0:
            whole = self.tail.lstrip(bytes(range(0x80, 0xC0)))  # it may begin within a character
            dropped += len(self.tail) - len(whole) + len(self.decoder.getstate()[0])
            self.decoder.reset()
            self.tail = whole
            self.add("dropped", dropped)
        if text := self.decoder.decode(bytes(self.tail), final=True):
            self.add("output", text)
        result.update(output_size=self.output_size, file_size=self.file_size, displays_dropped=self.displays_dropped)
        self.add("result", result)
        self.done = True


def prune(folder: str) -> None:
    """Clears all but the latest cells. Their output files go sooner, if they are large."""
    with suppress(OSError):
        cells = size = 0
        for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime_ns):
            is_output = entry.name.endswith(".txt")
            cells += not is_output
            size += entry.stat().st_size
            if cells > CELLS_KEPT or size > BYTES_KEPT and is_output:
                os.remove(entry.path)
