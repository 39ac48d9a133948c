"""A recording that the program itself has asked for. It stands where `vramscope record` would, around a `Recorder`."""

from __future__ import annotations

import atexit
import errno
import itertools
import os
import pickle
import shutil
import sys
import tempfile
from collections import deque
from contextlib import suppress
from functools import lru_cache
from time import time
from types import TracebackType
from typing import TYPE_CHECKING

from .binary import Error
from .channel import Channel, Options
from .files import SnapshotFile, is_snapshot
from .imports import after_import

if TYPE_CHECKING:
    from .process import Process
    from .recorder import Recorder

BLANK = pickle.dumps(dict(segments=[], device_traces=[]), protocol=4)
# Reports name these files in the commands that they suggest, so the last few stay until the process ends.
MAX_TEMPORARY_FILES = 8
temporary_files: deque[str] = deque()
numbers = itertools.count(1)


class Console(Channel):
    """No `vramscope record` is there to take notes, so those that the user needs go to standard error."""

    def __init__(self) -> None:
        super().__init__("")

    def note(self, kind: str, text: str = "") -> None:
        if kind == "failed":
            self.say(f"recording failed, and the program goes on: {text}")
        elif kind == "kept":
            self.say(f"an earlier file had an OOM, so it is kept as {text}.")

    def say(self, text: str) -> None:
        self.write(f"vramscope: {text}")

    def write(self, text: str) -> None:
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(text + "\n")

    def is_first_with(self, name: str) -> bool:
        """A file that another process writes meanwhile is told by its time."""
        return True


class Recording:
    def __init__(self, path: str | None, max_events: int, replaces: Recording | None) -> None:
        if not 0 < max_events < 1 << 31:
            raise ValueError(f"max_events is {max_events}, and must be from 1 to {(1 << 31) - 1}")
        if path:
            check_output(path)
        self.channel = Console()
        self.options = Options(path, max_events, run=round(1000 * process_start()))
        self.options.began = time()
        earlier = replaces.file() if replaces else None
        if earlier and earlier.path and earlier.is_in_place():
            # A file server's clock may be ahead, and its own last file must not seem to be another run's.
            self.options.began = max(self.options.began, os.path.getmtime(earlier.path))
        self.options.own_pid = os.getpid()
        self.recorder: Recorder | None = None
        # Once it is over, which is when its recorder is let go.
        self.last_file: SnapshotFile | None = None
        self.is_over = False

    def start(self) -> None:
        self.stop_waiting = after_import("torch", lambda _torch: self.channel.attempt(self.attach))

    def attach(self) -> None:
        process = this_process()
        if process:
            from .recorder import Recorder

            self.recorder = Recorder(process, self.channel, self.options)
            self.recorder.start_with_cuda()

    def finish(self, traceback: TracebackType | None) -> None:
        self.stop_waiting()
        recorder = self.recorder
        if os.getpid() != self.options.own_pid:
            return
        try:
            # What this raises is the program's own, from a signal's handler.
            if recorder:
                recorder.finish(traceback)
        finally:
            self.last_file, self.recorder, self.is_over = self.file(), None, True
        if self.channel.failures:
            return
        if not self.last_file:
            self.channel.attempt(self.save_blank)
        elif recorder and recorder.failures:
            self.channel.say(f"saved {self.last_file.path}, which has an OOM. `vramscope explain` gives its cause.")
        elif self.last_file.path != self.options.output:
            self.channel.say(f"saved {self.last_file.path}")

    def finish_if_unused(self) -> None:
        """At exit, a recorder that has started saves by itself."""
        if not self.file():
            self.finish(None)

    def save_blank(self) -> None:
        """An earlier run's file must not pass for this one's."""
        self.last_file = SnapshotFile(self.channel, self.options.output or "", self.options.began)
        self.last_file.save(BLANK)
        self.channel.say("this process put nothing on a GPU. For those that it starts, use `vramscope record`.")

    def file(self) -> SnapshotFile | None:
        return self.recorder.file if self.recorder else self.last_file

    def why_unfinished(self) -> str | None:
        if not self.is_over:
            return "its recording has not ended; `explain()` needs no file"
        return min(self.channel.failures, default=None)

    def saved_as(self, asked: str) -> str:
        """A rank has a name of its own."""
        file = self.file()
        if not file or not file.path:
            raise Error(f"{asked} has not been saved: {self.why_unfinished()}")
        return asked if file.path == self.options.output else file.path


def check_output(path: str) -> None:
    """Better to find out now than after hours of training."""
    if os.path.exists(path) and not (os.path.isfile(path) and is_snapshot(path)):
        raise FileExistsError(errno.EEXIST, "it is not a snapshot, so vramscope will not replace it", path)
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def process_start() -> float:
    """In seconds since 1970. A source file that is newer may not be what Python has read."""
    return start_of(os.getpid())


@lru_cache(maxsize=None)
def start_of(pid: int) -> float:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status, open("/proc/uptime", "rb") as uptime:
            ticks = int(status.read().rpartition(b")")[2].split()[19])
            return time() - float(uptime.read().split()[0]) + ticks / os.sysconf("SC_CLK_TCK")
    except OSError:
        return time()


def this_process() -> Process | None:
    """None if PyTorch has not been imported, or is built for the CPU alone."""
    if not hasattr(getattr(sys.modules.get("torch"), "_C", None), "_cuda_memorySnapshot"):
        return None
    from .process import Process

    return Process.current or Process(Console())


def outermost_recorder() -> Recorder | None:
    """If nothing records, one that has no history. None before CUDA has started."""
    process = this_process() if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized() else None
    if not process:
        return None
    from .recorder import Recorder

    process.attach()
    if process.recorders:
        return process.recorders[0]
    return Recorder(process, Console(), Options(None, 0, run=round(1000 * process_start())))


def snapshot_now() -> str:
    """Gives the temporary file that it is in."""
    recorder = outermost_recorder()
    content = recorder.now() if recorder else BLANK
    path = os.path.join(temporary_folder(os.getpid()), f"now-{next(numbers)}.pickle")
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(path, "xb") as file:
        file.write(content)
    temporary_files.append(path)
    if len(temporary_files) > MAX_TEMPORARY_FILES:
        with suppress(OSError):
            os.remove(temporary_files.popleft())
    return path


@lru_cache(maxsize=None)
def temporary_folder(pid: int) -> str:
    folder = tempfile.mkdtemp(prefix="vramscope-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == pid:
            shutil.rmtree(folder, ignore_errors=True)

    return folder
