"""Takes cells, and gives each exactly one result. It runs no user's code, so it outlives whatever that does."""

from __future__ import annotations

import fcntl
import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sandbind_worker
from sandbind_cell import Cell, append, prune
from sandbind_client import Client

INTERRUPTS = 3  # a second apart, before the kill
LONGEST_LOAD = 60
MOST_LATE_OUTPUT = 16 << 10
LONGEST_MESSAGE = 24 << 20


class Worker:
    """The process that has the variables, as the server sees it."""

    def __init__(self, output: int, skip: list[str]) -> None:
        their_input, self.input = os.pipe()
        self.messages, their_messages = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                sandbind_worker.main(their_input, their_messages, output, skip)
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(70)
        with suppress(OSError):
            os.setpgid(self.pid, self.pid)
        os.close(their_input)
        os.close(their_messages)
        os.set_blocking(self.input, False)
        os.set_blocking(self.messages, False)
        self.unsent = b""
        self.received = bytearray()
        self.ready = False
        self.earlier: set[str] = set()  # the processes from before the present cell
        self.loading = ""
        self.deadline = time.monotonic() + 2 * LONGEST_LOAD

    def send(self) -> None:
        try:
            self.unsent = self.unsent[os.write(self.input, self.unsent):]
        except BrokenPipeError:
            self.unsent = b""

    def interrupt(self) -> None:
        """Spares what earlier cells have started."""
        for pid in [self.pid, *map(int, filter(str.isdigit, set(os.listdir("/proc")) - self.earlier))]:
            with suppress(OSError):
                if os.getpgid(pid) == self.pid:
                    os.kill(pid, signal.SIGINT)

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)


class Server:
    def __init__(self, folder: str) -> None:
        self.folder, self.cells = folder, os.path.join(folder, "cells")
        self.requests = os.open(os.path.join(folder, "requests"), os.O_RDWR | os.O_NONBLOCK)
        self.output, self.workers_output = os.pipe()
        self.signals, wakeup = os.pipe()
        for descriptor in (self.output, self.signals, wakeup):
            os.set_blocking(descriptor, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self.clients: list[Client] = []
        self.waiting: list[Cell] = []
        self.running: Cell | None = None
        self.worker: Worker | None = None
        self.unloadable: list[str] = []
        self.late_output = bytearray()
        self.finished = 0
        # What came back after a restart goes into each result, until a client has been sent one of them.
        self.restart: object = None
        self.told_in: list[Cell] = []

    def serve(self) -> None:
        while True:
            self.advance()
            poller = select.poll()
            actions = self.actions()
            for descriptor, (events, _) in actions.items():
                poller.register(descriptor, events)
            for descriptor, _ in poller.poll(100 if self.clients or self.running or self.waiting else None):
                with suppress(BlockingIOError):
                    actions[descriptor][1]()

    def actions(self) -> dict[int, tuple[int, Callable[[], object]]]:
        actions: dict[int, tuple[int, Callable[[], object]]] = {
            self.requests: (select.POLLIN, self.accept),
            self.output: (select.POLLIN, self.read_output),
            self.signals: (select.POLLIN, lambda: os.read(self.signals, 256)),
        }
        if self.worker and self.worker.messages >= 0:
            actions[self.worker.messages] = (select.POLLIN, self.read_messages)
        if self.worker and self.worker.unsent:
            actions[self.worker.input] = (select.POLLOUT, self.worker.send)
        for client in self.clients:
            if client.cell is None:
                actions[client.reader] = (select.POLLIN, self.talk_to(client))
            elif client.is_behind():
                actions[client.writer] = (select.POLLOUT, self.talk_to(client))
        return actions

    def accept(self) -> None:
        for name in os.read(self.requests, 1 << 16).split():
            with suppress(OSError, ValueError):  # it has gone
                self.clients.append(Client(self.folder, name.decode()))

    def talk_to(self, client: Client) -> Callable[[], None]:
        def talk() -> None:
            try:
                if client.cell is not None:
                    client.send()
                elif request := client.receive():
                    client.follow(self.take(request))
            except (BrokenPipeError, ValueError, KeyError):
                self.dismiss(client)
        return talk

    def dismiss(self, client: Client) -> None:
        self.clients.remove(client)
        client.close()

    def take(self, request: dict[str, Any]) -> Cell:
        path = os.path.join(self.cells, request["name"])
        unfinished = [cell for cell in (self.running, *self.waiting) if cell]
        if request["verb"] == "stop all":
            for each in unfinished:
                self.stop(each, "cancelled")
            path = unfinished[0].path if unfinished else path
        cell = next((cell for cell in unfinished + self.told_in if cell.path == path), None)
        if cell is None:
            cell = Cell(path, request)
            os.makedirs(self.cells, exist_ok=True)
            if not cell.load():
                append(path, b"")
                cell.deadline = time.monotonic() + request["timeout"]
                self.waiting.append(cell)
        if request["verb"] != "run":  # one that has yet to arrive then never runs
            self.stop(cell, "cancelled")
        return cell

    def stop(self, cell: Cell, why: str) -> None:
        if cell in self.waiting:
            self.waiting.remove(cell)
            self.finish(cell, {"end": why, "detail": "it had not begun" + " behind another cell" * bool(self.running)})
        elif not cell.stopping:
            cell.stopping, cell.deadline = why, 0

    def advance(self) -> None:
        """Does what is due."""
        now = time.monotonic()
        self.reap()
        if self.worker is None and self.waiting:
            self.worker = Worker(self.workers_output, self.unloadable)
        if self.worker and not self.worker.ready and now > self.worker.deadline:
            self.worker.kill()
        if self.worker and self.worker.ready:
            if self.running is None and self.waiting:
                self.begin(self.worker, self.waiting.pop(0))
            for cell in [cell for cell in self.waiting if now > cell.deadline]:
                self.stop(cell, "timed out")
            if self.running and now > self.running.deadline:
                self.stop(self.running, "timed out")
                self.running.deadline = now + 1
                self.running.interrupts += 1
                (self.worker.interrupt if self.running.interrupts <= INTERRUPTS else self.worker.kill)()
        for client in [client for client in self.clients if not client.is_behind()]:
            done = client.cell is not None and client.cell.done
            if done and client.wants_result and client.cell in self.told_in:
                self.restart, self.told_in = None, []
            if done or now > client.leaves_at:
                self.dismiss(client)

    def begin(self, worker: Worker, cell: Cell) -> None:
        self.read_output()
        if self.late_output:
            cell.add("late_output", self.late_output.decode(errors="replace"))
            self.late_output.clear()
        worker.earlier = set(os.listdir("/proc"))
        self.running, worker.unsent = cell, json.dumps(cell.request).encode() + b"\n"

    def finish(self, cell: Cell, result: dict[str, Any]) -> None:
        if self.restart:
            result["restart"], self.told_in = self.restart, [*self.told_in[-7:], cell]
        cell.finish(result)
        if cell is self.running:
            self.running = None
        self.finished += 1
        if self.finished % 16 == 0 or cell.file_size > 1 << 20:
            prune(self.cells)

    def read_output(self) -> None:
        """Takes all that the pipe holds, so that a message comes after what was printed before it."""
        with suppress(BlockingIOError):
            data = os.read(self.output, 1 << 20)
            if self.running:
                self.running.add_output(data)
            else:
                self.late_output += data
                del self.late_output[:-MOST_LATE_OUTPUT]

    def read_messages(self) -> None:
        worker = self.worker
        assert worker is not None
        data = os.read(worker.messages, 1 << 20)
        worker.received += data
        if not data or len(worker.received) > LONGEST_MESSAGE:
            os.close(worker.messages)
            worker.messages = -1
        elif b"\n" in data:
            *lines, worker.received = worker.received.split(b"\n")
            for line in lines:
                self.read_output()
                with suppress(ValueError, TypeError):  # a cell has written to the pipe
                    self.obey(worker, len(line), **json.loads(line))

    def obey(self, worker: Worker, size: int, kind: str, value: Any) -> None:
        now = time.monotonic()
        if kind == "loading":
            worker.loading, worker.deadline = value, now + LONGEST_LOAD
        elif kind == "ready":
            worker.ready, self.restart, self.told_in, self.unloadable = True, value, [], []
            for cell in self.waiting:
                cell.deadline = now + cell.request["timeout"]
        elif self.running and kind == "display":
            self.running.add_display(value, size)
        elif self.running and kind == "result":
            end = "raised" if value.get("exception") else "finished"
            self.finish(self.running, {**value, "end": self.running.stopping or end})

    def reap(self) -> None:
        worker = self.worker
        pid, status = os.waitpid(worker.pid, os.WNOHANG) if worker else (0, 0)
        if worker is None or pid == 0:
            return
        worker.kill()
        with suppress(BlockingIOError):
            while worker.messages >= 0:
                self.read_messages()
        self.read_output()
        for descriptor in {worker.messages, worker.input} - {-1}:
            os.close(descriptor)
        self.worker = None
        result = {"end": "crashed", "detail": describe_death(status), "variables_lost": True}
        if self.running and self.running.interrupts > INTERRUPTS:
            result.update(end=self.running.stopping, detail="it ignored the interrupt, so Python was killed")
        if self.running:
            self.finish(self.running, result)
        elif not worker.ready and worker.loading:
            self.unloadable.append(worker.loading)
        elif not worker.ready and self.waiting:
            self.waiting[0].add_output(bytes(self.late_output))
            self.finish(self.waiting.pop(0), result)


def describe_death(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code == -signal.SIGKILL:
        return "Python was killed, most likely because the sandbox ran out of memory"
    if code < 0:
        return f"Python died of signal {-code} ({signal.strsignal(-code)})"
    return f"Python exited with the code {code}"


def main(folder: str) -> None:
    with suppress(FileExistsError):
        os.mkfifo(os.path.join(folder, "requests"))
    server = Server(folder)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The lock tells ask.sh that requests are being read.
    fcntl.flock(os.open(os.path.join(folder, "lock"), os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    server.serve()
