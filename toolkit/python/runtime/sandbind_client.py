"""One request from ask.sh, on a pair of pipes of its own."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any

from sandbind_cell import Cell

# A client that has been sent all there is comes again after this long, so that no command runs for long.
LONGEST_VISIT = 20


class Client:
    def __init__(self, folder: str, name: str) -> None:
        self.paths = [os.path.join(folder, f"{end}.{name}") for end in ("out", "in")]
        self.writer = os.open(self.paths[0], os.O_WRONLY | os.O_NONBLOCK)
        self.reader = os.open(self.paths[1], os.O_RDONLY | os.O_NONBLOCK)
        self.received = bytearray()
        self.leaves_at = time.monotonic() + LONGEST_VISIT
        self.cell: Cell | None = None
        self.offset = 0
        self.wants_result = False

    def receive(self) -> dict[str, Any] | None:
        """Returns the request once it is whole: a line of JSON, and the variables of the command that sent it."""
        if data := os.read(self.reader, 1 << 16):
            self.received += data
            return None
        line, _, variables = bytes(self.received).partition(b"\n")
        request: dict[str, Any] = json.loads(line)
        request["environ"] = dict(os.fsdecode(pair).partition("=")[::2] for pair in variables.split(b"\0") if pair)
        self.offset, self.wants_result = request["offset"], request["verb"] == "run"
        return request

    def follow(self, cell: Cell) -> None:
        self.cell = cell
        if cell.done and self.offset >= len(cell.log):  # a full disk has cut the log
            self.offset = cell.log.rfind(b"\n", 0, -1) + 1

    def is_behind(self) -> bool:
        return self.cell is not None and self.offset < len(self.cell.log)

    def send(self) -> None:
        if self.cell is not None:
            self.offset += os.write(self.writer, self.cell.log[self.offset:self.offset + (1 << 16)])

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)
        for path in self.paths:
            with suppress(OSError):
                os.remove(path)
