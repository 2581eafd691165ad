"""The processes that save, forked from the worker, so that the next cell need not wait and cannot be harmed."""

from __future__ import annotations

import os
import signal
import stat
import time
import warnings
from collections.abc import Callable
from contextlib import suppress

LONGEST_SAVE = 55  # a backup waits for a minute
LONGEST_VARIABLE = 20

# It is given the names to leave out, and a function to call with each name before it is saved.
Save = Callable[[list[str], Callable[[str], None]], None]


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking beside threads, for which there are the alarms
        return os.fork()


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


def attempt(save: Save, fatal: list[str]) -> str:
    """Returns the name at which saving died, if it did."""
    reader, writer = os.pipe()

    def announce(name: str) -> None:
        signal.alarm(LONGEST_VARIABLE)
        os.write(writer, b"\0" + name.encode())

    if fork() == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
                score.write("1000")
            save(fatal, announce)
        finally:
            announce("")
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as announced:
        last = announced.read().rpartition(b"\0")[2]
    os.wait()
    return last.decode()


class Saver:
    def __init__(self) -> None:
        self.pid = 0

    def start(self, save: Save, lock: int) -> None:
        """Replaces a save that is under way. The lock is held until this one ends."""
        with suppress(ChildProcessError, ProcessLookupError):
            if self.pid and os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                os.killpg(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)
        self.pid = 0
        self.pid = fork()
        if self.pid:
            os.setpgid(self.pid, self.pid)  # so that it outlives an interrupt or a crash of the next cell
            return
        try:
            os.setpgid(0, 0)
            unshare_descriptors(lock)
            time.sleep(0.02)  # so that the result is on its way first
            signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
            signal.alarm(LONGEST_SAVE)
            fatal: list[str] = []
            while name := attempt(save, fatal):
                fatal.append(name)
        finally:
            os._exit(0)
