"""The processes that save. They are forked from the worker, so that the next cell need not wait and cannot be harmed.

After each cell a snapshot takes the last one's place. It saves once it has lasted a moment, or is asked to, or the
worker has died. Until then it holds a shared lock on .sandbind. To ask is to hold one on .sandbind/python.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal
import stat
import time
import warnings
from collections.abc import Callable
from contextlib import suppress

from sandbind_state import MANIFEST, State

# A snapshot waits ten times as long as the last save took, within these seconds.
SHORTEST_WAIT, LONGEST_WAIT = 1, 30
TICK = 0.02
# One root may use so many seconds of CPU, and sleep for so many on end. A busy host adds to neither.
MOST_CPU, LONGEST_SLEEP = 30, 10

# It is given the names to leave out, and a function to call with each name before it is saved.
Save = Callable[[list[str], Callable[[str], None]], None]


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking beside threads, for which there is LONGEST_SLEEP
        return os.fork()


class Snapshots:
    def __init__(self, state: State) -> None:
        self.state = state
        self.pid = 0
        self.unreaped: list[int] = []

    def discard(self) -> bool | None:
        """Ends the snapshot. It returns whether that had saved, or None if it had not finished."""
        pid, self.pid = self.pid, 0
        self.unreaped = [other for other in self.unreaped if exit_code(other) is None]
        code = exit_code(pid) if pid else None
        if pid and code is None:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            self.unreaped.append(pid)
        return None if code is None or code < 0 else code == 0

    def take(self, save: Save, lock: int) -> None:
        worker = os.getpid()
        self.pid = fork()
        if self.pid:
            with suppress(OSError):
                os.setpgid(self.pid, self.pid)  # so that it outlives an interrupt or a crash of the next cell
            return
        code = 1
        try:
            os.setpgid(0, 0)
            be_first_to_die()
            unshare_descriptors(lock)
            self.await_turn(worker)
            code = supervise(save)
        finally:
            os._exit(code)

    def await_turn(self, worker: int) -> None:
        told = []
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, lambda *_: told.append(True))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

        def wait(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline and not told:
                if os.getppid() != worker or is_locked(self.state.folder):
                    told.append(True)
                else:
                    time.sleep(TICK)

        wait(SHORTEST_WAIT)
        with suppress(Exception):
            wait(min(10 * self.state.read(MANIFEST)["seconds"], LONGEST_WAIT) - SHORTEST_WAIT)


def exit_code(pid: int) -> int | None:
    """Returns None while a child runs, and -1 if a cell has reaped it."""
    try:
        found, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:
        return -1
    return os.waitstatus_to_exitcode(status) if found else None


def is_locked(folder: str) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def be_first_to_die() -> None:
    """A snapshot keeps memory that the worker has freed, and must give that up before the worker is killed for it."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def unshare_descriptors(lock: int) -> None:
    """Keeps a pickle that reads a file from moving the worker's offset in it, and holds no socket or pipe open."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {lock, nothing}:
        with suppress(OSError):
            own = nothing
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                with suppress(OSError):
                    own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                    os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, descriptor)
            if own != nothing:
                os.close(own)


def supervise(save: Save) -> int:
    """Tries again without each root at which a try has died, and returns an exit code."""
    fatal: list[str] = []
    while True:
        code, name = attempt(save, fatal)
        if code == 0 or not name or name in fatal:
            return 1 if code else 0
        fatal.append(name)


def attempt(save: Save, fatal: list[str]) -> tuple[int, str]:
    """Returns a try's exit code, and the root that it was at."""
    reader, writer = os.pipe()

    def announce(name: str) -> None:
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU)
        os.write(writer, b"\0" + name.encode(errors="replace"))

    pid = fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            save(fatal, announce)
            os.write(writer, b"\0\1")
        finally:
            os._exit(0)
    os.close(writer)
    name, slept, used = b"", 0, ""
    while True:
        if select.select([reader], [], [], 1)[0]:
            if not (said := os.read(reader, 1 << 16)):
                break
            name, slept = (name + said).rpartition(b"\0")[2], 0
            continue
        is_asleep, now = activity(pid)
        slept, used = slept + 1 if is_asleep and now == used else 0, now
        if slept >= LONGEST_SLEEP:
            os.kill(pid, signal.SIGKILL)
            break
    os.close(reader)
    os.waitpid(pid, 0)
    return (0, "") if name == b"\1" else (1, name.decode())


def activity(pid: int) -> tuple[bool, str]:
    """Returns whether a process is asleep, and the CPU time of it and of its ended children."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].decode().split()
    return fields[0] == "S", " ".join(fields[11:15])
