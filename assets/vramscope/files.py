"""Writes the files of a process. No other file is lost by that, and no other run's evidence of an OOM."""

from __future__ import annotations

import itertools
import json
import mmap
import os
import time
from contextlib import suppress
from typing import Iterable, Iterator

from .channel import Channel

LIVE_MAGIC = b'{"vramscope_live":'
# A live file that has not been written to for this long has no job behind it.
IDLE_SECONDS = 60
BINARY = getattr(os, "O_BINARY", 0)


def tagged(path: str, tag: str) -> str:
    stem, extension = os.path.splitext(path)
    return f"{stem}.{tag}{extension}"


def write_all(descriptor: int, content: bytes) -> None:
    """With no buffer, which a forked child could flush a second time."""
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def contains(path: str, mark: bytes) -> bool:
    with open(path, "rb") as file:
        if not file.read(1):
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(mark) >= 0


def is_snapshot(path: str) -> bool:
    """Or empty, which is as good to replace."""
    with open(path, "rb") as file:
        head = file.read(64)
    return not head or (head.startswith(b"\x80") and b"segments" in head)


def is_running(pid: int) -> bool:
    try:
        if os.name == "posix":
            os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


class OwnFile:
    """A file that may be written many times. Runs can share a name, so each write first asks whose the file is."""

    # What a file of this kind has only if it holds an OOM.
    OOM_MARK: bytes
    # The kind of note that names it.
    NOTE: str

    def __init__(self, channel: Channel, wanted: str) -> None:
        self.channel = channel
        self.wanted = wanted
        # Where it is, once it has been written.
        self.path: str | None = None

    def is_own(self, path: str) -> bool:
        raise NotImplementedError

    def is_left_over(self, path: str, head: bytes) -> bool:
        """Whether it is a file of this kind, of a run that is over."""
        raise NotImplementedError

    def is_in_place(self) -> bool:
        try:
            return self.path is not None and self.is_own(self.path)
        except OSError:
            return False

    def names(self) -> Iterator[str]:
        name = self.wanted
        while True:
            yield name
            name = tagged(name, f"pid{os.getpid()}")

    def is_available(self, path: str) -> bool:
        if not os.path.isfile(path):
            return not os.path.exists(path)
        try:
            with open(path, "rb") as file:
                head = file.read(1024)
            return not head or self.is_left_over(path, head)
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def replace(self, pieces: list[bytes], durable: bool) -> None:
        """In one move, so that a full disk or a kill leaves the old file whole."""
        if self.path and self.is_in_place():
            self.write(self.path, pieces, durable, is_own=True)
            return
        for name in self.names():
            if self.is_available(name) and self.write(name, pieces, durable, is_own=False):
                self.path = name
                self.channel.note(self.NOTE, name)
                return

    def write(self, path: str, pieces: Iterable[bytes], durable: bool, is_own: bool) -> bool:
        """False if another process has just taken the name."""
        target = os.path.realpath(path)
        unfinished = f"{target}.{os.urandom(4).hex()}.part"
        try:
            descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o666)
            try:
                for piece in pieces:
                    write_all(descriptor, piece)
                if durable:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)
            with suppress(OSError):
                os.chmod(unfinished, os.stat(target).st_mode)
            if is_own:
                os.replace(unfinished, target)
                return True
            return self.is_available(target) and self.make_way(target) and move_if_vacant(unfinished, target)
        finally:
            with suppress(FileNotFoundError):
                os.remove(unfinished)

    def make_way(self, path: str) -> bool:
        """The latest earlier file with an OOM is the `previous` one, and those before it are numbered."""
        with suppress(FileNotFoundError):
            if not contains(path, self.OOM_MARK):
                os.remove(path)
                return True
            previous = tagged(path, "previous")
            if os.path.isfile(previous) and contains(previous, self.OOM_MARK):
                move_to_vacancy(previous, (tagged(previous, str(number)) for number in itertools.count(1)))
            others = (tagged(previous, str(number)) for number in itertools.count(1))
            self.channel.note("kept", move_to_vacancy(path, itertools.chain([previous], others)))
        return not os.path.exists(path)


def move_if_vacant(source: str, target: str) -> bool:
    try:
        # Unlike a rename, this replaces nothing.
        os.link(source, target)
    except FileExistsError:
        return False
    except OSError:
        # Some file systems have no links.
        if os.path.lexists(target):
            return False
        os.rename(source, target)
    else:
        os.remove(source)
    return True


def move_to_vacancy(source: str, names: Iterable[str]) -> str:
    return next(name for name in names if move_if_vacant(source, name))


class SnapshotFile(OwnFile):
    OOM_MARK = b"device_free"
    NOTE = "wrote"

    def __init__(self, channel: Channel, wanted: str, began: float) -> None:
        super().__init__(channel, wanted)
        self.began = began
        self.length = 0
        self.ending = b""

    def save(self, content: bytes) -> None:
        # The job may have cleared out the folder since it began.
        os.makedirs(os.path.dirname(self.wanted), exist_ok=True)
        self.replace([content], durable=True)
        # It ends with its run, its process and its time.
        self.length, self.ending = len(content), content[-256:]

    def is_own(self, path: str) -> bool:
        with open(path, "rb") as file:
            file.seek(self.length - len(self.ending))
            return file.read() == self.ending

    def is_left_over(self, path: str, head: bytes) -> bool:
        is_from_a_run_beside = self.began < os.path.getmtime(path) < time.time() + IDLE_SECONDS
        return is_snapshot(path) and not is_from_a_run_beside


class GrowingFile(OwnFile):
    """The file of `--live`."""

    OOM_MARK = b',"oom",'
    NOTE = "live"

    def __init__(self, channel: Channel, wanted: str) -> None:
        super().__init__(channel, wanted)
        self.header = b""
        self.length = 0

    def rewrite(self, header: bytes, lines: list[bytes]) -> None:
        self.replace([header, *lines], durable=False)
        self.header, self.length = header, len(header) + sum(map(len, lines))

    def append(self, line: bytes) -> bool:
        """False if the file is no longer as it was left."""
        if not self.path or not os.path.isfile(self.path):
            return False
        # Closing the file is what shows the line to the other machines of a shared file system.
        with open(self.path, "r+b", buffering=0) as file:
            if file.read(len(self.header)) != self.header or file.seek(0, os.SEEK_END) != self.length:
                return False
            write_all(file.fileno(), line)
        self.length += len(line)
        return True

    def remove(self) -> None:
        if self.path and self.is_in_place():
            os.remove(self.path)

    def is_own(self, path: str) -> bool:
        with open(path, "rb") as file:
            return file.read(len(self.header)) == self.header

    def is_left_over(self, path: str, head: bytes) -> bool:
        if not LIVE_MAGIC.startswith(head[: len(LIVE_MAGIC)]):
            return False
        try:
            pid = int(json.loads(head.partition(b"\n")[0])["pid"])
        except (ValueError, KeyError, TypeError):
            return True
        # A job on another machine is taken for dead. It then finds its file gone, and writes it under another name.
        is_idle = time.time() - os.path.getmtime(path) > IDLE_SECONDS
        return is_idle or pid == os.getpid() or not is_running(pid)
